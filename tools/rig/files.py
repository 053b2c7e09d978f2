"""Generated files. No part of one repeats another, so a misplaced byte cannot pass a check."""

import contextlib
import json
import math
import mmap
import os
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
F32_SIZE = 4
PAGE = 4 * KIB

# As the top byte of an F32, these give a weight between 1/128 and 1/8, of either sign.
_WEIGHT_TOP_BYTES = bytes([0x3C, 0x3D, 0xBC, 0xBD]) * 64


def format_size(size: int) -> str:
    return f"{size / GIB:.3g} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def _random_chunks(seed: str, size: int) -> Iterator[bytearray]:
    source = random.Random(seed)
    for offset in range(0, size, MIB):
        yield bytearray(source.randbytes(min(MIB, size - offset)))


def _as_weights(chunk: bytearray) -> bytearray:
    chunk[3::F32_SIZE] = chunk[3::F32_SIZE].translate(_WEIGHT_TOP_BYTES)
    return chunk


def backdate(path: Path) -> None:
    """A node waits before it trusts a validator that is only seconds old."""
    yesterday = time.time() - 24 * 3600
    os.utime(path, (yesterday, yesterday))


def drop_page_cache(paths: Iterable[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def touch_free_memory(size: int) -> None:
    """A virtual machine's host takes back free memory within seconds, and is slow to return it.

    A first pass can itself take seconds, so a second follows.
    """
    for _ in range(2):
        with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as region:
            with contextlib.suppress(OSError):
                region.madvise(mmap.MADV_HUGEPAGE)
            for offset in range(0, size, PAGE):
                region[offset] = 1


def _write(path: Path, head: bytes, chunks: Iterable[bytearray]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(head)
        file.writelines(chunks)
    backdate(path)


def write_random(path: Path, size: int) -> Path:
    _write(path, b"", _random_chunks(path.name, size))
    return path


def write_safetensors(path: Path, shapes: Mapping[str, Sequence[int]]) -> int:
    """Writes F32 tensors in the order given, and returns the offset of the first."""
    entries, size = {}, 0
    for name, shape in shapes.items():
        end = size + math.prod(shape) * F32_SIZE
        entries[name] = {"dtype": "F32", "shape": list(shape), "data_offsets": [size, end]}
        size = end
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    head = len(header).to_bytes(8, "little") + header
    _write(path, head, map(_as_weights, _random_chunks(path.name, size)))
    return len(head)
