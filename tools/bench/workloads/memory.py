"""Peak resident memory under mixed load, over data many times the size of the RAM tier."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tools.bench.objects import H2C, HTTP1, Protocol, fetch, flood, write_small_objects
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import Table
from tools.rig.files import MIB, format_size, write_random
from tools.rig.node import Node
from tools.rig.origin import Origin

ALLOWANCE = 128 * MIB
LARGE_FILES = 4


def run(bench: Bench) -> Iterator[Result]:
    ram = bench.size(256 * MIB, 16 * MIB)
    origin = Origin(bench.rig)
    large = [write_random(origin.root / f"large-{n}.bin", ram) for n in range(LARGE_FILES)]
    small = write_small_objects(origin, bench.size(2000, 20))
    table = Table(bench, origin, 512, 2 * ram)
    node = Node(bench.rig, origin, ["--ram", ram])

    def download(protocol: Protocol) -> None:
        fetch(bench, [node.url], large * 2, protocol=protocol, at_once=2 * LARGE_FILES)

    # Cold at first; then from disk and RAM, with every tier full.
    for _ in range(bench.size(3, 1)):
        with ThreadPoolExecutor(4) as clients:
            loads: list[Future[Any]] = [
                clients.submit(download, HTTP1),
                clients.submit(download, H2C),
                clients.submit(flood, bench, node.url, small, H2C, 1),
                clients.submit(table.read_nodes, [node], bench.size(8000, 100)),
            ]
        for load in loads:
            load.result()
    node.settle()

    data = format_size(sum(file.stat().st_size for file in [*large, *small, table.file]))
    work = f"Peak memory, {data} of data, --ram {format_size(ram)}"
    peak = node.process.peak_resident_bytes()
    limit = f"--ram + {format_size(ALLOWANCE)}"
    yield Result(work, "mixed", "MiB", [peak / MIB], limit, [(ram + ALLOWANCE) / MIB], at_most=1)
