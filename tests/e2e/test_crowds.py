"""Very many connections, and clients that stop reading."""

import os
import resource
from functools import partial

import pytest

from support import BLOCK, KIB, MIB, SANITIZED, content, unavailable, wait_until, write_file
from support.wire import PREFACE, Http1, Http2, connect, frame, request

MODEL = content(BLOCK + 300 * KIB)
NARROW = {"receive_buffer": 8 * KIB, "segment": 1400}


@pytest.fixture
def models(tmp_path):
    """To a node, each name of the one file is an object with blocks of its own."""
    first = write_file(tmp_path / "files/model", MODEL)
    for number in range(1010):
        os.link(first, first.with_name(str(number)))
    return write_file(first.with_name("small"), b"small").parent


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 12_500:
        unavailable("the hard limit on open files is under 12,500")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def stall_http1(held, url, path, **options):
    """Asks for the path. The result reads the body."""
    client = held(Http1(url, **NARROW, **options)).send(request(path))
    return lambda: client.reply().body


def stall_http2(held, url, path, **options):
    client = held(Http2(url, **NARROW, **options))
    stream = client.start(path)
    client.flush()
    return lambda: client.finish(stream).body


def stall_window(held, url, path, **options):
    client = held(Http2(url, window=1000, **options))
    stream = client.start(path)
    client.flush()

    def resume():
        client.h2.increment_flow_control_window(len(MODEL), stream.id)
        return client.finish(stream).body

    return resume


STALLS = stall_http1, stall_http2, stall_window


def leave_idle(held, url, is_http2, **options):
    client = held(connect(url, alpn=["h2" if is_http2 else "http/1.1"], **options))
    head = frame(1, 5, 1, b"\x82\x86\x04\x08/m/small\x01\x01x")
    client.sendall(PREFACE + frame(4) + head if is_http2 else request("/m/small"))
    return client


def await_small(client):
    received = b""
    while b"small" not in received:
        part = client.recv(4096)
        assert part
        received += part


def await_replies(node, count):
    """Until every request has its status, but for the one that asks."""

    def have_begun():
        samples = node.metrics().items()
        asked = sum(value for name, value in samples if "shard_requests_total{" in name)
        begun = sum(value for name, value in samples if "shard_replies_total{" in name)
        return begun >= max(asked - 1, count)

    wait_until(have_begun)


def test_ten_thousand_connections_with_a_thousand_stalled_readers(
    start_node, models, certificates, held, many_descriptors
):
    count = 1000 if SANITIZED else 10_000
    patient = {"idle_timeout": "1h", "write_timeout": "1h"}
    node = start_node(models, ram="64MiB", disk="none", tls=certificates, **patient)
    plain, secure = {"url": node.url}, {"url": node.tls_url, "ca": certificates.ca}
    idle = [
        leave_idle(held, is_http2=number % 2, **(secure if number < 200 else plain))
        for number in range(count * 9 // 10)
    ]
    for client in idle:
        await_small(client)
    kinds = [partial(stall, held, **way) for stall in STALLS for way in (plain, secure)]
    stalled = [kinds[number % 6](path=f"/m/{number}") for number in range(count // 10)]

    assert node.get("/m/1000").body == MODEL
    await_replies(node, count)
    assert node.metric("connections") >= count
    for number, kind in enumerate(kinds, 1001):
        assert kind(path=f"/m/{number}")() == MODEL
    assert all(resume() == MODEL for resume in stalled[:6] + stalled[-6:])
    assert node.metric("replies_total", status="5xx") == node.metric("replies_aborted_total") == 0

    # The bound of docs/reliability.md. Two in three stalled clients of TLS fill their sockets.
    connections = 10_000 * KIB + 5167 * 16 * KIB + 700 * 20 * KIB
    stalls = 1000 * 16 * KIB + 334 * 192 * KIB
    assert SANITIZED or node.peak_memory() < (64 + 128) * MIB + connections + stalls


def crowd_out(node):
    """Downloads until nothing that came before is left in RAM, unless a client holds it."""
    for number in range(100, 116):
        assert node.get(f"/m/{number}").body == node.get(f"/m/{number}").body == MODEL


def test_replies_that_wait_for_a_window_give_up_their_blocks_and_go_on(start_node, models, held):
    node = start_node(models, ram="32MiB", disk="none")
    client = held(Http2(node.url, window=10))
    streams = []
    ranges = [(MIB, 20 * KIB), (MIB, 200 * KIB), (BLOCK - 10 * KIB, 20 * KIB)]
    for number, (start, length) in enumerate(ranges * 3):
        assert node.get(f"/m/{number}").body == MODEL
        stream = client.start(f"/m/{number}", {"range": f"bytes={start}-{start + length - 1}"})
        client.until(lambda stream=stream: stream.data)
        streams.append((stream, MODEL[start : start + length]))

    wait_until(lambda: node.metric("readers_yielded_total") >= len(streams))
    crowd_out(node)
    fetched = node.metric("origin_bytes_total")
    for stream, wanted in streams:
        client.h2.increment_flow_control_window(MIB, stream.id)
        assert client.finish(stream).body == wanted
    assert node.metric("origin_bytes_total") > fetched


def test_a_client_that_resumes_after_a_change_gets_no_new_byte(start_node, models, held):
    node = start_node(models, ram="16MiB", disk="none")
    old = held(Http1(node.url, **NARROW)).send(request("/m/model"))
    old.head()
    for number in range(100):
        stall_http1(held, node.url, f"/m/{number}")
    await_replies(node, 101)
    crowd_out(node)
    write_file(models / "model", bytes(len(MODEL)))

    received = bytearray()
    with pytest.raises(ConnectionResetError):
        while part := old.file.read1(MIB):
            received += part
    assert MODEL.startswith(received)
    assert node.metric("replies_aborted_total") == 1
    wait_until(lambda: "reply to a slow client cut short" in node.log)


def test_clients_that_trickle_share_less_memory_than_they_are_sent(start_node, models, held):
    node = start_node(models, ram="16MiB", disk="none")
    asks = [request(f"/m/{number}", f"Range: bytes=0-{MIB - 1}") for number in range(150)]
    clients = [held(Http1(node.url, **NARROW)).send(ask) for ask in asks]
    assert {client.head().status for client in clients} == {206}

    for start in range(0, 256 * KIB, 32 * KIB):
        assert all(c.file.read(32 * KIB) == MODEL[start : start + 32 * KIB] for c in clients)
    assert node.get("/m/model").body == MODEL
    assert all(c.file.read(768 * KIB) == MODEL[256 * KIB : MIB] for c in clients[::30])
