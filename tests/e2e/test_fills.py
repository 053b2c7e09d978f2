"""How cold bytes come from an origin: in parallel, once, and as they arrive."""

import random
import threading

import pytest
from h2.settings import SettingCodes

from support import (
    BLOCK,
    KIB,
    MIB,
    Generated,
    accepts_connections,
    assert_download,
    content,
    in_parallel,
    wait_until,
)
from support.wire import Http2


def after_the_look_up(exchange):
    return exchange.start > 0


def test_a_cold_read_becomes_parallel_ranged_fetches(origin, start_node):
    node = start_node(origin, ram="256MiB")
    data = origin.put("a", content(10 * BLOCK))
    gate = origin.hold(after_the_look_up)

    [download] = in_parallel(node.get, ["/m/a"])
    gate.await_arrivals(8)
    gate.open()

    assert download.result().body == data
    assert origin.peak_connections >= 8
    assert {request.status for request in origin.requests} == {206}
    assert origin.body_bytes <= 1.05 * len(data)


def test_the_connection_limit_holds_for_each_origin(start_origin, start_node):
    narrow, other = start_origin(), start_origin()
    origins = {"m": narrow, "other": other}
    node = start_node(origins, ram="256MiB", origin_connections="m=3")
    objects = {f"/m/{n}": narrow.put(str(n), content(4 * BLOCK, n)) for n in range(3)}
    unhindered = other.put("a", content(2 * BLOCK))
    for path in objects:
        node.head(path)
    gate = narrow.hold(after_the_look_up)

    downloads = in_parallel(node.get, objects)
    gate.await_arrivals(2)
    assert node.get("/other/a").body == unhindered
    assert gate.arrivals <= 3
    gate.open()

    assert [download.result().body for download in downloads] == list(objects.values())
    assert narrow.peak_connections <= 3


def test_one_connection_is_enough(origin, start_node):
    node = start_node(origin, origin_connections=1)
    objects = {f"/m/{n}": origin.put(str(n), content(2 * BLOCK, n)) for n in range(3)}

    downloads = in_parallel(node.get, objects)

    assert [download.result().body for download in downloads] == list(objects.values())


def test_a_small_object_goes_before_queued_bulk_reads(origin, start_node):
    node = start_node(origin, ram="256MiB", origin_connections=2, origin_stall_timeout="1h")
    origin.put("bulk", Generated(12 * BLOCK))
    origin.put("small", b"small")
    gate = origin.hold(lambda exchange: exchange.name == "bulk" and exchange.start > 0)
    [bulk] = in_parallel(node.get, ["/m/bulk"])
    gate.await_arrivals()

    assert node.get("/m/small").body == b"small"

    gate.open()
    assert bulk.result().status == 200
    assert [request.name for request in origin.requests].index("small") <= 2


