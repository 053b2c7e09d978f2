"""1,000,000 small objects beside 100,000: cost, memory and a restart."""

from collections.abc import Iterator
from functools import partial

from tools.bench import growth
from tools.bench.listing import list_copies
from tools.bench.objects import write_small_objects
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.origin import QuickOrigin


def run(bench: Bench) -> Iterator[Result]:
    origin = QuickOrigin(bench.rig)
    files = write_small_objects(origin, bench.size(1000, 20))

    def prepare(count: int) -> growth.Case:
        listing = list_copies(bench, files, count)
        node = growth.start_node(bench, origin)
        listing.warm(node)
        load = partial(listing.read, node, bench.size(100_000, 200))
        return growth.Case(node, load, lambda draw: draw.choice(listing.targets))

    yield from growth.compare(bench, origin, "objects", bench.size(100_000, 30), prepare)
