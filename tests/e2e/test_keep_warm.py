"""Paths that the settings keep warm, and what /readyz waits for."""

import pytest

from support import BLOCK, content, nearshard, wait_until
from support.warming import hold_bulk, jobs, make_tree, warm

OLD, NEW = content(4 * BLOCK, 1), content(4 * BLOCK, 2)
QUICK = {"keep_warm_interval": "100ms", "ready_after": "keep-warm", "ttl": 0}


def is_ready(node):
    return node.get("/readyz").status == 200


def await_ready(*nodes):
    wait_until(lambda: all(map(is_ready, nodes)), "/readyz")


def states(node):
    return [(job["turn"], job["state"]) for job in jobs(node)]


def test_the_old_version_is_served_everywhere_until_the_new_one_is_warm(start_cluster, origin):
    origin.put("big", OLD)
    cluster = start_cluster(origin, keep_warm="m/big", **QUICK)
    await_ready(*cluster)
    gate = hold_bulk(origin)
    origin.put("big", NEW)
    wait_until(lambda: (2, "running") in states(cluster[0]), "the change to be noticed")
    cluster[1].kill()
    cluster.start()
    await_ready(*cluster)
    for node in cluster:
        assert node.get("/m/big", {"Cache-Control": "no-cache"}).body == OLD

    gate.open()
    wait_until(lambda: states(cluster[0]) == [(2, "done")], "the old version to be let go")
    origin.stop()
    etag = origin.objects["big"].etag
    for node in cluster:
        wait_until(lambda node=node: node.head("/m/big").headers["ETag"] == etag, "the switch")
        assert node.get("/m/big").body == NEW


def test_a_member_that_is_down_does_not_hold_a_switch_up_for_ever(start_cluster, origin):
    origin.put("big", OLD)
    cluster = start_cluster(origin, 2, keep_warm="m/big", replicas=2, warm_timeout="1s", **QUICK)
    await_ready(*cluster)
    cluster[0].kill()
    origin.put("big", NEW)
    wait_until(lambda: cluster[1].get("/m/big").body == NEW, "the switch")
    origin.stop()
    await_ready(*cluster.start())
    assert cluster[0].get("/m/big").body == NEW


def test_a_prefix_follows_its_folder_until_the_setting_goes(start_node, tmp_path):
    root = make_tree(tmp_path / "root", {"model/a": b"1", "model/b": b"2"})
    node = start_node(root, keep_warm="m/model/", **QUICK)
    await_ready(node)
    (root / "model/b").unlink()
    make_tree(root, {"model/a": b"3", "model/c": b"4"})
    wait_until(lambda: node.get("/m/model/a").body == b"3", "the new version")
    wait_until(lambda: node.get("/m/model/b").status == 404, "the removed file to go")

    (root / "model").rename(root / "away")
    wait_until(lambda: "cannot keep m/model/ warm" in node.log, "a warning")
    assert node.get("/m/model/a").body == b"3"
    node.restart(keep_warm=None, ready_after=None)
    wait_until(lambda: node.get("/m/model/a").status == 404, "the path to be let go")
    assert "done" not in [job["state"] for job in jobs(node)]


def test_a_new_version_that_does_not_fit_leaves_the_old_one(start_node, origin):
    origin.put("big", OLD)
    node = start_node(origin, keep_warm="m/big", disk_size="32MiB", **QUICK)
    await_ready(node)
    origin.put("big", content(9 * BLOCK))
    wait_until(lambda: "cannot keep m/big warm" in node.log, "a warning")
    assert node.get("/m/big").body == OLD


def test_a_purge_reaches_a_kept_warm_path(start_node, origin):
    origin.put("a", b"old")
    node = start_node(origin, keep_warm="m/a", **QUICK | {"keep_warm_interval": "1h"})
    await_ready(node)
    origin.put("a", b"new")
    assert node.get("/m/a").body == b"old"
    nearshard("purge", "m/a", "--admin", node.admin_url)
    assert node.get("/m/a").body == b"new"
    assert node.restart().get("/m/a").body == b"new"


def test_readiness_waits_for_the_bytes_but_not_for_members_yet_to_start(make_cluster, origin):
    origin.put("big", OLD)
    gate = hold_bulk(origin)
    cluster = make_cluster(origin, 2, keep_warm="m/big", **QUICK)
    first = cluster[1].start(peer=cluster.peers())
    gate.await_arrivals()
    assert not is_ready(first)
    assert first.get("/healthz").status == 200
    gate.open()
    await_ready(first)
    await_ready(*cluster.start())
    origin.stop()
    assert cluster[0].get("/m/big").body == OLD


def test_nodes_that_wait_for_a_release_can_warm_it(start_cluster, origin):
    origin.put("big", OLD)
    cluster = start_cluster(origin, 2, ready_after="releases/v1")
    warm(cluster[0], "m/big", "--release", "v0")
    assert not any(map(is_ready, cluster))
    warm(cluster[0], "m/big", "--release", "v1")
    await_ready(*cluster)
    nearshard("release", "drop", "v1", "--admin", cluster[0].admin_url)
    assert all(map(is_ready, cluster))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--keep-warm x/a", "a name from --origin"),
        ("--keep-warm m/a/", "cannot list a prefix"),
        ("--keep-warm m/../a", '".." part'),
        ("--keep-warm m/a --disk none", "need a --disk"),
        ("--ready-after v1", "keep-warm or releases/NAME"),
        ("--ready-after keep-warm", "no --keep-warm"),
    ],
)
def test_wrong_settings(origin, flags, cause):
    done = nearshard("check-config", "--origin", f"m={origin}", *flags.split(), status=2)
    assert cause in done.stderr
