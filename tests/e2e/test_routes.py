"""The router, and ranges, preconditions and errors as the object route sends them."""

import email
import http.client
from xml.etree import ElementTree

import pytest

from support import BLOCK, MIB, content, in_parallel

STORED = {
    "Cache-Control": "max-age=600",
    "Content-Type": "application/x-weights",
    "Content-Disposition": "attachment",
}


def s3_error(reply):
    assert reply.headers["Content-Type"] == "application/xml"
    return reply.status, ElementTree.fromstring(reply.body).findtext("Code")


def problem(reply):
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert reply.json()["status"] == reply.status
    return reply.status, reply.json()["detail"]


def parts(reply):
    head = f"Content-Type: {reply.headers['Content-Type']}\r\n\r\n".encode()
    message = email.message_from_bytes(head + reply.body)
    assert (reply.status, message.get_content_type()) == (206, "multipart/byteranges")
    assert not message.defects
    return [
        (part["Content-Type"], part["Content-Range"], part.get_payload(decode=True))
        for part in message.get_payload()
    ]


def test_each_listener_has_its_own_routes(node, origin):
    origin.put("a", b"data")
    for path in ("/healthz", "/readyz"):
        assert node.get(path).status == node.admin(path, "HEAD").status == 200
    assert node.admin("/metrics").headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "--admin-listen" in problem(node.get("/metrics"))[1]
    assert "--listen" in problem(node.admin("/m/a"))[1]
    assert problem(node.get("/v1/nothing"))[0] == 404
    assert s3_error(node.get("/healthz/a")) == (404, "NoSuchBucket")


def test_other_methods_get_405(node):
    for method in ("PUT", "POST", "DELETE"):
        reply = node.request(method, "/m/a", body=b"x")
        assert (s3_error(reply), reply.headers["Allow"]) == ((405, "MethodNotAllowed"), "GET, HEAD")
    reply = node.request("PUT", "/v1/rows/m/a.npy", body=b"x")
    assert (problem(reply)[0], reply.headers["Allow"]) == (405, "GET, HEAD, POST")


def test_names_in_errors_stay_text(node):
    name = "%3Cb%3E&%22%01%FF%EF%BF%BF"
    assert s3_error(node.get(f"/m/{name}")) == (404, "NoSuchKey")
    reply = node.get(f"/{name}/<a>")
    assert s3_error(reply) == (404, "NoSuchBucket")
    assert '<b>&"' in ElementTree.fromstring(reply.body).findtext("Message")
    assert "<b>&" in problem(node.get(f"/v1/tensors/{name}/a.npy"))[1]
    assert s3_error(node.get("/m/100%")) == (400, "InvalidArgument")


def test_headers_of_a_miss_a_hit_and_head(node, origin):
    origin.put("a", b"data", {**STORED, "Age": "100", "Set-Cookie": "a=b"}, etag='"tag"')
    miss, hit, head = node.get("/m/a?x=1"), node.get("/m/a?x=2"), node.head("/m/a")
    assert [exchange.target for exchange in origin.requests] == ["/a"]
    assert miss.headers["Cache-Status"] == "nearshard; fwd=uri-miss; detail=origin"
    assert hit.headers["Cache-Status"] == "nearshard; hit; detail=ram"
    expected = {**STORED, "ETag": '"tag"', "Accept-Ranges": "bytes", "Content-Length": "4"}
    for reply in (miss, hit, head):
        assert {name: reply.headers[name] for name in expected} == expected
        assert 100 <= int(reply.headers["Age"]) < 600
        assert "Set-Cookie" not in reply.headers
    checked = node.get("/m/a", {"Cache-Control": "no-cache"})
    assert checked.headers["Cache-Status"].startswith("nearshard; fwd=stale; ")


def test_a_stale_reply_says_so(start_node, origin):
    node = start_node(origin, ttl=0, origin_retries=0)
    origin.put("a", b"data")
    node.get("/m/a")
    origin.stop()
    assert node.get("/m/a").headers["Cache-Status"].startswith("nearshard; hit; ttl=-")


def test_single_ranges(node, origin):
    data = origin.put("a", content(BLOCK + 1000, 1))
    size = len(data)
    across = (BLOCK - 10, BLOCK + 10)
    cases = {
        f"{across[0]}-{across[1] - 1}": across,
        "0-0": (0, 1),
        "-100": (size - 100, size),
        "5-": (5, size),
        f"{size - 1}-{10**30}": (size - 1, size),
        f"{size}-,1-2": (1, 3),
    }
    with node.client() as client:
        for asked, (start, stop) in cases.items():
            reply = client.get("/m/a", {"Range": f"bytes={asked}"})
            assert reply.status == 206
            assert reply.headers["Content-Range"] == f"bytes {start}-{stop - 1}/{size}"
            assert reply.body == data[start:stop]


def test_several_ranges(node, origin):
    data = origin.put("a", content(2 * BLOCK + 5, 2), STORED)
    spans = [(2 * BLOCK, 2 * BLOCK + 5), (0, 1), (BLOCK - 100_000, BLOCK + 100_000), (0, 7)]
    header = {"Range": "bytes=" + ", ".join(f"{start}-{stop - 1}" for start, stop in spans)}
    expected = [
        (STORED["Content-Type"], f"bytes {start}-{stop - 1}/{len(data)}", data[start:stop])
        for start, stop in spans
    ]
    with node.client() as client:
        assert parts(client.get("/m/a", header)) == expected
        assert parts(client.get("/m/a", header)) == expected


