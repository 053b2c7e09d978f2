"""Batches of 64 random embedding rows, by position and by key, beside Redis MGET."""

from collections.abc import Iterator
from functools import partial

from tools.bench.keyed_table import KeyedTable
from tools.bench.results import Result
from tools.bench.session import Bench, per_cpu_second
from tools.bench.tables import BATCH_ROWS, Redis, Table
from tools.rig.files import MIB
from tools.rig.node import Node
from tools.rig.origin import Origin


def compare(
    bench: Bench,
    origin: Origin,
    row_size: int,
    batches: int,
    target: float | None,
    by_key: bool = False,
) -> Result:
    kind = KeyedTable if by_key else Table
    table = kind(bench, origin, row_size, bench.size(256 * MIB, 2 * MIB))
    node = Node(bench.rig, origin, ["--workers", 1, "--ram", "2GiB"], core=bench.server_core)
    table.warm(node)
    redis = Redis(bench)
    redis.store(table)

    with origin.unused():
        ours, theirs = bench.interleave(
            partial(per_cpu_second, [node.process], partial(table.read_nodes, [node], batches)),
            partial(per_cpu_second, [redis.process], partial(table.read_redis, redis, batches)),
        )
    node.remove()
    redis.process.stop()
    work = f"{BATCH_ROWS} random rows of {row_size:,} B{', by key' if by_key else ''}"
    return Result(work, "warm", "rows/CPU-s", ours, "Redis MGET", theirs, at_least=target)


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    yield compare(bench, origin, 512, bench.size(20_000, 200), target=2)
    yield compare(bench, origin, 3072, bench.size(8_000, 100), target=None)
    yield compare(bench, origin, 512, bench.size(20_000, 200), target=1.5, by_key=True)
