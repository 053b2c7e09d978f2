"""What /metrics says of work whose shape is known. Times are held to bounds that the test saw."""

import os
import re
import subprocess
import time

from support import (
    BLOCK,
    KIB,
    MIB,
    ROOT,
    Table,
    assert_download,
    content,
    in_parallel,
    need_tool,
    wait_until,
)
from support.network import has_private_network, rerun_with_private_network
from support.releases import Model, operate
from support.wire import connect

FIRST_BYTE = "request_first_byte_seconds"
DURATION = "request_duration_seconds"


def await_value(node, value, name, **labels):
    wait_until(lambda: node.metric(name, **labels) == value, f"{name} {labels} to be {value}")


def await_some(node, name, **labels):
    wait_until(lambda: node.metric(name, **labels) > 0, f"some {name} {labels}")


def reads(node, name):
    """The counts that are not zero, by route and tier."""
    pattern = rf'nearshard_{name}_count{{route="(object|rows|tensors)",tier="(\w+)"}}'
    found = ((re.fullmatch(pattern, sample), value) for sample, value in node.metrics().items())
    return {match.groups(): value for match, value in found if match and value}


def test_the_reference_names_all_that_is_served(start_node, origin, tmp_path):
    began = time.time()
    node = start_node(origin, disk=f'{tmp_path}/é"}} 1\\n:64MiB')
    page = node.admin("/metrics").text
    reference = (ROOT / "docs/metrics.md").read_text()
    assert sorted(re.findall(r"(?m)^# TYPE (\w+) (\w+)$", page)) == sorted(
        re.findall(r"(?m)^\| `(\w+)` \| (counter|gauge|histogram) \|", reference)
    )
    assert f'path="{tmp_path}/é\\"}} 1\\\\n"}} ' in page

    samples = node.metrics()
    assert began - 1 < samples["process_start_time_seconds"] < time.time()
    assert MIB < samples["process_resident_memory_bytes"] < samples["process_virtual_memory_bytes"]
    assert samples["process_threads"] > samples["nearshard_workers"] == 2
    assert 5 < samples["process_open_fds"] < samples["process_max_fds"]
    assert samples["process_cpu_seconds_total"] > 0
    await_value(node, 1, "ready")
    await_some(node, "worker_cpu_seconds_total")


def test_each_read_counts_under_its_route_and_tier(node, origin):
    origin.put("a", content(KIB), {"Cache-Control": "max-age=3600"})
    table = Table(origin, blocks=1)
    assert [node.get("/m/a").tier for _ in range(3)] == ["origin", "ram", "ram"]
    assert node.get("/m/a", {"Cache-Control": "no-cache"}).status == 200
    assert node.get("/m/missing").status == 404
    table.assert_rows(node, [0])
    assert node.get(f"/v1/tensors{table.path}").tier == "ram"
    expected = {
        ("object", "origin"): 2,  # The revalidation waited for it too.
        ("object", "ram"): 2,
        ("object", "none"): 1,
        ("rows", "origin"): 1,
        ("tensors", "ram"): 1,
    }
    assert reads(node, FIRST_BYTE) == expected
    wait_until(lambda: reads(node, DURATION) == expected)
    assert [node.metric("reads_total", tier=tier) for tier in ("ram", "origin")] == [3, 3]
    assert node.metric("read_failures_total") == 0

    assert_download(node, table.path, table.data)
    node.settle()
    assert node.metric("disk_write_seconds_count") > 0
    node.restart()
    node.settle()
    assert_download(node, table.path, table.data)
    assert node.metric("disk_read_seconds_count", size="large") > 0
    assert node.get("/m/a").tier == "disk"
    assert node.metric(f"{FIRST_BYTE}_count", route="object", tier="disk") > 0


def test_a_download_has_a_first_byte_long_before_its_end(node, origin):
    data = origin.put("a", content(2 * BLOCK))
    gate = origin.hold(lambda exchange: exchange.start >= BLOCK, after=KIB)
    began = time.monotonic()
    with node.client() as client, client.open("GET", "/m/a") as reply:
        head_seen = time.monotonic()
        gate.await_arrivals()
        assert node.metric(f"{FIRST_BYTE}_sum", route="object") < head_seen - began
        assert node.metric(f"{DURATION}_count", route="object") == 0
        opened = time.monotonic()
        gate.open()
        assert reply.read() == data
    await_value(node, 1, f"{DURATION}_count", route="object")
    waited = node.metric(f"{DURATION}_sum", route="object") - node.metric(
        f"{FIRST_BYTE}_sum", route="object"
    )
    assert opened - head_seen < waited < time.monotonic() - began


