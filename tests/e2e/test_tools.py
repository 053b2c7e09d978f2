"""The project's own checks and measuring tools must be able to fail."""

import json
import subprocess
import sys
from array import array

import pytest
from tensor_files import HugeTable

from support import BUILD, MIB, ROOT, content

sys.path.insert(0, str(ROOT))

from tools.bench.results import Result


def run(*command, stdin="", cwd=None):
    words = [str(word) for word in command]
    return subprocess.run(words, input=stdin, cwd=cwd, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("include", "complaint"),
    [
        ('"base/text.h"', ""),
        ('"cache/reader.h"', ""),
        ("<sys/stat.h>", ""),
        ('"server/node.h"', "cache/a.c:2: cache/ may not include server/node.h"),
        ("<shard/ring.h>", "cache/a.c:2: cache/ may not include shard/ring.h"),
        ('"../server/node.h"', "cache/a.c:2: write ../server/node.h as a path from the top"),
    ],
)
def test_a_layer_may_not_include_from_above(tmp_path, include, complaint):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/a.c").write_text(f"\n#include {include}\n")
    done = run(ROOT / "tools/lint/layering", "cache/a.c", cwd=tmp_path)
    assert done.returncode == (1 if complaint else 0)
    assert done.stderr.startswith(complaint)


@pytest.mark.parametrize(
    ("target", "verdict"),
    [
        ({"at_least": 3}, "pass"),
        ({"at_least": 3.01}, "miss"),
        ({"at_most": 3}, "pass"),
        ({"at_most": 2.99}, "miss"),
        ({"below_by": 0.5}, "pass"),
        ({}, ""),
    ],
)
def test_a_verdict_follows_the_ratio_of_medians(target, verdict):
    result = Result("work", "warm", "units", [1, 6, 900], "other", [2, 2, 50], **target)
    assert (result.ratio, result.verdict) == (3, verdict)


def test_a_figure_too_far_below_the_other_misses():
    assert Result("work", "cold", "%", [57.4], "other", [58], below_by=0.5).verdict == "miss"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda data: data, ""),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "wrong bytes"),
        (lambda data: data + b"x", "wrong bytes"),
        (lambda data: data[:-1], f"got {MIB - 1} of {MIB} bytes"),
    ],
    ids=["right", "one bit", "longer", "shorter"],
)
def test_the_benchmarks_downloader_checks_every_byte(origin, tmp_path, change, complaint):
    expected = tmp_path / "expected"
    expected.write_bytes(content(MIB))
    origin.put("a.bin", change(expected.read_bytes()))
    done = run(BUILD / "bench/fetch", "http1", 1, stdin=f"{origin.url}/a.bin {expected}\n")
    if complaint:
        assert done.returncode == 1
        assert complaint in done.stderr
    else:
        assert json.loads(done.stdout)["size"] == MIB


def test_the_benchmarks_row_load_checks_every_byte(origin, node, tmp_path):
    rows = content(128 * 512)
    entry = {"dtype": "U8", "shape": [128, 512], "data_offsets": [0, len(rows)]}
    header = json.dumps({"table": entry}).encode()
    origin.put("a.safetensors", len(header).to_bytes(8, "little") + header + rows)

    def sweep(expected):
        (tmp_path / "rows").write_bytes(expected)
        route = "/v1/rows/m/a.safetensors"
        return run(
            BUILD / "bench/row_load", route, tmp_path / "rows", 0, 512, 2, "sweep", node.port
        )

    assert sweep(rows).stdout.split()[0] == "128"
    assert "wrong bytes" in sweep(rows[:-1] + bytes([rows[-1] ^ 1])).stderr


@pytest.mark.parametrize(
    ("flip", "line", "complaint"),
    [
        (0, f"/m/a.bin 1 {MIB}", ""),
        (1, f"/m/a.bin 1 {MIB}", "wrong bytes"),
        (0, f"/m/a.bin 1 {MIB - 1}", "wrong status or length"),
        (0, f"/m/absent.bin 1 {MIB}", "wrong status or length"),
    ],
    ids=["right", "one bit", "length", "status"],
)
def test_the_benchmarks_get_load_checks_every_byte(origin, node, tmp_path, flip, line, complaint):
    data = origin.put("a.bin", content(MIB))
    (tmp_path / "bodies").write_bytes(b"-" + data[:-1] + bytes([data[-1] ^ flip]))
    (tmp_path / "list").write_text(f"{line}\n")
    done = run(BUILD / "bench/get_load", tmp_path / "list", tmp_path / "bodies", 3, 5, 7, node.port)
    assert done.returncode == (1 if complaint else 0)
    assert complaint in done.stderr


@pytest.mark.parametrize("method", ["post", "range"])
def test_the_benchmarks_paced_load_checks_every_byte(origin, node, tmp_path, method):
    right, wrong = tmp_path / "right", tmp_path / "wrong"
    table = HugeTable(16, 512)
    data = origin.put("t.npy", table[:])
    right.write_bytes(data)
    wrong.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    (tmp_path / "batches").write_bytes(array("Q", [2, 0, 15, 1, 7]))
    path = "/v1/rows/m/t.npy" if method == "post" else "/m/t.npy"
    rows = [tmp_path / "batches", len(table.header), table.width]

    def pace(*files):
        return run(BUILD / "bench/row_pace", method, node.port, path, 2, 1000, *rows, *files)

    assert len(pace(right).stdout.split()) == 3
    assert "a reply has wrong bytes" in pace(wrong).stderr
    assert pace(wrong, "switch", right, 5).returncode == 0
    assert "no reply came from" in pace(right, "switch", wrong, 5).stderr
    assert "a download has wrong bytes" in pace(right, "download", "/m/t.npy", wrong, 1).stderr


@pytest.mark.parametrize(
    ("lines_run", "folder", "complaint"),
    [
        (800, "cache", ""),
        (799, "cache", "coverage: below 90% in cache/\n"),
        (800, "cach", "coverage: nothing was measured in cach/\n"),
    ],
)
def test_each_folder_must_reach_the_coverage(tmp_path, lines_run, folder, complaint):
    counts = {"cache/a.c": 1000, "cache/disk/b.c": lines_run, "shard/c.c": 1000}
    files = [{"filename": f, "line_covered": n, "line_total": 1000} for f, n in counts.items()]
    summary = tmp_path / "summary.json"
    summary.write_text(json.dumps({"files": files}))
    done = run(sys.executable, ROOT / "tools/coverage_report.py", summary, 90, "shard", folder)
    assert (done.returncode, done.stderr) == (1 if complaint else 0, complaint)
