"""What a second worker adds to the cost of a request."""

from collections.abc import Callable, Iterator
from functools import partial

from tools.bench.growth import microseconds_each
from tools.bench.objects import H2C, HTTP1, Protocol, fetch, flood, write_small_objects
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.files import MIB
from tools.rig.node import Node
from tools.rig.origin import Origin


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    files = write_small_objects(origin, bench.size(500, 20))
    table = Table(bench, origin, 512, bench.size(256 * MIB, MIB))
    # Neither is pinned: on one core, two workers would never contend for a lock or a cache line.
    nodes = [Node(bench.rig, origin, ["--workers", count, "--ram", "2GiB"]) for count in (2, 1)]
    for node in nodes:
        fetch(bench, [node.url], files * 2, at_once=4)
        table.warm(node)

    def objects(protocol: Protocol, node: Node) -> int:
        return flood(bench, node.url, files, protocol, bench.size(15, 1))

    def rows(node: Node) -> int:
        return table.read_nodes([node], bench.size(30_000, 50)) // BATCH_ROWS

    loads: dict[str, Callable[[Node], int]] = {
        "1-3 KiB objects, h2c": partial(objects, H2C),
        "1-3 KiB objects, HTTP/1.1": partial(objects, HTTP1),
        f"{BATCH_ROWS} rows of 512 B": rows,
    }
    for name, load in loads.items():
        with origin.unused():
            ours, theirs = bench.interleave(
                *(partial(microseconds_each, bench, node, partial(load, node)) for node in nodes)
            )
        work = f"Two workers, {name}"
        yield Result(work, "warm", "CPU-us/request", ours, "one worker", theirs, at_most=1.15)
