"""Several nodes as one cache: placement of data, peer reads, freshness and changes of members.

Placement follows from the names of nodes and objects, so it is the same in every run.
"""

import itertools
import time
from urllib.parse import quote

import pytest

from support import (
    BLOCK,
    KIB,
    MIB,
    Generated,
    Table,
    assert_download,
    content,
    disk_usage,
    in_parallel,
    nearshard,
    outcome,
    reserve_port,
    wait_until,
    write_file,
)


def download_everywhere(nodes, path, data):
    for done in in_parallel(lambda node: assert_download(node, path, data), nodes):
        done.result()


def share_on_disk(nodes, data):
    return sum(disk_usage(node.disk) for node in nodes) / len(data)


def test_12_clients_at_3_nodes_cost_one_copy_and_a_third_of_it_per_disk(origin, start_cluster):
    cluster = start_cluster(origin, peer_timeout="30s")
    data = origin.put("model.safetensors", content(18 * BLOCK))

    download_everywhere(cluster * 4, "/m/model.safetensors", data)
    cluster.settle()

    assert origin.body_bytes <= 1.05 * len(data)
    assert [share_on_disk([node], data) for node in cluster] == pytest.approx([1 / 3] * 3, abs=0.06)
    assert share_on_disk(cluster, data) == pytest.approx(1, abs=0.03)


def test_any_node_answers_for_any_object(origin, start_cluster):
    cluster = start_cluster(origin, negative_ttl="1h")
    sizes = {"empty": 0, "a b+c%20é/?#&": 100, "look-up": 64 * KIB, "blocks": 2 * BLOCK + 1}
    headers = {"Content-Type": "text/x-kept", "Cache-Control": "max-age=1000"}

    for name, size in sizes.items():
        data = origin.put(name, content(size, name), headers)
        replies = [node.get("/m/" + quote(name)) for node in cluster]
        for reply in replies:
            assert (reply.status, reply.body) == (200, data)
            assert reply.headers["ETag"] == origin.objects[name].etag
            assert {key: reply.headers[key] for key in headers} == headers
    assert origin.body_bytes <= 1.05 * sum(sizes.values())
    assert "peer" in [reply.tier for reply in replies]

    origin.reset_counts()
    assert [node.get("/m/absent").status for node in cluster] == [404] * 3
    assert len(origin.requests) == 1


def test_ranges_of_a_huge_object_come_through_peers(origin, start_cluster):
    cluster = start_cluster(origin)
    data = origin.put("huge", Generated(5000 * MIB))

    for node in cluster:
        for start in (1, BLOCK - 1, 4096 * MIB - 70 * KIB + 1, len(data) - 100 * KIB):
            stop = start + 100 * KIB
            assert node.get("/m/huge", span=(start, stop)).body == data[start:stop]
    assert origin.body_bytes <= 6 * BLOCK


@pytest.mark.parametrize(
    "modes",
    [{"ranges": False}, {"validators": "none", "chunked": True, "ranges": False}],
    ids=["no ranges", "no validator or length"],
)
def test_a_limited_origin_is_read_by_one_node(start_origin, start_cluster, modes):
    origin = start_origin(**modes)
    cluster = start_cluster(origin)
    data = origin.put("a", content(3 * BLOCK + 1))

    download_everywhere(cluster, "/m/a", data)

    assert len({node.head("/m/a").headers["ETag"] for node in cluster}) == 1
    assert origin.body_bytes <= 1.05 * len(data)


def test_a_shared_directory_serves_a_cluster(tmp_path, start_cluster):
    data = content(5 * BLOCK)
    cluster = start_cluster(write_file(tmp_path / "files/a", data).parent)

    download_everywhere(cluster, "/m/a", data)

    assert len({node.head("/m/a").headers["ETag"] for node in cluster}) == 1
    assert cluster.metric("origin_bytes_total") <= 1.05 * len(data)


def test_what_must_not_be_stored_is_not_stored_by_owners(origin, start_cluster):
    cluster = start_cluster(origin)
    for seed, node in enumerate(cluster):
        data = origin.put("a", content(3 * BLOCK, seed), {"Cache-Control": "no-store"})
        assert_download(node, "/m/a", data)

    cluster.settle()
    assert cluster.metric("disk_written_bytes_total") == 0


def test_a_batch_of_rows_costs_one_request_per_owner(origin, start_cluster):
    cluster = start_cluster(origin, table_fill_percent=0, hedge_percent=0, peer_timeout="30s")
    table = Table(origin, blocks=8)
    asker = cluster[0]
    table.assert_rows(asker, [0])
    requests, received = asker.metric("peer_requests_total"), asker.metric("peer_bytes_total")

    table.assert_rows(asker, table.sample(150, seed=1))

    assert asker.metric("peer_requests_total") - requests == 2
    assert 0 < asker.metric("peer_bytes_total") - received <= 150 * 8 * KIB
    assert origin.body_bytes < len(table.data) / 2


