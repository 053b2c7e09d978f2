"""Origins as they are found: with TLS, redirects and credentials, or with less of HTTP."""

import gzip

import pytest

from support import BLOCK, KIB, MIB, Certificates, assert_download, content

LIMITED = {
    "ignores ranges": {"ranges": False},
    "refuses HEAD": {"allow_head": False},
    "compresses": {"compress": True},
    "chunks": {"chunked": True},
    "chunks and ignores ranges": {"chunked": True, "ranges": False},
    "chunks and compresses": {"chunked": True, "compress": True},
    "no validator": {"validators": "none"},
    "weak ETag": {"validators": "weak"},
    "date only": {"validators": "date"},
    "everything at once": {
        "ranges": False,
        "allow_head": False,
        "compress": True,
        "chunked": True,
        "validators": "none",
    },
}


@pytest.mark.parametrize("kind", LIMITED)
def test_a_limited_origin_is_cached_all_the_same(start_origin, start_node, kind):
    origin = start_origin(**LIMITED[kind])
    node = start_node(origin, ttl="1h")
    sizes = (0, 1000, 64 * KIB, BLOCK + 100 * KIB)
    objects = {f"/m/{size}": origin.put(str(size), content(size, size)) for size in sizes}
    etags = {}
    for path, data in objects.items():
        reply = node.get(path)
        assert (reply.status, reply.body) == (200, data)
        assert "Content-Encoding" not in reply.headers
        etags[path] = reply.headers["ETag"]
    node.settle()
    origin.reset_counts()

    for _ in ("warm", "restarted"):
        for path, data in objects.items():
            assert node.get(path).body == data
            headers = node.head(path).headers
            assert (headers["Content-Length"], headers["ETag"]) == (str(len(data)), etags[path])
        assert node.get(path, span=(BLOCK - 5, BLOCK + 5)).body == data[BLOCK - 5 : BLOCK + 5]
        node.restart()
    assert origin.requests == []


@pytest.mark.parametrize("kind", LIMITED)
def test_cold_ranges_and_changes_at_a_limited_origin(start_origin, start_node, kind):
    origin = start_origin(**LIMITED[kind])
    node = start_node(origin, ttl="0s")
    size, start = MIB + 7, MIB - 100
    etags = set()

    for seed in range(2):
        data = origin.put("a", content(size, seed))
        reply = node.get("/m/a", span=(start, size))
        # A range may be answered in full while the length is not known.
        assert (reply.status, reply.body) in ((206, data[start:]), (200, data))
        assert node.head("/m/a").headers["Content-Length"] in (str(size), None)
        assert node.get("/m/a").body == data
        etags.add(reply.headers["ETag"])

    assert len(etags) == 2


def test_a_reply_that_ends_by_closing_is_read_to_its_end(start_origin, start_node):
    origin = start_origin(ranges=False)
    data = origin.put("a", content(MIB + 1), {"Content-Length": None, "Connection": "close"})

    assert start_node(origin).get("/m/a").body == data


@pytest.mark.parametrize("chunked", [False, True])
def test_a_range_that_comes_as_200_is_not_taken_for_the_object(start_origin, start_node, chunked):
    origin = start_origin(chunked=chunked)
    origin.hook = lambda exchange: setattr(exchange, "status", 200)
    node = start_node(origin)

    for size in (1000, BLOCK + MIB):
        data = origin.put(str(size), content(size))
        assert node.get(f"/m/{size}").body == data


def test_a_compressed_file_is_not_unpacked(origin, node):
    packed = origin.put("a.gz", gzip.compress(content(MIB)), {"Content-Type": "application/gzip"})

    reply = node.get("/m/a.gz", {"Accept-Encoding": "gzip"})

    assert (reply.body, reply.headers["Content-Type"]) == (packed, "application/gzip")


@pytest.mark.parametrize(
    "directives",
    [
        "gzip on; gzip_types *; gzip_proxied any;",
        "max_ranges 0;",
        "etag off;",
        "keepalive_requests 1;",
    ],
)
def test_nginx_in_other_moods(start_nginx, start_node, directives):
    nginx = start_nginx(directives=directives)
    data = nginx.put("a", content(2 * BLOCK + 1))
    node = start_node(nginx)

    assert_download(node, "/m/a", data)
    nginx.stop()
    assert_download(node, "/m/a", data)


