"""SIGHUP: new certificates, tokens, origins and peers, with no request dropped."""

import json
import os
import shutil
import signal
import socket
import ssl
import time
from pathlib import Path

import pytest

from support import Certificates, in_parallel
from support.checks import assert_download
from support.client import Client, bearer, fetch
from support.content import BLOCK, content, write_file
from support.releases import INDEX, Model, await_state
from support.s3_front import call
from support.s3_store import Store, signer_of
from support.waiting import PATIENCE, wait_until
from support.warming import await_end, start_job, warm
from support.workload import Load, Table

OLD, NEW = "old-token-" + "a" * 20, "new-token-" + "b" * 20


def configure(node, **settings):
    """Gives the node a file of settings. JSON is YAML too."""
    node.folder.mkdir(parents=True, exist_ok=True)
    node.settings["config"] = node.folder / "settings.yaml"
    node.settings["config"].write_text(json.dumps(settings, default=str))
    return node


def hang_up(node):
    """Returns what the node logged, up to the outcome."""
    earlier = len(node.log)
    node.signal(signal.SIGHUP)
    wait_until(lambda: "reloaded" in node.log[earlier:], "the outcome of a reload")
    return node.log[earlier:]


def reload(node, **settings):
    said = hang_up(configure(node, **settings) if settings else node)
    assert "not reloaded" not in said, said
    return said


def threads(node, name):
    names = []
    for path in Path(f"/proc/{node.process.pid}/task").glob("*/comm"):
        try:
            names.append(path.read_text().strip())
        except OSError:  # It has just ended.
            continue
    return names.count(name)


@pytest.fixture
def start(make_node):
    def start_with(flags=None, **settings):
        return configure(make_node(**flags or {}), **settings).start()

    return start_with


def test_origins_come_move_and_go_under_load(start, origin, start_origin, tmp_path):
    data, table = origin.put("big", content(2 * BLOCK)), Table(origin, blocks=1)
    first, second = start_origin(), start_origin()
    first.put("file", b"first", etag='"same"')
    second.put("file", b"other", etag='"same"')
    write_file(tmp_path / "folder" / "file", b"local")
    # With no freshness, the load keeps the origin's driver at work.
    node = start({"ttl": 0}, origin={"m": origin})

    with Load([node], "/m/big", data, table) as load:
        steps = [(first, b"first"), (second, b"other"), (tmp_path / "folder", b"local")]
        for turn, (place, body) in enumerate([*steps, (None, None), *steps]):
            steady = {"url": origin, "header": [f"X-Turn: {turn}"], "bulk_rate": turn % 2 << 30}
            reload(node, origin={"x": place, "m": steady} if place else {"m": steady})
            reply = node.get("/x/file")
            assert (reply.status, reply.body) == (200, body) if place else reply.status == 404
            assert ("<Name>x</Name>" in node.get("/").text) == bool(place)
            load.await_rounds(2)

    assert "<Key>file</Key>" in node.get("/x?list-type=2").text
    node.get("/m/big", span=(0, 1))
    assert origin.requests[-1].headers["X-Turn"] == "6"
    assert first.body_bytes == len(b"first"), "a place that comes back has its cache"
    assert node.metric("reloads_total", result="applied") == 7
    wait_until(lambda: threads(node, "origin") == 3, "the replaced drivers to close")


@pytest.mark.parametrize(
    ("modes", "change"),
    [
        ({}, "removed"),
        ({}, "reached anew"),
        ({"validators": "none", "ranges": False}, "reached anew"),
    ],
)
def test_a_download_ends_on_what_it_began_with(start, start_origin, modes, change):
    origin, other = start_origin(**modes), start_origin()
    data = origin.put("big", content(4 * BLOCK))
    gate = origin.hold(lambda exchange: len(origin.requests) <= 2, after=100_000)
    node = start({"read_ahead": 0}, origin={"m": origin})
    [download] = in_parallel(lambda path: node.get(path), ["/m/big"])
    gate.await_arrivals()

    origins = {"n": other} if change == "removed" else {"m": {"url": origin, "retries": 1}}
    assert f"origin m is {change}" in reload(node, origin=origins)
    gate.open()
    assert download.result().body == data
    if modes:
        assert len(origin.requests) == 1, "a stream with no validator may not be repeatable"


