"""A cold 1 GiB object from the far origin, beside nginx, Varnish, aria2 and a direct download."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from tools.bench.caches import start_nginx, start_varnish
from tools.bench.objects import ARIA2, HTTP1, Cache, Fetched, fetch
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import GIB, MIB, format_size, touch_free_memory, write_random
from tools.rig.node import Node
from tools.rig.origin import FAR, Origin
from tools.rig.processes import HOST

CROWD = 16
CONNECTIONS = 32  # A node's default.


class Downloads:
    """Ways to download one file, each with an empty cache and with free memory just touched."""

    def __init__(self, bench: Bench, origin: Origin, file: Path) -> None:
        self.bench, self.origin, self.file = bench, origin, file
        self.size = file.stat().st_size

    def plain(self, url: str, clients: int) -> Fetched:
        self._prepare()
        return fetch(self.bench, [url], [self.file] * clients, at_once=clients)

    def through_node(self, clients: int) -> Fetched:
        flags = ["--ram", "1GiB", "--origin-connections", str(CONNECTIONS)]
        node = Node(self.bench.rig, self.origin, flags)
        with self.bench.profiled(node.process):
            fetched = self.plain(node.url, clients)
        node.settle()
        node.remove()
        return fetched

    def through_peers(self, clients: int) -> dict[str, list[Fetched]]:
        """The origin's pace alone sets their times, and these are long, so once is enough."""
        starters: dict[str, Callable[..., Cache]] = {
            "nginx slice": partial(start_nginx, bulk=True),
            "Varnish": start_varnish,
        }
        samples = {}
        for name, start in self.bench.peers(starters).items():
            cache = start(self.bench, self.origin, cold=True)
            samples[name] = [self.plain(cache.urls[HTTP1], clients)]
            cache.process.kill()
        return samples

    def with_aria2(self) -> Fetched:
        # It opens at most 16 connections to a host, so the origin goes by two names.
        hosts = HOST, "localhost"
        urls = [f"http://{host}:{self.origin.port}/{self.file.name}" for host in hosts]
        command = f"{ARIA2} --async-dns=false --disable-ipv6"
        split = [f"-x{CONNECTIONS // len(hosts)}", f"-s{CONNECTIONS}"]
        copy = self.bench.rig.scratch / self.file.name
        self._prepare()
        started = time.perf_counter()
        self.bench.rig.run([*command.split(), *split, *urls])
        seconds = time.perf_counter() - started
        self.bench.rig.run(["cmp", copy, self.file])
        copy.unlink()
        return Fetched(self.size, seconds, first_byte_seconds=seconds)

    def _prepare(self) -> None:
        self.bench.flush_writes()
        touch_free_memory(2 * self.size)


def rates(samples: Sequence[Fetched]) -> list[float]:
    return [each.size / MIB / each.seconds for each in samples]


def waits(samples: Sequence[Fetched]) -> list[float]:
    return [each.first_byte_seconds * 1000 for each in samples]


def compare(
    work: str, ours: Sequence[Fetched], peers: dict[str, list[Fetched]], target: float
) -> Result:
    theirs = {name: rates(samples) for name, samples in peers.items()}
    return Result.beside_best(work, "cold", "MiB/s", rates(ours), theirs, target)


def one_client(downloads: Downloads, work: str) -> Iterator[Result]:
    bench = downloads.bench
    others = {f"aria2 x{CONNECTIONS}": downloads.with_aria2}
    ours, aria2 = bench.beside(partial(downloads.through_node, 1), others)
    caches = downloads.through_peers(1)
    direct = {} if bench.alone else {"direct": [downloads.plain(downloads.origin.url, 1)]}
    yield compare(work, ours, caches, 12)
    if not bench.alone:
        yield compare(work, ours, aria2, 0.9)
        yield compare(work, ours, direct, 8)
    yield Result(
        f"{work}, first byte",
        "cold",
        "ms",
        waits(ours),
        "one round trip",
        [FAR.delay_seconds * 1000],
        at_most=2.5,
        others={name: waits(samples) for name, samples in (direct | caches).items()},
    )


def crowd(downloads: Downloads, work: str) -> Iterator[Result]:
    costs: list[float] = []

    def measure() -> Fetched:
        before = downloads.origin.sent_bytes()
        fetched = downloads.through_node(CROWD)
        costs.append((downloads.origin.sent_bytes() - before) / MIB)
        return fetched

    [ours] = downloads.bench.interleave(measure, rounds=3)
    yield compare(work, ours, downloads.through_peers(CROWD), 4)
    copy = [downloads.size / MIB]
    yield Result(f"{work}, origin's bytes", "cold", "MiB", costs, "one copy", copy, at_most=1.05)


def run(bench: Bench) -> Iterator[Result]:
    size = bench.size(GIB, 4 * MIB)
    origin = Origin(bench.rig, FAR)
    downloads = Downloads(bench, origin, write_random(origin.root / "cold.bin", size))
    work = f"{format_size(size)} from the far origin"
    yield from one_client(downloads, work)
    yield from crowd(downloads, f"{work}, {CROWD} clients")
