"""Checked GET load on any number of paths, whose bodies are parts of one local file."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tools.bench.session import Bench, program
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import QuickOrigin
from tools.rig.processes import Command

CONNECTIONS = 64
LONGEST_LOAD_SECONDS = 1800  # For a million misses.


class Target(NamedTuple):
    path: str
    file: Path
    offset: int
    length: int

    def body(self) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


class Listing:
    def __init__(self, bench: Bench, targets: Sequence[Target]) -> None:
        self._bench = bench
        self._seeds = itertools.count()
        self.targets = targets
        self._list = bench.rig.scratch / f"list-{len(targets)}"
        with self._list.open("w") as lines:
            lines.writelines(f"{each.path} {each.offset} {each.length}\n" for each in targets)

    def warm(self, node: Node) -> None:
        """Asks for every path twice, in order."""
        for _ in range(2):
            self._load(node, CONNECTIONS, len(self.targets), "sweep")
            node.settle()

    def read(self, node: Node, requests: int, connections: int = CONNECTIONS) -> int:
        """Asks for paths at random, and returns the number of requests."""
        self._load(node, connections, requests, next(self._seeds))
        return requests

    def _load(self, node: Node, connections: int, requests: int, order: str | int) -> None:
        command = [program("get_load"), self._list, self.targets[0].file]
        words: Command = [*command, connections, requests, order, node.port]
        self._bench.rig.run(words, self._bench.load_core, seconds=LONGEST_LOAD_SECONDS)


def list_copies(bench: Bench, files: Sequence[Path], count: int) -> Listing:
    """`count` objects of a QuickOrigin, which has the files under any number of names."""
    joined = bench.rig.scratch / "bodies"
    bodies = [file.read_bytes() for file in files]
    joined.write_bytes(b"".join(bodies))
    offsets = list(itertools.accumulate(map(len, bodies), initial=0))
    names = [file.name for file in files]

    def target(number: int) -> Target:
        copy, which = divmod(number, len(files))
        path = f"/{ORIGIN_NAME}/{QuickOrigin.COPY}{copy}/{names[which]}"
        return Target(path, joined, offsets[which], len(bodies[which]))

    return Listing(bench, [target(number) for number in range(count)])
