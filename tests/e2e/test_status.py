"""GET /v1/status and `nearshard status`. tests/deploy/test_status_page.py has the page."""

import json
import os
import pty
import re
import subprocess
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import BINARY, BLOCK, KIB, PATIENCE, Proxy, bearer, content, nearshard, wait_until
from support.disk_faults import HANG, DiskFaults
from support.node import environment
from support.releases import operate
from support.warming import await_end, hold_bulk, start_job
from support.wire import Http1, Http2, request

TOKEN = "a-token-for-the-status-tests"


def status(node, query="window=2m"):
    reply = node.admin(f"/v1/status?{query}")
    assert reply.status == 200, reply
    return reply.json()


def await_status(node, condition, query="window=2m"):
    return wait_until(lambda: condition(report := status(node, query)) and report, "a status")


def await_verdict(node, opening, also=lambda _: True):
    """Whatever came before the cause leaves a window of one second soon."""

    def has_come(report):
        return report["verdict"]["summary"].startswith(opening) and also(report["verdict"])

    return await_status(node, has_come, "window=1s")["verdict"]


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.touch(0o600)
    path.write_text(TOKEN)
    return path


def test_a_slow_origin_is_named_even_by_a_node_that_waits_for_a_peer(
    origin, start_cluster, background
):
    data = origin.put("big", content(6 * BLOCK))
    first, _ = start_cluster(origin, 2, replicas=1, peer_timeout="1m")
    gate = hold_bulk(origin)
    download = background(first.get, "/m/big")
    # Both nodes own some of these blocks.
    wait_until(lambda: first.metric("waiting", **{"for": "peer"}), "a read from the peer")
    verdict = await_verdict(
        first, "The origin is the slow part: node n", lambda it: it["waiting"]["peer"] == 1
    )
    assert verdict["slow_part"] == "origin"
    assert re.search(r"during \d+% of the last 1 s, with \d+ reads? at a time", verdict["summary"])

    gate.open()
    assert download.result().body == data
    verdict = await_verdict(first, "Nothing is slow")
    assert (verdict["slow_part"], verdict["node"]) == ("none", None)


def test_a_slow_disk_is_named(origin, start_node, background, tmp_path):
    faults = DiskFaults(tmp_path)
    data = origin.put("big", content(BLOCK))
    node = start_node(origin, env=faults.env, disk_timeout="5m", node_id="alone")
    node.get("/m/big")
    node.settle()
    node.restart().settle()
    rule = faults.add(node.disk / "segments", HANG, "read")
    download = background(node.get, "/m/big")
    try:
        verdict = await_verdict(node, "A disk is the slow part: node alone waited for its disks")
    finally:
        faults.remove(rule)
    assert (verdict["slow_part"], verdict["node"]) == ("disk", "alone")
    assert download.result().body == data


def test_a_slow_link_to_a_peer_is_named(origin, make_cluster, servers, background):
    data = origin.put("big", content(6 * BLOCK))
    cluster = make_cluster(origin, 2, replicas=1, peer_timeout="1m")
    first, second = cluster
    link = Proxy(second.port)
    servers.cleanup.callback(link.close)
    first.settings["peer"] = cluster.peers() | {"n2": link.url}
    cluster.start()
    second.get("/m/big")
    cluster.settle()
    gate = origin.gate()
    link.on_bulk = lambda piece: gate.wait() or piece
    download = background(first.get, "/m/big")
    verdict = await_verdict(second, "The network between nodes is the slow part: node n1 waited")
    assert (verdict["slow_part"], verdict["node"]) == ("network", "n1")
    gate.open()
    assert download.result().body == data


@pytest.mark.parametrize("protocol", ["http1", "http2"])
def test_a_client_that_does_not_keep_up_is_named(origin, node, held, protocol):
    origin.put("big", content(4 * BLOCK))
    node.get("/m/big")
    if protocol == "http1":
        held(Http1(node.url, receive_buffer=4 * KIB)).send(request("/m/big"))
    else:
        client = held(Http2(node.url, window=KIB))
        client.start("/m/big")
        client.flush()
    verdict = await_verdict(node, "The network to clients is the slow part")
    assert verdict["slow_part"] == "network"
    assert "with 1 connection at a time" in verdict["summary"]