@pytest.mark.parametrize("ranges", [True, False], ids=["ranged", "one stream"])
def test_bytes_reach_the_client_as_they_arrive(start_origin, start_node, ranges):
    origin = start_origin(ranges=ranges)
    node = start_node(origin)
    data = origin.put("a", content(2 * BLOCK))
    gate = origin.hold(after=MIB)

    with node.client() as client:
        response = client.open("GET", "/m/a")
        early = response.read(MIB // 2)
        gate.open()

        assert early + response.read() == data


@pytest.mark.parametrize("ranges", [True, False], ids=["ranged", "one stream"])
def test_16_clients_cost_the_origin_one_copy(start_origin, start_node, ranges):
    origin = start_origin(ranges=ranges)
    node = start_node(origin)
    data = origin.put("a", content(6 * BLOCK + 11))
    gate = origin.hold()

    downloads = in_parallel(lambda _: assert_download(node, "/m/a", data), range(16))
    wait_until(lambda: node.metric("connections") >= 16)
    gate.open()

    for download in downloads:
        download.result()
    assert origin.body_bytes <= 1.05 * len(data)


def test_clients_at_different_speeds_cost_one_copy_of_a_model_larger_than_ram(origin, start_node):
    node = start_node(origin, ram="32MiB")
    data = origin.put("a", Generated(16 * BLOCK))

    with node.client() as slow:
        response = slow.open("GET", "/m/a")
        for done in in_parallel(lambda _: assert_download(node, "/m/a", data), range(3)):
            done.result()
        assert response.read() == data[:]

    assert origin.body_bytes <= 1.05 * len(data)


def test_overlapping_ranges_share_fills(origin, node):
    data = origin.put("a", content(5 * BLOCK + 123))
    together = threading.Barrier(8)

    def read_at_random(seed):
        choose = random.Random(seed)
        together.wait()
        with node.client() as client:
            for _ in range(25):
                start = choose.randrange(len(data))
                stop = min(start + choose.choice([1, 5000, 100 * KIB, MIB, BLOCK + 1]), len(data))
                assert client.get("/m/a", span=(start, stop)).body == data[start:stop]

    for done in in_parallel(read_at_random, range(8)):
        done.result()
    assert node.get("/m/a").body == data
    assert origin.body_bytes <= 1.05 * len(data)


def test_a_fill_goes_on_for_the_readers_that_stay(origin, node):
    data = origin.put("a", content(BLOCK))
    gate = origin.hold(after=MIB)

    with node.client() as first, node.client() as second:
        leaving = first.open("GET", "/m/a")
        leaving.read(MIB // 2)
        staying = second.open("GET", "/m/a")
        early = staying.read(MIB // 2)
        open_connections = node.metric("connections")
        leaving.close()
        first.close()
        wait_until(lambda: node.metric("connections") < open_connections)
        gate.open()

        assert early + staying.read() == data
    assert origin.body_bytes <= 1.05 * len(data)


def test_fills_stop_when_their_readers_leave(origin, start_node):
    node = start_node(origin, origin_stall_timeout="1h")
    data = origin.put("a", content(6 * BLOCK))
    gate = origin.hold(after_the_look_up, after=200 * KIB)

    with node.client() as client, client.open("GET", "/m/a") as response:
        assert response.read(100 * KIB) == data[: 100 * KIB]

    wait_until(lambda: node.metric("fills") == 0)
    assert node.metric("fills_cancelled_total") > 0
    gate.open()
    assert node.get("/m/a").body == data


def test_read_ahead_stays_near_a_stalled_client(origin, start_node):
    node = start_node(origin, ram="256MiB", read_ahead="16MiB")
    origin.put("a", Generated(100 * BLOCK))

    with node.client() as client, client.open("GET", "/m/a"):
        wait_until(lambda: origin.body_bytes >= 12 * MIB)
        node.settle()

        assert origin.body_bytes <= 48 * MIB  # Socket buffers hold some too.


def test_a_client_that_stalls_while_it_waits_gives_up_its_read_ahead(origin, start_node):
    node = start_node(origin, origin_stall_timeout="1h")
    origin.put("a", content(3 * BLOCK))
    first, later = origin.gate(), origin.gate()
    origin.hook = lambda x: x.pause(100 * KIB, first if x.start < BLOCK else later)

    with Http2(node.url) as client:
        stream = client.start("/m/a")
        client.until(lambda: len(stream.body) == 164 * KIB)
        client.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 0})
        client.ping()
        first.open()

        wait_until(lambda: node.metric("fills_cancelled_total") == 2, timeout=30)


def test_head_and_short_ranges_fetch_little(origin, node):
    data = origin.put("a", Generated(100 * BLOCK))
    start = 50 * BLOCK + 12345

    assert node.head("/m/a").headers["Content-Length"] == str(len(data))
    assert node.get("/m/a", span=(start, start + 100)).body == data[start : start + 100]

    node.settle()
    assert origin.body_bytes <= BLOCK + 64 * KIB


def test_sigterm_lets_a_cold_download_finish(origin, node):
    data = origin.put("a", content(3 * BLOCK))
    gate = origin.hold(after_the_look_up)
    [download] = in_parallel(node.get, ["/m/a"])
    gate.await_arrivals()

    [stopped] = in_parallel(lambda _: node.stop(), [None])
    wait_until(lambda: not accepts_connections(node.port))
    gate.open()

    assert download.result().body == data
    stopped.result()
