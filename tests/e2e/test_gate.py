"""`nearshard gate` on objects. tests/e2e/test_gate_releases.py has the checks of a release."""

import itertools
import json
import time

import pytest

from support import BLOCK, KIB, assert_download, content, nearshard, reserve_port, wait_until

LIGHT = ["--probes", 20, "--throughput-size", "1MiB"]


def gate(node, *arguments, fails=()):
    """Runs it, checks that just those checks failed, and gives each check by its name."""
    done = nearshard(
        "gate", "--admin", node.admin_url, "--json", *LIGHT, *arguments, status=int(bool(fails))
    )
    report = json.loads(done.stdout)
    failed = [check["check"] for check in report["checks"] if check["result"] == "fail"]
    assert (failed, report["passed"]) == (list(fails), not fails), done.stdout
    return {check["check"]: check for check in report["checks"]}


@pytest.fixture
def warm_node(origin, node):
    assert_download(node, "/m/a%20b", origin.put("a b", content(BLOCK + 5)))
    return node


def test_every_threshold_can_be_met(origin, warm_node):
    limits = ["--max-p95", "1m", "--max-p99", "2m", "--min-throughput", "1KB/s"]
    sent = warm_node.metric("sent_bytes_total")
    checks = gate(warm_node, "m/a b", *limits, "--min-hit-ratio", "100%")

    assert {name: check["result"] for name, check in checks.items()} == dict.fromkeys(
        ["nodes", "ready", "reads", "p95", "p99", "hit_ratio", "throughput"], "pass"
    )
    assert 0 < checks["p95"]["value"] <= checks["p99"]["value"]
    assert (checks["p99"]["limit"], checks["throughput"]["limit"]) == (120_000, 1000)
    assert 19 * 64 * KIB < warm_node.metric("sent_bytes_total") - sent < 40 * 64 * KIB


def test_throughput_is_measured_on_the_large_files(origin, warm_node):
    small = [f"m/{i}" for i in range(40) if origin.put(str(i), b"x")]
    sent = warm_node.metric("sent_bytes_total")
    gate(warm_node, *small, "m/a b", *small, "--probes", 1, "--throughput-size", "32MiB")
    assert warm_node.metric("sent_bytes_total") - sent > 2 * BLOCK


def test_the_table_shows_breaches_and_plain_measurements(warm_node):
    arguments = ["gate", "m/a b", "--admin", warm_node.admin_url, *LIGHT]
    assert nearshard(*arguments).stdout.endswith("The gate is passed.\n")
    table = nearshard(*arguments, "--min-throughput", "1TiB", status=1).stdout
    results = dict(line.split()[:2] for line in table.splitlines()[1:-2])
    assert (results["reads"], results["p95"], results["throughput"]) == ("pass", "info", "FAIL")
    assert table.endswith("1 check failed.\n")


@pytest.mark.parametrize(("slow", "fails"), [(2, ["p99"]), (6, ["p95", "p99"])])
def test_slow_reads_breach_their_percentile(origin, node, slow, fails):
    origin.put("a", content(100 * 64 * KIB))
    node.head("/m/a")
    turn = itertools.count()
    origin.hook = lambda _: next(turn) < slow and time.sleep(0.3)
    limits = ["--max-p95", "200ms" if "p95" in fails else "1m", "--max-p99", "200ms"]
    gate(node, "m/a", "--probes", 100, "--connections", 6, *limits, fails=fails)


@pytest.mark.parametrize("size", [10, 2 * BLOCK])
def test_a_cold_cluster_has_no_hits_though_peers_answer(origin, start_cluster, size):
    cluster = start_cluster(origin)
    data = origin.put("a", content(size))
    checks = gate(cluster[0], "m/a", "--min-hit-ratio", "0.2", fails=["hit_ratio"])
    assert checks["hit_ratio"]["value"] == 0
    assert all(node.metric("sent_bytes_total") for node in cluster)

    assert_download(cluster[0], "/m/a", data)
    cluster.settle()
    gate(cluster[0], "m/a", "--min-hit-ratio", "1")


def test_a_node_that_is_down_is_a_breach_unless_accepted(origin, start_cluster):
    cluster = start_cluster(origin)
    origin.put("a", content(100 * KIB))
    cluster[2].kill()
    wait_until(lambda: cluster[0].metric("cluster_members", state="down") == 1)
    assert "n3: down" in gate(cluster[0], "m/a", fails=["nodes"])["nodes"]["detail"]
    gate(cluster[0], "m/a", "--max-down", 1)


def test_a_node_with_other_settings_is_not_healthy(origin, make_cluster):
    cluster = make_cluster(origin, 2)
    cluster[1].settings["replicas"] = 2
    origin.put("a", b"x")
    assert "replicas" in gate(cluster.start()[0], "m/a", fails=["nodes"])["nodes"]["detail"]


def test_failed_reads_are_a_breach(origin, start_node):
    node = start_node(origin, origin_retries=0)
    assert "HTTP 404" in gate(node, "m/a", fails=["reads"])["reads"]["detail"]
    origin.put("a", content(BLOCK))
    assert node.head("/m/a", {"Cache-Control": "no-cache"}).status == 200
    origin.stop()
    assert "HTTP 502" in gate(node, "m/a", fails=["reads"])["reads"]["detail"]
    origin.start().put("empty", b"")
    assert "no bytes" in gate(node, "m/empty", fails=["reads"])["reads"]["detail"]


def test_probes_end_at_the_time_limit(origin, node):
    origin.put("a", content(BLOCK))
    node.head("/m/a")
    origin.hold()
    checks = gate(node, "m/a", "--time-limit", "2s", "--throughput-size", 1, fails=["reads"])
    assert "within --time-limit" in checks["reads"]["detail"]


def test_what_cannot_be_reached_fails(warm_node):
    nowhere = f"http://127.0.0.1:{reserve_port()}"
    urls = ["--url", warm_node.url + "/", "--url", nowhere]
    assert nowhere in gate(warm_node, "m/a b", *urls, fails=["ready", "reads"])["ready"]["detail"]
    gate(warm_node, "v1", "--admin", nowhere, fails=["complete", "nodes", "reads"])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["v1", "v2"], "one release"),
        (["m/folder/"], "ORIGIN/PATH"),
        (["m/a", "--digest", "x"], "need a release"),
        (["v1", "--min-hit-ratio", "95"], "0.95 or 95%"),
        (["v1", "--min-hit-ratio", "nan"], "0.95 or 95%"),
        (["v1", "--min-throughput", "fast"], "--min-throughput"),
        (["v1", "--max-p99", "0"], "--max-p99"),
        (["v1", "--region-token-file", "x"], "once for each"),
    ],
)
def test_wrong_usage(arguments, advice):
    nowhere = f"http://127.0.0.1:{reserve_port()}"
    assert advice in nearshard("gate", "--admin", nowhere, *arguments, status=2).stderr
