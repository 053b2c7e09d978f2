"""Measures nearshard beside other servers, and prints the results as a Markdown table.

A missed target is reported and does not fail the run. An error or a wrong byte does.
"""

import argparse
import importlib
import json
import os
import pkgutil
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from tools.bench import workloads
from tools.bench.results import Result, markdown_table
from tools.bench.session import Bench
from tools.rig.files import GIB
from tools.rig.processes import BUILD, RigError, open_rig

JSON_VERSION = 1
WORKLOADS = {
    module.name.replace("_", "-"): importlib.import_module(f"{workloads.__name__}.{module.name}")
    for module in pkgutil.iter_modules(workloads.__path__)
}


def parse_arguments() -> argparse.Namespace:
    summaries = [
        f"  {name:18}{(module.__doc__ or name).splitlines()[0]}"
        for name, module in WORKLOADS.items()
    ]
    parser = argparse.ArgumentParser(
        prog="python3 -m tools.bench",
        description=__doc__,
        epilog="\n".join(["workloads:", *summaries, "", 'example: make bench BENCH_ARGS="rows"']),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help="what to run; by default, everything")
    add("--tiny", action="store_true", help="only show that it works; the figures mean nothing")
    add("--rounds", type=int, metavar="N", help="samples of each figure (5; 1 with --tiny)")
    add("--json", type=Path, default=BUILD / "bench.json", metavar="FILE", help="every sample")
    add("--scratch", type=Path, default=BUILD, metavar="DIR", help="a disk with 10 GiB free")
    add(
        "--trace",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="for hit-ratio; may be repeated",
    )
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in WORKLOADS:
            parser.error(f"no workload is named {name}; choose from {', '.join(WORKLOADS)}")
    if options.rounds is None:
        options.rounds = 1 if options.tiny else 5
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return options


def describe_machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB
    system = os.uname()
    processor = f"{len(os.sched_getaffinity(0))} cores of {models[0] if models else system.machine}"
    return f"{processor}, {memory:.0f} GiB of memory, Linux {system.release}"


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run_workload(name: str, options: argparse.Namespace, results: list[Result]) -> bool:
    note(f"{name}: running")
    started = time.monotonic()
    try:
        with open_rig(options.scratch) as rig:
            bench = Bench(rig, options.tiny, options.rounds, options.trace)
            for result in WORKLOADS[name].run(bench):
                if options.tiny:
                    result = replace(result, at_least=None, at_most=None, below_by=None)
                note(f"{name}: {' | '.join(filter(None, result.cells()))}")
                results.append(result)
    except (RigError, OSError) as error:
        note(f"{name}: failed: {error}")
        return False
    note(f"{name}: took {time.monotonic() - started:.0f} s")
    return True


def main() -> int:
    options = parse_arguments()
    results: dict[str, list[Result]] = {name: [] for name in options.names or WORKLOADS}
    failed = [name for name, rows in results.items() if not run_workload(name, options, rows)]

    machine = describe_machine()
    caveat = " Tiny size: the figures mean nothing." if options.tiny else ""
    print(f"\n{machine}.{caveat}\n")
    print(markdown_table([row for rows in results.values() for row in rows]), flush=True)
    record = {
        "version": JSON_VERSION,
        "machine": machine,
        "tiny": options.tiny,
        "failed": failed,
        "workloads": {name: [row.as_json() for row in rows] for name, rows in results.items()},
    }
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps(record, indent=1) + "\n")
    note(f"\nEvery sample is in {options.json}.")
    if failed:
        note(f"Failed: {', '.join(failed)}.")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
