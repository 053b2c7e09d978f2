"""`nearshard purge`. The origin changes bytes and keeps its ETag, so only a purge can show them."""

import json
import shutil

import pytest
from tensor_files import array, as_safetensors

from support import (
    BLOCK,
    KIB,
    accepts_connections,
    assert_download,
    content,
    in_parallel,
    nearshard,
    reserve_port,
    wait_until,
)
from support.node import as_flags
from support.releases import Model, operate, releases

LASTING = {"ttl": "1h", "negative_ttl": "1h"}


def overwrite(origin, name, data):
    origin.objects[name].data = data
    return data


def purge(node, target, *options, status=0):
    return nearshard("purge", target, "--admin", node.admin_url, *options, status=status)


@pytest.fixture
def node(start_node, origin):
    return start_node(origin, **LASTING)


@pytest.mark.parametrize("size", [100, BLOCK + 100 * KIB])
def test_the_same_etag_is_fetched_again_and_cached_again(origin, node, size):
    old = origin.put("a b%", content(size))
    assert_download(node, "/m/a%20b%25", old)
    node.settle()
    new = overwrite(origin, "a b%", old[::-1])
    assert_download(node, "/m/a%20b%25", old)

    assert purge(node, "m/a b%").stdout == "Purged the one object m/a b% on 1 of 1 node.\n"

    assert_download(node, "/m/a%20b%25", new)
    node.settle()
    origin.stop()
    assert_download(node.restart(), "/m/a%20b%25", new)


def test_a_final_slash_is_a_prefix(origin, start_node):
    node = start_node({"m": origin, "m2": origin}, **LASTING)
    names = ["d", "d/a", "d/e/b", "dd"]
    paths = [f"/m/{name}" for name in names] + ["/m2/d/a"]

    def changed_by(target):
        before = {path: node.get(path).body for path in paths}
        for name in names:
            overwrite(origin, name, target.encode())
        purge(node, target)
        return [path for path in paths if node.get(path).body != before[path]]

    for name in names:
        origin.put(name, b"first")
    assert changed_by("m/d") == ["/m/d"]
    assert changed_by("m/d/") == ["/m/d/a", "/m/d/e/b"]
    assert changed_by("/m/") == paths[:4]
    assert purge(node, "m/d/").stdout == "Purged everything below m/d/ on 1 of 1 node.\n"


def test_rows_and_parsed_headers_go_on_every_node(origin, start_cluster):
    cluster = start_cluster(origin, **LASTING)
    old, new = array((64, 8)), array((32, 16), seed=1)
    origin.put("t.safetensors", as_safetensors({"t": old}))
    rows = "/v1/rows/m/t.safetensors?tensor=t&ids=3,5"
    for node in cluster * 3:
        assert node.get(rows).body == old[[3, 5]].tobytes()
    assert all(node.metric("rows_total", result="hit") for node in cluster)
    size = len(origin.objects["t.safetensors"].data)
    assert len(overwrite(origin, "t.safetensors", as_safetensors({"t": new}))) == size

    report = json.loads(purge(cluster[1], "m/t.safetensors", "--json").stdout)

    assert (report["reached"], report["missed"]) == (["n1", "n2", "n3"], [])
    for node in cluster:
        assert node.get(rows).body == new[[3, 5]].tobytes()


def test_a_remembered_404_goes(origin, node):
    assert node.get("/m/late").status == 404
    origin.put("late", b"here")
    assert node.get("/m/late").status == 404
    purge(node, "m/late")
    assert node.get("/m/late").body == b"here"


def test_purged_bytes_do_not_cover_for_an_origin_that_is_down(origin, start_node):
    node = start_node(origin, origin_retries=0)
    origin.put("a", b"old")
    assert node.get("/m/a").body == b"old"
    origin.stop()
    purge(node, "m/a")
    assert node.get("/m/a").status == 502


def test_a_look_up_in_flight_is_neither_joined_nor_kept(origin, node):
    origin.put("a", b"old")
    gate = origin.hold(lambda exchange: exchange.body == b"old")
    (early,) = in_parallel(node.get, ["/m/a"])
    gate.await_arrivals()
    overwrite(origin, "a", b"new")

    purge(node, "m/a")

    assert node.get("/m/a").body == b"new"
    gate.open()
    assert early.result().body == b"old"
    assert node.get("/m/a").body == b"new"


