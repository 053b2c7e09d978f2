"""The life of a warm job, and of the release that it makes."""

import os
import re
import subprocess

import pytest

from support import (
    BINARY,
    BLOCK,
    MIB,
    content,
    files_under,
    in_parallel,
    nearshard,
    sha256,
    wait_until,
)
from support.warming import (
    await_end,
    hold_bulk,
    job_report,
    jobs,
    make_tree,
    refusal,
    start_job,
    warm,
    warm_json,
)

DATA = content(6 * BLOCK + 11)


@pytest.fixture(autouse=True)
def _model(origin):
    origin.put("big", DATA)


def room(node):
    report = warm_json(node, "m/big", "--release", "unused", "--dry-run", status=None)
    return [entry["room_bytes"] for entry in report["nodes"]]


def test_every_replica_is_warm_and_the_origin_is_read_once(start_cluster, origin):
    cluster = start_cluster(origin, replicas=2)
    estimate = warm_json(cluster[0], "m/big", "--dry-run")
    assert estimate["fits"]
    assert sum(node["bytes"] for node in estimate["nodes"]) == 2 * len(DATA)
    assert re.search(r"(?m)^n3 .* MiB .* -$", warm(cluster[0], "m/big", "--dry-run").stdout)
    assert origin.body_bytes < MIB
    assert jobs(cluster[0]) == []

    job = warm_json(cluster[1], "m/big")
    assert [node["verified_bytes"] for node in job["nodes"]] == [
        node["bytes"] for node in estimate["nodes"]
    ]
    assert origin.body_bytes < len(DATA) + MIB
    assert re.search(f"{job['id']} +done .* m/big", warm(cluster[2], "--list").stdout)
    origin.stop()
    cluster[0].kill()
    assert cluster[2].get("/m/big").body == DATA


