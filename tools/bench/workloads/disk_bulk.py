"""One 2 GiB object from disk with the page cache cold, beside fio's sequential reads."""

from collections.abc import Iterator

from tools.bench import fio
from tools.bench.objects import fetch
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import GIB, MIB, format_size, touch_free_memory, write_random
from tools.rig.node import Node
from tools.rig.origin import Origin
from tools.rig.processes import RigError


def run(bench: Bench) -> Iterator[Result]:
    size = bench.size(2 * GIB, 16 * MIB)
    origin = Origin(bench.rig)
    file = write_random(origin.root / "bulk.bin", size)
    node = Node(bench.rig, origin, ["--ram", "4GiB"])
    fetch(bench, [node.url], [file])
    node.settle()

    def measure() -> float:
        node.process.stop()  # Empties the RAM tier.
        node.drop_page_cache()
        node.start()
        node.wait_ready()
        node.wait_for("disk_scans", 0)
        touch_free_memory(size * 5 // 4)
        with bench.profiled(node.process):
            fetched = fetch(bench, [node.url], [file])
        if not bench.tiny and node.process.device_read_bytes() < size:
            raise RigError("the object did not come from a device: is --scratch on a disk?")
        return size / MIB / fetched.seconds

    with origin.unused():
        ours, theirs = bench.beside(measure, fio.sequential(bench, node.segments()))
    work = f"{format_size(size)} object from disk, HTTP/1.1"
    yield Result.beside_best(work, "cold", "MiB/s", ours, theirs, 0.85)
