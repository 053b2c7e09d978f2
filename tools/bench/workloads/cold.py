"""A cold 1 GiB object from the far origin, beside a direct download."""

from collections.abc import Iterator
from functools import partial

from tools.bench.objects import Fetched, fetch
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import GIB, MIB, format_size, write_random
from tools.rig.node import Node
from tools.rig.origin import FAR, Origin

CROWD = 16


def run(bench: Bench) -> Iterator[Result]:
    size = bench.size(GIB, 16 * MIB)
    origin = Origin(bench.rig, FAR)
    file = write_random(origin.root / "cold.bin", size)

    def through_new_node(clients: int) -> Fetched:
        node = Node(bench.rig, origin, ["--ram", "1GiB"])
        fetched = fetch(bench, [node.url], [file] * clients, at_once=clients)
        node.settle()
        node.remove()
        return fetched

    def origin_cost() -> float:
        before = origin.sent_bytes()
        through_new_node(CROWD)
        return (origin.sent_bytes() - before) / MIB

    # The origin's pace alone sets this time, and it is long, so once is enough.
    direct = fetch(bench, [origin.url], [file])
    [cached] = bench.interleave(partial(through_new_node, 1))
    work = f"{format_size(size)} from the far origin"
    rates = [size / MIB / each.seconds for each in cached]
    yield Result(work, "cold", "MiB/s", rates, "direct", [size / MIB / direct.seconds], at_least=8)
    waits = [each.first_byte_seconds * 1000 for each in cached]
    direct_wait = [direct.first_byte_seconds * 1000]
    yield Result(f"{work}, first byte", "cold", "ms", waits, "direct", direct_wait)

    [costs] = bench.interleave(origin_cost, rounds=2)
    work = f"{work}, {CROWD} clients"
    yield Result(work, "cold", "MiB from origin", costs, "one copy", [size / MIB], at_most=1.05)
