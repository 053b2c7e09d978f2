"""What the disk can do, according to fio: several ways to read, of which the best counts."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from tools.bench.session import Bench
from tools.rig.files import MIB, drop_page_cache
from tools.rig.processes import RigError

SEQUENTIAL = {
    "io_uring, 1 MiB x 32": "--direct=1 --ioengine=io_uring --bs=1m --iodepth=32",
    "libaio, 4 MiB x 16": "--direct=1 --ioengine=libaio --bs=4m --iodepth=16",
    "buffered, 1 MiB": "--ioengine=psync --bs=1m",
}
BATCHED = "--iodepth_batch_submit=16 --iodepth_batch_complete_max=64"
# The number of jobs, and their flags.
RANDOM = {
    "io_uring x 64": (1, "--direct=1 --ioengine=io_uring --iodepth=64"),
    "io_uring x 256": (1, f"--direct=1 --ioengine=io_uring --iodepth=256 {BATCHED}"),
    "io_uring, 2 x 128": (2, f"--direct=1 --ioengine=io_uring --iodepth=128 {BATCHED}"),
    "libaio x 256": (1, f"--direct=1 --ioengine=libaio --iodepth=256 {BATCHED}"),
    "32 threads": (32, "--ioengine=psync --thread"),
}
FINALISTS = 2

Job = Callable[[], float]


def sequential(bench: Bench, files: Sequence[Path]) -> dict[str, Job]:
    """Each job reads all the files at once, and returns MiB a second."""
    jobs = [f"--name={file.name} --filename={_relative(bench, file)}" for file in files]

    def read(flags: str) -> float:
        return _run(bench, files, " ".join(["--rw=read", flags, *jobs]))["bw_bytes"] / MIB

    return _finalists(bench, {name: partial(read, flags) for name, flags in SEQUENTIAL.items()})


def random_pages(bench: Bench, files: Sequence[Path], count: int) -> dict[str, Job]:
    """Each job reads `count` pages from all over the files, and returns reads a second."""
    largest = max(file.stat().st_size for file in files)
    # fio chooses each file equally often, so a short one would be read over and over.
    names = [_relative(bench, file) for file in files if file.stat().st_size > largest / 2]
    pattern = "--rw=randread --bs=4k --norandommap --randrepeat=0 --file_service_type=random"

    def read(jobs: int, flags: str) -> float:
        share = f"--numjobs={jobs} --number_ios={count // jobs}"
        job = f"{pattern} {flags} {share} --name=pages --filename={':'.join(names)}"
        return _run(bench, files, job)["iops"]

    return _finalists(bench, {name: partial(read, *job) for name, job in RANDOM.items()})


def _relative(bench: Bench, file: Path) -> str:
    """The scratch folder's own name may hold characters that fio takes for separators."""
    return str(file.relative_to(bench.rig.scratch))


def _run(bench: Bench, files: Sequence[Path], flags: str) -> dict[str, float]:
    drop_page_cache(files)
    # Huge pages for its buffers, as nearshard has: they make for larger transfers.
    command = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]
    command += ["fio", "--readonly", "--group_reporting", "--output-format=json", *flags.split()]
    output = bench.rig.run(command)
    [job] = json.loads(output[output.index("{") :])["jobs"]  # Notes may come first.
    return dict(job["read"])


def _finalists(bench: Bench, jobs: Mapping[str, Job]) -> dict[str, Job]:
    """Tries each once, and keeps the fastest. At the tiny size, the first that works will do."""
    if bench.alone:
        return {}
    bench.flush_writes()
    rates: dict[str, float] = {}
    for name, job in jobs.items():
        try:
            rates[name] = job()
        except RigError:  # Containers often forbid io_uring, and tmpfs has no direct I/O.
            print(f"fio cannot read with {name} here", file=sys.stderr)
        if rates and bench.tiny:
            break
    if not rates:
        raise RigError("fio cannot read the files in any way")
    fastest = sorted(rates, key=rates.__getitem__, reverse=True)[:FINALISTS]
    return {f"fio, {name}": jobs[name] for name in fastest}
