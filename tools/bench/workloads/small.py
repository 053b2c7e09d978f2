"""Cached objects of 1 to 3 KiB, beside nginx."""

from collections.abc import Iterator
from functools import partial

from tools.bench.caches import start_nearshard, start_nginx
from tools.bench.objects import (
    H2_TLS,
    H2C,
    HTTP1,
    Cache,
    Protocol,
    fetch,
    flood,
    write_small_objects,
)
from tools.bench.results import Result
from tools.bench.session import Bench, per_cpu_second
from tools.rig.origin import Origin


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    files = write_small_objects(origin, bench.size(500, 20))
    node, nearshard = start_nearshard(bench, origin, "256MiB")
    caches = nearshard, start_nginx(bench, origin, bulk=False)

    def check_bytes(protocol: Protocol) -> None:
        for cache in caches:
            fetch(bench, [cache.urls[protocol]], files, protocol=protocol, at_once=4)

    def measure(cache: Cache, protocol: Protocol) -> float:
        load = partial(flood, bench, cache.urls[protocol], files, protocol, bench.size(10, 1))
        return per_cpu_second([cache.process], load)

    check_bytes(HTTP1)
    node.settle()
    for protocol, target in (H2C, 3), (H2_TLS, None), (HTTP1, None):
        with origin.unused():
            check_bytes(protocol)
            ours, theirs = bench.interleave(*(partial(measure, each, protocol) for each in caches))
        work = f"1-3 KiB objects, {protocol.title}"
        yield Result(work, "warm", "requests/CPU-s", ours, "nginx", theirs, at_least=target)
