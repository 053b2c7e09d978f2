"""The latency of row batches on a table ten times the RAM tier, and across a refresh."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tools.bench.pacing import Paced, Pacer, skewed_batches
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, TENSOR, Table
from tools.rig.files import F32_SIZE, MIB, PAGE, format_size, write_safetensors
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import FAR, Link, Origin
from tools.rig.processes import RigError

RATE = 500
# The origin takes a batch's rows all at once, and this is as many as its threads keep up with.
ORIGIN_RATE = 4
LONGEST_REFRESH_SECONDS = 60
MISSES = 'rows_total{result="miss"}'


class Sample(NamedTuple):
    p95: float
    p99: float
    pages_read: float  # From the device, for each batch.
    rows_missed: float


def measure(node: Node, load: Callable[[], Paced]) -> Sample:
    node.drop_page_cache()
    read, missed = node.process.device_read_bytes(), node.metric(MISSES)
    paced = load()
    count = len(paced.milliseconds)
    pages = (node.process.device_read_bytes() - read) / PAGE / count
    misses = (node.metric(MISSES) - missed) / count
    return Sample(paced.percentile(95), paced.percentile(99), pages, misses)


def run(bench: Bench) -> Iterator[Result]:
    ram = bench.size(64 * MIB, 16 * MIB)
    origin = Origin(bench.rig, Link(bench.size(0.150, 0.002), FAR.bytes_per_second))
    table = Table(bench, origin, 512, bench.size(10 * ram, 2 * MIB))
    versions = [bench.rig.scratch / name for name in ("first", "second")]
    os.link(table.file, versions[0])
    write_safetensors(versions[1], {TENSOR: (table.row_count, table.row_size // F32_SIZE)})
    os.utime(versions[1], (1e9, 1e9))

    kept = ["--keep-warm", f"{ORIGIN_NAME}/{table.file.name}", "--ready-after", "keep-warm"]
    flags = ["--workers", "1", "--ram", str(ram), "--keep-warm-interval", "500ms", *kept]
    node = Node(bench.rig, origin, flags, core=bench.server_core)
    ours = Pacer.for_node(bench, table, node)
    direct = Pacer.for_ranges(bench, table, origin.url, 2 * BATCH_ROWS)
    seeds = iter(range(1000))

    def load(pacer: Pacer, count: int, rate: int) -> Paced:
        return pacer.run(skewed_batches(bench, table, count, next(seeds)), rate)

    def read_steadily() -> Sample:
        batches = skewed_batches(bench, table, bench.size(3 * RATE, 20), next(seeds))
        with origin.unused(), bench.profiled(node.process):
            return measure(node, partial(ours.run, batches, RATE))

    def read_origin() -> Sample:
        paced = load(direct, bench.size(2 * ORIGIN_RATE, 1), ORIGIN_RATE)
        return Sample(paced.percentile(95), paced.percentile(99), 0, 0)

    load(ours, bench.size(10_000, 100), 0)
    steady, far = bench.interleave(read_steadily, read_origin, rounds=3)
    p95, p99, pages, misses = zip(*steady, strict=True)
    size = format_size(table.file.stat().st_size)
    work = f"{BATCH_ROWS} rows, table {size}, --ram {format_size(ram)}"
    far_p95 = [sample.p95 for sample in far]
    yield Result(f"p95 of {work}", "mixed", "ms", p95, "the origin", far_p95, at_most=0.0333)
    unit = "pages/batch"
    yield Result("Its disk reads", "mixed", unit, pages, "rows that missed RAM", misses)

    batches = skewed_batches(bench, table, RATE * bench.size(LONGEST_REFRESH_SECONDS, 10), 1000)
    after = bench.size(2 * RATE, 10)
    os.link(versions[1], draft := origin.root / "draft")
    draft.replace(table.file)
    refresh = measure(
        node, partial(ours.run, batches, RATE, versions[0], "switch", versions[1], after)
    )
    if node.metric('hot_rows_loaded_total{cause="switch"}') == 0:
        raise RigError("the refresh loaded no hot rows")
    yield Result("Its p99 across a refresh", "mixed", "ms", [refresh.p99], "before", p99, at_most=2)
