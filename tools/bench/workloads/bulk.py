"""One cached 2 GiB object, beside nginx."""

from collections.abc import Iterator
from functools import partial

from tools.bench.caches import start_nearshard, start_nginx
from tools.bench.objects import H2_TLS, H2C, HTTP1, Cache, Protocol, fetch
from tools.bench.results import Result
from tools.bench.session import Bench, per_cpu_second
from tools.rig.files import GIB, MIB, format_size, write_random
from tools.rig.origin import Origin


def run(bench: Bench) -> Iterator[Result]:
    size = bench.size(2 * GIB, 16 * MIB)
    origin = Origin(bench.rig)
    file = write_random(origin.root / "bulk.bin", size)
    node, nearshard = start_nearshard(bench, origin, "4GiB")
    caches = nearshard, start_nginx(bench, origin, bulk=True)

    def download(cache: Cache, protocol: Protocol) -> float:
        url = cache.urls[protocol]
        return fetch(bench, [url], [file], protocol=protocol, core=bench.load_core).size / 1e9

    def measure(cache: Cache, protocol: Protocol) -> float:
        return per_cpu_second([cache.process], partial(download, cache, protocol))

    for cache in caches * 2:
        download(cache, HTTP1)
        node.settle()
    for protocol, target, rounds in (HTTP1, 0.8, None), (H2C, None, 3), (H2_TLS, None, 3):
        with origin.unused():
            contenders = (partial(measure, cache, protocol) for cache in caches)
            ours, theirs = bench.interleave(*contenders, rounds=rounds)
        work = f"{format_size(size)} object, {protocol.title}"
        yield Result(work, "warm", "GB/CPU-s", ours, "nginx", theirs, at_least=target)