def test_an_unchanged_origin_keeps_its_cache_and_connection(start, origin, tmp_path):
    origin.put("a", b"one")
    origin.put("b", b"two")
    node = start(origin={"m": origin})
    node.get("/m/a")
    said = reload(node, origin={"d": tmp_path, "m": {"url": origin, "cache_control": "max-age=7"}})
    assert "origin m" not in said
    assert node.get("/m/a").headers["Cache-Control"] == "max-age=7"
    assert node.get("/m/b").body == b"two"
    assert (len(origin.requests), origin.peak_connections) == (2, 1)


def test_bad_settings_change_nothing(start, origin, certificates, tmp_path):
    origin.put("a", b"one")
    tokens, empty = tmp_path / "tokens", tmp_path / "empty"
    tokens.write_text(OLD)
    empty.write_text("\n")
    protected = {"url": origin, "client_token_file": tokens}
    tls = {"tls_cert": certificates.cert, "tls_key": certificates.key}
    node = start({"tls_listen": "127.0.0.1:0"}, origin={"m": protected}, **tls)
    tokens.write_text(NEW)
    good = {"new": origin, "m": {**protected, "retries": 1}}
    hub = {"url": "hf://", "endpoint": origin, "hf_token_file": empty}

    faults = [
        ({"origin": good, **tls, "tll": 1}, "tll"),
        ({"origin": good, **tls, "tls_key": certificates.ca_key}, "does not match"),
        ({"origin": good, **tls, "admin_token_file": empty}, "--admin-token-file"),
        ({"origin": {**good, "hf": hub}, **tls}, "holds no token"),
        ({"origin": good, **tls, "admin_token_file": empty, "max_ids": 5}, "--admin-token-file"),
        (tls, "name no origin"),
    ]
    for settings, cause in faults:
        said = hang_up(configure(node, **settings))
        assert "not reloaded" in said
        assert cause in said
        assert node.get("/m/a", bearer(OLD)).body == b"one"
        assert node.get("/m/a", bearer(NEW)).status == 401
        assert node.get("/new/a").status == 404
    assert (node.metric("reload_failed"), node.metric("settings_awaiting_restart")) == (1, 0)
    assert node.metric("reloads_total", result="refused") == len(faults)
    wait_until(lambda: threads(node, "origin") == 1, "the refused drivers to close")

    said = reload(node, origin=good, **tls, max_ids=5)
    assert "the setting max_ids has changed, and that needs a restart" in said
    assert node.get("/new/a").body == node.get("/m/a", bearer(NEW)).body == b"one"
    assert (node.metric("reload_failed"), node.metric("settings_awaiting_restart")) == (0, 1)


def test_a_disk_of_another_class_or_budget_needs_a_restart(start, origin, tmp_path):
    disk = f"{tmp_path}/cache:64MiB"
    node = start({"disk": None}, origin={"m": origin}, disk=[disk])
    for change in ("capacity", "1GiB/day"):
        said = reload(node, origin={"m": origin}, disk=[f"{disk}:{change}"])
        assert "the setting disk has changed, and that needs a restart" in said


def test_a_kept_warm_path_follows_its_origin_and_holds_on_to_it(start, origin, tmp_path):
    origin.put("a", b"first")
    write_file(tmp_path / "folder" / "a", b"other")
    node = start(origin={"m": origin}, keep_warm=["m/a"], ready_after=["keep-warm"])
    wait_until(lambda: node.admin("/readyz").status == 200, "the path to be warm")
    said = hang_up(configure(node, origin={"d": tmp_path}))
    assert "beside the settings that only a restart changes: --keep-warm m/a" in said
    assert node.get("/m/a").body == b"first"
    reload(node, origin={"m": tmp_path / "folder"}, keep_warm=["m/a"], ready_after=["keep-warm"])
    assert node.get("/m/a").body == b"other"


