"""The access log."""

import os
import re
import signal

import pytest

from support import nearshard, wait_until
from support.wire import Http1, Http2, request

LINE = re.compile(
    r'\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z 127\.0\.0\.1:\d+ "(?P<request>[^"]*)" '
    r"(?P<status>\d{3}) (?P<bytes>\d+) \d+\.\d{6} (?P<outcome>\w+) "
    r'"(?P<cache>[^"]*)" "(?P<etag>[^"]*)" "(?P<range>[^"]*)" "(?P<agent>[^"]*)" '
    r'"(?P<id>[^"]*)" "(?P<trace>[^"]*)" "(?P<object>[^"]*)" "(?P<version>[^"]*)" '
    r'"(?P<release>[^"]*)"'
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "access.log"


def entries(path, count):
    wait_until(lambda: path.exists() and path.read_text().count("\n") >= count)
    return [LINE.fullmatch(line).groupdict() for line in path.read_text().splitlines()]


def test_a_line_says_what_was_asked_and_sent(start_node, origin, path):
    origin.put("a", b"0123456789", etag='"one"')
    node = start_node(origin, access_log=path)
    with Http2(node.url) as client:
        reply = client.get("/m/a?x=1", {"range": "bytes=2-5", "user-agent": "test/1"})
    assert entries(path, 1) == [
        {
            "request": "GET /m/a?x=1 HTTP/2",
            "status": "206",
            "bytes": "4",
            "outcome": "complete",
            "cache": reply.headers["cache-status"].replace('"', r"\x22"),
            "etag": r"\x22one\x22",
            "range": "bytes=2-5",
            "agent": "test/1",
            "id": reply.headers["x-request-id"],
            "trace": "-",
            "object": "m/a",
            "version": r"\x22one\x22",
            "release": "-",
        }
    ]


def test_odd_requests_stay_on_their_line(start_node, origin, path):
    node = start_node(origin, access_log=path, workers=1)
    gate = origin.hold()
    with Http1(node.url) as client:
        client.send(b'GET /healthz?"\xff HTTP/1.1\r\nHost: x\r\nUser-Agent: a\t"\\\xc3\xa9\r\n\r\n')
        client.reply()
        client.get("/healthz", "User-Agent: " + "x" * 5000)
        client.send(b"\0\n").reply()
    with Http1(node.url) as client:
        client.send(request("/m/never"))
        gate.await_arrivals()
    escaped, long, garbage, left = entries(path, 4)
    assert escaped["request"] == r"GET /healthz?\x22\xff HTTP/1.1"
    assert escaped["agent"] == r"a\x09\x22\x5cé"
    assert long["agent"] == "x" * 2048 + "..."
    assert (garbage["request"], garbage["status"]) == ("- - HTTP/1.1", "400")
    assert (left["status"], left["outcome"]) == ("000", "closed")


def test_rotation_and_exit_lose_no_line(start_node, origin, path):
    node = start_node(origin, access_log=path)
    node.get("/healthz?1")
    entries(path, 1)
    rotated = path.rename(path.with_suffix(".1"))
    node.signal(signal.SIGUSR1)
    wait_until(path.exists)
    node.get("/healthz?2")
    node.stop()
    assert [len(entries(file, 1)) for file in (rotated, path)] == [1, 1]


def test_a_log_that_nobody_reads_holds_up_no_request(start_node, origin, path):
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK)):
        node = start_node(origin, access_log=path)
        large = request("/healthz", "User-Agent: " + "\\" * 2000)
        with Http1(node.url) as client:
            assert {client.send(large).reply().status for _ in range(1200)} == {200}
        assert node.metric("log_dropped_total") > 0
        node.stop()


def test_a_log_that_cannot_be_opened_stops_the_start(tmp_path):
    flags = ["--origin", f"m={tmp_path}", "--disk", "none", "--access-log", tmp_path / "no/log"]
    flags += ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    done = nearshard("serve", *flags, status=None)
    assert done.returncode != 0
    assert "no/log: No such file or directory" in done.stderr
