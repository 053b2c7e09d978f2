"""The benchmark's table, JSON and chart say what was measured, also when runs are merged."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import ROOT

sys.path.insert(0, str(ROOT))

from tools.bench import chart, record
from tools.bench.record import Record
from tools.bench.results import Result

SVG = "{http://www.w3.org/2000/svg}"


def row(work, ours, **target):
    return Result(work, "warm", "units", [ours], "other", [10], **target)


def test_the_baseline_is_the_peer_with_the_best_median():
    peers = {"erratic": [1, 2, 99], "steady": [4, 4, 4]}
    result = Result.beside_best("work", "warm", "units", [8], peers, at_least=3)
    assert result.cells()[4:] == ("steady: 4 (erratic: 2)", "2.00", "at least 3", "miss")


def test_a_figure_with_no_peer_has_no_verdict():
    result = Result.beside_best("work", "warm", "units", [8], {}, at_least=3)
    assert result.cells()[3:] == ("8", "", "", "at least 3", "")


def test_merging_keeps_the_last_run_of_each_workload(tmp_path):
    first = {"cold": [row("broken", 1)], "rows": [row("kept", 2)], "bulk": []}
    Record("box", "cubic", "full", first, failed=["cold", "bulk"]).save(tmp_path / "1")
    second = {"cold": [row("mended", 3)], "small": [row("added", 4, others={"third": [5]})]}
    Record("box", "cubic", "full", second).save(tmp_path / "2")

    files = ["--merge", tmp_path / "1", tmp_path / "2"]
    files += ["--json", tmp_path / "all", "--chart", tmp_path / "chart"]
    command = [sys.executable, "-m", "tools.bench", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, "Failed: bulk.")
    merged = record.load(tmp_path / "all")
    assert list(merged.workloads) == ["small", "rows", "bulk", "cold"]
    assert merged.workloads == first | second
    assert merged.table() in done.stdout
    assert (tmp_path / "chart").read_text() == chart.draw(merged)


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (Record("box", "cubic", "tiny").save, "is a tiny run on box, TCP cubic, but"),
        (Record("another", "cubic", "full").save, "is a full run on another, TCP cubic, but"),
        (Record("box", "bbr", "full").save, "is a full run on box, TCP bbr, but"),
        (lambda path: path.write_text('{"version": 1}'), "has version 1, not 2"),
        (lambda path: path.write_text("[]"), "is not the JSON of a run"),
        (lambda path: None, "cannot read"),
    ],
    ids=["size", "machine", "network", "version", "damaged", "missing"],
)
def test_only_like_runs_are_merged(tmp_path, write, complaint):
    Record("box", "cubic", "full").save(tmp_path / "1")
    write(tmp_path / "2")
    with pytest.raises(record.RecordError, match=complaint):
        record.merge([tmp_path / "1", tmp_path / "2"])


def test_the_chart_shows_wins_and_losses_against_their_targets():
    rows = [
        row("<won> & more", 50, at_least=3),
        row("lost", 5, at_least=0.9),
        row("too dear", 20, at_most=1.5),
        row("no target", 70),
    ]
    picture = ElementTree.fromstring(chart.draw(Record("box", "cubic", "full", {"small": rows})))
    words = [text.text for text in picture.iter(f"{SVG}text")]
    assert words[0].endswith("1 of 3 targets met")
    assert "<won> & more (warm)" in words
    assert "no target (warm)" not in words

    def edges(*styles):
        boxes = [box for box in picture.iter(f"{SVG}rect") if box.get("class") in styles]
        return [(x := float(box.get("x")), x + float(box.get("width"))) for box in boxes]

    (even, won), (lost, _), (_, dear) = edges("pass", "miss")
    marks = [left for left, _ in edges("target")]
    assert lost < marks[1] < even < marks[2] < dear < marks[0] < won
    assert len(edges("miss")) == 2
    assert {"at least 3", "missed: at least 0.9", "missed: at most 1.5"} <= set(words)
