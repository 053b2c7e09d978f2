"""Judges gcovr's JSON summary: python -m tools.coverage_report SUMMARY PERCENT FOLDER..."""

import argparse
import json
import sys
from pathlib import Path
from typing import NamedTuple

WORST_FILES = 20


class Lines(NamedTuple):
    name: str
    run: int
    total: int

    def __str__(self) -> str:
        # Rounded down, so that no figure seems to meet a floor that it misses.
        percent = 1000 * self.run // self.total / 10
        return f"{percent:5.1f}% of {self.total:5} lines  {self.name}"


def sum_of(folder: str, files: list[Lines]) -> Lines:
    inside = [file for file in files if file.name.startswith(f"{folder}/")]
    return Lines(f"{folder}/", sum(f.run for f in inside), sum(f.total for f in inside))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("summary", type=Path)
    parser.add_argument("percent", type=int, help="the least that each folder must reach")
    parser.add_argument("folders", nargs="+")
    arguments = parser.parse_args()

    entries = json.loads(arguments.summary.read_text())["files"]
    files = [Lines(e["filename"], e["line_covered"], e["line_total"]) for e in entries]
    folders = [sum_of(folder, files) for folder in arguments.folders]
    if empty := [folder.name for folder in folders if not folder.total]:
        sys.exit(f"coverage: nothing was measured in {', '.join(empty)}")

    gaps = sorted((f for f in files if f.run < f.total), key=lambda f: f.run - f.total)
    print("The files with the most lines that never ran:", *gaps[:WORST_FILES], sep="\n")
    print("", *folders, sep="\n", flush=True)
    if low := [f.name for f in folders if 100 * f.run < arguments.percent * f.total]:
        sys.exit(f"coverage: below {arguments.percent}% in {', '.join(low)}")


if __name__ == "__main__":
    main()
