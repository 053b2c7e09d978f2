"""Mirrors are tried in order before the origin's own URL, and regions are built from them."""

import itertools
from functools import partial

import pytest

from support import BLOCK, MIB, assert_download, content, in_parallel, outcome, wait_until


@pytest.fixture
def stores(start_origin):
    """The near mirror, the far mirror and the origin itself."""
    return start_origin(), start_origin(), start_origin()


@pytest.fixture
def edge(stores, start_node):
    mirrors = [f"m={store}" for store in stores[:2]]
    return start_node(stores[2], origin_mirror=mirrors, origin_retries=1, ttl="1h")


def publish(stores, name, size=2 * BLOCK):
    data = content(size, name)
    for store in stores:
        store.put(name, data, etag=f'"{name}"')
    return data


def fail_after_the_first_block(exchange):
    if exchange.start >= BLOCK:
        exchange.respond(503)


def test_the_first_mirror_that_works_serves_everything(stores, edge):
    for index, store in enumerate(stores):
        data = publish(stores, f"a{index}")

        assert_download(edge, f"/m/a{index}", data)

        assert store.body_bytes >= len(data)
        assert not any(later.requests for later in stores[index + 1 :])
        store.stop()
    assert edge.metric("mirror_failovers_total") >= 2


def test_a_silent_mirror_is_passed_over_and_not_waited_for_each_time(stores, edge):
    edge.restart(origin_stall_timeout="1s", origin_retries=4)
    gate = stores[0].hold()

    for number in range(10):
        assert_download(edge, f"/m/{number}", publish(stores, str(number), 100))

    assert gate.arrivals < 5


def test_only_the_origin_can_say_that_an_object_does_not_exist(stores, edge):
    data = publish(stores[2:], "new")

    assert_download(edge, "/m/new", data)
    assert edge.get("/m/absent").status == 404


def test_a_mirrors_404_does_not_hide_the_origins_outage(stores, edge):
    stores[2].stop()

    assert edge.get("/m/a").status == 502


def test_a_reply_goes_on_only_from_a_store_with_the_same_etag(stores, edge):
    near, far, central = stores
    data = publish(stores, "a")
    far.put("a", content(len(data), "other"), etag='"other"')
    near.hook = fail_after_the_first_block

    assert_download(edge, "/m/a", data)

    assert central.body_bytes >= BLOCK


@pytest.mark.parametrize("validators", ["strong", "date"])
def test_a_reply_is_aborted_when_no_other_store_proves_the_same_bytes(stores, edge, validators):
    """The dates agree everywhere, which proves nothing between different stores."""
    data = content(2 * BLOCK)
    other = content(2 * BLOCK, "other")
    for store, held in zip(stores, (data, other, other), strict=True):
        store.validators = validators
        store.put("a", held, etag='"near"' if held is data else '"far"')
    stores[0].hook = fail_after_the_first_block

    received, complete = outcome(edge, "/m/a")

    assert received == (other if complete else data[: len(received)])
    stores[0].stop()
    wait_until(lambda: outcome(edge, "/m/a") == (other, True))


def test_reads_return_to_a_mirror_that_recovers(stores, edge):
    near, far, _ = stores
    near.stop()
    assert_download(edge, "/m/first", publish(stores, "first"))
    near.start()
    names = map(str, itertools.count())

    def served_nearby():
        name = next(names)
        far.reset_counts()
        assert_download(edge, f"/m/{name}", publish(stores, name, 100))
        return not far.requests

    wait_until(served_nearby)
    assert served_nearby()


def test_edges_share_a_regional_cluster_and_outlive_it(origin, start_cluster, start_node):
    region = start_cluster(origin, 2)
    edges = [start_node(origin, origin_mirror=f"m={node}/m") for node in region]
    data = origin.put("model", content(6 * BLOCK), {"Cache-Control": "max-age=999", "Age": "100"})

    for done in in_parallel(lambda edge: assert_download(edge, "/m/model", data), edges):
        done.result()

    assert origin.body_bytes <= 1.05 * len(data)
    assert int(edges[0].head("/m/model").headers["Age"]) >= 100
    other = origin.put("other", content(3 * BLOCK, "other"))
    assert edges[0].get("/m/other", span=(0, MIB)).body == other[:MIB]
    for node in region:
        node.kill()
    assert_download(edges[0], "/m/other", other)


def test_a_request_that_comes_back_is_answered_508(origin, node):
    origin.put("a", b"x")
    assert node.get("/m/a", {"Via": "1.1 front"}).status == 200
    via = origin.requests[0].headers["Via"]

    assert node.get("/m/b", {"Via": f"1.1 front, {via}, 1.1 back"}).status == 508


@pytest.mark.parametrize("count", [1, 2, 3])
def test_nodes_that_mirror_each_other_still_reach_the_origin(origin, make_node, count):
    """The timeout is long, so a loop that merely timed out would fail the test."""
    nodes = [make_node(origin, origin_stall_timeout="10m") for _ in range(count)]
    for node, mirror in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        node.start(origin_mirror=f"m={mirror}/m")

    assert_download(nodes[0], "/m/a", origin.put("a", content(2 * BLOCK)))
    for name in "bcd":
        data = origin.put(name, content(2 * BLOCK, name))
        for done in in_parallel(partial(assert_download, path=f"/m/{name}", data=data), nodes):
            done.result()


@pytest.mark.parametrize("count", [2, 3])
def test_a_loop_is_found_by_a_fill_too(origin, start_node, count):
    """The nodes know the version already, so no look-up goes round first."""
    nodes = [start_node(origin, origin_stall_timeout="10m", ttl="1h") for _ in range(count)]
    data = origin.put("a", content(2 * BLOCK))
    for node, mirror in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        node.head("/m/a")
        node.restart(origin_mirror=f"m={mirror}/m")

    assert_download(nodes[0], "/m/a", data)


def test_a_loop_is_found_when_all_its_nodes_ask_at_once(origin, make_node):
    nodes = [make_node(origin, origin_stall_timeout="10m") for _ in range(3)]
    nearer = origin.url + "/nearer"  # A first mirror that holds each look-up until all have begun.
    for node, mirror in zip(nodes, nodes[1:] + nodes[:1], strict=True):
        node.start(origin_mirror=[f"m={nearer}", f"m={mirror}/m"])
    data = origin.put("a", content(MIB))
    gate = origin.hold(lambda exchange: exchange.name == "nearer/a")

    downloads = in_parallel(lambda node: assert_download(node, "/m/a", data), nodes)
    gate.await_arrivals(3)
    gate.open()

    for download in downloads:
        download.result()
    assert any("leads back to this node" in node.log for node in nodes)


def test_origins_that_point_at_each_other_give_an_error(make_node):
    first, second = (make_node(origin_stall_timeout="10m") for _ in range(2))
    first.start(origin={"m": f"{second}/m"})
    second.start(origin={"m": f"{first}/m"})

    reply = first.get("/m/a")

    assert reply.status in (502, 508)
    wait_until(lambda: "leads back to this node" in first.log + second.log)
    assert first.metric("origin_requests_total") <= 5
