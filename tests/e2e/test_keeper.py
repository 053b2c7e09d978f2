"""What was warmed stays: through other traffic, crashes, damage and changes of membership."""

import shutil
import time

import pytest

from support import BLOCK, KIB, MIB, Generated, assert_download, files_under, nearshard, wait_until
from support.placement import owners
from support.warming import await_end, make_tree, refusal, start_job, warm

BLOCKS = 6
WEIGHTS = Generated(BLOCKS * BLOCK - 1000, "weights")
PATH = "/releases/v1/weights"


def status(node):
    return node.admin("/v1/releases/v1").json()["status"]


def await_complete(node):
    wait_until(lambda: status(node)["complete"], "every copy to be verified")


def verified(node):
    return node.metric("plan_bytes", state="verified")


def share(node, nodes):
    """The bytes of which the node is one of the first two owners."""
    members = [{"id": n.settings["node_id"], "weight": 100, "zone": None} for n in nodes]
    return sum(
        min(BLOCK, len(WEIGHTS) - block * BLOCK)
        for block in range(BLOCKS)
        if node.settings["node_id"] in owners(members, 1, "m/weights", block)[:2]
    )


def release(origin, node):
    """Warms v1, and then takes that version from the origin."""
    origin.put("weights", WEIGHTS)
    warm(node, "m/weights", "--release", "v1")
    assert origin.body_bytes <= len(WEIGHTS) + 64 * KIB or not origin.ranges, origin.requests
    origin.put("weights", b"another version")