def test_hot_rows_and_blocks_stay_in_the_askers_ram(origin, start_cluster):
    cluster = start_cluster(origin, table_fill_percent=0, ttl="1h")
    asker, table = cluster[0], Table(origin)
    data = origin.put("weights", content(6 * BLOCK))

    def read():
        assert_download(asker, "/m/weights", data)
        table.assert_rows(asker, table.sample(100, seed=1))
        return asker.metric("peer_requests_total")

    counts = [read() for _ in range(4)]

    assert 0 < counts[2] == counts[3]


def test_a_table_in_use_is_filled_at_its_owners(origin, start_cluster):
    cluster = start_cluster(origin, ttl="1h")
    table = Table(origin)
    seeds = itertools.count()

    def use_until_filled():
        table.assert_rows(cluster[0], table.sample(2, next(seeds) % 8))
        return share_on_disk(cluster, table.data) >= 1

    wait_until(use_until_filled)
    cluster.settle()
    origin.stop()

    assert origin.body_bytes <= 1.05 * len(table.data)
    for node in cluster:
        table.assert_rows(node, table.sample(500, next(seeds)))


def test_a_read_travels_one_hop(origin, make_cluster):
    """n1 knows only n2, which would place half of the blocks at n3."""
    cluster = make_cluster(origin)
    everyone = cluster.peers()
    for node, known in zip(cluster, ("n2", "n3", "n1"), strict=True):
        node.settings["peer"] = {known: everyone[known]}
    cluster.start()
    data = origin.put("weights", content(6 * BLOCK))

    assert_download(cluster[0], "/m/weights", data)

    assert cluster[1].metric("origin_bytes_total") > 0
    assert cluster[2].metric("origin_requests_total") == 0
    assert cluster[2].metric("peer_requests_total") == 0


@pytest.mark.parametrize(
    "lists",
    [["n2", "n3", "n1"], ["n2 n3", "n1", "n2"], ["n2 n3", "n1 n3 ghost", "n1 n2"]],
    ids=["circle", "partial", "ghost"],
)
def test_nodes_with_different_member_lists_serve_everything(origin, make_cluster, lists):
    """With one connection of each kind and no timeout to speak of, a cycle of waits would hang."""
    narrow = {"peer_connections": 1, "origin_connections": 1, "hedge_percent": 0}
    cluster = make_cluster(origin, peer_timeout="10m", **narrow)
    everyone = cluster.peers() | {"ghost": f"http://127.0.0.1:{reserve_port()}"}
    for node, known, weight in zip(cluster, lists, (100, 300, 30), strict=True):
        node.start(peer={name: everyone[name] for name in known.split()}, weight=weight)
    wait_until(lambda: all(n.metric("cluster_members", state="up") >= 2 for n in cluster))
    data, table = origin.put("weights", content(5 * BLOCK)), Table(origin, blocks=4)
    small = {f"/m/{n}": origin.put(str(n), content(1000, n)) for n in range(20)}

    def read_everything(node):
        for path, expected in small.items():
            assert node.get(path).body == expected
        table.assert_rows(node, table.sample(100, node.port))
        assert_download(node, "/m/weights", data)

    for done in in_parallel(read_everything, cluster * 2):
        done.result()
    assert cluster.metric("peer_bytes_total") > 0


def test_peers_pass_on_the_freshness_that_remains(origin, start_cluster):
    cluster = start_cluster(origin, ttl="3s")
    names = [str(number) for number in range(6)]
    for name in names:
        origin.put(name, b"old")
        cluster[0].get(f"/m/{name}")
    fetched = time.monotonic()

    wait_until(lambda: time.monotonic() > fetched + 1.5)
    for name in names:
        for node in cluster[1:]:
            node.get(f"/m/{name}")
    for name in names:
        origin.put(name, b"new")
    refetched = max(request.time for request in origin.requests)  # Later only on a slow machine.
    wait_until(lambda: time.monotonic() > max(fetched, refetched) + 3.2)

    assert {node.get(f"/m/{name}").body for node in cluster[::-1] for name in names} == {b"new"}


def test_revalidation_reaches_the_origin_from_any_node(origin, start_cluster):
    cluster = start_cluster(origin, ttl="1h")

    for seed, node in enumerate(cluster * 2):
        data = origin.put("a", content(BLOCK + MIB, seed), {"Age": "100"})
        reply = node.get("/m/a", {"Cache-Control": "no-cache"})
        assert reply.body == data
        assert int(reply.headers["Age"]) >= 100


