"""When a stored object may be reused, by RFC 9111 and RFC 5861.

Most objects here arrive already aged, through an Age header, so that nothing has to wait.
"""

import os
import time
from email.utils import formatdate

import pytest

from support import BLOCK, KIB, MIB, content, in_parallel, wait_until, write_file


def aged(cache_control, age=100):
    return {"Cache-Control": cache_control, "Age": str(age)}


def dated(offset):
    return formatdate(time.time() + offset, usegmt=True)


REUSED = [
    ({}, True),
    (aged("max-age=1000"), True),
    (aged("max-age=50"), False),
    (aged('Public, MAX-AGE="1000"'), True),
    (aged("max-age=0, s-maxage=1000"), True),
    (aged("max-age=1000, s-maxage=50"), False),
    (aged("max-age=99999999999999999999999"), True),
    (aged('x="no-store, private", max-age=1000'), True),
    ({"Cache-Control": "max-age=0"}, False),
    ({"Cache-Control": "max-age=soon"}, False),
    ({"Cache-Control": "max-age=1000, no-cache"}, False),
    ({"Cache-Control": "max-age=1000, no-store"}, False),
    ({"Cache-Control": "max-age=1000, private"}, False),
    ({"Cache-Control": "max-age=1000", "Vary": "*"}, False),
    ({"Cache-Control": "max-age=1000", "Date": dated(-5000)}, False),
    ({"Cache-Control": "max-age=1000", "Expires": dated(-5000)}, True),
    ({"Expires": dated(50000)}, True),
    ({"Expires": dated(-5000)}, False),
    ({"Expires": "0"}, False),
]


def test_origin_headers_decide_reuse(origin, node):
    for number, (headers, reused) in enumerate(REUSED):
        origin.reset_counts()
        origin.put(str(number), b"old", headers)
        assert node.get(f"/m/{number}").body == b"old", headers
        origin.put(str(number), b"new", headers)

        assert node.get(f"/m/{number}").body == (b"old" if reused else b"new"), headers
        assert len(origin.requests) == (1 if reused else 2), headers


@pytest.mark.parametrize(
    ("headers", "ttl"), [({}, "1s"), ({"Cache-Control": "max-age=1"}, "1h")], ids=["ttl", "max-age"]
)
def test_an_object_expires(origin, start_node, headers, ttl):
    node = start_node(origin, ttl=ttl)
    origin.put("a", b"old", headers)
    assert node.get("/m/a").body == b"old"
    origin.put("a", b"new", headers)

    wait_until(lambda: node.get("/m/a").body == b"new", timeout=20)


def test_age_includes_the_time_spent_upstream(origin, node):
    origin.put("a", b"x", aged("max-age=1000", 100))
    first = node.get("/m/a")

    assert first.headers["Cache-Control"] == "max-age=1000"
    assert 100 <= int(first.headers["Age"]) < 160
    wait_until(lambda: int(node.get("/m/a").headers["Age"]) > int(first.headers["Age"]))


@pytest.mark.parametrize("validators", ["etag", "date"])
def test_revalidation_keeps_the_stored_bytes(start_origin, start_node, validators):
    origin = start_origin(validators=validators)
    node = start_node(origin)
    data = origin.put("a", content(BLOCK + MIB), {"Cache-Control": "no-cache"})
    first = node.get("/m/a")
    origin.reset_counts()

    again = node.get("/m/a")

    assert first.body == again.body == data
    assert again.headers["ETag"] == first.headers["ETag"]
    # Without an ETag the look-up is repeated: If-Modified-Since would miss a rollback.
    expected = (304, 0) if validators == "etag" else (206, 64 * KIB)
    assert [(request.status, request.sent) for request in origin.requests] == [expected]


def test_a_rollback_to_an_older_date_is_a_change(start_nginx, start_node):
    nginx = start_nginx(directives="etag off; if_modified_since before;")
    node = start_node(nginx, ttl="0s")

    for age in (1000, 2000):
        data = nginx.put("a", content(MIB, age), age)
        assert node.get("/m/a").body == data


