"""s3:// origins and the loader, against a scripted store and scripted issuers of credentials."""

import shutil

import pytest

from support import BLOCK, KIB, assert_download, content, nearshard, wait_until
from support.process import reserve_port
from support.releases import await_state, operate
from support.s3_store import KEYS, Issuer, Store, query_of, refuse, signer_of
from support.warming import refusal, warm

DATA = content(100 * KIB)


@pytest.fixture
def store(origin):
    store = Store(origin)
    store.put("pre/file", DATA)
    return store


@pytest.fixture
def issuer(servers, store):
    issuer = Issuer()
    servers.cleanup.callback(issuer.close)
    store.admits = lambda key: key in issuer.issued
    return issuer


@pytest.fixture
def start(start_node, store):
    def start(env=KEYS, **settings):
        return start_node("s3://bucket/pre/", env=env, s3_endpoint=store.url, **settings)

    return start


def load(store, location, *arguments, env=KEYS, **options):
    return nearshard("load", location, "--s3-endpoint", store.url, *arguments, env=env, **options)


def fail_first(store, count, *refusal_arguments):
    def fault(exchange):
        if len(store.origin.requests) <= count:
            refuse(exchange, *refusal_arguments)

    store.origin.reset_counts()
    store.fault = fault


def test_the_region_and_the_time_are_learned_once(store, start, tmp_path):
    store.region, store.clock_offset = "eu-west-3", 7200
    node = start()
    assert_download(node, "/m/file", DATA)
    assert [it.status for it in store.origin.requests] == [301, 403, 206, 206]
    assert "the bucket is in the region eu-west-3, not us-east-1" in node.log
    assert "s behind the store's" in node.log

    store.region, store.clock_offset = "ap-south-1", -7200
    assert "<Key>file</Key>" in node.get("/m?list-type=2").text
    load(store, "s3://bucket/pre/file", "-o", tmp_path / "out")
    assert (tmp_path / "out/file").read_bytes() == DATA


def test_refusals_name_their_cause(store, start):
    node = start(origin_retries=1)
    assert node.get("/m/absent").status == 404
    for arguments, status, cause in [
        ((404, "NoSuchBucket"), 502, "NoSuchBucket: check the bucket"),
        ((403, "AccessDenied"), 403, "AccessDenied: Said AccessDenied."),
        ((403, "InvalidObjectState"), 403, "InvalidObjectState"),
        ((403, "SignatureDoesNotMatch"), 502, "check the credentials from the environment"),
        ((403, "RequestTimeTooSkewed"), 502, "clock differs too much"),
        ((301, "PermanentRedirect", {"x-amz-bucket-region": "x-1"}), 502, "region x-1; give its"),
        ((301, "PermanentRedirect", {"x-amz-bucket-region": "a.b/"}), 502, "has no Location"),
        ((503, "SlowDown"), 502, "503 SlowDown"),
    ]:
        fail_first(store, 100, *arguments)
        reply = node.get("/m/file")
        assert (reply.status, cause in reply.text) == (status, True), reply.text
        assert len(store.origin.requests) <= 2
        done = load(store, "s3://bucket/pre/a.gguf", "--measure", "--retries", 0, status=1)
        assert cause in done.stderr or "usable Location" in done.stderr


def test_slow_down_is_waited_out(store, start, tmp_path):
    node = start()
    fail_first(store, 2, 503, "SlowDown")
    assert_download(node, "/m/file", DATA)
    fail_first(store, 2, 503, "SlowDown")
    assert "<Key>file</Key>" in node.get("/m?list-type=2").text
    fail_first(store, 2, 503, "SlowDown")
    load(store, "s3://bucket/pre/", "-o", tmp_path / "out")
    assert (tmp_path / "out/file").read_bytes() == DATA


def test_a_signature_goes_to_the_store_alone(store, start, start_origin, tmp_path):
    mirror, elsewhere = start_origin(), start_origin()
    elsewhere.put("there", DATA)
    store.fault = lambda exchange: exchange.redirect(elsewhere.url + "/there", 307)
    env = KEYS | {"AWS_SESSION_TOKEN": "hush-token", "NEARSHARD_TOKEN": "hush-bearer"}
    assert_download(start(env, origin_mirror=mirror.url), "/m/file", DATA)
    load(store, "s3://bucket/pre/file", "-o", tmp_path / "out", env=env)
    assert {it.name for it in mirror.requests} == {"file"}
    for exchange in mirror.requests + elsewhere.requests:
        assert "hush" not in str(exchange.headers)
        assert not exchange.headers["Authorization"]
    for exchange in store.origin.requests:
        assert exchange.headers["X-Amz-Security-Token"] == "hush-token"
        assert "hush-bearer" not in str(exchange.headers)


