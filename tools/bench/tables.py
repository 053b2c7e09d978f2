"""A generated embedding table, and checked row load on it from nearshard or a key-value store."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tools.bench.session import Bench, program
from tools.rig.files import F32_SIZE, write_safetensors
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import Origin
from tools.rig.processes import Command

BATCH_ROWS = 64  # As in programs/row_load.c.
TENSOR = "embeddings"


class Loaded(NamedTuple):
    rows: int
    seconds: float


class Table:
    """Random ids differ from load to load, but every server gets the same series of loads."""

    load_flags: tuple[str, ...] = ()

    def __init__(self, bench: Bench, origin: Origin, row_size: int, size: int) -> None:
        self._bench = bench
        self._loads: Counter[int] = Counter()
        self.row_size = row_size
        self.row_count = size // row_size
        self.file = origin.root / f"table-{self.row_count}x{row_size}.safetensors"
        self.offset = write_safetensors(self.file, {TENSOR: (self.row_count, row_size // F32_SIZE)})
        self.route = f"/v1/rows/{ORIGIN_NAME}/{self.file.name}?tensor={TENSOR}"

    def key(self, row: int) -> int:
        return row

    def row_path(self, row: int) -> str:
        """For a GET of that row alone."""
        return f"{self.route}&ids={row}"

    def warm(self, node: Node) -> None:
        """Reads every row twice, in order."""
        for _ in range(2):
            self._load(self.route, math.ceil(self.row_count / BATCH_ROWS), "sweep", [node.port])
            node.settle()

    def read_nodes(self, nodes: Sequence[Node], batches: int) -> int:
        """Returns the number of rows read."""
        return self.read(self.route, batches, [node.port for node in nodes]).rows

    def read(self, route: str, batches: int, ports: Sequence[int]) -> Loaded:
        """The route is a node's, or the name of a store's protocol."""
        self._loads[ports[0]] += 1
        return self._load(route, batches, self._loads[ports[0]], ports)

    def _load(self, route: str, batches: int, order: str | int, ports: Sequence[int]) -> Loaded:
        rows: Command = [self.file, self.offset, self.row_size]
        command = [program("row_load"), *self.load_flags, route, *rows, batches, order, *ports]
        count, nanoseconds = map(int, self._bench.rig.run(command, self._bench.load_core).split())
        return Loaded(count, nanoseconds / 1e9)
