"""Deterministic bytes in which any misplaced or mixed range shows."""

import hashlib
import os
import time

import numpy as np

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
BLOCK = 4 * MIB


class Generated:
    """Content of any size that is computed when sliced. Each 8 bytes hash their own offset."""

    def __init__(self, size, seed=0):
        self.size = size
        self.key = np.uint64(int(sha256(repr(seed).encode())[:16], 16))

    def __len__(self):
        return self.size

    def __getitem__(self, part):
        start, stop, _ = part.indices(self.size)
        words = np.arange(start // 8, (stop + 7) // 8, dtype="<u8")
        words += self.key
        words *= np.uint64(0x9E3779B97F4A7C15)
        words ^= words >> np.uint64(29)
        return words.view(np.uint8)[start % 8 :][: max(stop - start, 0)].tobytes()


def content(size, seed=0):
    """The same bytes for the same seed, which may be a number or a name."""
    return Generated(size, seed)[:]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def write_file(path, data, age=3600):
    """Replaces a file at once, dated age seconds ago: a node waits out a very young date."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_bytes(data)
    os.utime(draft, (time.time() - age,) * 2)
    draft.replace(path)
    return path