def test_the_command_waits_through_a_restart_and_shows_progress(node, origin):
    gate = hold_bulk(origin)
    command = [BINARY, "warm", "m/big", "--release", "v1", "--admin", node.admin_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            assert "--watch" in watcher.stderr.readline()
            assert re.search(r": .* of 24\.0 MiB \(0%\), .*/s", watcher.stderr.readline())
            assert node.get("/releases/v1/big").status >= 400
            node.kill()
            gate.open()
            node.start()
            assert watcher.wait(60) == 0
        finally:
            watcher.kill()
    assert node.get("/releases/v1/big").body == DATA


def test_a_node_stops_cleanly_in_mid_job_and_takes_it_up_again(node, origin):
    gate = hold_bulk(origin)
    job = start_job(node, "m/big")
    gate.await_arrivals()
    node.stop()
    gate.open()
    assert "Warm: 1 file" in warm(node.start(), "--watch", job).stdout
    origin.stop()
    assert node.get("/m/big").body == DATA


def test_a_node_without_a_disk_says_so(start_node, origin):
    node = start_node(origin, disk="none")
    assert "disk" in refusal(node, "m/big")
    assert "disk" in refusal(node, "m/big", "--release", "v1")


@pytest.mark.parametrize("has_etcd", [False, True])
def test_a_job_outlives_the_node_that_took_it(start_cluster, origin, request, has_etcd):
    cluster = start_cluster(origin, etcd=request.getfixturevalue("etcd") if has_etcd else None)
    gate = hold_bulk(origin)
    job = start_job(cluster[1], "m/big", "--release", "v1")
    assert start_job(cluster[2], "m/big", "--release", "v1") == job
    cluster[1].kill()
    gate.open()
    assert job_report(cluster[0], job)["state"] == "running"
    cluster[1].start()
    done = warm_json(cluster[2], "--watch", job)
    assert sum(node["verified_bytes"] for node in done["nodes"]) == 2 * len(DATA)
    assert done["digest"] == "sha256:" + sha256(f"{sha256(DATA)}  big\n".encode())


def test_others_finish_the_job_of_a_node_that_has_left(start_cluster, origin, etcd):
    cluster = start_cluster(origin, etcd=etcd, grace_period=0)
    gate = hold_bulk(origin)
    job = start_job(cluster[0], "m/big", "--release", "v1")
    cluster[0].stop()
    gate.open()
    done = warm_json(cluster[2], "--watch", job)
    assert [node["verified_bytes"] for node in done["nodes"]] == [len(DATA)] * 2


def test_a_dead_owner_is_no_success(start_cluster, origin):
    cluster = start_cluster(origin)
    before = room(cluster[0])
    gate = hold_bulk(origin)
    # Not by the command: the node must die before the timeout, and a process is slow to exit.
    order = {"targets": ["m/big"], "release": "v1", "timeout_ms": 2000}
    job = cluster[2].admin("/v1/jobs", "POST", body=order).json()["id"]
    cluster[2].kill()
    gate.open()
    assert re.search("no progress .* node n3 .* big", refusal(cluster[1], "--watch", job))
    assert "n3" in refusal(cluster[0], "m/big")
    cluster.start()
    wait_until(lambda: room(cluster[0]) == before, "the pins to go")
    warm(cluster[0], "m/big", "--release", "v1")


def test_the_command_gives_up_on_a_node_that_stays_away(node, origin):
    gate = hold_bulk(origin)
    command = [BINARY, "warm", "m/big", "--timeout", "2s", "--admin", node.admin_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as watcher:
        watcher.stderr.readline()
        node.kill()
        assert "gave up watching" in watcher.stderr.read()
    assert watcher.returncode == 1
    gate.open()


def test_a_change_at_the_origin_fails_the_job_and_frees_the_name(node, origin):
    gate = origin.gate()

    def change_first(exchange):
        if exchange.headers["Range"] != "bytes=0-65535":
            gate.wait()
            exchange.plan()

    origin.hook = change_first
    job = start_job(node, "m/big", "--release", "v1")
    newer = origin.put("big", content(BLOCK, 1))
    gate.open()
    assert re.search("failed: .*big.*chang", refusal(node, "--watch", job))
    warm(node, "m/big", "--release", "v1")
    assert node.get("/releases/v1/big").body == newer


def test_what_does_not_complete_leaves_no_pins(node, origin):
    before = room(node)
    gate = hold_bulk(origin)
    job = start_job(node, "m/big", "--release", "v1")
    assert room(node) < before
    origin.put("other", b"x")
    assert f"cancel job {job}" in refusal(node, "m/other", "--release", "v1")
    warm(node, "--cancel", job)
    assert "was cancelled" in refusal(node, "--watch", job)

    job = start_job(node, "m/big", "--release", "v1")
    nearshard("release", "drop", "v1", "--admin", node.admin_url)
    assert "v1 was dropped" in refusal(node, "--watch", job)

    gate.open()
    wrong = f"{'0' * 64}  m/big"
    done = warm(node, "--manifest", "-", "--release", "v1", input=wrong, status=1)
    assert f"its SHA-256 is {sha256(DATA)}" in done.stderr
    assert node.get("/releases/v1/big").status == 404
    wait_until(lambda: room(node) == before, "the pins to go")
    job = warm_json(node, "m/other", "--release", "v1")["id"]
    assert "ended already" in refusal(node, "--cancel", job)
    assert node.get("/releases/v1/other").body == b"x"


def test_a_release_that_one_node_cannot_hold_changes_nothing(make_cluster, origin):
    cluster = make_cluster(origin, 1)
    cluster.add(disk_size="20MiB")
    cluster.start()
    before = room(cluster[0])
    assert "does not fit" in warm(cluster[0], "m/big", "--release=v1", "--dry-run", status=1).stdout
    assert re.search(r"n2.* short of room", refusal(cluster[0], "m/big", "--release", "v1"))
    assert room(cluster[0]) == before
    assert jobs(cluster[1]) == []
    assert origin.body_bytes < MIB


def test_a_rate_holds_the_job_back_until_it_is_lifted(node, origin):
    job = start_job(node, "m/big", "--release", "v1", "--rate", "64KiB")
    origin.put("other", content(2 * BLOCK, 1))
    warm(node, "m/other")
    assert job_report(node, job)["nodes"][0]["verified_bytes"] <= 2 * BLOCK
    assert warm_json(node, "--watch", job, "--rate", "0")["rate"] == 0


def test_a_name_keeps_its_meaning(start_node, tmp_path):
    root = make_tree(tmp_path / "root", {"a": b"one", "b": b"two"})
    node = start_node(root)
    both = in_parallel(lambda _: warm_json(node, "m/", "--release", "v1"), range(2))
    assert both[0].result()["digest"] == both[1].result()["digest"]
    assert "was there already" in warm(node, "m/b", "m/a", "--release", "v1").stdout
    os.utime(root / "a", (1, 1))
    warm(node, "m/", "--release", "v1")

    assert "b is in it too" in refusal(node, "m/a", "--release", "v1")
    for files, cause in [({"a": b"1ne"}, "SHA-256"), ({"a": b""}, "size"), ({"c": b""}, "not in")]:
        make_tree(root, files)
        assert re.search(f"cannot be redefined.*{cause}", refusal(node, "m/", "--release", "v1"))
    assert node.get("/releases/v1/a").body == b"one"


def test_the_same_warm_finds_and_mends_damage(node, origin):
    warm(node, "m/big", "--release", "v1")
    before = room(node)
    [segment] = files_under(node.disk / "segments")
    with segment.open("r+b") as file:
        file.seek(segment.stat().st_size // 2)
        file.write(bytes(MIB))
    warm(node, "m/big", "--release", "v1")
    origin.stop()
    assert node.restart().get("/releases/v1/big").body == DATA
    origin.start()
    wait_until(lambda: room(node) == before, "the same room as before")


def test_the_same_warm_succeeds_with_the_origin_down(start_node, origin):
    node = start_node(origin, origin_retries=0)
    origin.put("other", b"x")
    warm(node, "m/big", "--release", "v1")
    origin.stop()
    assert "is not known" in warm(node, "m/big", "--release", "v1").stderr
    done = warm(node, "--manifest", "-", "--release", "v1", input=f"{sha256(DATA)}  m/big")
    assert "warning" not in done.stderr
    assert "cannot be redefined" in refusal(node, "m/other", "--release", "v1")


def test_the_api_checks_its_input_and_bounds_its_history(node, origin):
    def post(body, path="/v1/jobs"):
        return node.admin(path, "POST", body=body)

    wrong = [
        {},
        {"target": ["m/big"]},
        {"targets": "m/big"},
        {"targets": [1]},
        {"targets": ["m/big"], "rate": 5},
        {"targets": ["m/big"], "timeout_ms": -1},
        {"targets": ["m/big"], "release": "v1", "copies": -1},
        {"targets": ["m/big"], "ids": {}},
        {"manifest": {"nearshard_manifest": 1, "files": [7]}},
    ]
    assert [post(body).status for body in wrong] == [400] * len(wrong)
    assert node.admin("/v1/jobs/none").status == post({}, "/v1/jobs/none/cancel").status == 404

    origin.put("small", b"x")
    started = []
    for _ in range(13):
        batch = [post({"targets": ["m/small"]}).json()["id"] for _ in range(8)]
        assert {await_end(node, job)["state"] for job in batch} == {"done"}
        started += batch
    wait_until(lambda: len(jobs(node)) == 100, "old jobs to go")
    assert {job["id"] for job in jobs(node)} >= set(started[16:])

    hold_bulk(origin)
    assert [post({"targets": ["m/big"]}).status for _ in range(33)] == [200] * 32 + [503]