def test_a_304_renews_freshness_and_headers(origin, node):
    origin.put("a", b"x", aged("max-age=50"))
    node.get("/m/a")
    origin.objects["a"].headers = {"Cache-Control": "max-age=1000"}

    renewed = node.get("/m/a")

    assert renewed.headers["Cache-Control"] == "max-age=1000"
    assert int(renewed.headers["Age"]) < 100
    assert node.get("/m/a").body == b"x"
    assert [request.status for request in origin.requests] == [206, 304]


def test_a_bare_304_keeps_the_stored_rules(origin, node):
    origin.put("a", b"x", {"Cache-Control": "no-cache", "Content-Type": "text/x-kept"})
    node.get("/m/a")
    origin.hook = lambda exchange: exchange.respond(304)

    replies = [node.get("/m/a") for _ in range(2)]

    assert [(r.body, r.headers["Content-Type"]) for r in replies] == [(b"x", "text/x-kept")] * 2
    assert len(origin.requests) == 3


@pytest.mark.parametrize("directive", ["no-cache", "max-age=0", "max-age=50"])
def test_a_client_can_demand_revalidation(origin, node, directive):
    origin.put("a", b"old", aged("max-age=1000"))
    node.get("/m/a")
    origin.put("a", b"new")

    assert node.get("/m/a").body == b"old"
    assert node.get("/m/a", {"Cache-Control": directive}).body == b"new"
    assert node.get("/m/a").body == b"new"


@pytest.mark.parametrize("directive", ["no-store", "private"])
@pytest.mark.parametrize("size", [1000, 2 * BLOCK + 1])
def test_what_must_not_be_stored_is_not(origin, node, directive, size):
    data = origin.put("a", content(size), {"Cache-Control": directive})

    for copies in (1, 2):
        assert node.get("/m/a").body == data
        assert origin.body_bytes >= copies * size
    node.settle()
    assert node.metric("disk_written_bytes_total") == 0
    origin.hook = lambda exchange: exchange.respond(500)
    node.restart(origin_retries=0)
    assert node.get("/m/a").status == 502


def test_stale_while_revalidate_answers_before_the_origin_does(origin, node):
    origin.put("a", b"old", aged("max-age=50, stale-while-revalidate=1000"))
    node.get("/m/a")
    origin.put("a", b"new")
    gate = origin.hold()

    assert [node.get("/m/a").body for _ in range(5)] == [b"old"] * 5
    gate.await_arrivals()
    gate.open()

    wait_until(lambda: node.get("/m/a").body == b"new")
    assert len(origin.requests) == 2


def test_stale_while_revalidate_has_an_end(origin, node):
    origin.put("a", b"old", aged("max-age=50, stale-while-revalidate=10"))
    node.get("/m/a")
    origin.put("a", b"new")

    assert node.get("/m/a").body == b"new"


SERVED_ON_ERROR = [
    ("max-age=50", True),
    ("max-age=50, stale-if-error=1000", True),
    ("max-age=50, stale-if-error=10", False),
    ("max-age=50, must-revalidate", False),
    ("max-age=50, proxy-revalidate", False),
    ("s-maxage=50", False),
    ("s-maxage=50, stale-if-error=1000", True),
    ("no-cache", False),
]


def test_stale_if_error(origin, start_node):
    node = start_node(origin, origin_retries=0)
    for number, (cache_control, _) in enumerate(SERVED_ON_ERROR):
        origin.put(str(number), b"old", aged(cache_control))
        node.get(f"/m/{number}")
    origin.hook = lambda exchange: exchange.respond(503)

    for number, (cache_control, served) in enumerate(SERVED_ON_ERROR):
        reply = node.get(f"/m/{number}")
        assert reply.body == b"old" if served else reply.status == 502, cache_control


