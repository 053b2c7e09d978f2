"""What a workload is given: a rig, the size to run at, cores, and ways to measure."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tools.bench.profiler import Profiler
from tools.rig.processes import BUILD, Process, Rig

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    rig: Rig
    tiny: bool
    rounds: int
    traces: Sequence[Path] = ()
    alone: bool = False  # Leaves out other programs.
    profiler: Profiler | None = None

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

    def peers(self, named: Mapping[str, T]) -> dict[str, T]:
        """Those that take part."""
        return {} if self.alone else dict(named)

    def beside(
        self, ours: Callable[[], T], peers: Mapping[str, Callable[[], T]], rounds: int | None = None
    ) -> tuple[list[T], dict[str, list[T]]]:
        """Interleaves ours with the peers that take part."""
        peers = self.peers(peers)
        mine, *theirs = self.interleave(ours, *peers.values(), rounds=rounds)
        return mine, dict(zip(peers, theirs, strict=True))

    def profiled(self, *servers: Process) -> AbstractContextManager[None]:
        """With --profile, profiles those that are nodes."""
        nodes = [server for server in servers if server.command[0] == "nearshard"]
        return self.profiler.record(self.rig, nodes) if self.profiler and nodes else nullcontext()

    def per_cpu_second(self, servers: Sequence[Process], load: Callable[[], float]) -> float:
        """Runs load(), and divides the work that it returns by the servers' processor time."""
        with self.profiled(*servers):
            before = sum(server.cpu_seconds() for server in servers)
            work = load()
            return work / (sum(server.cpu_seconds() for server in servers) - before)

    def flush_writes(self) -> None:
        """Keeps the kernel from writing out earlier files in the middle of a measurement."""
        if not self.tiny:
            self.rig.run(["sync", "--file-system", "."])


def program(name: str) -> Path:
    """The program built from tools/bench/programs/NAME.c."""
    return BUILD / "bench" / name
