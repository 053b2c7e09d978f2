"""Logs as JSON, and the ids that follow a read to peers and origins."""

import json
import re
import signal
import struct

import pytest
from tensor_files import array, as_safetensors

from support import BLOCK, bearer, content, in_parallel, nearshard, wait_until
from support.hub_front import NODE_TOKEN, hub_settings
from support.releases import INDEX, Model, operate
from support.s3_store import Store
from support.warming import warm_json
from support.wire import Http1, Http2

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE_ID}-b7ad6b7169203331-01"
TRACED = {"X-Request-Id": "read-1", "traceparent": PARENT, "tracestate": "a=1, b=2"}
MADE_ID = re.compile("[0-9a-f]{16}")


@pytest.fixture
def logged(tmp_path):
    return {"access_log": tmp_path / "access.log", "log_format": "json"}


def parse(data):
    """Strict about UTF-8, and splits at all that Unicode takes for the end of a line."""
    return [json.loads(line) for line in data[: data.rfind(b"\n") + 1].decode().splitlines()]


def entries(node, **wanted):
    found = parse(node.settings["access_log"].read_bytes())
    return [entry for entry in found if wanted.items() <= entry.items()]


def entry_for(node, reply):
    wanted = reply.headers["x-request-id"]
    return wait_until(lambda: entries(node, request_id=wanted), f"the line of {wanted}")[0]


def traces_at(*servers):
    requests = [exchange for server in servers for exchange in server.requests]
    return {tuple(exchange.headers[name] for name in TRACED) for exchange in requests}


def assert_all_traced(*servers):
    assert traces_at(*servers) == {tuple(TRACED.values())}


def test_a_json_line_says_what_was_asked_and_sent(start_node, origin, logged):
    origin.put("a b", b"0123456789", etag='"one"')
    node = start_node(origin, **logged)
    reply = node.get("/m/a%20b?x=1", TRACED | {"User-Agent": "test/1"}, span=(2, 6))
    entry = entry_for(node, reply)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry.pop("time"))
    assert entry.pop("client").startswith("127.0.0.1:")
    assert entry.pop("seconds") > 0
    assert entry == {
        "method": "GET",
        "target": "/m/a%20b?x=1",
        "protocol": "HTTP/1.1",
        "status": 206,
        "bytes": 4,
        "outcome": "complete",
        "cache_status": reply.headers["Cache-Status"],
        "etag": '"one"',
        "range": "bytes=2-5",
        "user_agent": "test/1",
        "request_id": "read-1",
        "trace_id": TRACE_ID,
        "object": "m/a b",
        "version": '"one"',
    }
    assert (reply.headers["traceparent"], reply.headers["tracestate"]) == (None, None)


def test_both_logs_stay_json_whatever_is_sent(start_node, origin, logged):
    origin.hook = lambda exchange: exchange.respond(500)
    node = start_node(origin, origin_retries=0, workers=1, log_level="debug", **logged)
    secrets = "X-Amz-Signature=hush&X-Amz-Credential=hush&sig=hush&to%6ben=hush&key=shown"
    with Http1(node.url) as client:
        client.send(b'GET /healthz?"\xff HTTP/1.1\r\nHost: x\r\nUser-Agent: a\t"\\\xc3\xa9')
        client.send(b"\xc2\x85\xe2\x80\xa8\xed\xa0\x80\r\n\r\n").reply()
        client.get("/healthz", "User-Agent: x" + "é" * 2000)
        assert client.get(f"/m/%0A%22%ff%e2%80%a9?{secrets}", "X-Request-Id: bad").status == 502
        refusal = client.send(b"\0\n").reply()
    node.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in node.log)
    node.stop()

    odd, long, failed, garbage = entries(node)
    assert odd["target"] == '/healthz?"\ufffd'
    assert odd["user_agent"] == 'a\t"\\é\x85\u2028' + "\ufffd" * 3
    assert long["user_agent"].endswith("...") and len(long["user_agent"]) < 2048
    assert failed["target"].partition("?")[2] == secrets.replace("hush", "****")
    assert "object" not in failed
    assert (garbage["status"], garbage["request_id"]) == (400, refusal.headers["x-request-id"])

    events = parse(node.log_path.read_bytes())
    assert len(events) == node.log.count("\n")
    assert (events[-1]["level"], events[-1]["message"]) == ("info", "stopped")
    about_it = [event for event in events if event.get("request_id") == "bad"]
    assert [event["level"] for event in about_it] == ["debug", "warn"]
    assert all('\n"\ufffd\u2029' in event["message"] for event in about_it)
    assert "hush" not in node.log


