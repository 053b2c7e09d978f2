"""Listeners, and the limits and timeouts on connections."""

import contextlib
import os
import re
import resource
import select
import socket
import time
from pathlib import Path

import pytest
from h2.errors import ErrorCodes

from support import (
    BLOCK,
    KIB,
    MIB,
    SANITIZED,
    content,
    nearshard,
    unavailable,
    wait_until,
    write_file,
)
from support.wire import Http1, Http2, connect, request

BULK = 4 * BLOCK


@pytest.fixture
def files(tmp_path):
    write_file(tmp_path / "files/bulk", content(BULK))
    return write_file(tmp_path / "files/small", b"small").parent


def resident(node):
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) * KIB


def target(descriptor):
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(descriptor)
    return ""


def test_port_zero_and_ipv6(start_node, files):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        unavailable("this machine has no IPv6 loopback")
    node = start_node(files, listen=["[::1]:0", "127.0.0.1:0"])
    urls = re.findall(r"listening on (\S+)", node.log)
    assert [url.rpartition(":")[0] for url in urls] == ["http://[::1]", "http://127.0.0.1"]
    for url in urls:
        with Http1(url) as old, Http2(url) as new:
            assert old.get("/m/small").body == new.get("/m/small").body == b"small"


def test_a_second_node_on_the_port_says_why_it_cannot_start(start_node, files):
    taken = start_node(files).settings["listen"]
    flags = ["--origin", f"m={files}", "--disk", "none", "--admin-listen", "127.0.0.1:0"]
    message = nearshard("serve", *flags, "--listen", taken, status=1).stderr
    assert f"cannot listen on {taken}: Address already in use" in message
    assert "--listen" in message


def test_connections_are_spread_evenly_over_workers(start_node, files, held):
    node = start_node(files, workers=3)
    process = Path(f"/proc/{node.process.pid}")

    def watched_by_each_loop():
        polls = [fd for fd in (process / "fd").iterdir() if "eventpoll" in target(fd)]
        return [(process / "fdinfo" / fd.name).read_text().count("tfd:") for fd in polls]

    before = watched_by_each_loop()
    for _ in range(12):
        assert held(Http1(node.url)).get("/healthz").status == 200
    added = [now - then for now, then in zip(watched_by_each_loop(), before, strict=True)]
    assert [count for count in added if count] == [4, 4, 4]


def test_a_full_node_says_so_and_can_still_be_watched(start_node, files, held):
    node = start_node(files, max_connections=2)
    clients = [held(Http1(node.url)) for _ in range(2)]
    with Http1(node.url) as extra:
        reply = extra.get("/m/small")
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "max_connections" in reply.text
        assert extra.rest() == b""
    with Http2(node.url) as extra:
        assert extra.get("/m/small").status == 503
        assert extra.until_closed() == [(1, ErrorCodes.NO_ERROR)]
    assert node.metric("connections_refused_total") == 2
    assert clients[0].get("/m/small").status == 200
    clients[1].close()
    wait_until(lambda: node.get("/m/small").status == 200)


def test_running_out_of_descriptors_only_delays_clients(start_node, files, held):
    node = start_node(files)
    early = held(Http1(node.url))
    assert early.get("/healthz").status == 200
    limits = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    late = held(Http1(node.url)).send(request("/healthz"))
    wait_until(lambda: re.search("cannot accept connections.*Too many open files", node.log))
    assert early.get("/healthz").status == 200
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, limits)
    assert late.reply().status == 200
    assert node.log.count("cannot accept connections") == 1


def test_idle_connections_hold_little_memory(start_node, files, held):
    node = start_node(files)
    node.get("/m/small")
    before = resident(node)
    for _ in range(800):
        assert held(Http1(node.url)).get("/m/small").status == 200
    assert node.metric("connections") >= 800
    allowance = 64 * KIB if SANITIZED else 2 * KIB  # Sanitizers hold on to what is freed.
    assert resident(node) - before < 800 * allowance


def test_idle_connections_are_closed_but_waiting_ones_are_not(start_node, origin, held):
    origin.put("a", b"late")
    gate = origin.hold()
    node = start_node(origin, idle_timeout="2s", read_timeout="2s", write_timeout="2s")
    waiting = held(Http1(node.url)).send(request("/m/a"))
    waiting_new = held(Http2(node.url))
    stream = waiting_new.start("/m/a")
    waiting_new.ping()

    silent, new, used = held(Http1(node.url)), held(Http2(node.url)), held(Http1(node.url))
    assert used.get("/healthz").status == 200
    assert silent.rest() == used.rest() == b""
    assert new.until_closed() == [(0, ErrorCodes.NO_ERROR)]
    gate.open()
    assert waiting.reply().body == waiting_new.finish(stream).body == b"late"
    assert node.metric("connection_timeouts_total") == 0


def test_slow_requests_time_out(start_node, files, certificates, held):
    node = start_node(files, read_timeout="1500ms", tls=certificates)
    head = held(Http1(node.url)).send(b"GET /m/small HTTP/1.1\r\nHo")
    body = held(Http1(node.url)).send(request("/m/small", "Content-Length: 5") + b"12")
    handshake = held(connect(node.tls_url.replace("https", "http")))
    handshake.sendall(b"\x16\x03\x01")
    new = held(Http2(node.url))
    assert new.finish(new.start("/m/small", end=False)).status == 408
    assert head.reply().status == body.reply().status == 408
    assert handshake.recv(1) == b""
    assert node.metric("connection_timeouts_total") == 4


