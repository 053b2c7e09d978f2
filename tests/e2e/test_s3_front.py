"""Origins and releases as read-only S3 buckets. tests/interop has the real clients."""

import itertools
import re
import time
from contextlib import ExitStack
from datetime import datetime
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import pytest

from support import MIB, bearer, content, nearshard, wait_until, write_file
from support.releases import Model, operate
from support.s3_front import KEY_ID, SECRET, call, failure, list_all, presigned, signed, xml
from support.wire import Http1, Http2, request

KEYS = [
    *("a-b", "a.b/c", "a/b", "a/b c+d%20&<x>.bin", "a/c/d/e", "a/c/f", "a0", "ab/c"),
    *("line\nbreak", "z/\x01", "é/模型"),
]
TOKEN = "t" * 32


@pytest.fixture
def folder(tmp_path):
    for key in KEYS:
        write_file(tmp_path / "files" / key, key.encode())
    return tmp_path / "files"


@pytest.fixture
def key_file(tmp_path):
    return write_file(tmp_path / "keys", f"# readers\r\n{KEY_ID}:{SECRET}\r\n".encode())


def expected(keys, prefix="", delimiter="", after=""):
    def entry(key):
        head, found, _ = key[len(prefix) :].partition(delimiter or "\0")
        return prefix + head + found

    entries = {entry(key) for key in keys if key.startswith(prefix)}
    return sorted((name for name in entries if name.encode() > after.encode()), key=str.encode)


def assert_listing_matches_heads(node, bucket):
    listed = list_all(node, bucket)
    assert listed
    for key, fields in listed.items():
        headers = call(node, f"/{bucket}/{quote(key)}", "HEAD").headers
        assert (fields["ETag"], fields["Size"]) == (headers["ETag"], headers["Content-Length"])
        assert not re.fullmatch(r'"[0-9a-f]{32}"', fields["ETag"]), "it would pass for an MD5"
        modified = datetime.fromisoformat(fields["LastModified"])
        assert modified == parsedate_to_datetime(headers["Last-Modified"])
        assert 0 < modified.timestamp() <= time.time()


def test_a_directory_lists_as_s3_does(start_node, folder, tmp_path):
    (folder / "outside").symlink_to(write_file(tmp_path / "secret", b"secret"))
    (folder / "link").symlink_to("a/b")
    write_file(folder / "future", b"from the future", age=-86400)
    keys = [*KEYS, "link", "future"]
    node = start_node(folder)

    prefixes = ("", "a", "a/", "a/b", "a/c/", "a0/", "none/", "/", "a//", "../", "é")
    for prefix, delimiter in itertools.product(prefixes, ("", "/", "b", "c/")):
        for version, size in ((1, 2), (2, 1), (2, 5000)):
            found = list_all(node, "m", version, prefix=prefix, delimiter=delimiter, max_keys=size)
            assert list(found) == expected(keys, prefix, delimiter), (prefix, delimiter, size)
    for after, delimiter in itertools.product(("a", "a/", "a/c/d", "zz"), ("", "/")):
        wanted = expected(keys, "", delimiter, after)
        assert list(list_all(node, "m", start_after=after, delimiter=delimiter)) == wanted
        assert list(list_all(node, "m", 1, marker=after, delimiter=delimiter)) == wanted

    assert_listing_matches_heads(node, "m")
    operate(node, "purge", "m/a/")
    assert_listing_matches_heads(node, "m")
    plain = xml(node.get("/m/?prefix=a/b+")).findtext("{*}Contents/{*}Key")
    assert plain == "a/b c+d%20&<x>.bin"
    assert xml(node.get("/m?list-type=2&max-keys=0")).findtext("{*}KeyCount") == "0"
    for bad in ("max-keys=-1", "list-type=2&continuation-token=x", "encoding-type=x", "prefix=%"):
        assert failure(node.get(f"/m?{bad}")) == (400, "InvalidArgument")


