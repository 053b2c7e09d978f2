"""Rows go before downloads, a capped origin keeps to its rate, and overload is refused."""

import select
import socket
import subprocess
import sys
import time
from array import array
from contextlib import ExitStack

import pytest
from tensor_files import HugeTable, assert_problem

from support import (
    BLOCK,
    BUILD,
    KIB,
    MIB,
    PATIENCE,
    ROOT,
    Generated,
    content,
    in_parallel,
    wait_until,
    write_file,
)
from support.disk_faults import HANG, DiskFaults
from support.releases import operate
from support.wire import Http1, Http2, request

sys.path.insert(0, str(ROOT))

from tools.bench.pacing import skewed_ids
from tools.bench.traces import distinct_batches, s3fifo_hit_ratio

CHUNK = 64 * KIB
# Each takes one read of the origin: it lies within a chunk, which no other touches.
NARROW = HugeTable(8 * BLOCK // 128, 128)
SPARSE = [n * BLOCK // 2 // 128 + 1000 for n in range(16)]


def get_rows(node, ids, origin="m"):
    return node.get(f"/v1/rows/{origin}/t.npy?ids={','.join(map(str, ids))}")


def is_long(exchange):
    return exchange.stop - exchange.start > MIB


@pytest.mark.parametrize("count", [1, 2], ids=["alone", "through a peer"])
def test_rows_pass_downloads_that_hold_all_they_may(origin, start_node, start_cluster, count):
    settings = {"origin_connections": 2, "ram": "256MiB", "table_fill_percent": 0}
    if count == 1:
        node = start_node(origin, **settings)
    else:
        node = start_cluster(origin, count, peer_connections=2, **settings)[0]
    origin.put("t.npy", NARROW)
    wide = origin.put("wide.npy", HugeTable(64, 512 * KIB))
    gate = origin.hold(is_long)
    [download] = in_parallel(node.get, ["/m/t.npy"])
    gate.await_arrivals(count)

    # These lie in the very blocks that the download waits for.
    assert get_rows(node, SPARSE).body == NARROW.rows(SPARSE)
    # These are as long as a download's reads, and go to a peer on the same connections.
    ids = range(1, 64, 8)
    assert node.get(f"/v1/rows/m/wide.npy?ids={','.join(map(str, ids))}").body == wide.rows(ids)

    gate.open()
    assert download.result().body == NARROW[:]


def test_a_ready_short_request_goes_before_ready_downloads(origin, start_node):
    node = start_node(origin, workers=1)
    data = origin.put("a", content(2 * MIB))
    node.get("/m/a")
    node.settle()
    with ExitStack() as stack:
        *downloads, short = (stack.enter_context(Http1(node.url)) for _ in range(5))
        arrivals = stack.enter_context(select.epoll())  # Lists sockets as they became readable.
        for client in *downloads, short:
            client.get("/healthz")
            least = 1 if client is short else CHUNK
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, least)
            arrivals.register(client.socket, select.EPOLLIN)

        node.freeze()
        for client in downloads:
            client.send(request("/m/a"))
        short.send(request("/healthz"))
        node.thaw()

        assert arrivals.poll(PATIENCE, 1) == [(short.socket.fileno(), select.EPOLLIN)]
        for client in downloads:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        assert all(client.reply().body == data for client in downloads)


def test_short_replies_on_one_connection_overtake_a_download_but_do_not_starve_it(origin, node):
    origin.put("long", content(2 * BLOCK))
    short = origin.put("short", content(MIB))
    node.get("/m/long"), node.get("/m/short")
    with Http2(node.url, frame_size=MIB) as client:
        shorts = [client.start("/m/short") for _ in range(16)]
        download = client.start("/m/long")
        client.until(lambda: all(stream.ended for stream in shorts))
        assert 4 * CHUNK < len(download.data) < 3 * MIB
        assert client.finish(download).body == content(2 * BLOCK)
        assert all(stream.body == short for stream in shorts)


def test_a_capped_origin_holds_downloads_back_and_nothing_else(origin, start_node, tmp_path):
    write_file(tmp_path / "files/a", data := content(2 * BLOCK + MIB))
    node = start_node(
        {"m": origin, "free": origin, "folder": tmp_path / "files"},
        ram="256MiB",
        origin_bulk_rate=["m=1KiB", "folder=32MiB"],
    )
    origin.put("t.npy", NARROW)
    origin.put("a", data)
    origin.put("small", b"small")
    with Http1(node.url) as client:
        client.send(request("/m/t.npy"))
        wait_until(lambda: node.metric("fills_throttled") == 8)
        wait_until(lambda: any(map(is_long, origin.requests)))
        assert node.get("/m/small").body == b"small"
        assert node.get("/free/a").body == data
    wait_until(lambda: node.metric("fills_throttled") == 0)

    assert get_rows(node, SPARSE).body == NARROW.rows(SPARSE)
    wait_until(lambda: node.metric("fills_throttled") > 0)  # The table's background fill.
    assert sum(is_long(r) for r in origin.requests if r.name == "t.npy") == 1

    began = time.monotonic()
    assert node.get("/folder/a").body == data
    assert time.monotonic() - began > 0.19  # Two blocks are paid for before the third goes.
    node.stop()


def assert_refused(reply, cause):
    assert_problem(reply, 503, f"the queue for {cause} is at max_queued_reads, 4")
    assert int(reply.headers["Retry-After"]) >= 1


def test_a_full_queue_refuses_new_reads_of_its_kind_only(origin, start_node):
    node = start_node(origin, max_queued_reads=4, table_fill_percent=0, read_ahead=0)
    origin.put("t.npy", NARROW)
    assert get_rows(node, SPARSE[:1]).status == 200
    node.settle()
    gate = origin.hold()

    [rows] = in_parallel(lambda ids: get_rows(node, ids), [SPARSE[1:7]])
    gate.await_arrivals(6)
    assert_refused(get_rows(node, SPARSE[7:8]), "the origin")
    assert get_rows(node, SPARSE[:1]).body == NARROW.rows(SPARSE[:1])

    spans = [(n * BLOCK, n * BLOCK + MIB) for n in range(5)]
    downloads = in_parallel(lambda span: node.get("/m/t.npy", span=span), spans[:4])
    lookups = in_parallel(node.get, [f"/m/missing-{n}" for n in range(4)])
    gate.await_arrivals(14)
    for refused in node.get("/m/t.npy", span=spans[4]), node.get("/m/another"):
        assert (refused.status, "Retry-After" in refused.headers) == (503, True)
    assert node.metric("overloads_total") == 3

    gate.open()
    assert rows.result().body == NARROW.rows(SPARSE[1:7])
    assert [reply.result().status for reply in downloads + lookups] == [206] * 4 + [404] * 4
    node.settle()
    assert get_rows(node, SPARSE[7:8]).body == NARROW.rows(SPARSE[7:8])


def test_a_stalled_disk_gets_new_reads_refused_and_hits_served(origin, start_node, tmp_path):
    faults = DiskFaults(tmp_path)
    node = start_node(
        origin, max_queued_reads=4, table_fill_percent=0, disk_timeout="1h", env=faults.env
    )
    origin.put("t.npy", NARROW)
    operate(node, "warm", "m/t.npy")
    node.restart()
    assert get_rows(node, SPARSE[:1]).status == 200
    node.settle()

    rule = faults.add(node.disk, HANG, "read")
    try:
        waiting = in_parallel(lambda row: get_rows(node, [row]), SPARSE[1:5])
        wait_until(lambda: node.metric("fills") == 4, "four reads to wait")
        assert_refused(get_rows(node, SPARSE[5:6]), "the disk")
        assert get_rows(node, SPARSE[:1]).body == NARROW.rows(SPARSE[:1])
    finally:
        faults.remove(rule)
    assert b"".join(reply.result().body for reply in waiting) == NARROW.rows(SPARSE[1:5])
    node.settle()
    assert get_rows(node, SPARSE[5:6]).body == NARROW.rows(SPARSE[5:6])


def test_the_queue_for_memory_is_bounded_too(start_origin, start_node):
    origin = start_origin(ranges=False)  # So a download takes a whole block, or waits.
    origins = {f"o{n}": f"{origin.url}/{n}" for n in range(20)}
    node = start_node(origins, ram="16MiB", disk="none", max_queued_reads=4, read_ahead=0)
    for n in range(20):
        origin.put(f"{n}/a", Generated(BLOCK))
    gate = origin.hold(after=2 * CHUNK)

    downloads = in_parallel(node.get, [f"/{name}/a" for name in origins])
    wait_until(lambda: node.metric("overloads_total") > 0)
    gate.open()

    replies = [download.result() for download in downloads]
    assert {reply.status for reply in replies} == {200, 503}
    assert all("room in the RAM tier" in reply.text for reply in replies if reply.status == 503)


def test_rows_hit_as_under_s3fifo_and_a_long_download_costs_them_nothing(start_node, tmp_path):
    count, width = 6000, 48 * KIB
    header = HugeTable(count, width).header
    table = write_file(tmp_path / "files/t.npy", header)
    model = write_file(tmp_path / "files/model", b"")
    for path, size in (table, len(header) + count * width), (model, 40 * BLOCK):
        with path.open("r+b") as file:
            file.truncate(size)
    node = start_node(table.parent, disk="none")
    ids = skewed_ids(count, 8000, seed=1)

    def replay(part):
        words = [word for batch in distinct_batches(part, 8) for word in (len(batch), *batch)]
        (tmp_path / "batches").write_bytes(array("Q", words))
        server = ["post", node.port, "/v1/rows/m/t.npy", 1, 0]
        command = [
            BUILD / "bench/row_pace",
            *server,
            tmp_path / "batches",
            len(header),
            width,
            table,
        ]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)

    def held():
        return node.metric("rows_total", result="miss") - node.metric(
            "evictions_total", tier="rows"
        )

    replay(ids[:4000])
    room = held()
    assert room * width > 0.5 * 64 * MIB
    with node.client() as client:
        response = client.open("GET", "/m/model")
        while response.read(MIB):
            pass
    assert held() == room
    replay(ids[4000:])
    hit_ratio = node.metric("rows_total", result="hit") / len(ids)
    assert hit_ratio > s3fifo_hit_ratio(ids, int(room)) - 0.005
