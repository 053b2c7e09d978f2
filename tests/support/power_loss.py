"""Simulated loss of power, from the journal that power_loss.c keeps of a node's disk calls.

Only what POSIX promises is sure to survive: a file's bytes once the file was synced, and a name
once its folder was. Any other change may be kept, lost or torn, each on its own, or leave garbage
where it wrote. Bytes that nobody wrote to are safe.
"""

import itertools
import shutil
import struct

from .content import KIB
from .node import BUILD

LIBRARY = BUILD / "tests" / "power_loss.so"
WRITE, RESIZE, PUNCH, SYNC, CREATE, MAKE_FOLDER, REMOVE, RENAME = range(8)
ENTRY = struct.Struct("<5Q")
FUSE = struct.Struct("<Q")
PAGE = 4 * KIB
FATES = ["kept", "lost", "torn", "garbled"]


class File:
    def __init__(self):
        self.durable, self.pending = bytearray(), []

    @staticmethod
    def apply(content, change):
        kind, at, data = change
        if kind == RESIZE:
            del content[at:]
        elif kind == PUNCH:
            data = data[: max(len(content) - at, 0)]
        if kind != PUNCH:
            content.extend(bytes(max(at - len(content), 0)))
        content[at : at + len(data)] = data

    @staticmethod
    def remains(change, fate, rng):
        kind, at, data = change
        if fate == "garbled" and kind == WRITE:
            spoiled = rng.randrange(len(data))
            garbage = rng.randbytes(min(len(data) - spoiled, rng.choice([1, 512, 64 * KIB])))
            return [change, (WRITE, at + spoiled, garbage)]
        if fate == "torn" and kind != RESIZE:
            step = rng.choice([512, PAGE]) if len(data) < 64 * KIB else 16 * PAGE
            edges = [0, *range(-at % step or step, len(data), step), len(data)]
            parts = itertools.pairwise(edges)
            return [(kind, at + a, data[a:b]) for a, b in parts if rng.random() < 0.5]
        return [] if fate == "lost" else [change]


class Folder:
    """A change maps names to files, or to None. So a rename within a folder is atomic."""

    def __init__(self):
        self.durable, self.pending = {}, []

    @staticmethod
    def apply(content, change):
        for name, item in change.items():
            content.pop(name, None)
            if item:
                content[name] = item

    @staticmethod
    def remains(change, fate, _):
        return [] if fate == "lost" else [change]


def visible(item):
    """The content that a process sees."""
    content = item.durable.copy()
    for change in item.pending:
        item.apply(content, change)
    return content


def write_sparse(path, content):
    with path.open("wb", buffering=0) as file:
        for at in range(0, len(content), 16 * PAGE):
            if (part := content[at : at + 16 * PAGE]) != bytes(len(part)):
                file.seek(at)
                file.write(part)
        file.truncate(len(content))


class Volume:
    """A folder that starts empty, for the disks of one node, which must be started with env.

    After each end of the process, and before the next start, call lose_power() or keep_power().
    """

    def __init__(self, path):
        assert LIBRARY.exists(), f"{LIBRARY} is missing: run make test-programs"
        self.path = path.resolve()
        self._journal = path.with_name("journal")
        self.env = {
            "LD_PRELOAD": str(LIBRARY),
            "POWER_JOURNAL": str(self._journal),
            "POWER_VOLUME": str(self.path),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        self.harmed = 0  # Changes that did not survive whole, in all.
        # The first takes all that it may, since only then are the folders themselves new.
        self._severities = itertools.cycle([["lost"], FATES, FATES + ["kept"] * 8, FATES])
        self._root = Folder()
        self._rebuild()

    def die_at_sync(self, count):
        """The process is killed in place of its count-th sync from now."""
        with self._journal.open("r+b") as journal:
            journal.write(FUSE.pack(count))

    def keep_power(self):
        """What was not synced is still there, and still not safe."""
        self._replay()
        self._rebuild()

    def lose_power(self, rng, only=None):
        """only is one fate for every change that was not synced."""
        self._replay()
        self._settle(self._root, [only] if only else next(self._severities), rng)
        self._rebuild()

    def assert_journal_is_complete(self):
        """After a clean exit. Fails if the node changed its files by calls that are not seen."""

        def compare(item, path):
            content = visible(item)
            if isinstance(item, File):
                assert path.read_bytes() == bytes(content), f"the journal missed a write to {path}"
                return
            assert {entry.name for entry in path.iterdir()} == set(content), path
            for name, child in content.items():
                compare(child, path / name)

        self._replay()
        compare(self._root, self.path)

    def _replay(self):
        journal, at = memoryview(self._journal.read_bytes()), FUSE.size
        while at + ENTRY.size <= len(journal):
            kind, inode, first, second, length = ENTRY.unpack_from(journal, at)
            at += ENTRY.size + length
            if at <= len(journal):
                self._take(kind, self._inodes[inode], first, second, journal[at - length : at])

    def _take(self, kind, item, first, second, data):
        if kind == SYNC:
            for change in item.pending:
                item.apply(item.durable, change)
            item.pending = []
        elif kind in (WRITE, RESIZE, PUNCH):
            item.pending.append((kind, first, bytes(second) if kind == PUNCH else data))
        elif kind == RENAME:
            old, new = bytes(data).decode().split("/")
            moved, target = visible(item)[old], self._inodes[first]
            if target is item:
                item.pending.append({old: None, new: moved})
            else:
                item.pending.append({old: None})
                target.pending.append({new: moved})
        elif kind == REMOVE:
            item.pending.append({bytes(data).decode(): None})
        else:
            self._inodes[first] = File() if kind == CREATE else Folder()
            item.pending.append({bytes(data).decode(): self._inodes[first]})

    def _settle(self, item, fates, rng):
        for change in item.pending:
            parts = item.remains(change, rng.choice(fates), rng)
            self.harmed += len(parts) != 1 or parts[0] is not change
            for part in parts:
                item.apply(item.durable, part)
        item.pending = []
        if isinstance(item, Folder):
            for name, child in item.durable.items():
                self._settle(child, fates, rng)
                if isinstance(child, File):  # Half of a rename may leave it with two names.
                    item.durable[name] = File()
                    item.durable[name].durable = child.durable.copy()

    def _rebuild(self):
        """Also after a mere kill, which may have come between a call and its entry."""

        def write(item, path):
            if isinstance(item, File):
                write_sparse(path, visible(item))
            else:
                path.mkdir()
                for name, child in visible(item).items():
                    write(child, path / name)
            self._inodes[path.stat().st_ino] = item

        shutil.rmtree(self.path, ignore_errors=True)
        self._inodes = {}
        write(self._root, self.path)
        self._journal.write_bytes(FUSE.pack(0))
