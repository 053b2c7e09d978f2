"""One 2 GiB object from RAM, beside nginx."""

from collections.abc import Iterator
from functools import partial

from tools.bench.caches import start_nearshard, start_nginx
from tools.bench.objects import H2_TLS, H2C, HTTP1, Cache, Protocol, fetch
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import GIB, MIB, format_size, write_random
from tools.rig.origin import Origin


def run(bench: Bench) -> Iterator[Result]:
    size = bench.size(2 * GIB, 16 * MIB)
    origin = Origin(bench.rig)
    file = write_random(origin.root / "bulk.bin", size)
    node, nearshard = start_nearshard(bench, origin, "4GiB")
    peers = {} if bench.alone else {"nginx": start_nginx(bench, origin, bulk=True)}

    def download(cache: Cache, protocol: Protocol) -> float:
        url = cache.urls[protocol]
        return fetch(bench, [url], [file], protocol=protocol, core=bench.load_core).size / 1e9

    def measure(cache: Cache, protocol: Protocol) -> float:
        return bench.per_cpu_second([cache.process], partial(download, cache, protocol))

    for cache in [nearshard, *peers.values()] * 2:
        download(cache, HTTP1)
        node.settle()
    for protocol, target, rounds in (HTTP1, 0.95, None), (H2C, 1.3, 3), (H2_TLS, 1.5, 3):
        with origin.unused():
            ours, theirs = bench.beside(
                partial(measure, nearshard, protocol),
                {name: partial(measure, cache, protocol) for name, cache in peers.items()},
                rounds,
            )
        work = f"{format_size(size)} object, {protocol.title}"
        yield Result.beside_best(work, "warm", "GB/CPU-s", ours, theirs, target)