def flood(origin, node, size, times=1):
    for i in range(size // (2 * BLOCK)):
        data = origin.put(f"other{i}", Generated(2 * BLOCK, i))
        for _ in range(times):
            assert_download(node, f"/m/other{i}", data)
    node.settle()


def spoil(node, page):
    """Overwrites that page of every block, on a node that has them all."""
    (segment,) = files_under(node.disk / "segments")
    with segment.open("r+b") as file:
        start = file.read().index(WEIGHTS[:64])
        for offset in range(start + page * 4 * KIB, segment.stat().st_size, BLOCK):
            file.seek(offset)
            file.write(b"spoilt")


@pytest.mark.parametrize("ranges", [True, False], ids=["ranged", "one stream"])
def test_nothing_evicts_a_release(start_origin, start_node, ranges):
    origin = start_origin(ranges=ranges)
    node = start_node(origin, ram="16MiB", disk_size="40MiB")
    release(origin, node)

    assert node.get("/m/weights", {"Cache-Control": "no-cache"}).body == b"another version"
    flood(origin, node, 3 * 40 * MIB)
    assert node.metric("evictions_total", tier="disk") > 20
    assert node.metric("disk_bytes") <= 40 * MIB
    origin.stop()
    node.kill()
    node.start(disk=f"{node.disk}:8MiB")

    assert_download(node, PATH, WEIGHTS)
    await_complete(node)
    assert node.metric("origin_requests_total") == 0


def test_a_crash_keeps_what_was_verified(origin, node):
    origin.put("weights", WEIGHTS)
    gate = origin.hold(lambda exchange: exchange.start >= 4 * BLOCK)
    job = start_job(node, "m/weights")
    wait_until(lambda: verified(node) == 4 * BLOCK, "four blocks")
    gate.await_arrivals(2)  # Or a request of this process could be counted against the next.
    node.kill()
    origin.reset_counts()
    gate.open()

    node.start()

    assert await_end(node, job)["state"] == "done"
    assert origin.body_bytes == len(WEIGHTS) - 4 * BLOCK


def test_a_warm_up_in_a_full_cache_is_whole_or_refused(origin, start_node):
    node = start_node(origin, ram="16MiB", disk_size="32MiB")
    flood(origin, node, 32 * MIB, times=2)
    origin.put("weights", WEIGHTS)
    origin.put("too large", Generated(32 * MIB))

    assert "short of room" in refusal(node, "m/too large")
    warm(node, "m/weights")

    wait_until(lambda: node.metric("disk_pinned_bytes") == 0, "the job to let go")
    node.settle()
    origin.stop()
    node.restart()
    assert_download(node, "/m/weights", WEIGHTS)


def test_a_refused_release_evicts_and_pins_nothing(origin, start_node):
    node = start_node(origin, disk_size="40MiB", pin_percent=50)
    flood(origin, node, 32 * MIB)
    origin.put("weights", WEIGHTS)

    assert "short of room" in refusal(node, "m/weights", "--release", "v1")

    assert node.metric("disk_pinned_bytes") == node.metric("evictions_total", tier="disk") == 0
    assert files_under(node.disk / "pins") == []


def test_the_rate_is_for_the_whole_cluster(origin, start_cluster):
    nodes = start_cluster(origin, replicas=2)
    origin.put("weights", WEIGHTS)
    began = time.monotonic()

    warm(nodes[0], "m/weights", "--rate", "24MiB")

    assert max(exchange.time for exchange in origin.requests) - began > 0.9


def test_damage_is_mended_from_the_other_copy(origin, start_cluster):
    nodes = start_cluster(origin, 2, ram="16MiB")
    release(origin, nodes[0])
    for page, node in enumerate(nodes):
        node.stop()
        spoil(node, 100 * (page + 1))

    nodes.start()

    await_complete(nodes[0])
    assert nodes.metric("checksum_failures_total", source="disk") >= 2 * BLOCKS
    assert nodes.metric("disk_written_bytes_total") == 2 * BLOCKS * 64 * KIB
    nodes[0].kill()
    assert_download(nodes[1], PATH, WEIGHTS)


@pytest.mark.parametrize("finder", ["a client", "the read-back"])
def test_damage_is_noticed_while_running(origin, start_node, finder):
    node = start_node(origin, verify_interval="0s" if finder == "a client" else "200ms")
    origin.put("weights", WEIGHTS)
    warm(node, "m/weights", "--release", "v1")
    node.restart()
    await_complete(node)
    origin.hook = lambda exchange: exchange.respond(403)

    spoil(node, 100)
    if finder == "a client":
        for block in range(BLOCKS):
            start = block * BLOCK + 400 * KIB
            assert node.get(PATH, span=(start, start + 10)).status >= 400

    wait_until(lambda: status(node)["missing_bytes"] == len(WEIGHTS), "the damage to show")
    assert status(node)["missing"] == [{"path": "weights", "offset": 0, "length": len(WEIGHTS)}]
    origin.hook = None
    await_complete(node)
    assert_download(node, PATH, WEIGHTS)


def test_a_release_outlives_a_wiped_disk_and_then_a_lost_node(origin, start_cluster):
    nodes = start_cluster(origin, grace_period="0s")
    release(origin, nodes[0])
    assert [verified(node) for node in nodes] == [share(node, nodes) for node in nodes]
    assert status(nodes[0])["survives_one_loss"]

    nodes[0].kill()
    shutil.rmtree(nodes[0].disk)
    nodes.start()
    assert_download(nodes[1], PATH, WEIGHTS)
    await_complete(nodes[1])

    lost_bytes = share(nodes[2], nodes)
    nodes.pop().kill()
    assert_download(nodes[0], PATH, WEIGHTS)
    degraded = status(nodes[0])
    assert (degraded["short_bytes"], degraded["missing_bytes"]) == (lost_bytes, 0)
    assert not degraded["survives_one_loss"]

    for node in nodes:
        node.restart(peer=nodes.peers())
    await_complete(nodes[0])
    assert [verified(node) for node in nodes] == [len(WEIGHTS)] * 2


def test_a_pin_stays_until_the_new_owners_have_the_bytes(origin, make_cluster):
    nodes = make_cluster(origin, 1, ram="16MiB", disk_size="32MiB").start()
    first = nodes[0]
    release(origin, first)
    for _ in range(3):
        nodes.add(pin_percent=0)
    first.stop()
    first.settings["peer"] = nodes.peers()
    nodes.start()
    left = len(WEIGHTS) - share(first, nodes)
    assert left > 0

    wait_until(lambda: "short of room" in (status(first)["error"] or ""), "the refusal to show")
    flood(origin, first, 96 * MIB)
    assert first.metric("plan_bytes", state="handing_over") == left
    assert_download(nodes[3], PATH, WEIGHTS)

    for node in nodes[1:]:
        node.restart(pin_percent=80)
    await_complete(first)
    wait_until(lambda: first.metric("plan_bytes", state="handing_over") == 0, "the handover")
    kept = share(first, nodes)
    wait_until(lambda: first.metric("disk_pinned_bytes") < kept + MIB, "the other pins to go")
    assert [verified(node) for node in nodes] == [share(node, nodes) for node in nodes]


def test_a_drain_ends_with_two_copies_on_the_others(origin, start_cluster):
    nodes = start_cluster(origin)
    release(origin, nodes[0])
    assert nodes[1].get("/m/weights", {"Cache-Control": "no-cache"}).body == b"another version"

    nearshard("drain", "n1", "--admin", nodes[0].admin_url)

    assert nodes[0].metric("disk_pinned_bytes") == 0
    assert [verified(node) for node in nodes[1:]] == [len(WEIGHTS)] * 2


def test_a_disk_that_returns_keeps_its_fuller_copy(origin, start_node, tmp_path):
    away, other = (f"{tmp_path / name}:256MiB" for name in "ab")
    node = start_node(origin, disk=[away], origin_retries=0)
    origin.put("weights", WEIGHTS)
    warm(node, "m/weights", "--release", "v1")
    node.restart(disk=[away, other])
    await_complete(node)

    origin.hook = lambda exchange: (
        None if exchange.headers["Range"].startswith("bytes=0-") else exchange.respond(403)
    )
    node.restart(disk=[other])
    wait_until(lambda: verified(node) == BLOCK, "a part to be fetched again")
    origin.stop()
    node.restart(disk=[other, away])
    await_complete(node)
    assert_download(node, PATH, WEIGHTS)


def test_the_records_of_small_files_count_against_the_room(start_node, tmp_path):
    root = make_tree(tmp_path / "root", {f"f{i}": b"x" for i in range(400)})
    node = start_node(root, disk_size="3MiB")
    assert "short of room" in refusal(node, "m/")