def test_buckets_parts_and_refusals(start_node, folder, origin):
    data = content(1000)
    write_file(folder / "data", data)
    write_file(folder / "empty", b"")
    node = start_node({"m": folder, "web": origin}, max_body_size="64KiB")

    assert [name.text for name in xml(node.get("/")).iterfind(".//{*}Name")] == [
        *("m", "web", "releases")
    ]
    for bucket in ("/m", "/web/", "/releases"):
        assert node.head(bucket).headers["x-amz-bucket-region"] == "us-east-1"
        assert xml(node.get(f"{bucket}?location")).tag.endswith("LocationConstraint")
    assert node.head("/none").status == 404
    assert failure(node.get("/none?list-type=2")) == (404, "NoSuchBucket")
    for target in ("/web", "/m?versions", "/m/data?acl", "/m/data?versionId=7"):
        assert failure(node.get(target)) == (501, "NotImplemented")
    assert failure(call(node, "/m/a/")) == failure(call(node, "/m/a")) == (404, "NoSuchKey")

    assert node.get("/m/data?versionId=null&x-id=GetObject&other=%").body == data
    part = node.get("/m/data?partNumber=1")
    assert (part.status, part.headers["Content-Range"], part.body) == (
        206,
        "bytes 0-999/1000",
        data,
    )
    assert node.get("/m/empty?partNumber=1").status == 200
    assert failure(node.get("/m/data?partNumber=2")) == (416, "InvalidPartNumber")
    assert failure(node.get("/m/data?partNumber=1", span=(0, 1))) == (400, "InvalidRequest")
    tail = call(node, "/m/data", "HEAD", {"range": "bytes=-10"})
    assert (tail.status, tail.headers["Content-Range"]) == (206, "bytes 990-999/1000")
    assert tail.headers["Content-Length"] == "10"
    assert node.head("/m/data", {"Range": "bytes=-10"}).status == 200

    refusals = [
        node.request("DELETE", "/m/data"),
        node.request("PUT", "/new"),
        node.post("/m/data?uploads", b""),
        node.request("PUT", "/m/data", body=content(8 * MIB)),
    ]
    for length in (f"Content-Length: {5 << 30}", "Transfer-Encoding: chunked"):
        with Http1(node.url) as client:
            client.send(request("/m/data", length, "Expect: 100-continue", method="PUT"))
            refusals.append(client.reply())
    for reply in refusals:
        assert failure(reply) == (405, "MethodNotAllowed")
        assert "read-only" in reply.text
    with Http2(node.url) as client:
        upload = client.start("/m/data", {"content-length": str(5 << 30)}, "PUT", end=False)
        assert b"read-only" in client.finish(upload).body
        assert client.get("/m/data").body == data


def test_a_directory_keeps_its_secrets_but_not_a_models_hidden_files(start_node, tmp_path):
    served = [".environment", ".gitattributes", "a.env", "a/.metadata", "a/git/config"]
    withheld = [".env", ".git/config", "a/.ENV.local", "a/.cache/b/c", "a/.netrc", "lost+found/1"]
    root = tmp_path / ".cache/models"
    for name in served + withheld:
        write_file(root / name, name.encode())
    (root / "named").symlink_to("a/.cache/b")
    node = start_node(root)

    assert list(list_all(node, "m")) == [*served, "named/c"]
    assert list(list_all(node, "m", prefix="a/", delimiter="/")) == ["a/.metadata", "a/git/"]
    assert list(list_all(node, "m", prefix=".git/")) == []
    for name in served:
        assert node.get(f"/m/{name}").text == name
    for name in [*withheld, "%2Egit/config", ".git/absent"]:
        reply = node.get(f"/m/{name}")
        assert (reply.status, "hidden folders" in reply.text) == (404, True), name


def test_stalled_listings_hold_up_no_loop_no_other_origin_and_no_stop(start_node, origin, folder):
    origins = {"m": folder, "slow": "s3://bucket"}
    node = start_node(
        origins, s3_endpoint=origin, origin_stall_timeout="1h", workers=1, shutdown_timeout="10ms"
    )
    origin.hold()
    with ExitStack() as clients:
        for _ in range(12):
            clients.enter_context(Http1(node.url)).send(request("/slow?list-type=2"))
        wait_until(lambda: len(origin.requests) == 8)
        assert node.get("/m/a0").body == b"a0"
        assert list(list_all(node, "m")) == expected(KEYS)
        node.stop()


def test_an_etag_from_a_listing_is_good_at_once(start_node, folder):
    node = start_node(folder, ttl="1h")
    old = node.get("/m/a0").headers["ETag"]
    write_file(folder / "a0", b"newer")
    etag = list_all(node, "m", prefix="a0")["a0"]["ETag"]

    assert call(node, "/m/a0", extra={"if-match": etag}).body == b"newer"
    assert failure(call(node, "/m/a0", extra={"if-match": old})) == (412, "PreconditionFailed")


