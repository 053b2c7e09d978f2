"""Origins that fail, lie or change. A client gets the right bytes or a visible error."""

import http.client
import itertools
import random
import threading
import time
from email.utils import formatdate
from functools import partial

import pytest

from support import BLOCK, KIB, MIB, Table, content, in_parallel, outcome, wait_until, write_file
from support.origin_faults import LIES, PASSING_FAULTS, cut, send_range


def first(count, fault, when=lambda _: True):
    """A hook that applies the fault to the first so many of the chosen requests."""
    seen = itertools.count()
    return lambda exchange: when(exchange) and next(seen) < count and fault(exchange)


def bulk(exchange):
    return exchange.start > 0


def past_leftovers(ask):
    """The first reply that is no 502. The rest of a reply that ran on may still be on its way, and
    then spoils the next request on its connection."""
    for _ in range(5):
        reply = ask()
        if reply.status != 502:
            break
    return reply


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_passing_faults_are_retried(origin, start_node, fault):
    silent = fault in ("silent", "stalled")
    node = start_node(origin, origin_stall_timeout="700ms" if silent else None)
    for name, when in (("look-up", lambda _: True), ("fill", bulk)):
        data = origin.put(name, content(MIB, name))
        origin.hook = first(1 if silent else 2, PASSING_FAULTS[fault], when)

        assert node.get(f"/m/{name}").body == data
    assert node.metric("origin_retries_total") > 0


def test_retries_back_off_and_end(origin, start_node):
    node = start_node(origin, origin_retries=4)
    origin.hook = lambda exchange: exchange.respond(500)

    reply = node.get("/m/a")

    assert reply.status == 502
    assert "500" in reply.text
    times = [request.time for request in origin.requests]
    assert len(times) == 5
    assert times[4] - times[3] >= 0.1


def test_a_refusal_is_not_retried(origin, node):
    origin.hook = lambda exchange: exchange.respond(int(exchange.name))

    assert [node.get(f"/m/{status}").status for status in (400, 401, 403, 404)] == [
        502,
        403,
        403,
        404,
    ]
    assert len(origin.requests) == 4


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_honoured(origin, node, form):
    data = origin.put("a", content(MIB))

    def ask_for_time(exchange):
        value = "1" if form == "seconds" else formatdate(time.time() + 2.1, usegmt=True)
        exchange.respond(503 if form == "seconds" else 429, {"Retry-After": value})

    origin.hook = first(1, ask_for_time)

    assert node.get("/m/a").body == data
    assert origin.requests[1].time - origin.requests[0].time >= 0.95


def test_a_retry_after_of_hours_is_an_error_not_a_hang(origin, node):
    origin.hook = lambda exchange: exchange.respond(503, {"Retry-After": "86400"})

    assert node.get("/m/a").status in (502, 503, 504)
    assert len(origin.requests) == 1


def test_a_cut_fetch_resumes_where_it_stopped(origin, start_node):
    node = start_node(origin, origin_retries=1)
    data = origin.put("a", content(2 * BLOCK))
    origin.hook = cut(MIB + 1)

    assert node.get("/m/a").body == data
    assert origin.body_bytes <= 1.05 * len(data)


def test_an_origin_may_send_less_than_was_asked_for(origin, node):
    data = origin.put("a", content(BLOCK + MIB))
    origin.hook = lambda exchange: send_range(exchange, exchange.start, exchange.start + 700_001)

    assert node.get("/m/a").body == data


@pytest.mark.parametrize("lie", LIES)
def test_a_wrong_reply_is_neither_served_nor_stored(origin, start_node, lie):
    node = start_node(origin, origin_retries=1)
    data = origin.put("a", content(MIB))
    origin.hook = lambda exchange: bulk(exchange) and LIES[lie](exchange)

    received, complete = outcome(node, "/m/a")

    assert received == (data if complete else data[: len(received)])
    node.settle()
    origin.hook = None
    assert node.get("/m/a").body == data
    node.settle()
    assert node.restart().get("/m/a").body == data


def test_no_wrong_reply_becomes_a_row(origin, start_node):
    node = start_node(origin, origin_retries=0, table_fill_percent=0)
    table = Table(origin, blocks=2)
    for number, lie in enumerate(LIES.values()):
        ids = [200 + 500 * number, 330 + 500 * number]
        origin.hook = lambda exchange, lie=lie: bulk(exchange) and lie(exchange)

        reply = node.post(f"/v1/rows{table.path}", {"ids": ids})

        assert reply.status == 502 or reply.body == table.rows[ids].tobytes()
        node.settle()  # Or the next batch could join the other row's fill, which is also lied to.
        origin.hook = None
        reply = past_leftovers(partial(node.post, f"/v1/rows{table.path}", {"ids": ids}))
        assert reply.body == table.rows[ids].tobytes()


