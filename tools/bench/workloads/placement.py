"""How evenly the real placement code fills 10, 100 and 1,000 nodes."""

from collections.abc import Iterator

from tools.bench.results import Result
from tools.bench.session import Bench, program

BLOCKS_PER_NODE = 10_000


def run(bench: Bench) -> Iterator[Result]:
    for nodes in bench.size((10, 100, 1000), (3, 10, 30)):
        fullest = int(bench.rig.run([str(program("placement")), str(nodes), str(BLOCKS_PER_NODE)]))
        work = f"Fullest of {nodes:,} simulated nodes"
        yield Result(work, "warm", "blocks", [fullest], "the mean", [BLOCKS_PER_NODE], at_most=1.05)