def test_figures_cover_the_window_and_then_fade(origin, node):
    origin.put("small", content(KIB))
    for _ in range(10):
        node.get("/m/small")
    report = await_status(node, lambda report: report["tiers"][0]["latency"])
    tiers = {tier["tier"]: tier for tier in report["tiers"]}
    assert report["cluster"]["hit_ratio"] == pytest.approx(0.9)
    assert tiers["origin"]["requests_per_second"] > 0
    assert tiers["ram"]["bytes_per_second"] > tiers["origin"]["bytes_per_second"] > 0
    assert tiers["disk"]["latency"] is None
    latency = report["cluster"]["latency"]
    assert 0 < latency["p50_ms"] <= latency["p95_ms"] <= latency["p99_ms"]
    assert [route["route"] for route in report["routes"] if route["latency"]] == ["objects"]
    assert report["history"] is None

    # Calls to the admin listener, such as these, are no traffic.
    report = await_status(node, lambda it: not it["cluster"]["latency"], "window=1s&history=true")
    assert report["cluster"]["requests_per_second"] == 0
    assert report["cluster"]["hit_ratio"] is None
    points = report["history"]["points"]
    assert len(points) * report["history"]["step_seconds"] == 120
    assert any(point["bytes_per_second"]["ram"] for point in points if point)


def test_a_cluster_with_jobs_releases_and_lost_members(origin, start_cluster):
    origin.put("model/a.bin", content(3 * BLOCK))
    first, second, third = start_cluster(origin, 3, replicas=3)
    gate = hold_bulk(origin)
    job = start_job(first, "m/model/a.bin", "--release", "v1")
    report = await_status(second, lambda it: it["jobs"] and it["jobs"][0]["progress"] == 0)
    assert (report["jobs"][0]["id"], report["jobs"][0]["state"]) == (job, "running")
    assert report["releases"][0]["state"] == "warming"
    assert report["releases"][0]["map"]["missing"] == [1, 1, 1]

    gate.open()
    await_end(first, job)
    report = await_status(first, lambda it: it["releases"][0]["state"] == "complete")
    assert report["releases"][0]["map"] == {
        "blocks": 3,
        "blocks_per_cell": 1,
        "short": [0, 0, 0],
        "missing": [0, 0, 0],
        "files": [{"cell": 0, "path": "a.bin"}],
    }

    third.kill()
    report = await_status(
        first, lambda it: [node["health"] for node in it["nodes"]] == ["up", "up", "down"]
    )
    assert (report["members"], report["answering"]) == (3, 2)
    assert report["nodes"][2]["activity"] is None
    assert report["verdict"]["summary"].endswith("leaves out 1 node that did not answer.")
    assert report["releases"][0]["state"] == "degraded"
    assert report["releases"][0]["map"]["short"] == [1, 1, 1]
    text = operate(first, "status").stdout
    assert re.search(r"(?m)^n3 +down +33% +- ", text)
    assert re.search(rf"(?m)^{job} +done +100% +12.0 MiB +v1 +m/model/a.bin$", text)
    assert re.search(r"(?m)^v1 +degraded +12.0 MiB +3 +12.0 MiB ", text)


def test_a_frozen_member_does_not_hold_up_the_report(origin, start_cluster):
    first, second = start_cluster(origin, 2, peer_timeout="1h", health_interval="1s")
    second.freeze()
    try:
        report = status(first)
    finally:
        second.thaw()
    assert report["answering"] == 1
    assert report["nodes"][1]["health"] in ("silent", "down")


def test_the_hottest_objects_add_up_over_nodes(origin, start_cluster):
    long_name = "a" * 200 + "/" + "b" * 200 + ".bin"
    for name in ("hot", "cold", long_name):
        origin.put(name, b"12345")
    first, second = start_cluster(origin, 2)
    for name, nodes in {long_name: [first], "cold": [first], "hot": [first, second] * 5}.items():
        for node in nodes:
            node.get(f"/m/{name}")
    hottest = status(second)["hottest"]
    assert (hottest[0]["origin"], hottest[0]["path"], hottest[0]["size"]) == ("m", "hot", 5)
    assert {each["path"] for each in hottest} <= {
        "hot",
        "cold",
        "a" * 126 + "..." + "b" * 122 + ".bin",
    }
    assert [each["path"] for each in hottest].count("hot") == 1


