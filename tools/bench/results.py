"""What a workload reports, and the forms in which it is shown."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from statistics import median
from typing import Any, Literal

HEADINGS = ("Work", "Cache", "Unit", "nearshard", "Beside", "Ratio", "Target", "Verdict")

CacheState = Literal["cold", "warm", "mixed"]
Samples = Sequence[float]


@dataclass(frozen=True)
class Result:
    """One row. The ratio is the median of `ours` over that of `theirs`; targets bound the ratio.

    To compare with a fixed limit, give that as the only sample in `theirs`. With none, there
    is no ratio and no verdict.
    """

    work: str
    cache: CacheState
    unit: str
    ours: Samples
    baseline: str
    theirs: Samples
    at_least: float | None = None
    at_most: float | None = None
    below_by: float | None = None  # How far ours may lie below theirs, in their unit.
    others: Mapping[str, Samples] = field(default_factory=dict)  # Shown, but not in the ratio.

    @classmethod
    def beside_best(
        cls,
        work: str,
        cache: CacheState,
        unit: str,
        ours: Samples,
        peers: Mapping[str, Samples],
        at_least: float | None = None,
    ) -> "Result":
        """The baseline is the peer with the highest median."""
        best = max(peers, key=lambda name: median(peers[name]), default="")
        others = {name: samples for name, samples in peers.items() if name != best}
        return cls(work, cache, unit, ours, best, peers.get(best, []), at_least, others=others)

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Result":
        return cls(**{each.name: record[each.name] for each in fields(cls)})

    @property
    def ratio(self) -> float | None:
        theirs = median(self.theirs or [0])
        return median(self.ours) / theirs if theirs else None

    @property
    def target(self) -> str:
        if self.below_by is not None:
            return f"within {self.below_by:g}"
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return ", ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)

    @property
    def verdict(self) -> Literal["pass", "miss", ""]:
        if self.ratio is None:
            return ""
        if self.at_least is not None and self.ratio < self.at_least:
            return "miss"
        if self.at_most is not None and self.ratio > self.at_most:
            return "miss"
        if self.below_by is not None and median(self.theirs) - median(self.ours) >= self.below_by:
            return "miss"
        return "pass" if self.target else ""

    def as_json(self) -> dict[str, object]:
        return asdict(self) | {"ratio": self.ratio, "verdict": self.verdict or None}

    def cells(self) -> tuple[str, ...]:
        ours = format_figure(median(self.ours))
        theirs = _name_figures({self.baseline: self.theirs})
        if self.others:
            theirs += f" ({_name_figures(self.others)})"
        ratio = "" if self.ratio is None else format_ratio(self.ratio)
        return self.work, self.cache, self.unit, ours, theirs, ratio, self.target, self.verdict


def format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def _name_figures(named: Mapping[str, Samples]) -> str:
    medians = {name: median(samples) for name, samples in named.items() if samples}
    return "; ".join(f"{name}: {format_figure(value)}" for name, value in medians.items())


def markdown_table(results: Sequence[Result]) -> str:
    """Padded, so that it also reads well on a terminal."""
    rows = [HEADINGS, *(result.cells() for result in results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
