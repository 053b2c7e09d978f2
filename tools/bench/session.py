"""What a workload is given: a rig, the size to run at, cores, and ways to measure."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tools.rig.processes import BUILD, Process, Rig

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    rig: Rig
    tiny: bool
    rounds: int
    traces: Sequence[Path] = ()

    @property
    def server_core(self) -> int:
        return min(os.sched_getaffinity(0))

    @property
    def load_core(self) -> int:
        return max(os.sched_getaffinity(0))

    def size(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full

    def interleave(self, *contenders: Callable[[], T], rounds: int | None = None) -> list[list[T]]:
        """Runs each once a round, and returns each one's samples. `rounds` caps their number.

        The order turns round every time, so that drift and leftovers favour nobody.
        """
        self.flush_writes()
        samples: list[list[T]] = [[] for _ in contenders]
        turns = list(zip(contenders, samples, strict=True))
        for _ in range(min(self.rounds, rounds or self.rounds)):
            for measure, taken in turns:
                taken.append(measure())
            turns.reverse()
        return samples

    def flush_writes(self) -> None:
        """Keeps the kernel from writing out earlier files in the middle of a measurement."""
        if not self.tiny:
            self.rig.run(["sync", "--file-system", "."])


def program(name: str) -> Path:
    """The program built from tools/bench/programs/NAME.c."""
    return BUILD / "bench" / name


def per_cpu_second(servers: Sequence[Process], load: Callable[[], float]) -> float:
    """Runs load(), and divides the work that it returns by the servers' processor time."""
    before = sum(server.cpu_seconds() for server in servers)
    work = load()
    return work / (sum(server.cpu_seconds() for server in servers) - before)
