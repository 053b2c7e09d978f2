"""All the results of a run, or of several that were merged, and their JSON form."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tools.bench.results import Result, markdown_table
from tools.bench.workloads import SECONDS

JSON_VERSION = 2
CAVEATS = {
    "full": "",
    "tiny": " Tiny size: the figures mean nothing.",
    "tuning": " A run for tuning: the figures are not fit to publish.",
}


class RecordError(Exception):
    """The message is meant for the user."""


@dataclass
class Record:
    machine: str
    congestion: str  # TCP's algorithm.
    kind: str  # A key of CAVEATS.
    workloads: dict[str, list[Result]] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)

    @property
    def setting(self) -> str:
        return f"{self.machine}, TCP {self.congestion}"

    @property
    def caption(self) -> str:
        return f"{self.setting}.{CAVEATS[self.kind]}"

    def table(self) -> str:
        return markdown_table([row for rows in self.workloads.values() for row in rows])

    def save(self, path: Path) -> None:
        rows = {name: [row.as_json() for row in rows] for name, rows in self.workloads.items()}
        whole = {"version": JSON_VERSION, **vars(self), "workloads": rows}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(whole, indent=1) + "\n")


def load(path: Path) -> Record:
    try:
        whole = json.loads(path.read_text())
        if whole["version"] != JSON_VERSION:
            raise RecordError(f"{path} has version {whole['version']}, not {JSON_VERSION}")
        rows = {name: list(map(Result.from_json, of)) for name, of in whole["workloads"].items()}
        return Record(whole["machine"], whole["congestion"], whole["kind"], rows, whole["failed"])
    except OSError as error:
        raise RecordError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise RecordError(f"{path} is not the JSON of a run") from None


def merge(paths: Sequence[Path]) -> Record:
    """Of a workload that several files have, the last file's run counts."""
    records = [load(path) for path in paths]
    first = records[0]
    for path, record in zip(paths, records, strict=True):
        if (record.setting, record.kind) != (first.setting, first.kind):
            raise RecordError(
                f"{path} is a {record.kind} run on {record.setting}, "
                f"but {paths[0]} is a {first.kind} run on {first.setting}"
            )
    latest = {name: record for record in records for name in record.workloads}
    names = [name for name in dict.fromkeys([*SECONDS, *latest]) if name in latest]
    workloads = {name: latest[name].workloads[name] for name in names}
    failed = [name for name in names if name in latest[name].failed]
    return Record(first.machine, first.congestion, first.kind, workloads, failed)
