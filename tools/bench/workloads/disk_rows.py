"""Random rows from disk with the page cache cold, beside fio's random 4 KiB reads."""

from collections.abc import Iterator

from tools.bench import fio
from tools.bench.objects import fetch
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.files import GIB, MIB, PAGE, format_size, touch_free_memory
from tools.rig.node import Node
from tools.rig.origin import Origin

ROW_SIZE = 512
MISSES = 'rows_total{result="miss"}'


def run(bench: Bench) -> Iterator[Result]:
    size, ram = bench.size((2 * GIB, 64 * MIB), (32 * MIB, 16 * MIB))
    # An eighth of the table's pages, so that the page cache stays nearly cold to the end.
    reads = size // PAGE // 8
    origin = Origin(bench.rig)
    table = Table(bench, origin, ROW_SIZE, size)
    node = Node(bench.rig, origin, ["--ram", ram])
    fetch(bench, [node.url], [table.file])
    node.settle()
    pages: list[float] = []
    misses: list[float] = []

    def measure() -> float:
        node.drop_page_cache()
        touch_free_memory(2 * reads * PAGE)
        read, missed = node.process.device_read_bytes(), node.metric(MISSES)
        with bench.profiled(node.process):
            loaded = table.read(table.route, reads // BATCH_ROWS, [node.port])
        pages.append((node.process.device_read_bytes() - read) / PAGE)
        misses.append(node.metric(MISSES) - missed)
        # Neither a row that the page cache had, nor a page that no row needed, counts as a read.
        return min(pages[-1], misses[-1]) / loaded.seconds

    with origin.unused():
        ours, theirs = bench.beside(measure, fio.random_pages(bench, node.segments(), reads))
    work = f"Rows of {ROW_SIZE} B from disk, table {format_size(size)}"
    yield Result.beside_best(work, "cold", "reads/s", ours, theirs, 0.7)
    yield Result("Pages read for them", "cold", "pages", pages, "rows that missed RAM", misses)
