"""Measures nearshard beside other servers, and gives the results as a table, JSON and a chart.

A missed target is reported and does not fail the run. An error or a wrong byte does.
"""

import argparse
import importlib
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from tools.bench import chart, network, workloads
from tools.bench.profiler import Profiler
from tools.bench.record import Record, RecordError, merge
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import GIB
from tools.rig.processes import BUILD, RigError, open_rig

WORKLOADS = {
    name: importlib.import_module(f"{workloads.__name__}.{name.replace('-', '_')}")
    for name in workloads.SECONDS
}


def make_parser() -> argparse.ArgumentParser:
    summaries = [
        f"  {name:19}{workloads.SECONDS[name]:4} s  {(module.__doc__ or name).splitlines()[0]}"
        for name, module in WORKLOADS.items()
    ]
    heading = f"workloads, about {sum(workloads.SECONDS.values()) / 60:.0f} minutes in all:"
    example = 'example: make bench BENCH_ARGS="small --alone --profile"'
    parser = argparse.ArgumentParser(
        prog="python3 -m tools.bench",
        description=__doc__,
        epilog="\n".join([heading, *summaries, "", example]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="WORKLOAD", help="by default all; disk and growth name groups")
    add("--tiny", action="store_true", help="only show that it works; the figures mean nothing")
    add("--alone", action="store_true", help="for tuning: leave out the peers, and take 2 rounds")
    add("--profile", action="store_true", help="for tuning: run perf on the nodes, for 1 round")
    add("--rounds", type=int, metavar="N", help="samples of each figure (5)")
    add(
        "--congestion",
        metavar="NAME",
        help="TCP's algorithm (cubic), or host for the host's network",
    )
    add("--merge", type=Path, nargs="+", metavar="FILE", help="run nothing; join runs' JSON files")
    add("--chart", type=Path, default=BUILD / "bench.svg", metavar="FILE", help="ratios as SVG")
    add("--json", type=Path, default=BUILD / "bench.json", metavar="FILE", help="every sample")
    add("--scratch", type=Path, default=BUILD, metavar="DIR", help="a disk with 15 GiB free")
    add(
        "--trace",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="for hit-ratio; may be repeated",
    )
    return parser


def workloads_named(name: str) -> list[str]:
    return [name] if name in WORKLOADS else [n for n in WORKLOADS if n.startswith(f"{name}-")]


def parse_arguments() -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_intermixed_args()
    for name in options.names:
        if not workloads_named(name):
            parser.error(f"no workload is named {name}; choose from {', '.join(WORKLOADS)}")
    if options.merge and options.names:
        parser.error("--merge runs nothing, so it takes no workload")
    options.names = [each for name in options.names or WORKLOADS for each in workloads_named(name)]
    if options.profile and not Profiler.is_available():
        parser.error("--profile needs perf, which Debian has in linux-perf")
    if options.rounds is None:
        options.rounds = 1 if options.tiny or options.profile else 2 if options.alone else 5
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


def choose_network(wanted: str | None) -> None:
    """May start the program anew. Only the default gives way to the host's network."""
    if refusal := network.enter_private_network(wanted or network.DEFAULT):
        if wanted:
            raise RigError(f"cannot have a private network with {wanted}: {refusal}")
        note(f"Using the host's network, for lack of a private one: {refusal}")


def run_workload(name: str, options: argparse.Namespace, results: list[Result]) -> bool:
    note(f"{name}: running")
    started = time.monotonic()
    try:
        with open_rig(options.scratch) as rig:
            profiler = Profiler(BUILD / "profiles", name) if options.profile else None
            bench = Bench(rig, options.tiny, options.rounds, options.trace, options.alone, profiler)
            for result in WORKLOADS[name].run(bench):
                if options.tiny:
                    result = replace(result, at_least=None, at_most=None, below_by=None)
                note(f"{name}: {' | '.join(filter(None, result.cells()))}")
                results.append(result)
                for line in profiler.report(rig) if profiler else []:
                    note(line)
    except (RigError, OSError) as error:
        note(f"{name}: failed: {error}")
        return False
    note(f"{name}: took {time.monotonic() - started:.0f} s")
    return True


def measure(options: argparse.Namespace) -> Record:
    """Saves after each workload, so that a run that is cut short keeps what it has."""
    choose_network(options.congestion)
    kind = "tiny" if options.tiny else "tuning" if options.alone or options.profile else "full"
    record = Record(describe_machine(), network.congestion_control(), kind)
    for name in dict.fromkeys(options.names):
        if not run_workload(name, options, record.workloads.setdefault(name, [])):
            record.failed.append(name)
        record.save(options.json)
    return record


def main() -> int:
    options = parse_arguments()
    try:
        record = merge(options.merge) if options.merge else measure(options)
        print(f"\n{record.caption}\n\n{record.table()}", flush=True)
        record.save(options.json)
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(chart.draw(record), encoding="utf-8")
    except (RecordError, RigError, OSError) as error:
        note(f"bench: {error}")
        return 1
    note(f"\nEvery sample is in {options.json}, and the chart is {options.chart}.")
    if record.failed:
        note(f"Failed: {', '.join(record.failed)}.")
    return 1 if record.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