def test_retired_origins_have_a_limit(start, origin):
    origin.put("1/a", b"one")

    def origins(turn):
        return {f"o{number}": f"{origin}/{turn}" for number in range(256)}

    node = start(origin=origins(0))
    reload(node, origin=origins(1))  # With more lines than the log takes in a second from others.
    assert "room for 512 origins" in hang_up(configure(node, origin=origins(2)))
    assert node.get("/o255/a").body == b"one"


def test_new_secrets_judge_open_connections(start, origin, tmp_path):
    origin.put("a", b"one")
    secret = tmp_path / "secret"
    secret.write_text(OLD)
    log = tmp_path / "access.log"
    node = start({"access_log": log}, origin={"m": origin})
    with node.client() as client, Client(node.admin_url) as admin:

        def statuses(token):
            return [
                client.get("/m/a", bearer(token)).status,
                client.get("/m/a", {"Nearshard-Pull-Secret": token}).status,
                admin.get("/metrics", bearer(token)).status,
            ]

        assert statuses(NEW) == [200] * 3
        protected = {"url": origin, "client_token_file": secret, "pull_secret_file": secret}
        reload(node, origin={"m": protected}, admin_token_file=secret)
        assert (statuses(OLD), statuses(NEW)) == ([200] * 3, [401] * 3)
        secret.write_text(NEW)
        log.rename(tmp_path / "rotated")
        reload(node)
        assert (statuses(OLD), statuses(NEW)) == ([401] * 3, [200] * 3)
    wait_until(lambda: "/m/a" in log.read_text(), "a line in the new access log")


def test_s3_keys_and_the_metrics_token(start, origin, tmp_path):
    store = Store(origin)
    store.admits = lambda key: key in ("one", "two")
    profiles, keys, admin, metrics = (tmp_path / name for name in ("aws", "keys", "admin", "m"))
    admin.write_text("admin-" + "c" * 20)
    profiles.write_text(
        "".join(f"[{n}]\naws_access_key_id={n}\naws_secret_access_key=s\n" for n in ("one", "two"))
    )
    node = start({"env": {"AWS_SHARED_CREDENTIALS_FILE": str(profiles)}}, origin={"d": tmp_path})
    for profile, secret, wrong in (("one", OLD, NEW), ("two", NEW, OLD)):
        store.put(profile, b"data")
        keys.write_text(f"READER:{secret}")
        metrics.write_text(secret)
        bucket = {"url": "s3://bucket", "s3_profile": profile, "client_s3_key_file": keys}
        tokens = {"admin_token_file": admin, "metrics_token_file": metrics}
        reload(node, origin={"s": bucket}, s3_endpoint=origin, **tokens)
        assert call(node, f"/s/{profile}", key=("READER", wrong)).status == 403
        assert call(node, f"/s/{profile}", key=("READER", secret)).body == b"data"
        assert profile in call(node, "/s?list-type=2", key=("READER", secret)).text
        assert [signer_of(each)[0] for each in origin.requests[-2:]] == [profile] * 2
        replies = [fetch(node.admin_url + "/metrics", headers=bearer(it)) for it in (secret, wrong)]
        assert [reply.status for reply in replies] == [200, 401]
    wait_until(lambda: threads(node, "s3-credentials") == 1, "the replaced driver to close")

    said = reload(node, origin={"s": "s3://bucket"}, s3_endpoint=origin)
    assert "origin s was protected, and no longer is" in said
    assert "no longer has an admin_token_file" in said


def test_settings_from_a_pipe_are_not_read_again(make_node, origin, secret_file, tmp_path):
    origin.put("a", b"one")
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    in_parallel(pipe.write_text, [json.dumps({"admin_token_file": str(secret_file)})])
    node = make_node(origin={"m": origin}, config=pipe).start()
    assert "is a pipe" in hang_up(node)
    assert node.admin("/metrics").status == 401