def test_a_failed_start_and_a_wrong_format_say_why(tmp_path):
    flags = ["--origin", f"m={tmp_path}", "--disk", "none", "--access-log", tmp_path / "no/log"]
    flags += ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--log-format"]
    last = parse(nearshard("serve", *flags, "json", status=None).stderr.encode())[-1]
    assert last["level"] == "error" and "no/log: No such file" in last["message"]
    assert "'xml' is not text or json" in nearshard("serve", *flags, "xml", status=2).stderr


def test_a_sane_id_is_kept_and_any_other_replaced(node):
    def answered(*ids):
        reply = client.get("/healthz", *(f"X-Request-Id: {one}" for one in ids))
        return reply.headers["x-request-id"]

    with Http1(node.url) as client:
        for sane in (
            "7",
            "f47ac10b-58cc-4372-a567-0e02b2c3d479",
            "Root=1-a_b.c:d/e+f@Z",
            "x" * 128,
        ):
            assert answered(sane) == sane
        made = [answered(bad) for bad in ("", "-", "a b", 'a"', "<b>", "é", "a\\", "x" * 129)]
        made += [answered(), answered("a", "b")]
    with Http2(node.url) as client:
        made += [client.get("/healthz").headers["x-request-id"] for _ in range(200)]
        assert client.get("/m/none", {"x-request-id": "h2"}).headers["x-request-id"] == "h2"
    assert all(map(MADE_ID.fullmatch, made))
    assert len(set(made)) == len(made)


def test_trace_context_is_passed_on_as_w3c_says(node, origin):
    def passed(parent, *states):
        origin.reset_counts()
        lines = [f"traceparent: {parent}", *(f"tracestate: {state}" for state in states)]
        client.get("/m/none", "Cache-Control: no-cache", *lines)
        ((_, *context),) = traces_at(origin)
        return context

    later = f"cc{PARENT[2:]}-more"
    members = [f"key{number:02}={'v' * 25}" for number in range(20)]
    with Http1(node.url) as client:
        assert passed(PARENT) == passed(PARENT, "") == passed(PARENT, "a=é") == [PARENT, None]
        assert passed(later, "a=1", "b=2") == [later, "a=1, b=2"]
        assert passed(PARENT, "long=" + "v" * 200, *members) == [PARENT, ",".join(members[:16])]
        for invalid in (
            PARENT[:-1],
            PARENT.upper(),
            f"{PARENT}-more",
            f"ff{PARENT[2:]}",
            f"cc{PARENT[2:]}.more",
            PARENT.replace(TRACE_ID, "0" * 32),
            PARENT.replace("b7ad6b7169203331", "0" * 16),
            f"{PARENT}\r\ntraceparent: {PARENT}",
        ):
            assert passed(invalid, "a=1") == [None, None], invalid


@pytest.mark.parametrize("ranges", [True, False])
def test_every_request_of_a_download_carries_its_ids(start_node, start_origin, ranges):
    store = start_origin(ranges=ranges)
    origin = start_origin()
    origin.hook = lambda exchange: exchange.redirect(store.url + exchange.target)
    data = store.put("a", content(2 * BLOCK + 1))
    assert start_node(origin).get("/m/a", TRACED).body == data
    assert_all_traced(origin, store)


