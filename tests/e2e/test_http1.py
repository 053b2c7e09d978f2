"""HTTP/1.0 and 1.1, byte by byte."""

import socket
from email.utils import parsedate_to_datetime

import pytest

from support import BLOCK, KIB, MIB, content, wait_until, write_file
from support.wire import Http1, ids_of, request, table_file

SIZES = [0, 1, 4 * KIB - 1, 4 * KIB, 64 * KIB - 1, 64 * KIB, MIB + 1, BLOCK + 3]
ROWS = "/v1/rows/m/table.npy"
BINARY = "Content-Type: application/octet-stream"
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture
def files(tmp_path):
    for size in SIZES:
        write_file(tmp_path / "files" / str(size), content(size, size))
    return write_file(tmp_path / "files/table.npy", table_file()).parent


@pytest.fixture
def local(start_node, files):
    return start_node(files)


def post(*headers, body=b"", **options):
    return request(ROWS, BINARY, *headers, method="POST", **options) + body


def test_one_connection_carries_replies_of_every_size(local):
    with Http1(local.url) as client:
        for size in SIZES * 2:
            reply = client.get(f"/m/{size}")
            assert (reply.status, reply.body) == (200, content(size, size))
            assert reply.headers["Connection"] is None
        assert reply.headers["Server"] == "nearshard"
        assert parsedate_to_datetime(reply.headers["Date"]).year >= 2024


def test_pipelined_replies_keep_their_order(local):
    sizes = SIZES * 3 + [1, 4 * KIB] * 500
    with Http1(local.url) as client:
        client.send(request(f"/m/{BLOCK + 3}", method="HEAD"))
        client.send(b"".join(request(f"/m/{size}") for size in sizes))
        assert client.head().headers["Content-Length"] == str(BLOCK + 3)
        for size in sizes:
            assert client.reply().body == content(size, size)


def test_a_deep_pipeline_waits_behind_a_slow_reply(node, origin):
    origin.put("slow", b"slow")
    gate = origin.hold()
    with Http1(node.url) as client:
        client.send(request("/m/slow") + request("/healthz", "Pad: " + "x" * 1000) * 100)
        gate.await_arrivals()
        gate.open()
        assert client.reply().body == b"slow"
        assert [client.reply().status for _ in range(100)] == [200] * 100


def test_slow_readers_on_one_worker_each_get_their_own_bytes(start_node, tmp_path):
    bodies = [content(2 * BLOCK, seed) for seed in range(3)]
    for name, body in enumerate(bodies):
        write_file(tmp_path / f"files/{name}", body)
    node = start_node(tmp_path / "files", workers=1)
    clients = [Http1(node.url, receive_buffer=64 * KIB) for _ in bodies]
    for name, client in enumerate(clients):
        client.send(request(f"/m/{name}")).head()
    for start in range(0, 2 * BLOCK, 100_000):
        for client, body in zip(clients, bodies, strict=True):
            expected = body[start : start + 100_000]
            assert client.file.read(len(expected)) == expected
    for client in clients:
        client.close()


def test_a_request_may_come_a_byte_at_a_time(local):
    chunks = b"8;note=x\r\n%b\r\n10\r\n%b\r\n0\r\nTrailer: y\r\n\r\n" % (
        ids_of(b"a"),
        ids_of(b"bc"),
    )
    with Http1(local.url) as client:
        for byte in b"\r\n" + post(CHUNKED, body=chunks):
            client.send(bytes([byte]))
        assert client.reply().body == b"abc"
        assert client.send(b"GET /m/1 HTTP/1.1\nHost: typed\n\n").reply().body == content(1, 1)


def test_large_bodies_arrive_whole_and_the_next_request_follows(local):
    rows = content(60_000)
    ids = ids_of(rows)
    parts = [ids[at : at + 3001] for at in range(0, len(ids), 3001)]
    chunks = b"".join(b"%X\r\n%b\r\n" % (len(part), part) for part in [*parts, b""])
    with Http1(local.url) as client:
        client.send(post(f"Content-Length: {len(ids)}", body=ids) + post(CHUNKED, body=chunks))
        assert [client.reply().body, client.reply().body] == [rows, rows]


def test_expect_continue_is_answered_before_the_body(local):
    with Http1(local.url) as client:
        assert client.send(post("Content-Length: 8", "Expect: 100-Continue")).head().status == 100
        assert client.send(ids_of(b"z")).reply().body == b"z"
        refusal = client.send(post(f"Content-Length: {17 * MIB}", "Expect: 100-continue")).reply()
        assert refusal.status == 413


def test_http_1_0_closes_unless_it_asks_to_stay(local):
    with Http1(local.url) as client:
        kept = client.get("/m/1", "Connection: Keep-Alive", version="1.0")
        assert kept.headers["Connection"] == "keep-alive"
        assert client.send(b"GET /m/1 HTTP/1.0\r\n\r\n").reply().body == content(1, 1)
        assert client.rest() == b""


def test_nothing_after_connection_close_is_answered(local):
    with Http1(local.url) as client:
        client.send(request(f"/m/{MIB + 1}", "Connection: close") + request("/m/1") * 2000)
        assert client.reply().body == content(MIB + 1, MIB + 1)
        assert client.rest() == b""


def test_targets_and_headers_in_their_rarer_forms(local):
    with Http1(local.url) as client:
        reply = client.get("HTTP://elsewhere:80/m/1?x=y")
        assert reply.body == content(1, 1)
        upgrade = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings:"]
        assert client.get("/m/1", *upgrade).body == content(1, 1)
        repeats = ['If-None-Match: "x"', "Empty:", f"IF-NONE-MATCH:\t{reply.headers['ETag']}  "]
        assert client.send(request("/m/1", *repeats)).head().status == 304
        assert client.get("/m/1", method="DELETE").status == 405
        assert client.get("/m/1", version="1.2").body == content(1, 1)


