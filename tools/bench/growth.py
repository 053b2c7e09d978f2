"""Compares a node that has ten times the usual work with one that has the usual."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from tools.bench.listing import Target
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import MIB
from tools.rig.node import Node
from tools.rig.origin import Origin
from tools.rig.processes import RigError, http_get, is_listening

FACTOR = 10
RESTARTS = 3


@dataclass(frozen=True)
class Case:
    """A warm node at one size."""

    node: Node
    load: Callable[[], int]  # Returns the number of requests.
    choose: Callable[[random.Random], Target] | None = None  # A request for after a restart.


def start_node(bench: Bench, origin: Origin) -> Node:
    """With room for all of the larger size, in RAM and on disk. It fills on all cores."""
    flags = ["--workers", "1", "--ram", bench.size("8GiB", "256MiB")]
    return Node(bench.rig, origin, flags, disk_size="24GiB")


def microseconds_each(bench: Bench, node: Node, load: Callable[[], int]) -> float:
    return 1e6 / bench.per_cpu_second([node.process], load)


def first_hit_milliseconds(bench: Bench, node: Node, target: Target) -> float:
    """From the start of the process to the last byte of its first reply."""
    node.process.stop()
    started = time.perf_counter()
    node.start()
    with bench.profiled(node.process):
        node.process.wait_until("listening", lambda: is_listening(node.port))
        body = http_get(node.port, target.path)
        seconds = time.perf_counter() - started
    if body != target.body():
        raise RigError(f"{target.path} has wrong bytes after a restart")
    return seconds * 1000


def compare(
    bench: Bench, origin: Origin, things: str, usual: int, prepare: Callable[[int], Case]
) -> Iterator[Result]:
    """prepare() gets a number of things."""
    small, large = prepare(usual), prepare(FACTOR * usual)
    for case in small, large:
        case.node.process.pin(bench.server_core)
    work, baseline = f"{FACTOR * usual:,} {things}", f"at {usual:,}"
    with origin.unused():
        ours, theirs = bench.interleave(
            *(partial(microseconds_each, bench, case.node, case.load) for case in (large, small))
        )
    yield Result(f"{work}, cost", "warm", "CPU-us/request", ours, baseline, theirs, at_most=1.5)

    ours, theirs = ([case.node.process.peak_resident_bytes() / MIB] for case in (large, small))
    yield Result(f"{work}, peak memory", "warm", "MiB", ours, baseline, theirs, at_most=FACTOR)
    small.node.process.kill()

    if choose := large.choose:
        draw = random.Random(0)
        with origin.unused():
            [waits] = bench.interleave(
                lambda: first_hit_milliseconds(bench, large.node, choose(draw)), rounds=RESTARTS
            )
        restart = f"{work}, first hit after a restart"
        yield Result(restart, "warm", "ms", waits, "a second", [1000], at_most=1)
    large.node.process.kill()
