"""What a workload reports, and the forms in which it is shown."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Literal

HEADINGS = ("Work", "Cache", "Unit", "nearshard", "Beside", "Ratio", "Target", "Verdict")


@dataclass(frozen=True)
class Result:
    """One row. The ratio is the median of `ours` over that of `theirs`; targets bound the ratio.

    To compare with a fixed limit, give that as the only sample in `theirs`.
    """

    work: str
    cache: Literal["cold", "warm", "mixed"]
    unit: str
    ours: Sequence[float]
    baseline: str
    theirs: Sequence[float]
    at_least: float | None = None
    at_most: float | None = None
    below_by: float | None = None  # How far ours may lie below theirs, in their unit.

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)

    @property
    def target(self) -> str:
        if self.below_by is not None:
            return f"within {self.below_by:g}"
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return ", ".join(f"{word} {bound:g}" for word, bound in bounds.items() if bound is not None)

    @property
    def verdict(self) -> Literal["pass", "miss", ""]:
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
        theirs = f"{self.baseline}: {format_figure(median(self.theirs))}"
        ratio = f"{self.ratio:.2f}" if self.ratio >= 0.1 else f"{self.ratio:.2g}"
        return self.work, self.cache, self.unit, ours, theirs, ratio, self.target, self.verdict


def format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown_table(results: Sequence[Result]) -> str:
    """Padded, so that it also reads well on a terminal."""
    rows = [HEADINGS, *(result.cells() for result in results)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
