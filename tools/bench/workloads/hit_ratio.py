"""The row cache's hit ratio on each --trace, beside S3-FIFO and while a large model streams."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from tools.bench.pacing import Pacer, skewed_ids, write_batches
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, Table
from tools.bench.traces import distinct_batches, numbered, read_trace, s3fifo_hit_ratio
from tools.rig.files import KIB, MIB, write_random
from tools.rig.node import Node
from tools.rig.origin import Origin
from tools.rig.processes import RigError

RAM = 64 * MIB
ID_SIZE = 8
STREAMING_SECONDS = 4  # The least that a trace lasts, so that the whole model passes meanwhile.
ROW_MEMORY = 11 * 4 * MIB  # The slabs that rows get of it.
# The sizes that the row cache stores without waste.
ROW_SIZES = [(9 + step % 8) << (5 + step // 8) for step in range(64)]


def replay(
    bench: Bench, origin: Origin, table: Table, batches: Path, rate: int, model: Path | None
) -> tuple[int, int]:
    """On a new node. Returns the rows that hit, and how many it holds at the end."""
    node = Node(bench.rig, origin, ["--workers", 1, "--ram", RAM], core=bench.server_core)
    pacer = Pacer(bench, table, "post", node.address + table.route, connections=1)
    if not model:
        pacer.run(batches, rate)
    elif pacer.run_beside(batches, rate, model, 1).downloaded < bench.size(model.stat().st_size, 0):
        raise RigError("the trace ended before the model had been read once")
    hits, misses = (node.metric(f'rows_total{{result="{word}"}}') for word in ("hit", "miss"))
    held = misses - node.metric('evictions_total{tier="rows"}')
    node.remove()
    return int(hits), int(held)


def compare(
    bench: Bench, origin: Origin, model: Path, name: str, ids: Sequence[int]
) -> Iterator[Result]:
    """Rows get the size at which the RAM tier holds about a tenth of them."""
    distinct = max(ids) + 1
    row_size = min(ROW_SIZES, key=lambda size: abs(ROW_MEMORY / size - distinct / 10))
    row_size = bench.size(row_size, 4 * KIB)
    table = Table(bench, origin, row_size, distinct * row_size)
    batches = write_batches(bench, distinct_batches(ids, BATCH_ROWS))
    hits, held = replay(bench, origin, table, batches, 0, None)
    count = batches.stat().st_size // ID_SIZE - len(ids)
    slow_enough = math.ceil(count / bench.size(STREAMING_SECONDS, 0.1))
    hits_beside_model, _ = replay(bench, origin, table, batches, slow_enough, model)
    table.file.unlink()

    alone, ideal = 100 * hits / len(ids), 100 * s3fifo_hit_ratio(ids, held)
    work = f"Trace {name}, room for {held:,} of {distinct:,} rows"
    yield Result(work, "cold", "% hits", [alone], "S3-FIFO", [ideal], below_by=0.5)
    work = f"Trace {name}, while a model of 10 x --ram streams"
    streaming = 100 * hits_beside_model / len(ids)
    yield Result(work, "cold", "% hits", [streaming], "alone", [alone], below_by=1)


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    model = write_random(origin.root / "model.bin", bench.size(10 * RAM, 16 * MIB))
    for path in bench.traces:
        yield from compare(bench, origin, model, path.name.partition(".")[0], read_trace(path))
    if not bench.traces:
        ids = numbered(skewed_ids(bench.size(50_000, 500), bench.size(400_000, 2000), seed=0))
        yield from compare(bench, origin, model, "by Zipf's law", ids)