def test_a_private_authority_holds_for_listings_too(
    start_origin, start_node, certificates, tmp_path
):
    store = Store(start_origin(tls=certificates))
    store.put("file", DATA)
    node = start_node(
        "s3://bucket", env=KEYS, s3_endpoint=store.url, origin_ca_file=certificates.ca
    )
    warm(node, "m/")
    assert "certificate" in load(store, "s3://bucket", "-o", tmp_path / "out", status=1).stderr
    load(store, "s3://bucket", "-o", tmp_path / "out", "--ca-file", certificates.ca)
    assert (tmp_path / "out/file").read_bytes() == DATA


def test_unsigned_requests(store, start):
    without_keys, anonymous = start({}), start(origin_s3_anonymous="yes")
    assert "no AWS credentials were found" in without_keys.get("/m/file").text
    assert "set to go unsigned" in anonymous.get("/m/file").text
    store.admits = lambda key: key is None
    assert_download(without_keys, "/m/file", DATA)
    assert_download(anonymous, "/m/file", DATA)


def test_a_profile_is_read_again_when_its_keys_are_refused(store, start, tmp_path):
    def save(key):
        text = f"\ufeff[work]\r\naws_access_key_id = {key}\r\naws_secret_access_key=hush-secret\r\n"
        (tmp_path / "credentials").write_text(text)

    save("FIRST")
    (tmp_path / "config").write_text("[profile work]\nregion = eu-north-1\n")
    files = {
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials"),
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
    }
    store.region, store.admits = "eu-north-1", lambda key: key == "FIRST"
    node = start(KEYS | files, origin_s3_profile="work")
    assert_download(node, "/m/file", DATA)
    assert {signer_of(it) for it in store.origin.requests} == {("FIRST", "eu-north-1")}

    save("SECOND")
    store.admits = lambda key: key == "SECOND"
    assert_download(node, "/m/other", store.put("pre/other", DATA))

    env = files | {"AWS_PROFILE": "wrok"}
    assert (
        "no profile 'wrok'" in load(store, "s3://bucket/a", "--measure", env=env, status=1).stderr
    )


def test_keys_outlast_their_file_while_the_store_takes_them(store, start, tmp_path):
    path = tmp_path / "credentials"
    path.write_text("[default]\naws_access_key_id=KEY\naws_secret_access_key=hush-secret\n")
    node = start({"AWS_SHARED_CREDENTIALS_FILE": str(path)})
    assert node.head("/m/file").status == 200
    path.unlink()
    fail_first(store, 1, 400, "ExpiredToken")
    assert_download(node, "/m/other", store.put("pre/other", DATA))
    wait_until(lambda: "the shared credentials file are gone" in node.log)


def test_clients_learn_no_file_profile_or_account(store, start, tmp_path):
    token = str(tmp_path / "private-token")
    for env, detail in [
        ({"AWS_PROFILE": "private-profile"}, "private-profile"),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ENDPOINT_URL_STS": store.url}, token),
    ]:
        node = start(env)
        for reply in (node.get("/m/file"), node.get("/m?list-type=2")):
            assert (reply.status, "its log says why" in reply.text) == (502, True)
            assert "private-" not in reply.text
        wait_until(lambda node=node, detail=detail: detail in node.log)

    body = b"<Error><Code>AccessDenied</Code><Message>User: arn:aws:iam::7:user/x</Message></Error>"
    store.fault = lambda exchange: exchange.respond(403, body=body)
    reply = start().get("/m/file")
    assert (reply.status, "arn:" in reply.text) == (403, False)
    assert "arn:aws" in load(store, "s3://bucket/pre/a.gguf", "--measure", status=1).stderr


def test_an_endpoint_meant_for_clients_is_named(start_node):
    address = f"127.0.0.1:{reserve_port()}"
    env = KEYS | {"AWS_ENDPOINT_URL": f"http://{address}"}
    node = start_node("s3://bucket", env=env, listen=address)
    assert f"the S3 endpoint is http://{address}" in node.log
    for reply in (node.get("/m/file"), node.get("/m?list-type=2")):
        assert (reply.status, "$AWS_ENDPOINT_URL" in reply.text) == (508, True), reply.text


@pytest.mark.parametrize("kind", ["web identity", "container", "instance"])
def test_issued_credentials_are_used_and_replaced(store, issuer, start, kind, tmp_path):
    env = issuer.environment(kind, tmp_path / "token")
    node = start(env, origin_s3_instance_metadata="yes", log_level="debug")
    assert_download(node, "/m/file", DATA)
    assert store.origin.requests[0].headers["X-Amz-Security-Token"] == "hush-ISSUED1"

    issuer.issued.clear()
    issuer.proof = "hush-rotated"
    issuer.environment(kind, tmp_path / "token")
    assert_download(node, "/m/other", store.put("pre/other", DATA))
    assert issuer.issued == ["ISSUED2"]
    load(store, "s3://bucket/pre/", "-o", tmp_path / "out", "--s3-instance-metadata", env=env)
    assert issuer.issued == ["ISSUED2", "ISSUED3"]
    assert "hush" not in node.log