def test_a_trickle_prolongs_no_timeout(start_node, files, held):
    node = start_node(files, read_timeout="2s", idle_timeout="2s")
    chunked = request("/healthz", "Transfer-Encoding: chunked")
    trickles = [
        (b"GET /m/small HTTP/1.1\r\nLong: ", b"x", b" 408 "),
        (request("/healthz", "Content-Length: 100000"), b"x", b" 408 "),
        (chunked, b"1\r\nx\r\n", b" 408 "),
        (b"\r\n", b"\r\n", b""),
    ]
    waiting = {held(Http1(node.url)).send(trickle[0]).socket: trickle for trickle in trickles}
    upload = held(Http2(node.url))
    stream = upload.start("/healthz", end=False)
    upload.flush()
    pinging = held(Http2(node.url))

    def all_are_answered():
        for client in select.select(waiting, [], [], 0.02)[0]:
            assert waiting.pop(client)[2] in client.recv(4096)
        for client, (_, drop, _) in waiting.items():
            client.sendall(drop)
        if stream.status is None:
            upload.upload(stream, b"x", end=False)
            upload.ping()
        if not pinging.goaways:
            pongs = pinging.pongs
            pinging.h2.ping(bytes(8))
            pinging.until(lambda: pinging.pongs > pongs or pinging.goaways)
        return not waiting and stream.status and pinging.goaways

    wait_until(all_are_answered)
    assert (stream.status, pinging.goaways) == (408, [(0, ErrorCodes.NO_ERROR)])


def test_a_client_that_stops_reading_is_cut_off(start_node, files, held):
    node = start_node(files, write_timeout="300ms")
    old = held(Http1(node.url, receive_buffer=32 * KIB)).send(request("/m/bulk"))
    new = held(Http2(node.url, window=1000))
    assert new.get("/m/bulk").reset == ErrorCodes.CANCEL
    assert new.get("/m/small").status == 200
    wait_until(lambda: node.metric("connection_timeouts_total") == 2)
    with pytest.raises(ConnectionResetError):
        old.reply()


def test_a_client_that_reads_slowly_is_not_cut_off(start_node, files):
    node = start_node(files, write_timeout="2500ms")
    with Http1(node.url, receive_buffer=32 * KIB) as client:
        client.send(request("/m/bulk")).head()
        start = b""
        for _ in range(40):  # Too little for the socket to become writable again.
            start += client.file.read(16 * KIB)
            time.sleep(0.1)
        assert start + client.file.read(BULK - len(start)) == content(BULK)


def test_heads_being_received_are_bounded_in_all(start_node, files, held):
    node = start_node(files, max_header_size="1MiB")
    head = request("/m/small", "X-Long: " + "x" * (MIB - KIB))
    clients = [held(Http1(node.url)).send(head[:-2]) for _ in range(70)]
    wait_until(lambda: node.metric("replies_total", status="5xx") >= 6)
    assert node.get("/m/small").status == 200
    statuses = [client.send(head[-2:]).reply().status for client in clients]
    assert set(statuses) == {200, 503}
    assert held(Http1(node.url)).send(head).reply().status == 200


def test_bodies_being_received_are_bounded_per_connection_and_in_all(start_node, files, held):
    node = start_node(files)

    def hold_upload(client):
        stream = client.start("/healthz", end=False)
        client.upload(stream, bytes(16 * MIB), end=False)
        client.ping()
        return stream.status

    first, second, third = (held(Http2(node.url)) for _ in range(3))
    assert [hold_upload(first) for _ in range(3)] == [None, None, 503]
    assert [hold_upload(second) for _ in range(2)] == [None, None]
    assert hold_upload(third) == 503
    assert third.finish(third.upload(third.start("/healthz", end=False), bytes(512))).status == 200
    for stream in list(first.streams)[:2]:
        first.h2.reset_stream(stream)
    first.ping()
    assert hold_upload(third) is None


def test_sockets_that_become_ready_together_each_get_their_own_replies(origin, start_node):
    """More of them than a worker holds back for writing, with some that close meanwhile."""
    node = start_node(origin, workers=1)
    sizes = [*range(1, 40), 40 * KIB, 100 * KIB, 2 * MIB]
    files = {size: origin.put(str(size), content(size, size)) for size in sizes}
    with contextlib.ExitStack() as stack:
        clients = {size: stack.enter_context(Http1(node.url)) for size in sizes}
        for size, client in clients.items():
            assert client.get(f"/m/{size}").body == files[size]
        node.freeze()
        for size, client in clients.items():
            last = ["Connection: close"] if size % 3 == 0 else []
            client.send(request(f"/m/{size}") + request("/m/1", *last))
        clients.pop(5).close()
        node.thaw()
        for size, client in clients.items():
            assert [client.reply().body, client.reply().body] == [files[size], files[1]]
            assert size % 3 != 0 or client.rest() == b""