def test_a_look_up_that_is_cut_is_never_taken_for_a_small_object(origin, start_node):
    node = start_node(origin, origin_retries=0, ttl="1h")
    for name in ("chunks that end early", "unstated length", "understated length", "not HTTP"):
        path = "/m/" + name.replace(" ", "%20")
        data = origin.put(name, content(20 * KIB, name))
        origin.hook = LIES[name]

        assert outcome(node, path) in ((b"", False), (data, True)), name
        origin.hook = None
        assert past_leftovers(partial(node.get, path)).body == data


@pytest.mark.parametrize("preconditions", ["honoured", "ignored"])
def test_servers_that_disagree_on_the_version_are_never_mixed(origin, start_node, preconditions):
    """Each request goes to one of two at random, until the origin settles on the second."""
    node = start_node(origin, ttl="0s", origin_retries=1)
    tables, stored = {}, []
    for seed in ("old", "new"):
        table = Table(origin, blocks=2, seed=seed)
        stored.append(origin.objects["table.npy"])
        tables[stored[-1].etag] = table
    rng, lock = random.Random(1), threading.Lock()

    def pick_a_server(exchange):
        for name in ("If-Match", "If-Range") if preconditions == "ignored" else ():
            del exchange.headers[name]
        with lock:
            origin.objects["table.npy"] = rng.choice(stored)
            exchange.plan()

    origin.hook = pick_a_server
    for turn in range(12):
        ids = table.sample(2, turn)
        reply = node.post(f"/v1/rows{table.path}", {"ids": ids})
        if reply.status != 502:
            assert reply.body == tables[reply.headers["Nearshard-File-ETag"]].rows[ids].tobytes()
        received, complete = outcome(node, table.path)
        assert any(one.data.startswith(received) for one in tables.values())
        assert len(received) == len(table.data) or not complete

    assert node.metric("versions_replaced_total") > 0
    node.settle()
    with lock:
        origin.hook, stored[0] = None, stored[1]
        origin.objects["table.npy"] = stored[1]
    wait_until(lambda: outcome(node, table.path) == (table.data, True))


def test_a_look_up_that_answers_with_another_range_is_refused(origin, start_node):
    node = start_node(origin, origin_retries=0)
    data = origin.put("a", content(MIB))
    origin.hook = first(1, lambda exchange: send_range(exchange, 100, 64 * KIB))

    reply = node.get("/m/a")

    assert reply.status == 502 or reply.body == data
    assert node.get("/m/a").body == data


@pytest.mark.parametrize(
    "modes",
    [
        {"validators": "none"},
        {"ranges": False},
        {"ranges": False, "chunked": True},
        {"compress": True},
    ],
    ids=["no validator", "no ranges", "chunked", "compressed"],
)
def test_a_cut_stream_is_never_taken_for_the_object_or_joined_to_another(
    start_origin, start_node, modes
):
    origin = start_origin(**modes)
    node = start_node(origin)
    old, new = content(2 * MIB, "old"), content(2 * MIB, "new")
    origin.put("a", old)

    def cut_and_replace(exchange):
        exchange.cut_after = MIB
        origin.put("a", new)

    origin.hook = first(1, cut_and_replace, lambda exchange: exchange.status == 200)

    received, complete = outcome(node, "/m/a")

    assert received == (new if complete else old[: len(received)])
    assert node.get("/m/a").body == new


@pytest.mark.parametrize("validators", ["etag", "date"])
@pytest.mark.parametrize("preconditions", ["honoured", "ignored"])
def test_a_change_in_mid_reply_aborts_it(start_origin, start_node, validators, preconditions):
    origin = start_origin(validators=validators)
    node = start_node(origin, ttl="1h")
    old = origin.put("a", content(3 * BLOCK, "old"))
    gate = origin.gate()

    def answer_late(exchange):
        if exchange.start >= BLOCK:
            gate.wait()
            if preconditions == "ignored":
                for name in ("If-Match", "If-Range", "If-Unmodified-Since"):
                    del exchange.headers[name]
            exchange.plan()

    origin.hook = answer_late
    with node.client() as client:
        response = client.open("GET", "/m/a")
        early = response.read(BLOCK)
        new = origin.put("a", content(3 * BLOCK, "new"))
        gate.open()
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)) as cut_short:
            response.read()

    assert old.startswith(early + getattr(cut_short.value, "partial", b""))
    assert node.get("/m/a").body == new
    assert node.metric("replies_aborted_total") == 1


