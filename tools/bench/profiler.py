"""Where nodes spend their time while they are measured, according to perf."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tools.rig.processes import Process, Rig

TOP_SYMBOLS = 25
# The timer needs no hardware counters, which virtual machines lack.
RECORD = "perf record --quiet --event=cpu-clock --freq=10000 -g --no-buildid-cache"
REPORT = "perf report --stdio --quiet --no-children --call-graph=none"


class Profiler:
    """Keeps each recording in the folder, as WORKLOAD-N.data, in place of earlier runs'."""

    def __init__(self, folder: Path, workload: str) -> None:
        self._folder, self._workload = folder, workload
        self._count = 0
        self._unreported: list[Path] = []
        folder.mkdir(parents=True, exist_ok=True)

    @staticmethod
    def is_available() -> bool:
        return shutil.which("perf") is not None

    @contextmanager
    def record(self, rig: Rig, nodes: Sequence[Process]) -> Iterator[None]:
        self._count += 1
        file = self._folder / f"{self._workload}-{self._count}.data"
        file.unlink(missing_ok=True)
        pids = ",".join(str(node.pid) for node in nodes)
        # perf runs its command once it is recording.
        signal = ["sh", "-c", "echo recording; exec sleep infinity"]
        perf = rig.start([*RECORD.split(), f"--pid={pids}", f"--output={file}", "--", *signal])
        perf.wait_until("recording", lambda: perf.log.read_text().endswith("recording\n"))
        yield
        perf.stop()
        self._unreported.append(file)

    def report(self, rig: Rig) -> Iterator[str]:
        """Lines on each recording since the last call: its top threads, libraries and symbols."""
        while self._unreported:
            file = self._unreported.pop(0)
            yield f"Profile {file}"
            for order, most in ("comm", 5), ("dso", 5), ("dso,symbol", TOP_SYMBOLS):
                text = rig.run([*REPORT.split(), f"--sort={order}", f"--input={file}"])
                yield from re.findall(r"^ +\d.*[^\s-]", text, re.MULTILINE)[:most]
                yield ""