def test_certificates_and_authorities(start, origin, certificates, tmp_path):
    origin.put("a", b"one")
    renewed, live = Certificates(tmp_path / "renewed"), tmp_path / "live"
    shutil.copytree(certificates.ca.parent, live)
    node = start(
        {"tls_listen": "127.0.0.1:0", "tls_cert": live / "cert.pem", "tls_key": live / "key.pem"},
        origin={"open": origin, "m": {"url": origin, "client_ca_file": live / "ca.pem"}},
    )

    def connect(issuer):
        client = Client(node.tls_url, issuer.ca)
        client.connection._context.load_cert_chain(*issuer.client("reader"))
        return client

    with connect(certificates) as earlier:
        assert earlier.get("/m/a").status == 200
        shutil.copytree(renewed.ca.parent, live, dirs_exist_ok=True)
        reload(node)
        assert earlier.get("/open/a").body == b"one"
        assert earlier.get("/m/a").status == 403
    with connect(renewed) as later:
        assert later.get("/m/a").body == b"one"
    with pytest.raises(ssl.SSLCertVerificationError):
        fetch(node.tls_url + "/open/a", ca_file=certificates.ca)


def test_a_hub_is_added_and_its_token_changes(start, hub, tmp_path):
    hub.create("org/public", {"a": b"public"})
    private = hub.create("org/private", {"a": b"one", "b": b"two"}, "private", [OLD, "reader"])
    token = tmp_path / "token"
    token.write_text(OLD)
    node = start(origin={"d": tmp_path})
    reload(node, origin={"hf": {"url": "hf://", "endpoint": hub, "hf_token_file": token}})
    assert node.get("/hf/org/public/resolve/main/a").body == b"public"
    assert node.get("/hf/org/private/resolve/main/a").status == 401
    assert node.get("/hf/org/private/resolve/main/a", bearer("reader")).body == b"one"

    private.readers = {NEW, "reader"}
    token.write_text(NEW)
    assert "origin hf is reached anew" in reload(node)
    assert node.get("/hf/org/private/resolve/main/b", bearer("reader")).body == b"two"
    wait_until(lambda: threads(node, "hub") == 1, "the replaced driver to close")


def test_a_hub_that_is_repointed_is_asked_no_more(start, start_hub, tmp_path):
    former, later, token = start_hub(), start_hub(), tmp_path / "token"
    token.write_text(OLD)
    former.create("org/model", {"a": b"first"}, "private", [OLD, "reader", "another"])
    later.create("org/model", {"a": b"other"}, "private", [OLD, "reader"])
    origins = {"hf": {"url": "hf://", "hf_token_file": token}}
    node = start(origin=origins, hf_endpoint=former)
    warm(node, "hf/org/model", "--release", "v1")
    gate = former.hold(lambda exchange: exchange.headers["Authorization"] == "Bearer reader")
    [read] = in_parallel(
        lambda path: node.get(path, bearer("reader")), ["/hf/org/model/resolve/main/a"]
    )
    gate.await_arrivals()
    reload(node, origin=origins, hf_endpoint=later)
    gate.open()
    assert read.result().body == b"other"
    assert node.get("/releases/v1/a", bearer("another")).status == 502
    assert "Bearer another" not in [each.headers["Authorization"] for each in former.requests]


def test_a_release_from_both_places_of_a_name_stays_closed(start, origin, secret_file, tmp_path):
    Model("v1").put(origin)
    write_file(tmp_path / "open" / "v1" / "a", b"open")
    node = start(origin={"m": {"url": origin, "client_token_file": secret_file}})
    gate = origin.hold()
    [job] = in_parallel(
        lambda name: start_job(node, f"m/v1/{INDEX}", "m/v1/a", "--release", name), ["v1"]
    )
    gate.await_arrivals()
    reload(node, origin={"m": tmp_path / "open"})
    gate.open()
    await_end(node, job.result())
    reply = node.get(f"/releases/v1/{INDEX}")
    assert reply.status == 502
    assert "stays pinned but is not served" in reply.text


