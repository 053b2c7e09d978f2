"""Cached objects of 1 to 3 KiB, beside the better of nginx and Varnish."""

from collections.abc import Iterator
from functools import partial

from tools.bench.caches import start_nearshard, start_nginx, start_varnish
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
from tools.bench.session import Bench
from tools.rig.origin import Origin


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    files = write_small_objects(origin, bench.size(500, 20))
    node, nearshard = start_nearshard(bench, origin, "256MiB")
    starters = {"nginx": partial(start_nginx, bulk=False), "Varnish": partial(start_varnish)}
    peers = {name: start(bench, origin) for name, start in bench.peers(starters).items()}

    def check_bytes(protocol: Protocol) -> None:
        for cache in nearshard, *peers.values():
            if protocol in cache.urls:
                fetch(bench, [cache.urls[protocol]], files, protocol=protocol, at_once=4)

    def measure(cache: Cache, protocol: Protocol) -> float:
        load = partial(flood, bench, cache.urls[protocol], files, protocol, bench.size(10, 1))
        return bench.per_cpu_second([cache.process], load)

    check_bytes(HTTP1)
    node.settle()
    for protocol, target in (H2C, 5), (H2_TLS, 3), (HTTP1, 1.5):
        able = {name: cache for name, cache in peers.items() if protocol in cache.urls}
        with origin.unused():
            check_bytes(protocol)
            ours, theirs = bench.beside(
                partial(measure, nearshard, protocol),
                {name: partial(measure, cache, protocol) for name, cache in able.items()},
            )
        work = f"1-3 KiB objects, {protocol.title}"
        yield Result.beside_best(work, "warm", "requests/CPU-s", ours, theirs, target)
    for cache in peers.values():
        cache.process.kill()  # Varnish is slow to stop.