def test_ranges_that_are_refused_or_ignored(start_node, origin):
    node = start_node(origin, max_ranges=2)
    data = origin.put("a", content(100, 3))
    origin.put("empty", b"")
    for asked in ("100-", "-0", "5-4", "x", "0-0,2-2,4-4"):
        reply = node.get("/m/a", {"Range": f"bytes={asked}"})
        assert s3_error(reply) == (416, "InvalidRange")
        assert reply.headers["Content-Range"] == "bytes */100"
    for asked in ("rows=0-1", "bytes=0-,1-"):
        reply = node.get("/m/a", {"Range": asked})
        assert (reply.status, reply.body) == (200, data)
    head = node.head("/m/a", {"Range": "bytes=0-1"})
    assert (head.status, head.headers["Content-Length"]) == (200, "100")
    assert node.get("/m/empty", {"Range": "bytes=0-"}).status == 416
    assert node.get("/m/empty", {"Range": "bytes=-1"}).status == 200


def test_preconditions_come_before_ranges(node, origin):
    origin.put("a", b"data", STORED, etag='"tag"')
    date = node.head("/m/a").headers["Last-Modified"]
    earlier = "Sun, 06 Nov 1994 08:49:37 GMT"
    cases = [
        ({"If-Match": '"other", "tag"'}, 206),
        ({"If-Match": 'W/"tag"'}, 412),
        ({"If-Unmodified-Since": earlier}, 412),
        ({"If-None-Match": 'W/"tag"'}, 304),
        ({"If-Modified-Since": date}, 304),
        ({"If-Modified-Since": earlier}, 206),
        ({"If-Range": '"tag"'}, 206),
        ({"If-Range": date}, 206),
        ({"If-Range": '"other"'}, 200),
        ({"If-Range": earlier}, 200),
    ]
    for headers, status in cases:
        reply = node.get("/m/a", headers, span=(1, 3))
        assert (reply.status, reply.headers["ETag"]) == (status, '"tag"'), headers
        if status == 412:
            assert s3_error(reply) == (412, "PreconditionFailed")
        else:
            assert reply.body == {200: b"data", 206: b"at", 304: b""}[status]
            assert reply.headers["Cache-Control"] == STORED["Cache-Control"]
    assert node.get("/m/a", {"If-Match": '"other"'}, span=(50, 60)).status == 412
    assert node.get("/m/missing", {"If-Match": "*"}).status == 404


def test_an_object_of_unknown_size(start_node, start_origin):
    origin = start_origin(ranges=False, chunked=True)
    node = start_node(origin)
    data = origin.put("a", content(BLOCK + MIB, 4))
    gate = origin.hold(after=MIB)
    with node.client() as client, client.open("GET", "/m/a") as streamed:
        assert streamed.headers["Content-Length"] is None
        assert node.head("/m/a").headers["Content-Length"] is None
        (tail,) = in_parallel(lambda path: node.get(path, {"Range": "bytes=-10"}), ["/m/a"])
        gate.open()
        assert streamed.read() == data
    assert (tail.result().status, tail.result().body) == (206, data[-10:])
    assert node.head("/m/a").headers["Content-Length"] == str(len(data))

    origin.put("b", data)
    reply = node.get("/m/b", span=(3, 9))
    assert (reply.headers["Content-Range"], reply.body) == (f"bytes 3-8/{len(data)}", data[3:9])


def test_a_version_that_is_gone_is_exchanged_before_the_status(node, origin):
    origin.put("a", content(3 * BLOCK, 5), STORED, etag='"old"')
    assert node.head("/m/a").headers["ETag"] == '"old"'
    node.settle()
    new = origin.put("a", content(3 * BLOCK, 6), STORED, etag='"new"')
    reply = node.get("/m/a", {"Range": "bytes=-10"})
    assert (reply.status, reply.headers["ETag"], reply.body) == (206, '"new"', new[-10:])


def test_an_object_that_keeps_changing_gets_502(node, origin):
    data = origin.put("a", content(3 * BLOCK, 7))
    origin.hook = lambda _: origin.put("a", data)
    assert s3_error(node.get("/m/a", {"Range": "bytes=-10"})) == (502, "BadGateway")


def test_a_failed_first_read_gets_a_status_and_one_log_line(start_node, origin):
    node = start_node(origin, origin_retries=0)
    origin.put("a", content(3 * BLOCK, 8), STORED)
    node.head("/m/a")
    origin.hook = lambda exchange: exchange.respond(500)
    reply = node.get("/m/a", {"Range": "bytes=-10"})
    assert s3_error(reply) == (502, "BadGateway")
    assert "Cache-Control" not in reply.headers
    node.stop()
    assert node.log.count("502 for /m/a") == 1


def test_a_later_part_that_fails_cuts_the_reply_short(start_node, origin):
    node = start_node(origin, origin_retries=0)
    origin.put("a", content(3 * BLOCK, 9), STORED)
    node.get("/m/a", span=(0, 10))
    gate = origin.gate()
    origin.hook = lambda exchange: (gate.wait(), exchange.respond(500))
    with node.client() as client, client.open("GET", "/m/a", {"Range": "bytes=0-9,-10"}) as reply:
        assert reply.status == 206
        gate.open()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            reply.read()
    node.stop()
    assert node.log.count("reply for /m/a cut short") == 1


def test_a_request_that_comes_back_gets_508(node, origin):
    origin.put("a", b"data")
    assert node.get("/m/a", {"Via": "1.1 cdn"}).status == 200
    via = origin.requests[0].headers["Via"]
    assert s3_error(node.get("/m/a", {"Via": via})) == (508, "LoopDetected")
    assert problem(node.get("/v1/tensors/m/a.npy", {"Via": via}))[0] == 508