def test_https_with_a_custom_authority(start_origin, start_node, certificates):
    origin = start_origin(tls=certificates)
    data = origin.put("a", content(2 * BLOCK + 1))

    assert start_node(origin, origin_ca_file=certificates.ca).get("/m/a").body == data


@pytest.mark.parametrize("flaw", ["unknown authority", "other name"])
def test_https_is_verified(start_origin, start_node, certificates, tmp_path, flaw):
    other = Certificates(tmp_path / "other", "DNS:elsewhere.invalid")
    origin = start_origin(tls=other if flaw == "other name" else certificates)
    origin.put("a", b"x")
    node = start_node(origin, origin_ca_file=other.ca if flaw == "other name" else None)

    reply = node.get("/m/a")

    assert reply.status == 502
    assert "certificate" in reply.text
    assert origin.requests == []


def test_extra_headers_go_with_every_request_and_the_clients_do_not(origin, start_node):
    node = start_node(origin, origin_header=["m=Authorization: Bearer s3cret", "m=X-Team: a=b"])
    data = origin.put("a", content(2 * BLOCK), {"Set-Cookie": "origin=1"})

    reply = node.get("/m/a", {"Cookie": "client=1", "Authorization": "Bearer mine"})

    assert reply.body == data
    assert "Set-Cookie" not in reply.headers
    for request in origin.requests:
        assert request.headers.get_all("Authorization") == ["Bearer s3cret"]
        assert (request.headers["X-Team"], request.headers["Cookie"]) == ("a=b", None)


def test_errors_and_logs_keep_credentials_hidden(origin, start_node):
    url = origin.url.replace("//", "//user:s3cret@")
    node = start_node(url, origin_header="m=X-Key: s3cret", origin_retries=1, log_level="debug")
    origin.hook = lambda exchange: exchange.respond(500)

    reply = node.get("/m/a")
    node.stop()

    assert reply.status == 502
    assert "s3cret" not in reply.text + node.log


def test_redirects_within_a_host_keep_the_extra_headers(origin, start_node):
    node = start_node(origin, origin_header="m=X-Key: s3cret")
    data = origin.put("real/a", content(BLOCK + 1))
    origin.hook = lambda x: x.name.isdigit() and x.redirect("real/a?signature=x%2By", int(x.name))

    for status in (301, 302, 303, 307, 308):
        assert node.get(f"/m/{status}").body == data
    assert {r.target for r in origin.requests if r.name == "real/a"} == {"/real/a?signature=x%2By"}
    assert {request.headers["X-Key"] for request in origin.requests} == {"s3cret"}


def test_redirects_to_another_host_drop_the_extra_headers(start_origin, start_node):
    store = start_origin()
    front = start_origin(redirect_to=store)
    data = store.put("a", content(2 * BLOCK + 1))
    node = start_node(front, origin_header=["m=Authorization: Bearer s3cret", "m=X-Key: s3cret"])

    assert node.get("/m/a").body == data
    assert all(request.headers["X-Key"] == "s3cret" for request in front.requests)
    assert not any("s3cret" in str(request.headers) for request in store.requests)
    assert store.body_bytes <= 1.05 * len(data)


def test_a_signed_location_that_expires_is_asked_for_again(start_origin, start_node):
    front, store = start_origin(), start_origin()
    data = store.put("a", content(3 * BLOCK))
    valid = ["first"]
    front.hook = lambda exchange: exchange.redirect(f"{store}/a?{valid[0]}")
    store.hook = lambda exchange: exchange.target.endswith(valid[0]) or exchange.respond(403)
    node = start_node(front)
    assert node.head("/m/a").status == 200

    valid[0] = "second"

    assert node.get("/m/a").body == data


def test_a_redirect_loop_ends(origin, start_node):
    origin.redirect_to = origin.url
    node = start_node(origin, origin_max_redirects=3, origin_retries=0)

    reply = node.get("/m/a")

    assert reply.status == 502
    assert "redirect" in reply.text
    assert len(origin.requests) == 4


def test_a_redirect_cannot_reach_a_local_file(origin, node, tmp_path):
    (tmp_path / "secret").write_text("hidden bytes")
    origin.hook = lambda exchange: exchange.redirect((tmp_path / "secret").as_uri())

    reply = node.get("/m/a")

    assert reply.status == 502
    assert "hidden bytes" not in reply.text
