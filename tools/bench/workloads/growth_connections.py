"""10,000 busy connections beside 1,000: cost and memory."""

from collections.abc import Iterator

from tools.bench import growth
from tools.bench.listing import list_copies
from tools.bench.objects import write_small_objects
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.origin import QuickOrigin


def run(bench: Bench) -> Iterator[Result]:
    usual, requests_on_each = bench.size((1000, 25), (10, 3))
    origin = QuickOrigin(bench.rig)
    files = write_small_objects(origin, bench.size(500, 20))
    listing = list_copies(bench, files, len(files))

    def prepare(count: int) -> growth.Case:
        node = growth.start_node(bench, origin)
        listing.warm(node)
        # Both sizes open as many connections in all, so that opening them costs each the same.
        laps = range(growth.FACTOR * usual // count)
        return growth.Case(
            node, lambda: sum(listing.read(node, count * requests_on_each, count) for _ in laps)
        )

    yield from growth.compare(bench, origin, "connections", usual, prepare)
