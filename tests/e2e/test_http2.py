"""HTTP/2 without TLS, frame by frame and through real clients."""

import subprocess

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from support import BLOCK, KIB, MIB, PATIENCE, content, need_tool, wait_until, write_file
from support.wire import PREFACE, Connection, Http2, frame, ids_of, table_file

SIZES = [0, 1, 3000, 16 * KIB, 16 * KIB + 1, 300_000, BLOCK + 3]
BULK = 4 * BLOCK
ROWS = "/v1/rows/m/table.npy"
BINARY = {"content-type": "application/octet-stream"}


@pytest.fixture
def files(tmp_path):
    for size in [*SIZES, BULK]:
        write_file(tmp_path / "files" / str(size), content(size, size))
    return write_file(tmp_path / "files/table.npy", table_file()).parent


@pytest.fixture
def local(start_node, files):
    return start_node(files)


def run(tool, *arguments):
    command = [need_tool(tool), *arguments]
    return subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE).stdout


def test_real_clients_download_and_run_many_streams(local):
    url = f"{local.url}/m/{BULK}"
    assert run("curl", "-sSf", "--noproxy", "*", "--http2-prior-knowledge", url) == content(
        BULK, BULK
    )
    assert run("nghttp", url) == content(BULK, BULK)
    assert b" 2000 2xx" in run("h2load", "-n2000", "-c4", "-m100", f"{local.url}/m/3000")
    assert local.metric("requests_total", protocol="http2") == 2002


@pytest.mark.parametrize(("allowed", "used"), [(16 * KIB,) * 2, (100_000,) * 2, (MIB, 256 * KIB)])
def test_concurrent_streams_in_frames_as_large_as_allowed(local, allowed, used):
    with Http2(local.url, frame_size=allowed) as client:
        for _ in ("cold", "warm"):
            streams = [(size, client.start(f"/m/{size}")) for size in SIZES * 2]
            for size, stream in streams:
                assert client.finish(stream).body == content(size, size)
                assert (stream.status, stream.reset) == (200, None)
        # Frames are shorter while long replies go beside short ones, and for a moment after.
        wait_until(lambda: client.get(f"/m/{BLOCK + 3}").ended and client.largest_frame >= used)
        assert client.largest_frame == used


def test_headers_of_any_length_arrive_whole(origin, node):
    """Lengths take more bytes from 127 and from 255, and a head of over 4 KiB is compressed."""
    with Http2(node.url) as client:
        for length in (1, 126, 127, 128, 254, 255, 256, 1000, 1900, 2000, 1):
            headers = {"content-disposition": "d" * length, "content-language": "l" * length}
            data = origin.put(str(length), content(10), headers)
            client.h2.update_settings({SettingCodes.HEADER_TABLE_SIZE: length})
            for method, body in ("GET", data), ("HEAD", b""):
                reply = client.get(f"/m/{length}", method=method)
                assert (reply.status, reply.body) == (200, body)
                assert {name: reply.headers[name] for name in headers} == headers


def test_head_and_not_modified_have_no_body(local):
    with Http2(local.url) as client:
        head = client.get("/m/3000", method="HEAD")
        assert (head.status, head.headers["content-length"], head.body) == (200, "3000", b"")
        same = client.get("/m/3000", {"if-none-match": head.headers["etag"]})
        assert (same.status, same.body) == (304, b"")
        assert "content-length" not in same.headers


def test_a_stream_stops_at_its_window_and_holds_up_no_other(local):
    with Http2(local.url, window=5000) as client:
        stalled = client.start("/m/300000")
        client.until(lambda: len(stalled.data) == 5000)
        assert client.get("/m/3000").body == content(3000, 3000)
        assert len(stalled.data) == 5000
        client.h2.increment_flow_control_window(295_000, stalled.id)
        assert client.finish(stalled).body == content(300_000, 300_000)


def test_a_small_reply_overtakes_downloads_which_share_the_rest(local):
    local.get(f"/m/{BULK}")
    local.get("/m/3000")
    with Http2(local.url, receive_buffer=64 * KIB) as client:
        first, second = (client.start(f"/m/{BULK}") for _ in range(2))
        client.until(lambda: len(first.data) > 2 * MIB)
        before = len(first.data) + len(second.data)
        assert client.get("/m/3000").status == 200
        assert len(first.data) + len(second.data) - before < 3 * MIB
        client.until(lambda: first.ended or second.ended)
        assert min(len(first.data), len(second.data)) > BULK // 2


def test_a_body_arrives_whole_after_100_continue(local):
    rows = content(60_000)
    with Http2(local.url) as client:
        stream = client.start(ROWS, BINARY | {"expect": "100-continue"}, "POST", end=False)
        client.until(lambda: stream.informed == 100)
        client.upload(stream, ids_of(rows), end=False)
        client.h2.send_headers(stream.id, [("trailer", "ignored")], end_stream=True)
        assert client.finish(stream).body == rows


def test_refusals_leave_the_connection_usable(start_node, files):
    node = start_node(files, max_body_size="64KiB", max_header_size="2KiB")
    with Http2(node.url) as client:
        assert client.get("/m/1", {"large": "x" * 40_000}).status == 431
        assert client.get("/m/1", {f"{n:x}": "" for n in range(300)}).status == 431
        assert client.get("/m/1", {"large": "x" * 3000}, "HEAD").body == b""
        assert client.get("*", method="OPTIONS").status == 400
        announced = client.start(ROWS, {"content-length": "65537"}, "POST", end=False)
        assert client.finish(announced).status == 413
        assert b"max_body_size" in announced.body
        client.until(lambda: announced.reset == ErrorCodes.NO_ERROR)
        unannounced = client.upload(client.start(ROWS, BINARY, "POST", end=False), bytes(65537))
        assert client.finish(unannounced).status == 413
        short = client.start(ROWS, {"content-length": "9"}, "POST", end=False)
        assert client.finish(client.upload(short, bytes(8))).reset == ErrorCodes.PROTOCOL_ERROR
        assert client.get("/m/1").status == 200


