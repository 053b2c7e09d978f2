"""The latency of row batches during 8 downloads, beside nginx with Range requests."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tools.bench.caches import start_nearshard, start_nginx
from tools.bench.objects import HTTP1, Cache, fetch
from tools.bench.pacing import Pacer, skewed_batches
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.files import MIB, write_random
from tools.rig.origin import Origin

DOWNLOADS = 8
RATE = 200


class Sample(NamedTuple):
    idle_p99: float
    busy_p99: float
    gigabytes_a_second: float


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    table = Table(bench, origin, 512, bench.size(64 * MIB, MIB))
    model = write_random(origin.root / "model.bin", bench.size(256 * MIB, 8 * MIB))
    node, nearshard = start_nearshard(bench, origin, "2GiB")
    nginx = start_nginx(bench, origin, bulk=True, turn="128k")
    for cache in (nearshard, nginx) * 2:
        fetch(bench, [cache.urls[HTTP1]], [model, table.file])
    table.warm(node)
    count = bench.size(2 * RATE, 10)
    batches = skewed_batches(bench, table, count, seed=0)

    def measure(pacer: Pacer, cache: Cache) -> Sample:
        idle = pacer.run(batches, RATE)
        with bench.profiled(cache.process):
            busy = pacer.run_beside(batches, RATE, model, DOWNLOADS)
        return Sample(
            idle.percentile(99), busy.percentile(99), busy.downloaded / 1e9 * RATE / count
        )

    with origin.unused():
        samples = bench.interleave(
            partial(measure, Pacer.for_node(bench, table, node), nearshard),
            partial(measure, Pacer.for_ranges(bench, table, nginx.urls[HTTP1], BATCH_ROWS), nginx),
        )
    (idle, busy, speed), (their_idle, their_busy, their_speed) = (
        zip(*taken, strict=True) for taken in samples
    )
    work = f"p99 of {BATCH_ROWS} rows"
    yield Result(f"{work}, idle", "warm", "ms", idle, "nginx", their_idle)
    during = f"{work} during {DOWNLOADS} downloads"
    yield Result(during, "warm", "ms", busy, "nginx", their_busy, at_most=0.2)
    yield Result("Those downloads", "warm", "GB/s", speed, "nginx", their_speed)