def test_owners_never_mix_versions(origin, start_cluster):
    cluster = start_cluster(origin, ttl="1h")
    old = origin.put("a", content(8 * BLOCK, "old"))
    for node in cluster:
        assert node.get("/m/a", span=(0, 2 * BLOCK)).body == old[: 2 * BLOCK]
    new = origin.put("a", content(8 * BLOCK, "new"))

    for node in cluster:
        received, complete = outcome(node, "/m/a")
        assert received == (new if complete else old[: len(received)])
        assert_download(node, "/m/a", new)


def test_replicas_cost_the_origin_one_copy_and_survive_a_loss(origin, start_cluster):
    cluster = start_cluster(origin, replicas=2, ttl="0s", origin_retries=0)
    data = origin.put("weights", content(4 * BLOCK))

    assert_download(cluster[0], "/m/weights", data)
    wait_until(lambda: share_on_disk(cluster, data) >= 2, "a second copy of each block")
    cluster.settle()

    assert share_on_disk(cluster, data) == pytest.approx(2, abs=0.05)
    assert origin.body_bytes <= 1.05 * len(data)
    origin.stop()
    cluster[0].kill()
    download_everywhere(cluster[1:], "/m/weights", data)


def test_each_zone_holds_a_copy_and_reads_stay_in_it(origin, make_cluster):
    cluster = make_cluster(origin, 4, replicas=2, hedge_percent=0, ttl="1h", peer_timeout="30s")
    for node, zone in zip(cluster, "aabb", strict=True):
        node.settings["zone"] = zone
    cluster.start()
    zones = cluster[:2], cluster[2:]
    data = origin.put("weights", content(5 * BLOCK))

    assert_download(cluster[0], "/m/weights", data)
    wait_until(lambda: all(share_on_disk(zone, data) >= 1 for zone in zones), "a copy per zone")
    cluster.settle()

    for asker, far in ((cluster[1], zones[1]), (cluster[3], zones[0])):
        before = [node.metric("sent_bytes_total") for node in far]
        assert_download(asker, "/m/weights", data)
        assert [node.metric("sent_bytes_total") for node in far] == pytest.approx(before, abs=MIB)
    assert origin.body_bytes <= 1.05 * len(data)


@pytest.mark.parametrize("membership", ["static", "etcd"])
def test_a_fourth_node_takes_a_quarter_from_its_peers(origin, make_cluster, request, membership):
    etcd = request.getfixturevalue("etcd") if membership == "etcd" else None
    cluster = make_cluster(origin, etcd=etcd, ram="32MiB", peer_timeout="30s").start()
    data = origin.put("weights", content(14 * BLOCK))
    assert_download(cluster[0], "/m/weights", data)
    cluster.settle()
    origin.reset_counts()

    newcomer = cluster.add()
    if not etcd:
        for node in cluster[:3]:
            node.restart(peer=cluster.peers())
    cluster.start()
    written = cluster.metric("disk_written_bytes_total")
    download_everywhere([cluster[1], newcomer], "/m/weights", data)
    cluster.settle()

    assert origin.body_bytes < 0.05 * len(data)
    assert share_on_disk([newcomer], data) == pytest.approx(1 / 4, abs=0.05)
    assert cluster.metric("disk_written_bytes_total") - written <= disk_usage(newcomer.disk)


@pytest.mark.parametrize("asked", [2, 0], ids=["at the node", "at another node"])
def test_drain_hands_the_data_over(origin, start_cluster, asked):
    cluster = start_cluster(origin, ttl="1h", origin_retries=0)
    objects = {f"/m/{n}": origin.put(str(n), content(1000, n)) for n in range(12)}
    objects["/m/weights"] = origin.put("weights", content(4 * BLOCK + 1))
    leaver = cluster[2]
    for path, data in objects.items():
        assert_download(leaver, path, data)
    cluster.settle()
    assert disk_usage(leaver.disk) >= BLOCK
    origin.stop()

    nearshard("drain", "n3", "--admin", cluster[asked].admin_url)
    leaver.kill()

    for path, data in objects.items():
        download_everywhere(cluster[:2], path, data)
    cluster.settle()
    assert share_on_disk(cluster[:2], objects["/m/weights"]) >= 1


def test_drain_of_an_unknown_node_changes_nothing(origin, start_cluster):
    cluster = start_cluster(origin, 2)

    refusal = nearshard("drain", "n9", "--admin", cluster[0].admin_url, status=None)

    assert refusal.returncode in (1, 2)
    assert "n9" in refusal.stderr
    assert [node.get("/readyz").status for node in cluster] == [200, 200]
