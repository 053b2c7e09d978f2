"""Checked row load at a fixed arrival rate, and the ids that it asks for."""

import math
import random
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tools.bench.session import Bench, program
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.node import ORIGIN_NAME, Node

# Enough that a batch never waits for one, but for a server that has stalled.
POST_CONNECTIONS = 32
SCATTER = 2_654_435_761  # A prime, so that multiplying by it permutes ids.


def skewed_ids(row_count: int, count: int, seed: int) -> list[int]:
    """Zipf's law with exponent 1. The popular rows lie all over the table."""
    draw = random.Random(seed).random
    return [int(row_count ** draw()) * SCATTER % row_count for _ in range(count)]


def write_batches(bench: Bench, batches: Iterable[Sequence[int]]) -> Path:
    """In the form that programs/row_pace.c reads. Replaces the last such file."""
    words = array("Q")
    for ids in batches:
        words.append(len(ids))
        words.extend(ids)
    path = bench.rig.scratch / "batches"
    path.write_bytes(words)
    return path


def skewed_batches(bench: Bench, table: Table, count: int, seed: int) -> Path:
    ids = skewed_ids(table.row_count, count * BATCH_ROWS, seed)
    return write_batches(
        bench, (ids[at : at + BATCH_ROWS] for at in range(0, len(ids), BATCH_ROWS))
    )


@dataclass(frozen=True)
class Paced:
    milliseconds: list[float]  # For each batch.
    downloaded: int

    def percentile(self, percent: float) -> float:
        return sorted(self.milliseconds)[math.ceil(len(self.milliseconds) * percent / 100) - 1]


@dataclass(frozen=True)
class Pacer:
    """Asks one server for a table's rows."""

    bench: Bench
    table: Table
    method: str
    url: str
    connections: int

    @classmethod
    def for_node(cls, bench: Bench, table: Table, node: Node) -> "Pacer":
        return cls(bench, table, "post", node.address + table.route, POST_CONNECTIONS)

    @classmethod
    def for_ranges(cls, bench: Bench, table: Table, folder_url: str, connections: int) -> "Pacer":
        return cls(bench, table, "range", f"{folder_url}/{table.file.name}", connections)

    def run(self, batches: Path, rate: int, *more: str | int | Path) -> Paced:
        """`more` are the words that row_pace takes from FILE on, by default the table's file."""
        url, table = urlsplit(self.url), self.table
        server = [url.port or 0, self.url.partition(url.netloc)[2], self.connections]
        rows = [batches, table.offset, table.row_size, *(more or [table.file])]
        command = [str(word) for word in (program("row_pace"), self.method, *server, rate, *rows)]
        downloaded, *times = map(int, self.bench.rig.run(command, self.bench.load_core).split())
        return Paced([ns / 1e6 for ns in times], downloaded)

    def run_beside(self, batches: Path, rate: int, file: Path, downloads: int) -> Paced:
        """Downloads another of the origin's files from the same cache meanwhile."""
        path = f"/{ORIGIN_NAME}/{file.name}"
        return self.run(batches, rate, self.table.file, "download", path, file, downloads)