def test_a_release_outlasts_its_origin(start, origin, tmp_path):
    model = Model("v1").put(origin)
    node = start(origin={"m": origin})
    model.warm(node)
    origin.stop()

    assert "release v1 stays pinned" in reload(node, origin={"m": tmp_path})
    assert node.get("/releases/v1/model.safetensors.index.json").status == 502
    assert "v1" not in node.get("/releases?list-type=2&delimiter=/").text
    reload(node, origin={"m": {"url": origin, "retries": 0}})
    model.assert_served(node)

    reload(node, origin={"d": tmp_path})
    node.restart()
    reload(node, origin={"m": origin})
    model.assert_served(node)
    await_state(node, "v1")


def test_peers_origins_and_the_secret_of_a_cluster(make_cluster, origin, secret_file, tmp_path):
    data, table = origin.put("big", content(3 * BLOCK)), Table(origin, blocks=1)
    cluster = make_cluster(None, 3, cluster_secret_file=None, peer=[], ttl=0)
    everyone, pair = cluster.peers(), cluster[:2]
    settings = {"origin": {"m": origin}, "cluster_secret_file": secret_file}
    two = {name: everyone[name] for name in ("n1", "n2")}
    new_secret = tmp_path / "new-secret"
    new_secret.write_text("7f" * 32)

    def roll(nodes, **changes):
        settings.update(changes)
        for node in nodes:
            reload(node, **{name: value for name, value in settings.items() if value})
            load.await_rounds(1)

    def await_members(nodes, count):
        for node in nodes:
            wait_until(lambda node=node: node.metric("cluster_members", state="up") == count)
            assert node.metric("cluster_members") == count

    for node in pair:
        configure(node, **settings, peer=two).start()
    await_members(pair, 2)
    with Load(pair, "/m/big", data, table) as load:
        configure(cluster[2], **settings, peer=everyone).start()
        roll(pair, peer=everyone)
        await_members(cluster, 3)

        roll(cluster, second_secret_file=new_secret)
        roll(cluster, cluster_secret_file=new_secret, second_secret_file=secret_file)
        roll(cluster, second_secret_file=None)
        assert cluster.metric("peer_refusals_total") == 0

        roll(pair[:1], origin={"first": origin, "m": origin})
        assert_download(pair[0], "/first/big", data)
        roll(cluster[1:])
        roll(pair, peer=two)
        await_members(pair, 2)
    assert cluster.metric("peer_bytes_total") > 0

    reload(cluster[2], origin={"m": origin}, peer=everyone, cluster_secret_file=secret_file)
    wait_until(lambda: pair[0].metric("peer_refusals_total") > 0, "the old secret to be refused")
    assert "the setting peer has changed" in reload(
        pair[0], origin={"m": origin}, cluster_secret_file=new_secret
    )


@pytest.mark.parametrize("is_abstract", [False, True])
def test_the_supervisor_is_told(start, tmp_path, is_abstract):
    name = f"@nearshard-test-{os.getpid()}" if is_abstract else str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(name.replace("@", "\0"))
        supervisor.settimeout(PATIENCE)

        def message():
            return dict(line.split("=") for line in supervisor.recv(4096).decode().split("\n"))

        node = start({"env": {"NOTIFY_SOCKET": name}}, origin={"m": tmp_path})
        assert message() == {"READY": "1", "STATUS": "serving"}
        before = time.monotonic_ns() // 1000
        hang_up(configure(node, origin={"m": tmp_path / "missing"}))
        reloading, after = message(), message()
        assert reloading["RELOADING"] == after["READY"] == "1"
        assert before <= int(reloading["MONOTONIC_USEC"]) <= time.monotonic_ns() // 1000
        assert "refused" in after["STATUS"]
        node.stop()
        assert message()["STOPPING"] == "1"
