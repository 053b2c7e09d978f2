"""A table of 10 million rows beside one of a million: cost, memory and a restart."""

import random
from collections.abc import Iterator
from functools import partial

from tools.bench import growth
from tools.bench.keyed_table import KeyedTable
from tools.bench.listing import Target
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.origin import QuickOrigin

# Short rows, so that finding one counts for more than copying it.
ROW_SIZE = 128


def run(bench: Bench) -> Iterator[Result]:
    origin = QuickOrigin(bench.rig)

    def prepare(kind: type[Table], count: int) -> growth.Case:
        table = kind(bench, origin, ROW_SIZE, count * ROW_SIZE)
        node = growth.start_node(bench, origin)
        table.warm(node)

        def choose(draw: random.Random) -> Target:
            row = draw.randrange(count)
            return Target(table.row_path(row), table.file, table.offset + row * ROW_SIZE, ROW_SIZE)

        batches = bench.size(30_000, 50)
        return growth.Case(node, lambda: table.read_nodes([node], batches) // BATCH_ROWS, choose)

    for kind, things in (Table, "rows"), (KeyedTable, "rows by key"):
        usual = bench.size(1_000_000, 1000)
        yield from growth.compare(bench, origin, things, usual, partial(prepare, kind))