def test_waits_that_end_in_nothing_are_timed_too(start_node, start_origin):
    silent, sound = start_origin(), start_origin()
    sound.put("a", b"fine")
    gate = silent.hold()
    node = start_node({"silent": silent, "sound": sound}, origin_retries=0)
    with connect(node.url) as leaver:
        leaver.sendall(b"GET /silent/a HTTP/1.1\r\nHost: x\r\n\r\n")
        gate.await_arrivals()
    await_value(node, 1, f"{FIRST_BYTE}_count", route="object", tier="none")
    assert node.get("/sound/a").status == 200
    assert node.metric("per_origin_bytes_total", origin="sound") == 4
    assert node.metric("per_origin_bytes_total", origin="silent") == 0

    node.restart(origin_stall_timeout="200ms")
    assert node.get("/silent/b").status == 504
    assert node.metric("per_origin_errors_total", origin="silent") == 1
    assert node.metric("per_origin_errors_total", origin="sound") == 0
    assert node.metric("per_origin_first_byte_seconds_sum", origin="silent") > 0.19
    await_value(node, 1, "read_failures_total")


def test_a_queue_shows_its_depth_and_empties(start_node, origin):
    node = start_node(origin, origin_connections=1)
    gate = origin.hold()
    clients = in_parallel(node.get, [f"/m/{number}" for number in range(4)])
    await_value(node, 3, "queue_depth", queue="origin")
    gate.open()
    assert [client.result().status for client in clients] == [404] * 4
    await_value(node, 0, "queue_depth")
    await_value(node, 4, "origin_duration_seconds_count")


def test_peers_are_timed_and_releases_add_up(start_cluster, origin):
    cluster = start_cluster(origin, 2)
    first, second = cluster
    model = Model("one", blocks=2).put(origin)
    operate(first, "warm", *model.targets(), "--release", "one", "--copies", 1)
    size = sum(map(len, model.files.values()))
    await_value(cluster, size, "release_verified_bytes", release="one")
    assert cluster.metric("release_share_bytes", release="one") == size
    for node in cluster:
        await_value(node, 1, "release_served", release="one")
        assert node.metric("release_size_bytes", release="one") == size
        assert node.metric("release_copies") == node.metric("releases") == 1

    model.assert_served(first)
    await_some(first, "peer_first_byte_seconds_count")
    await_some(first, "peer_duration_seconds_count")
    await_some(second, f"{DURATION}_count", route="peer")
    for remote in ("client", "origin", "peer"):
        await_some(cluster, "tcp_rtt_seconds_count", remote=remote)
    await_value(cluster, 0, "queue_depth")

    operate(first, "release", "drop", "one")
    wait_until(lambda: 'release="one"' not in second.admin("/metrics").text)


def test_lost_packets_show_on_the_side_that_can_see_them(request, tmp_path):
    if not has_private_network():
        rerun_with_private_network(request, tmp_path)
        return
    # With small packets, others follow a lost one, and nothing waits for a timeout.
    link = "link set lo up mtu 1500 gso_max_segs 1"
    subprocess.run([need_tool("ip"), *link.split()], check=True)
    origin, node = map(request.getfixturevalue, ("origin", "node"))
    rules = """table ip loss { chain input { type filter hook input priority 0;
        tcp sport { %d, %d } meta length > 1000 numgen inc mod 100 == 4 drop; }; }"""
    rules %= origin.port, node.port
    subprocess.run([need_tool("nft"), "-f", "-"], input=rules, text=True, check=True)

    def download_shows_loss():
        name = os.urandom(8).hex()
        assert_download(node, f"/m/{name}", origin.put(name, content(MIB)))
        return node.metric("tcp_retransmitted_segments_total", remote="client") and node.metric(
            "tcp_out_of_order_segments_total", remote="origin"
        )

    wait_until(download_shows_loss)