def test_a_target_and_a_header_may_hold_unescaped_utf_8(local, files):
    write_file(files / "café", b"served")
    with Http1(local.url) as client:
        for end in ("\r\n", "\n"):
            lines = ["GET /m/café?é HTTP/1.1", "Empty:", "Host: h", "Note: é ", "", ""]
            assert client.send(end.join(lines).encode()).reply().body == b"served"


MALFORMED = [
    (400, b"GET /m/1 HTTP/1.1\r\n\r\n"),
    (400, request("/m/1", "Host: second")),
    (400, request("/m/1", "Folded: a", " b")),
    (400, request("/m/1", "Name : value")),
    (400, request("/m/1", "No colon")),
    (400, request("/m/1", "Empty:\rHidden: x")),
    (400, request("/m/1", "Null: \0x")),
    (400, request("/m/1", "Null: x\0")),
    (400, request("/m/a b")),
    (400, request("/m/a\tb")),
    (400, request("/m/1#part")),
    (400, request("*", method="OPTIONS")),
    (400, request("host:443", method="CONNECT")),
    (400, b"\x16\x03\x01\x02\x00\x01"),
    (501, request("/m/1", method="FROB")),
    (505, request("/m/1", version="2.0")),
    (505, request("/m/1", version="3.0")),
    (505, b"GET /m/1\r\n\r\n"),
    (400, b"GET /m/1 RTSP/1.0\r\nHost: h\r\n\r\n"),
    (417, post("Content-Length: 1", "Expect: more")),
    (400, post("Content-Length: 8", "Content-Length: 8")),
    (400, post("Content-Length: +8")),
    (400, post("Content-Length: 8 8")),
    (400, post("Content-Length: 99999999999999999999")),
    (400, post("Content-Length: 5", CHUNKED)),
    (400, post(CHUNKED, version="1.0")),
    (400, post("Transfer-Encoding: identity")),
    (400, post("Transfer-Encoding:")),
    (501, post("Transfer-Encoding: gzip", CHUNKED)),
    (400, post(CHUNKED, body=b"1\r\nabc0\r\n\r\n")),
    (400, post(CHUNKED, body=b"1\na\r\n0\r\n\r\n")),
    (414, request("/" + "x" * 70_000)),
    (431, request("/m/1", "Large: " + "x" * 70_000)),
    (431, request("/m/1", *["A: b"] * 256)),
    (413, post(f"Content-Length: {16 * MIB + 1}", body=bytes(8 * MIB))),
    (413, post(CHUNKED, body=b"1100000\r\n" + bytes(17 * MIB))),
]


def test_a_malformed_request_is_refused_and_ends_the_connection(local):
    for status, bad in MALFORMED:
        with Http1(local.url) as client:
            client.send(request("/m/1") + bad + request("/m/1"))
            assert client.reply().status == 200
            reply = client.reply()
            assert (reply.status, reply.json()["status"]) == (status, status), bad[:200]
            assert reply.headers["Connection"] == "close"
            assert client.rest() == b""
    errors = sum(status in (400, 501, 505) for status, _ in MALFORMED)
    assert local.metric("protocol_errors_total") == errors


def test_garbage_and_cut_requests_are_refused_without_waiting(local):
    with Http1(local.url) as client:
        assert client.send(b"\x16\x03\x01").reply().status == 400
    for part in (request("/m/1")[:-2], post("Content-Length: 8", body=b"1234")):
        with Http1(local.url) as client:
            client.send(part).socket.shutdown(socket.SHUT_WR)
            assert client.reply().status == 400


def test_a_client_that_closes_its_sending_side_gets_every_reply(node, origin):
    data = origin.put("a", content(BLOCK + 5))
    gate = origin.hold()
    with Http1(node.url) as client:
        client.send(request("/m/a") * 2).socket.shutdown(socket.SHUT_WR)
        assert client.file.peek(1) == b"H"
        gate.open()
        assert [client.reply().body, client.reply().body] == [data, data]
        assert client.rest() == b""


@pytest.mark.parametrize("received", [None, 64 * KIB], ids=["before the head", "in the body"])
def test_a_client_that_leaves_is_noticed_while_its_reply_waits(start_node, origin, received):
    origin.put("a", content(BLOCK))
    node = start_node(origin, origin_stall_timeout="1h")
    gate = origin.hold(after=received)
    with Http1(node.url) as client:
        client.send(request("/m/a"))
        gate.await_arrivals()
        if received:
            client.head()
            client.file.read(received)
    wait_until(lambda: node.metric("connections") == 1, "only the scrape's connection")
    node.settle()


def test_a_reply_of_unknown_length(start_node, start_origin):
    origin = start_origin(ranges=False, allow_head=False, chunked=True, validators="none")
    node = start_node(origin)
    for version, coding in (("1.1", "chunked"), ("1.0", None)):
        data = origin.put(version, content(MIB))
        gate = origin.hold(after=MIB // 2)
        with Http1(node.url) as client:
            head = client.send(request(f"/m/{version}", version=version)).head().headers
            assert (head["Content-Length"], head["Transfer-Encoding"]) == (None, coding)
            gate.open()
            assert client.body(head) == data


def test_a_killed_node_resets_a_reply_that_only_a_close_would_end(start_node, start_origin):
    origin = start_origin(ranges=False, allow_head=False, chunked=True, validators="none")
    node = start_node(origin)
    origin.put("a", content(MIB))
    origin.hold(after=MIB // 2)
    with Http1(node.url) as client:
        client.send(request("/m/a", version="1.0")).head()
        node.kill()
        with pytest.raises(ConnectionResetError):
            client.rest()