@pytest.mark.parametrize("has_admin_token", [False, True])
def test_protected_names_are_for_holders_of_the_admin_token(
    origin, start_node, token_file, has_admin_token
):
    origin.put("secret-project", b"12345")
    node = start_node(
        origin,
        origin_client_token_file={"m": token_file},
        admin_token_file=token_file if has_admin_token else None,
    )
    assert node.get("/m/secret-project", bearer(TOKEN)).status == 200
    assert node.get("/m/only-a-guess").status == 401
    text = operate(node, "status", env={"NEARSHARD_ADMIN_TOKEN": TOKEN}).stdout
    assert ("m/secret-project" if has_admin_token else "m/ (a protected object)") in text
    assert ("secret-project" in json.dumps(status(node))) == has_admin_token
    assert "only-a-guess" not in text
    if has_admin_token:
        assert "token" in operate(node, "status", "--watch", status=1).stderr


def test_the_page_is_only_at_the_root_of_the_admin_listener(node):
    page = node.admin("/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'; ")
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert node.admin("/", "POST").status == 405
    assert node.admin("/other").status == 404
    assert "<html" not in node.get("/").text


def on_terminal(node, rows, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (rows, 80))
    command = [BINARY, "status", "--admin", node.admin_url, *arguments]
    env = environment({"TERM": "xterm", "NO_COLOR": ""})
    with subprocess.Popen(command, stdout=theirs, env=env) as process, open(ours, "rb", 0) as tty:
        os.close(theirs)
        shown = b""
        try:
            while piece := tty.read(64 * KIB):
                shown += piece
        except OSError:  # That is how a terminal ends.
            pass
        assert process.wait(PATIENCE) == 0
    return shown.decode()


def test_the_command_in_a_pipe_and_on_a_terminal(origin, start_node):
    node = start_node(origin, node_id="alone")
    origin.put("red\x1b[31m", b"12345")
    assert node.get("/m/red%1b%5b31m").status == 200
    text = operate(node, "status").stdout
    assert text.startswith("1 of 1 node answering, as seen by alone at ")
    assert "m/red\\x1b[31m" in text
    assert "\x1b" not in text

    twice = ("--watch", "--interval", "100ms", "--count", "2")
    lines = operate(node, "status", "--json", "--window", "1m", *twice).stdout.splitlines()
    assert [json.loads(line)["window_seconds"] for line in lines] == [60, 60]
    screens = on_terminal(node, 20, *twice).split("\x1b[H\x1b[J")
    assert len(screens) == 3
    lines = re.sub(r"\x1b\[[\d;]*m", "", screens[2]).splitlines()
    assert len(lines) < 20
    assert max(map(len, lines)) <= 80
    assert any(line.startswith("ram ") for line in lines)


def test_a_watch_outlasts_a_restart(node):
    command = [BINARY, "status", "--admin", node.admin_url, "-w", "--json", "--interval", "100ms"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment(), **pipes) as watch:
        try:
            assert watch.stdout.readline().startswith("{")
            node.stop()
            assert any(line.startswith("nearshard: ") for line in watch.stdout)
            node.start()
            assert any(line.startswith("{") for line in watch.stdout)
        finally:
            watch.kill()


def test_wrong_usage_is_explained(node):
    assert "need --watch" in nearshard("status", "--count", "2", status=2).stderr
    assert "--window" in nearshard("status", "--window", "1h", status=2).stderr
    for query in ("window=1h", "window=soon", "history=perhaps"):
        reply = node.admin(f"/v1/status?{query}")
        assert reply.status == 400
        assert query.partition("=")[0] in reply.json()["detail"]
    node.stop()
    assert "is a node running there" in operate(node, "status", "--watch", status=1).stderr