def test_renewal_comes_before_expiry_and_holds_nothing_up(store, issuer, start, tmp_path):
    issuer.lifetime = 2
    node = start(issuer.environment("container", tmp_path / "token"))
    wait_until(lambda: issuer.issued, "the first credentials")
    issuer.gate, issuer.lifetime = store.origin.gate(), 3600
    wait_until(lambda: issuer.gate.arrivals, "a renewal that no request caused")
    assert_download(node, "/m/file", DATA)
    old = issuer.issued[-1]
    issuer.gate.open()

    def signs_with_a_new_key():
        node.get(f"/m/absent{len(store.origin.requests)}")
        return signer_of(store.origin.requests[-1])[0] != old

    wait_until(signs_with_a_new_key)
    assert 400 not in {it.status for it in store.origin.requests}


def test_an_issuer_that_refuses_is_named_and_asked_again(store, issuer, start, tmp_path):
    env = issuer.environment("web identity", tmp_path / "token")
    issuer.proof = "hush-other"
    node = start(env)
    reply = node.get("/m/file")
    assert reply.status == 502
    wait_until(lambda: "the web identity: STS: it answered 400 InvalidIdentityToken" in node.log)
    assert not store.origin.requests
    assert "hush" not in reply.text + node.log
    issuer.environment("web identity", tmp_path / "token")
    wait_until(lambda: node.get("/m/file").status == 200, "credentials")


def test_instance_metadata_is_asked_only_on_request(store, issuer, start, tmp_path):
    env = issuer.environment("instance", tmp_path / "token")
    assert start(env).get("/m/file").status == 403
    env["AWS_EC2_METADATA_DISABLED"] = "true"
    done = load(store, "s3://bucket/a", "--measure", "--s3-instance-metadata", env=env, status=1)
    assert "AWS_EC2_METADATA_DISABLED is true" in done.stderr
    assert not issuer.paths


def test_a_release_is_repaired_from_its_version(store, start):
    old = store.put("pre/weights", content(BLOCK + KIB, 1), version="v/1+")
    node = start(ttl=0)
    warm(node, "m/weights", "--release", "first")
    assert not any("versionId" in it.target for it in store.origin.requests)
    new = store.put("pre/weights", content(BLOCK + KIB, 2), version="v2")

    def lose_the_bytes():
        node.stop()
        shutil.rmtree(node.disk / "segments")
        node.start()

    lose_the_bytes()
    assert_download(node, "/releases/first/weights", old)
    assert_download(node, "/m/weights", new)
    await_state(node, "first")

    store.fault = lambda it: "versionId" in query_of(it) and refuse(it, 403, "AccessDenied")
    lose_the_bytes()
    await_state(node, "first", "degraded")
    wait_until(
        lambda: "s3:GetObjectVersion" in node.log + operate(node, "release", "show", "first").stdout
    )


def test_members_share_a_versions_id(store, start_cluster):
    old = store.put("pre/weights", content(3 * BLOCK), version="v1")
    settings = {"env": KEYS, "s3_endpoint": store.url, "read_ahead": 0}
    nodes = list(start_cluster("s3://bucket/pre", 2, **settings))
    assert all(node.head("/m/weights").status == 200 for node in nodes)
    store.put("pre/weights", b"new", version="v2")
    for node in nodes:
        assert_download(node, "/m/weights", old)


def test_listings_go_through_short_and_empty_pages(store, start, tmp_path):
    store.page_size = 2
    files = {
        name: store.put(f"pre/d/{name}", name.encode()) for name in ("a b", "a+b", "e/%20", "z")
    }
    for name in ("d/", "d/e/"):
        store.put(f"pre/{name}", b"")
    node = start(origin_retries=0)
    warm(node, "m/d/", "--release", "all")
    assert node.get("/releases/all/e/%2520").body == files["e/%20"]

    store.put("pre/d/../../escape", b"x")
    assert "m/d/../../escape is left out" in warm(node, "m/d/").stderr
    load(store, "s3://bucket/pre/d", "-o", tmp_path / "out")
    found = {str(it.relative_to(tmp_path / "out")): it for it in (tmp_path / "out").rglob("*")}
    assert {name: it.read_bytes() for name, it in found.items() if it.is_file()} == files

    stuck = b"<IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>"
    for body, cause in [
        (b"<ListBucketResult>%b</ListBucketResult>" % stuck, "the same page again"),
        (b"<html></html>", "check the endpoint"),
    ]:
        store.fault = lambda exchange, body=body: exchange.respond(200, body=body)
        assert cause in refusal(node, "m/d/")


def test_the_loader_needs_no_right_to_list(store, tmp_path):
    def deny(exchange):
        if exchange.status == 404 or "list-type" in exchange.target:
            refuse(exchange, 403, "AccessDenied")

    store.fault = deny
    store.put("pre/model.safetensors", DATA)
    load(store, "s3://bucket/pre", "-o", tmp_path / "out")
    assert [it.name for it in (tmp_path / "out").iterdir()] == ["model.safetensors"]