def test_a_protected_origin_verifies_signatures(start_node, folder, key_file, tmp_path):
    profile = "[default]\nregion = x\naws_secret_access_key={}\naws_access_key_id = OTHER\n"
    other = ("OTHER", "o" * 20)
    node = start_node(
        {"m": folder, "other": folder, "open": folder},
        env={"KEYS": profile.format(other[1])},
        origin_client_s3_key_file={"m": key_file},
        origin_client_s3_key_env={"other": "KEYS"},
        origin_client_token_file={"other": write_file(tmp_path / "token", TOKEN.encode())},
        access_log=tmp_path / "access.log",
    )
    path = "/m/" + quote(KEYS[3])

    reply = call(node, path, extra={"range": "bytes=0-2"})
    assert (reply.body, reply.headers["Cache-Control"]) == (b"a/b", "private")
    assert list(list_all(node, "m", max_keys=4)) == expected(KEYS)
    assert call(node, "/other/a0", key=other).body == node.get("/other/a0", bearer(TOKEN)).body
    assert call(node, "/open/a0", key=("any", "thing"), age=9999).body == b"a0"
    link = presigned(node, path, response_content_disposition="attachment; filename=x")
    assert node.get(link).headers["Content-Disposition"] == "attachment; filename=x"
    unchanged = node.get("/open/a0?response-content-type=text/html")
    assert unchanged.headers["Content-Type"] == "application/octet-stream"

    def buckets(reply):
        return [name.text for name in xml(reply).iterfind(".//{*}Name")]

    assert buckets(node.get("/")) == ["open", "releases"]
    assert buckets(call(node, "/")) == ["m", "open", "releases"]
    assert buckets(node.get("/", bearer(TOKEN))) == ["other", "open", "releases"]
    assert node.metric("denials_total") == 0

    widened = signed(node, path, extra={"range": "bytes=0-2"}) | {"range": "bytes=0-"}
    refusals = [
        (node.get(path), 403, "AccessDenied"),
        (node.get("/m?list-type=2"), 403, "AccessDenied"),
        (node.get("/m?location"), 403, "AccessDenied"),
        (call(node, path, key=other), 403, "InvalidAccessKeyId"),
        (call(node, path, key=(KEY_ID, "wrong")), 403, "SignatureDoesNotMatch"),
        (node.get("/m/a0", signed(node, path)), 403, "SignatureDoesNotMatch"),
        (node.get(path, widened), 403, "SignatureDoesNotMatch"),
        (node.get(link.replace("filename", "name")), 403, "SignatureDoesNotMatch"),
        (call(node, path, age=1000), 403, "RequestTimeTooSkewed"),
        (node.get(presigned(node, path, age=120)), 403, "AccessDenied"),
        (node.get(presigned(node, path, lifetime=10**6)), 400, "AuthorizationQueryParametersError"),
        (node.get(path, {"Authorization": f"AWS {KEY_ID}:old"}), 400, "InvalidRequest"),
    ]
    assert [failure(reply) for reply, *_ in refusals] == [tuple(rest) for _, *rest in refusals]
    assert node.metric("denials_total") == len(refusals)
    assert call(node, "/v1/rows/m/a0", "POST").status == 403
    log = wait_until(lambda: "/v1/rows" in (text := (tmp_path / "access.log").read_text()) and text)
    assert link[-64:] not in log
    assert SECRET not in log + node.log


def test_bad_keys_are_named_and_not_repeated(folder, tmp_path):
    secret = "s" * 20
    for text, cause in (
        (secret, "write ID:SECRET"),
        (f"[a]\naws_access_key_id=A\n[b]\naws_secret_access_key={secret}", "write ID:SECRET"),
        ("A:short", "a secret has 16"),
        (f"A/B:{secret}", "an id has"),
        (f"A:{secret}\nA:{secret}2", "key 2: this id was given before"),
    ):
        keys = write_file(tmp_path / "keys", text.encode())
        flags = ["--origin", f"m={folder}", "--origin-client-s3-key-file", keys]
        said = nearshard("check-config", *flags, status=2).stderr
        assert cause in said
        assert secret not in said


def test_releases_are_a_bucket(start_node, origin, folder, key_file):
    node = start_node(
        {"m": origin, "closed": folder}, origin_client_s3_key_file={"closed": key_file}
    )
    models = [Model(name).put(origin).warm(node) for name in ("v1", "v1-b")]
    operate(node, "alias", "prod", "v1")
    operate(node, "warm", "closed/a/", "--release", "hidden")
    keys = [f"{name}/{path}" for name in ("v1", "v1-b", "prod") for path in models[0].files]
    keys += [f"hidden/{key[2:]}" for key in KEYS if key.startswith("a/")]

    prefixes = ("", "v1", "v1/", "prod/model-", "hidden/", "none/")
    for prefix, delimiter in itertools.product(prefixes, ("", "/", "-")):
        found = list_all(node, "releases", prefix=prefix, delimiter=delimiter, max_keys=2)
        assert list(found) == expected(keys, prefix, delimiter), (prefix, delimiter)
    assert_listing_matches_heads(node, "releases")

    assert "prod/" in (anonymous := node.get("/releases").text)
    assert "hidden" not in anonymous
    assert failure(node.get("/releases?prefix=hidden/")) == (403, "AccessDenied")
    assert node.head("/releases/prod/config%20file.json").headers["Last-Modified"] is None
    operate(node, "alias", "prod", "v1-b")
    switched, direct = (list_all(node, "releases", prefix=name) for name in ("prod/", "v1-b/"))
    assert [f["ETag"] for f in switched.values()] == [f["ETag"] for f in direct.values()]


def test_a_hubs_release_shows_its_files_only_by_name(start_node, hub):
    hub.create("org/model", {"config.json": b"{}"})
    node = start_node({"hf": "hf://"}, hf_endpoint=hub, env={"HF_TOKEN": ""})
    operate(node, "warm", "hf/org/model", "--release", "v1")

    assert list(list_all(node, "releases", delimiter="/")) == ["v1/"]
    assert list(list_all(node, "releases")) == []
    assert list(list_all(node, "releases", prefix="v1/")) == ["v1/config.json"]
    ((key, fields),) = list_all(node, "hf", prefix="org/model/resolve/main/").items()
    headers = call(node, f"/hf/{key}", "HEAD").headers
    assert fields["ETag"] == headers["ETag"]
    modified = datetime.fromisoformat(fields["LastModified"])
    assert modified == parsedate_to_datetime(headers["Last-Modified"])