def test_a_change_found_before_the_first_byte_gives_the_new_version(origin, start_node):
    node = start_node(origin, ttl="1h")
    origin.put("a", content(3 * BLOCK, "old"))
    node.head("/m/a")
    new = origin.put("a", content(3 * BLOCK, "new"))

    reply = node.get("/m/a", span=(2 * BLOCK, 3 * BLOCK))

    assert (reply.status, reply.body) == (206, new[2 * BLOCK :])
    assert reply.headers["ETag"] == origin.objects["a"].etag


def test_a_deletion_in_mid_reply_aborts_it(origin, start_node):
    node = start_node(origin, ttl="1h")
    data = origin.put("a", content(2 * BLOCK))
    node.head("/m/a")
    origin.delete("a")

    received, complete = outcome(node, "/m/a")

    assert not complete
    assert data.startswith(received)
    assert node.get("/m/a").status == 404


def test_a_file_rewritten_in_place_is_never_mixed(tmp_path, start_node):
    old, new = content(12 * BLOCK, "old"), content(12 * BLOCK, "new")
    path = write_file(tmp_path / "files/a", old)
    node = start_node(path.parent, read_ahead="4MiB", ttl="1h")

    with node.client() as client:
        response = client.open("GET", "/m/a")
        early = response.read(KIB)
        with path.open("r+b") as file:
            file.write(new)
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)) as cut_short:
            response.read()

    assert old.startswith(early + getattr(cut_short.value, "partial", b""))
    assert node.get("/m/a").body == new
    path.unlink()


@pytest.mark.parametrize("size", [1000, 2 * BLOCK])
def test_two_versions_within_one_second_are_never_mixed(origin, start_node, size):
    """Size and date are equal, and so is an ETag made from them, as nginx's is."""
    node = start_node(origin, ttl="0s")
    old, new = content(size, "old"), content(size, "new")

    def publish_at_the_first_request(exchange):
        origin.put("a", old, etag=f'"{int(time.time()):x}-{size:x}"', age=0)
        exchange.plan()
        origin.objects["a"].data = new

    origin.hook = first(1, publish_at_the_first_request)

    received, complete = outcome(node, "/m/a")

    assert old.startswith(received) or new.startswith(received)
    assert len(received) == size or not complete
    wait_until(lambda: node.get("/m/a").body == new)


def test_a_date_in_the_future_does_not_hold_an_object_back(nginx, start_node):
    data = nginx.put("a", content(BLOCK + 1), age=-86400)

    assert start_node(nginx).get("/m/a").body == data


def test_a_failed_fill_fails_all_its_readers_and_poisons_nothing(origin, start_node):
    node = start_node(origin, origin_retries=1)
    data = origin.put("a", content(2 * BLOCK))
    origin.hook = lambda exchange: exchange.start >= BLOCK and exchange.respond(500)

    for done in in_parallel(lambda _: outcome(node, "/m/a"), range(6)):
        received, complete = done.result()
        assert not complete
        assert data.startswith(received)
    assert node.get("/m/a", span=(BLOCK, BLOCK + 10)).status == 502

    node.settle()
    origin.hook = None
    assert node.get("/m/a").body == data


def test_a_request_with_nothing_stale_to_fall_back_on_gets_its_retries(origin, node):
    """It joins a revalidation that was begun while there still was a fallback."""
    origin.put("a", content(2 * BLOCK, "old"), {"Cache-Control": "max-age=0"})
    fills, look_up = origin.hold(bulk), origin.gate()
    [outdated] = in_parallel(lambda _: outcome(node, "/m/a"), [None])
    fills.await_arrivals()
    held = [request for request in origin.requests if bulk(request)]
    new = origin.put("a", content(2 * BLOCK, "new"))
    origin.hook = first(1, lambda x: look_up.wait() or x.drop(), lambda x: not bulk(x))

    with node.client() as revalidating, node.client() as joining:
        revalidating.connection.request("HEAD", "/m/a")
        look_up.await_arrivals()
        for request in held:
            request.plan()
        fills.open()
        wait_until(lambda: node.metric("versions_replaced_total") > 0)
        joining.connection.request("GET", "/m/a")
        node.get("/healthz")
        look_up.open()

        assert joining.connection.getresponse().read() == new
    outdated.result()
