"""What clients see after SIGTERM."""

import signal

import pytest
from h2.errors import ErrorCodes

from support import BLOCK, KIB, PATIENCE, accepts_connections, content, wait_until
from support.wire import LARGEST_WINDOW, Http1, Http2, request


def begin_drain(node):
    node.signal(signal.SIGTERM)
    wait_until(lambda: not accepts_connections(node.port), "the listener to close")


def test_idle_connections_do_not_delay_the_exit(start_node, origin, certificates):
    node = start_node(origin, shutdown_timeout="1h", tls=certificates)
    with (
        Http1(node.url) as silent,
        Http1(node.url) as used,
        Http1(node.tls_url, ca=certificates.ca) as secure,
        Http2(node.url) as new,
    ):
        assert used.get("/healthz").status == new.get("/healthz").status == 200
        assert secure.get("/healthz").status == 200
        node.signal(signal.SIGTERM)
        assert node.process.wait(PATIENCE) == 0
        assert silent.rest() == used.rest() == secure.rest() == b""
        no_error = ErrorCodes.NO_ERROR
        assert new.until_closed() == [(LARGEST_WINDOW, no_error), (1, no_error)]


def test_replies_under_way_are_finished(start_node, origin):
    data = origin.put("large", content(3 * BLOCK))
    origin.put("late", b"late")
    gate = origin.hold(when=lambda exchange: exchange.name == "late")
    node = start_node(origin, shutdown_timeout="1h")
    with (
        Http1(node.url, receive_buffer=32 * KIB) as reading,
        Http1(node.url) as waiting,
        Http1(node.url) as sending,
        Http2(node.url) as new,
    ):
        head = reading.send(request("/m/large")).head()
        waiting.send(request("/m/late"))
        gate.await_arrivals()
        # The reply to the first shows that the node has read the start of the second.
        assert sending.send(request("/healthz") + request("/m/late")[:-2]).reply().status == 200
        streams = [new.start("/m/large"), new.start("/m/late")]
        new.ping()
        begin_drain(node)
        assert node.admin("/readyz").status == 503
        new.until(lambda: len(new.goaways) == 2)
        assert new.goaways[1] == (3, ErrorCodes.NO_ERROR)

        sending.send(b"\r\n")
        gate.open()
        for client in (waiting, sending):
            reply = client.reply()
            assert (reply.body, reply.headers["Connection"]) == (b"late", "close")
        assert reading.body(head.headers) == data
        assert [new.finish(stream).body for stream in streams] == [data, b"late"]
    assert node.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("ending", ["shutdown_timeout", "second signal"])
def test_replies_that_outlast_the_drain_are_reset(start_node, origin, ending):
    origin.put("a", content(BLOCK))
    origin.hold(after=64 * KIB)
    timeout = "200ms" if ending == "shutdown_timeout" else "1h"
    node = start_node(origin, shutdown_timeout=timeout, origin_stall_timeout="1h")
    with Http1(node.url) as client:
        client.send(request("/m/a")).head()
        begin_drain(node)
        if ending == "second signal":
            node.signal(signal.SIGTERM)
        assert node.process.wait(PATIENCE) == 0
        with pytest.raises(ConnectionResetError):
            client.rest()