def test_s3_reads_and_listings_carry_them_unsigned(start_node, origin):
    store = Store(origin)
    data = store.put("a", content(BLOCK))
    keys = {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": "secret"}
    node = start_node("s3://bucket/", env=keys, s3_endpoint=store.url)
    assert node.get("/m/a", TRACED).body == data
    assert b"<Key>a</Key>" in node.get("/m?list-type=2", TRACED).body
    assert_all_traced(origin)
    for exchange in origin.requests:
        assert not re.search("request-id|trace", exchange.headers["Authorization"])


def test_all_that_a_hub_is_asked_carries_them(start_node, hub):
    data = content(BLOCK)
    hub.tokens.add("hf_reader")
    hub.create("a/b", {"w.safetensors": data}, access="gated", readers=["hf_reader", NODE_TOKEN])
    node = start_node(**hub_settings(hub))
    assert node.get("/hf/a/b/resolve/main/w.safetensors", TRACED | bearer("hf_reader")).body == data
    assert hub.calls("auth-check") and hub.cdn.requests
    assert_all_traced(hub, hub.cdn)


def test_a_shared_fetch_carries_the_id_of_its_first_reader(start_node, origin):
    origin.put("a", content(BLOCK))
    node = start_node(origin, origin_retries=0)
    node.head("/m/a")
    origin.reset_counts()
    gate = origin.gate()

    def fail(exchange):
        gate.wait()
        exchange.respond(500)

    def read(headers):
        return node.get("/m/a", headers, span=(BLOCK // 2, BLOCK))

    origin.hook = fail
    (first,) = in_parallel(read, [TRACED])
    gate.await_arrivals()
    (second,) = in_parallel(read, [{"X-Request-Id": "read-2"}])
    wait_until(lambda: node.metric("lookups_total", result="fresh") == 2)
    # Each worker answers these only once it has finished what it was doing.
    node.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in node.log)
    gate.open()
    ids = [future.result().headers["X-Request-Id"] for future in (first, second)]
    assert ids == ["read-1", "read-2"]
    assert_all_traced(origin)
    assert re.search(
        rf"(?m) warn 502 for /m/a: .* request_id=read-1 trace_id={TRACE_ID}$", node.log
    )
    assert re.search(r"(?m) warn 502 for /m/a: .* request_id=read-2$", node.log)


def test_ids_follow_reads_and_jobs_through_a_cluster(make_cluster, origin, tmp_path):
    cluster = make_cluster(origin, 3, log_format="json", replicas=2)
    for number, node in enumerate(cluster):
        node.settings["access_log"] = tmp_path / f"access-{number}.log"
    cluster.start()

    def peer_lines(node):
        return [line for line in entries(node) if re.search("look-up|read|pull", line["target"])]

    data = origin.put("a", content(4 * BLOCK))
    origin.put("t.safetensors", as_safetensors({"t": array((4096, 512))}))
    # The first block has owners besides this node, whichever they are.
    assert cluster[0].get("/m/a", TRACED).body == data
    ids = struct.pack("<2Q", 7, 4095)
    assert cluster[1].post("/v1/rows/m/t.safetensors", ids, TRACED).status == 200
    origin.put("b", data)
    job = warm_json(cluster[2], "m/b", "--release", "one")["id"]
    wait_until(lambda: any("read" in line["target"] for n in cluster for line in peer_lines(n)))

    for exchange in list(origin.requests):
        expected = f"job-{job}" if exchange.name == "b" else "read-1"
        assert exchange.headers["X-Request-Id"] == expected
    for line in (line for node in cluster for line in peer_lines(node) if "object" in line):
        expected = (f"job-{job}", None) if line["object"] == "m/b" else ("read-1", TRACE_ID)
        assert (line["request_id"], line.get("trace_id")) == expected
    assert any(entries(node, object="m/a", method="POST") for node in cluster)


def test_the_version_is_logged_for_rows_releases_and_aliases(start_node, origin, logged):
    model = Model("one").put(origin)
    node = start_node(origin, **logged)
    model.warm(node)
    operate(node, "alias", "prod", "one")
    shard = json.loads(model.files[INDEX])["weight_map"]["head"]

    def served(path, headers=None):
        entry = entry_for(node, node.get(path, headers))
        return entry["status"], entry["object"], entry["version"], entry.get("release")

    etag = origin.objects[f"one/{shard}"].etag
    assert served(f"/v1/rows/m/one/{INDEX}?tensor=head&ids=1") == (
        200,
        f"m/one/{shard}",
        etag,
        None,
    )
    assert served(f"/m/one/{shard}", {"If-None-Match": etag}) == (304, f"m/one/{shard}", etag, None)
    frozen = (200, f"m/one/{shard}", node.head(f"/releases/one/{shard}").headers["ETag"], "one")
    for name in ("one", "prod"):
        assert served(f"/releases/{name}/{shard}") == frozen
        assert served(f"/v1/rows/releases/{name}/{INDEX}?tensor=head&ids=1") == frozen
        assert served(f"/v1/tensors/releases/{name}/{INDEX}?tensor=head") == frozen