def test_a_late_answer_does_not_fill_an_entry_that_was_purged(origin, node):
    origin.put("a", b"old")
    gate = origin.hold()
    (early,) = in_parallel(node.get, ["/m/a"])
    gate.await_arrivals()
    overwrite(origin, "a", b"new")
    purge(node, "m/")
    gate.open()
    assert early.result().body == b"old"
    assert node.get("/m/a").body == b"new"


@pytest.mark.parametrize("then", ["nothing", "damage", "lose one copy"])
def test_a_purge_survives_a_crash(origin, start_node, tmp_path, then):
    disks = [tmp_path / "first", tmp_path / "second"]
    node = start_node(origin, disk=[f"{disk}:256MiB" for disk in disks], **LASTING)
    old, other = origin.put("a", content(200 * KIB)), origin.put("other", b"kept")
    assert_download(node, "/m/a", old)
    assert_download(node, "/m/other", other)
    node.settle()
    new = overwrite(origin, "a", old[::-1])
    overwrite(origin, "other", b"anew")
    purge(node, "m/a")
    node.kill()
    if then == "damage":
        for disk in disks:
            (disk / "purges.json").write_text('{"format": 1, "pur')
    elif then == "lose one copy":
        (disks[0] / "purges.json").unlink()

    node.start()

    assert_download(node, "/m/a", new)
    assert node.get("/m/other").body == (b"anew" if then == "damage" else other)


@pytest.mark.parametrize("is_cluster", [False, True])
def test_a_release_is_not_repaired_with_what_replaced_it(
    origin, start_node, start_cluster, is_cluster
):
    started = start_cluster(origin) if is_cluster else start_node(origin)
    nodes = list(started) if is_cluster else [started]
    v1 = Model("v1").put(origin, etag='"same"').warm(nodes[0])
    Model("other").put(origin, "v1", etag='"same"')
    purge(nodes[0], "m/v1/")
    v1.assert_served(nodes[-1])
    for node in nodes:
        node.stop()
        for file in node.disk.rglob("*"):
            if file.is_file() and v1.tensors["head"].tobytes()[:64] in file.read_bytes():
                file.unlink()
    started.start()

    for node in nodes:
        assert node.get("/releases/v1/model-00002-of-00002.safetensors").status == 502
    wait_until(lambda: releases(nodes[0]) == {"v1": "degraded"})

    Model("v1").put(origin, etag='"same"')
    purge(nodes[0], "m/v1/")
    operate(nodes[0], "release", "drop", "v1")
    v1.warm(nodes[0]).assert_served(nodes[-1])


def test_a_log_from_a_later_release_is_refused(make_node, origin):
    node = make_node(origin)
    node.disk.mkdir()
    (node.disk / "purges.json").write_text('{"format": 2}')
    flags = as_flags(node.settings)
    assert "has format 2" in nearshard("serve", *flags, status=1).stderr


def test_a_purge_that_cannot_be_saved_is_reported(origin, node):
    (node.disk / "purges.json.new").mkdir()
    assert "may forget that in a restart" in purge(node, "m/a", status=1).stderr
    shutil.rmtree(node.disk / "purges.json.new")
    purge(node, "m/a")


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_a_missed_node_is_named_and_never_serves_the_old_bytes(origin, start_cluster, fault):
    # No routine check comes in time, so the node has to notice by itself.
    # Nor does one bring back a live node that was slow, so the timeout is as long as is bearable.
    timeout = "5s" if fault == "freeze" else "1m"
    cluster = start_cluster(origin, health_interval="1h", peer_timeout=timeout, **LASTING)
    old = origin.put("model", content(4 * BLOCK))
    for node in cluster:
        assert_download(node, "/m/model", old)
    cluster.settle()
    new, away = overwrite(origin, "model", old[::-1]), cluster[2]
    getattr(away, fault)()

    done = purge(cluster[0], "m/model", status=1)

    assert "2 of 3 nodes" in done.stdout
    assert "missed node n3" in done.stderr
    if fault == "freeze":
        with away.client() as client:
            client.connection.request("GET", "/m/model")  # The first thing that it will see.
            away.thaw()
            assert client.connection.getresponse().read() == new
    else:
        away.start()
    for node in reversed(cluster):
        assert_download(node, "/m/model", new)


