"""Conversion and pooling with AVX2 and F16C, beside the portable code."""

from collections.abc import Iterator
from functools import partial

from tools.bench.results import Result
from tools.bench.session import Bench, program

CASES = [("F32", "F16"), ("F8_E4M3", "BF16"), ("Q4_K", "F32"), ("F16", "sum"), ("Q8_0", "sum")]


def measure(bench: Bench, kernels: str, source: str, target: str) -> float:
    batches = str(bench.size(1000, 5))
    command = [str(program("kernels")), kernels, source, target, batches]
    return float(bench.rig.run(command, bench.server_core)) / 1e6


def run(bench: Bench) -> Iterator[Result]:
    for source, target in CASES:
        ours, theirs = bench.interleave(
            partial(measure, bench, "best", source, target),
            partial(measure, bench, "portable", source, target),
        )
        work = f"Pool {source} rows" if target == "sum" else f"Convert {source} rows to {target}"
        yield Result(work, "warm", "M values/CPU-s", ours, "portable code", theirs)
