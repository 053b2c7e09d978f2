"""64 random rows from RAM, by position and by key, beside the better of Redis and memcached."""

from collections.abc import Iterator
from functools import partial

from tools.bench.keyed_table import KeyedTable
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.stores import Memcached, Redis, Store
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.files import MIB
from tools.rig.node import Node
from tools.rig.origin import Origin
from tools.rig.processes import Process


def compare(
    bench: Bench,
    origin: Origin,
    row_size: int,
    batches: int,
    target: float,
    by_key: bool = False,
) -> Result:
    kind = KeyedTable if by_key else Table
    table = kind(bench, origin, row_size, bench.size(256 * MIB, 2 * MIB))
    node = Node(bench.rig, origin, ["--workers", 1, "--ram", "2GiB"], core=bench.server_core)
    table.warm(node)
    kinds: dict[str, type[Store]] = {"Redis MGET": Redis, "memcached": Memcached}
    stores = {name: start(bench, table) for name, start in bench.peers(kinds).items()}

    def measure(server: Process, route: str, port: int) -> float:
        return bench.per_cpu_second([server], lambda: table.read(route, batches, [port]).rows)

    with origin.unused():
        ours, theirs = bench.beside(
            partial(measure, node.process, table.route, node.port),
            {
                name: partial(measure, store.process, store.protocol, store.port)
                for name, store in stores.items()
            },
        )
    node.remove()
    for store in stores.values():
        store.process.kill()
    work = f"{BATCH_ROWS} random rows of {row_size:,} B{', by key' if by_key else ''}"
    return Result.beside_best(work, "warm", "rows/CPU-s", ours, theirs, target)


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    yield compare(bench, origin, 512, bench.size(20_000, 200), target=3)
    yield compare(bench, origin, 3072, bench.size(8_000, 100), target=1.6)
    yield compare(bench, origin, 512, bench.size(20_000, 200), target=1.5, by_key=True)