def test_a_stream_over_max_streams_is_not_served(start_node, origin):
    origin.put("a", b"a")
    origin.hold()
    node = start_node(origin, max_streams=2)
    with Http2(node.url) as client:
        assert client.h2.remote_settings.max_concurrent_streams == 2
        client.start("/m/a")
        client.start("/m/a")
        client.flush()
        client.send(frame(1, flags=5, stream=5, payload=b"\x82\x86\x84\x01\x01x"))
        assert client.until_closed() == [(3, ErrorCodes.PROTOCOL_ERROR)]


def test_a_failed_reply_resets_its_stream_only(start_node, origin):
    origin.put("a", content(2 * BLOCK))
    node = start_node(origin)
    gate = origin.hold(after=64 * KIB)
    with Http2(node.url) as client:
        stream = client.start("/m/a")
        client.until(lambda: stream.data)
        origin.delete("a")
        origin.stop()
        origin.start()
        gate.open()
        assert client.finish(stream).reset == ErrorCodes.INTERNAL_ERROR
        assert not stream.ended
        assert client.get("/healthz").status == 200
    assert node.metric("replies_aborted_total") == 1


@pytest.mark.parametrize("how", ["reset", "close"])
def test_fills_stop_when_the_client_gives_up(start_node, origin, how):
    origin.put("a", content(BLOCK))
    gate = origin.hold(after=64 * KIB)
    node = start_node(origin, origin_stall_timeout="1h")
    with Http2(node.url) as client:
        stream = client.start("/m/a")
        client.until(lambda: stream.data)
        gate.await_arrivals()
        assert node.metric("fills") > 0
        if how == "reset":
            client.h2.reset_stream(stream.id, ErrorCodes.CANCEL)
            client.ping()
        else:
            client.close()
        node.settle()


HEALTHZ = b"\x82\x86\x04\x08/healthz\x01\x01x"
STREAMS = range(1, 6000, 2)
FLOODS = {
    "pings": frame(6, payload=bytes(8)) * 3000,
    "answers to pings": frame(6, flags=1, payload=bytes(8)) * 3000,
    "settings": frame(4) * 3000,
    "continuations": frame(1, stream=1, payload=HEALTHZ) + frame(9, stream=1) * 3000,
    "empty data": frame(1, 4, 1, HEALTHZ) + frame(0, stream=1) * 3000,
    "resets": b"".join(frame(1, 5, n, HEALTHZ) + frame(3, 0, n, bytes(4)) for n in STREAMS),
    "requests without a path": b"".join(frame(1, 5, n, b"\x82\x86") for n in STREAMS),
}


def test_a_flood_ends_in_goaway(start_node, files):
    node = start_node(files, max_streams=10_000)
    calm_down = frame(7, payload=bytes(8))[:9], ErrorCodes.ENHANCE_YOUR_CALM.to_bytes(4)
    for name, flood in FLOODS.items():
        with Connection(node.url) as client:
            answer = client.send(PREFACE + frame(4) + flood).rest()
            assert (answer[-17:-8], answer[-4:]) == calm_down, name
        assert node.get("/m/1").status == 200


def test_a_flood_of_pings_is_one_even_if_the_answers_are_read(local):
    with Http2(local.url) as client:
        for _ in range(100):
            client.send(frame(6, payload=bytes(8)) * 200)
            answered = client.pongs + 200
            client.until(lambda: client.pongs == answered or client.goaways)  # noqa: B023
            if client.goaways:
                break
        assert client.until_closed() == [(0, ErrorCodes.ENHANCE_YOUR_CALM)]


def cancelled(stream):
    """A request that is taken back as Go's client does it."""
    reset = frame(3, 0, stream, ErrorCodes.CANCEL.to_bytes(4))
    return frame(1, 5, stream, HEALTHZ) + reset + frame(6, payload=bytes(8))


def test_a_busy_client_may_cancel_every_other_request_with_a_ping(local):
    with Connection(local.url) as client:
        client.send(PREFACE + frame(4) + frame(8, payload=MIB.to_bytes(4)))
        for first in range(1, 8000, 200):
            batch = range(first, first + 200, 4)
            client.send(b"".join(cancelled(n) + frame(1, 5, n + 2, HEALTHZ) for n in batch))
            wanted = {n + 2 for n in batch}
            while wanted:
                header = client.file.read(9)
                client.file.read(int.from_bytes(header[:3]))
                assert header[3] != 7, f"GOAWAY after stream {first}"
                if header[3:5] == bytes([0, 1]):  # The last DATA of a reply.
                    wanted.discard(int.from_bytes(header[5:]))


def test_the_preface_may_be_split_and_must_be_right(local):
    with Connection(local.url) as client:
        for byte in PREFACE + frame(4):
            client.send(bytes([byte]))
        assert client.file.read(9)[3] == 4
    with Connection(local.url) as client:
        answer = client.send(b"PRI * HTTP/2.0\r\n\r\nwrong!").rest()
        assert answer.endswith(frame(7, payload=bytes(7) + bytes([ErrorCodes.PROTOCOL_ERROR])))
    wait_until(lambda: local.metric("protocol_errors_total") == 1)