@pytest.mark.parametrize("outage", ["refusing", "dropping", "silent"])
def test_a_cached_object_outlives_its_origin(origin, start_node, outage):
    node = start_node(origin, origin_retries=0)
    data = origin.put("a", content(BLOCK + 1), aged("max-age=50"))
    origin.put("never-asked-for", b"x")
    assert node.get("/m/a").body == data
    if outage == "refusing":
        origin.stop()
    elif outage == "dropping":
        origin.hook = lambda exchange: exchange.drop()
    else:
        node.settle()
        node.restart(origin_stall_timeout="500ms")
        origin.hold()

    assert node.get("/m/a").body == data
    assert node.get("/m/never-asked-for").status == (504 if outage == "silent" else 502)
    assert node.get("/readyz").status == 200

    origin.hook = None
    if outage == "refusing":
        origin.start()
    origin.put("a", b"new")
    wait_until(lambda: node.get("/m/a").body == b"new")
    wait_until(lambda: node.get("/m/never-asked-for").body == b"x")


def test_the_operator_can_forbid_stale_replies(origin, start_node):
    node = start_node(origin, stale_if_error="0s", origin_retries=0)
    origin.put("a", b"old", aged("max-age=50"))
    node.get("/m/a")
    origin.stop()

    assert node.get("/m/a").status == 502


@pytest.mark.parametrize(("answer", "status"), [(404, 404), (410, 404), (403, 403)])
def test_a_withdrawn_object_is_not_served_stale(origin, start_node, answer, status):
    node = start_node(origin, origin_retries=0, negative_ttl="0s")
    origin.put("a", b"secret", aged("max-age=50"))
    node.get("/m/a")
    node.settle()
    origin.hook = lambda exchange: exchange.respond(answer)

    assert node.get("/m/a").status == status

    origin.stop()
    assert node.get("/m/a").status >= 400
    assert node.restart().get("/m/a").status >= 400


def test_a_404_is_remembered(origin, start_node):
    node = start_node(origin, negative_ttl="1h")

    replies = [future.result() for future in in_parallel(node.get, ["/m/a"] * 8)]

    assert [reply.status for reply in replies] == [404] * 8
    assert node.head("/m/a").status == 404
    assert len(origin.requests) == 1


def test_a_404_is_remembered_only_briefly(origin, start_node):
    node = start_node(origin, negative_ttl="300ms", ttl="1h")
    assert node.get("/m/a").status == 404
    origin.put("a", b"here")

    wait_until(lambda: node.get("/m/a").body == b"here", timeout=20)


def test_a_restart_does_not_renew_freshness(origin, node):
    origin.put("stale", b"old", aged("max-age=50"))
    origin.put("fresh", b"old", aged("max-age=1000"))
    for name in ("stale", "fresh"):
        node.get(f"/m/{name}")
        origin.put(name, b"new")

    node.restart()

    assert node.get("/m/stale").body == b"new"
    kept = node.get("/m/fresh")
    assert kept.body == b"old"
    assert int(kept.headers["Age"]) >= 100


def test_repointing_a_name_reuses_nothing(start_origin, start_node):
    first, second = start_origin(), start_origin()
    first.put("a", content(MIB, "first"), etag='"same"')
    data = second.put("a", content(MIB, "second"), etag='"same"')
    node = start_node(first)
    node.get("/m/a")

    assert node.restart(origin={"m": second}).get("/m/a").body == data


def test_a_directory_origin_notices_a_rewrite_that_keeps_size_and_date(tmp_path, start_node):
    path = write_file(tmp_path / "files/a", content(MIB, "old"))
    node = start_node(path.parent, ttl="0s")
    old = node.get("/m/a")
    before = path.stat()

    path.write_bytes(content(MIB, "new"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    new = node.get("/m/a")

    assert (old.body, new.body) == (content(MIB, "old"), content(MIB, "new"))
    assert new.headers["ETag"] != old.headers["ETag"]
    path.unlink()
    assert node.get("/m/a").status == 404