def test_a_starting_node_holds_reads_back_until_it_has_heard_its_peers(origin, start_cluster):
    cluster = start_cluster(origin, 2, peer_timeout="1m", **LASTING)
    origin.put("a", b"old")
    assert cluster[1].get("/m/a").body == b"old"
    cluster.settle()
    cluster[1].kill()
    overwrite(origin, "a", b"new")
    purge(cluster[0], "m/a", status=1)
    cluster[0].freeze()

    (started,) = in_parallel(lambda node: node.start(), cluster[1:])
    ports = [cluster[1].port, int(cluster[1].admin_url.rpartition(":")[2])]
    wait_until(lambda: all(map(accepts_connections, ports)))
    with cluster[1].client() as client:
        client.connection.request("GET", "/m/a")
        wait_until(lambda: cluster[1].metric("connections") >= 2)
        cluster[0].thaw()
        assert client.connection.getresponse().read() == b"new"
    started.result()


def test_an_owner_that_knows_of_no_purge_hands_nothing_old_back(origin, make_cluster):
    cluster = make_cluster(origin, 2, **LASTING)
    informed, deaf = cluster
    cluster.start()
    old = {f"f{i}": origin.put(f"f{i}", content(100 * KIB + i)) for i in range(8)}
    for name, data in old.items():
        assert_download(informed, f"/m/{name}", data)
    cluster.settle()
    assert deaf.metric("disk_bytes") > 0
    deaf.restart(peer=cluster.peers() | {"n1": f"http://127.0.0.1:{reserve_port()}"})
    informed.stop()
    (informed.disk / "purges.json").write_text('{"format": 1, "purges": {"m/*": 7}}')
    informed.start()

    for name, data in old.items():
        new = overwrite(origin, name, data[::-1])
        assert_download(informed, f"/m/{name}", new)
    assert informed.metric("peer_requests_total") > 0
    assert not (deaf.disk / "purges.json").exists()


def test_a_node_that_joins_later_learns_the_purges(origin, start_cluster):
    cluster = start_cluster(origin, 2)
    purge(cluster[0], "m/d/")
    cluster[1].stop()
    shutil.rmtree(cluster[1].disk)
    cluster[1].start()
    logs = [node.disk / "purges.json" for node in cluster]
    wait_until(logs[1].exists)
    assert list(json.loads(logs[1].read_text())["purges"]) == ["m/d/*"]
    assert logs[0].read_text() == logs[1].read_text()


def test_two_full_logs_become_one_that_covers_both(origin, make_cluster):
    cluster = make_cluster(origin, 2)
    logs = [node.disk / "purges.json" for node in cluster]
    names = [[f"m/{side}/{i:030}" for i in range(4000)] for side in "ab"]
    for log, own in zip(logs, names, strict=True):
        log.parent.mkdir()
        log.write_text(json.dumps({"format": 1, "purges": dict.fromkeys(own, 5)}))
    cluster.start()
    wait_until(lambda: logs[0].read_text() == logs[1].read_text())
    merged = json.loads(logs[0].read_text())["purges"]
    prefixes = tuple(name[:-1] for name in merged if name.endswith("*"))
    assert 1000 < len(merged) <= 4096
    assert all(name in merged or name.startswith(prefixes) for name in names[0] + names[1])


def test_a_purge_outranks_one_from_a_clock_that_is_ahead(origin, make_node):
    node = make_node(origin, **LASTING)
    node.disk.mkdir()
    (node.disk / "purges.json").write_text(json.dumps({"format": 1, "purges": {"m/*": 2**50}}))
    origin.put("a", b"old")
    assert node.start().get("/m/a").body == b"old"
    overwrite(origin, "a", b"new")
    purge(node, "m/a")
    assert node.get("/m/a").body == b"new"


def test_wrong_requests_say_why_and_purge_nothing(node):
    for target, status, advice in [
        ("m", 2, "ORIGIN/PATH"),
        ("http://host/m/a", 2, "ORIGIN/PATH"),
        ("other/a", 1, "no origin named 'other'"),
        ("releases/v1/", 1, "Releases cannot be purged"),
        ("m/d/*", 1, "no wildcards"),
        ("m//", 1, "empty part"),
        ("m/../a", 1, '".."'),
    ]:
        assert advice in purge(node, target, status=status).stderr
    for body in [b"", b"{", b"[]", b'{"target": 1}', b'{"target": "m/a", "dry_run": true}']:
        reply = node.admin("/v1/purge", "POST", {"Content-Type": "application/json"}, body)
        assert reply.status == 400, reply
    refused = node.admin("/v1/purge?target=m/a")
    assert (refused.status, refused.headers["Allow"]) == (405, "POST")
    assert node.post("/v1/purge", {"target": "m/a"}).status == 404
    assert not (node.disk / "purges.json").exists()
