"""An SVG chart of every ratio that has a target: a bar from 1, and a mark at the target."""

import math
from collections.abc import Iterator, Sequence
from html import escape
from statistics import median

from tools.bench.record import Record
from tools.bench.results import Result, format_ratio

WIDTH, MARGIN, LINE = 1180, 20, 22
WORK_LEFT, PLOT_LEFT, PLOT_RIGHT, RATIO_RIGHT, BESIDE_LEFT = 150, 530, 780, 840, 850
TICKS = (0.1, 0.3, 1, 3, 10, 30)  # A bar beyond either end is cut off there.

# It paints its own background, so it is legible also where the page's theme is not the system's.
STYLE = """
text { font: 12px system-ui, Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title, .heading, .ratio { font-weight: 600 }
.ratio, .bound { text-anchor: end }
.tick { text-anchor: middle } .soft, .tick { fill: #59636e }
.page { fill: #ffffff } .band { fill: #f3f5f7 } .grid { stroke: #d1d9e0 } .even { stroke: #59636e }
.target { fill: #1f2328 } .pass { fill: #2f81d8 } .miss { fill: #c4500a }
@media (prefers-color-scheme: dark) {
  text, .target { fill: #f0f6fc } .soft, .tick { fill: #9aa4b0 }
  .page { fill: #0d1117 } .band { fill: #171d26 } .grid { stroke: #363e48 }
  .even { stroke: #9aa4b0 } .pass { fill: #4493f8 } .miss { fill: #f0883e }
}
"""

Row = tuple[str, Result]  # With the name of its workload.


def _place(ratio: float) -> float:
    low, high = TICKS[0], TICKS[-1]
    share = math.log(min(max(ratio, low), high) / low, high / low)
    return PLOT_LEFT + share * (PLOT_RIGHT - PLOT_LEFT)


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" class="{style}"/>'


def _target_ratio(result: Result) -> float:
    if result.below_by is not None:
        return 1 - result.below_by / median(result.theirs)
    return result.at_least or result.at_most or 1


def _row(result: Result, top: int) -> Iterator[str]:
    ratio, baseline = result.ratio or 0, top + 15
    left, right = sorted([_place(1), _place(ratio)])
    yield _text(WORK_LEFT, baseline, f"{result.work} ({result.cache})")
    yield _box(left, top + 6, max(right - left, 2), LINE - 12, result.verdict)
    yield _box(_place(_target_ratio(result)) - 1, top + 3, 2, LINE - 6, "target")
    missed = result.verdict == "miss"
    figure = f"{format_ratio(ratio)}\N{MULTIPLICATION SIGN}"
    yield _text(RATIO_RIGHT, baseline, figure, "ratio miss" if missed else "ratio")
    yield _text(BESIDE_LEFT, baseline, result.baseline, "soft")
    if missed:
        yield _text(WIDTH - MARGIN, baseline, f"missed: {result.target}", "ratio miss")
    else:
        yield _text(WIDTH - MARGIN, baseline, result.target, "bound soft")


def _panel(heading: str, rows: Sequence[Row], top: int) -> Iterator[str]:
    yield _text(MARGIN, top + 14, heading, "heading")
    first, bottom = top + LINE, top + LINE * (1 + len(rows))
    for y in range(first, bottom, 2 * LINE):
        yield _box(MARGIN / 2, y, WIDTH - MARGIN, LINE, "band")
    for tick in TICKS:
        style = "even" if tick == 1 else "grid"
        yield f'<path d="M{_place(tick):.1f} {first}V{bottom}" class="{style}"/>'
        yield _text(_place(tick), top + 14, f"{tick:g}\N{MULTIPLICATION SIGN}", "tick")
    for number, (workload, result) in enumerate(rows):
        if number == 0 or workload != rows[number - 1][0]:
            yield _text(MARGIN, first + number * LINE + 15, workload, "soft")
        yield from _row(result, first + number * LINE)


def draw(record: Record) -> str:
    rows = [(name, row) for name, rows in record.workloads.items() for row in rows if row.verdict]
    met = sum(row.verdict == "pass" for _, row in rows)
    title = f"nearshard beside its peers and limits: {met} of {len(rows)} targets met"
    key = "Each bar is nearshard's median over the other's, and the upright mark is its target."
    parts = [
        _text(MARGIN, 30, title, "title"),
        _text(MARGIN, 50, f"{key} {record.caption}", "soft"),
    ]
    top = 66
    for heading, is_cost in ("Higher is better", False), ("Lower is better", True):
        if chosen := [row for row in rows if (row[1].at_most is not None) == is_cost]:
            parts += _panel(heading, chosen, top)
            top += LINE * (len(chosen) + 2)
    size = f'width="{WIDTH}" height="{top}" viewBox="0 0 {WIDTH} {top}"'
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
        f"<title>{title}</title><style>{STYLE}</style>",
        _box(0, 0, WIDTH, top, "page"),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])
