"""Members from a real etcd."""

import json
import shutil
import signal
from base64 import b64decode, b64encode

import pytest

from support import need_tool, reserve_port, wait_until
from support.members import await_all_up, await_members, members, ring
from support.process import Daemon

PREFIX = "/nearshard/members/"


def encode(text):
    return b64encode(text.encode()).decode()


def entries(etcd):
    keys = {"key": encode(PREFIX), "range_end": encode(PREFIX[:-1] + "0")}
    pairs = etcd.call("/v3/kv/range", keys).get("kvs", [])
    return {b64decode(pair["key"]).decode().removeprefix(PREFIX): pair for pair in pairs}


@pytest.fixture
def cluster(make_cluster, origin, etcd):
    """Not started. Its leases last two seconds."""
    return make_cluster(origin, etcd=etcd, health_interval="100ms")


def test_members_register_and_a_restart_moves_nothing(cluster, etcd):
    n1, n2, n3 = cluster
    n3.settings |= {"zone": "west", "weight": 40}
    digest = await_all_up(cluster.start())
    entry = json.loads(b64decode(entries(etcd)["n3"]["value"]))
    assert entry["format"] == 1
    assert entry["node"].items() >= {"url": n3.url, "zone": "west", "weight": 40}.items()
    changes = n1.metric("cluster_changes_total")

    n3.kill()
    await_members([n1, n2], "state", n1="member", n2="member", n3="vanished")
    assert ring(n2.restart())["digest"] == digest
    n3.start(listen=f"127.0.0.1:{reserve_port()}", advertise=None)
    await_members(cluster, "url", n1=n1.url, n2=n2.url, n3=n3.url)
    assert await_all_up(cluster) == digest
    assert n1.metric("cluster_changes_total") == changes


def test_a_restart_is_seen_at_once_though_etcd_tells_of_it_first(make_cluster, origin, etcd):
    n1, n2 = make_cluster(origin, 2, etcd=etcd, health_interval="1h", peer_timeout="1m").start()
    n2.kill()
    assert members(n1.restart(), "health") == {"n1": "up", "n2": "down"}
    n2.start()
    assert members(n1, "health") == {"n1": "up", "n2": "up"}


def test_a_node_that_was_frozen_past_its_grace_period_returns(cluster):
    for node in cluster:
        node.settings |= {"grace_period": "200ms", "peer_timeout": "2s"}
    n1, n2, n3 = cluster.start()
    digest = await_all_up(cluster)
    n3.freeze()
    await_members([n1, n2], "state", n1="member", n2="member", n3="gone")
    assert ring(n1)["digest"] == ring(n2)["digest"] != digest
    n3.thaw()
    await_members(cluster, "state", n1="member", n2="member", n3="member")
    assert "the lease in etcd has run out" in n3.log


def test_lost_keys_are_put_back_and_strange_ones_ignored(cluster, etcd):
    digest = await_all_up(cluster.start())
    before = entries(etcd)
    etcd.call("/v3/lease/revoke", {"ID": before["n1"]["lease"]})
    etcd.call("/v3/kv/deleterange", {"key": before["n2"]["key"]})
    etcd.call("/v3/kv/put", {"key": before["n3"]["key"], "value": encode("{")})
    etcd.call("/v3/kv/put", {"key": encode(PREFIX + "copy"), "value": before["n1"]["value"]})
    etcd.call("/v3/kv/put", {"key": encode(PREFIX + "empty")})
    values = {name: pair["value"] for name, pair in before.items()}
    wait_until(
        lambda: {n: p.get("value") for n, p in entries(etcd).items()}.items() >= values.items()
    )
    for node in cluster:
        wait_until(lambda node=node: f"{PREFIX}empty in etcd is ignored" in node.log)
    await_members(cluster, "state", n1="member", n2="member", n3="member")
    assert await_all_up(cluster) == digest


@pytest.mark.parametrize("outage", ["compacted", "wiped", "frozen"])
def test_last_known_members_outlast_an_outage_and_a_restart(cluster, etcd, outage):
    for node in cluster:
        node.settings["peer_timeout"] = "500ms" if outage == "frozen" else "1m"
    digest = await_all_up(cluster.start())
    n1, n2, _ = cluster
    if outage == "compacted":
        for _ in range(2):
            written = etcd.call("/v3/kv/put", {"key": encode("/other")})
        etcd.call("/v3/kv/compaction", {"revision": written["header"]["revision"]})
    {"compacted": etcd.stop, "wiped": etcd.close, "frozen": etcd.freeze}[outage]()
    wait_until(lambda: n2.metric("cluster_discovery_errors_total") >= 2)
    n1.restart()
    assert await_all_up(cluster) == digest

    (etcd.thaw if outage == "frozen" else etcd.start)()
    cluster.add()
    cluster.start()
    await_members(cluster, "state", n1="member", n2="member", n3="member", n4="member")
    wait_until(lambda: "discovery works again" in n2.log)


def test_the_next_endpoint_takes_over(make_cluster, origin, etcd):
    endpoints = [f"http://127.0.0.1:{reserve_port()}", origin.url, etcd.url]
    cluster = make_cluster(
        origin, 2, etcd=endpoints, health_interval="1h", peer_timeout="1m"
    ).start()
    await_all_up(cluster)
    assert [node.metric("cluster_discovery_errors_total") for node in cluster] == [2, 2]


def test_prefixes_keep_clusters_apart_and_twins_are_reported(cluster):
    n1, n2, n3 = cluster
    n3.start(etcd_prefix="/nearshard2/")
    await_all_up([n1.start(), n2.start()])
    assert list(members(n3, "health")) == ["n3"]

    twin = cluster.add(node_id="n2").start()
    await_members([n1, n2], "problems", n1=[], n2=["two running nodes have this id"])
    twin.stop()
    await_members([n1, n2], "problems", n1=[], n2=[])
    await_members([n1], "url", n1=n1.url, n2=n2.url)


def test_three_servers_over_tls_outlast_a_frozen_one(make_cluster, origin, servers, certificates):
    urls = [f"https://127.0.0.1:{reserve_port()}" for _ in range(3)]
    peer_urls = {name: f"http://127.0.0.1:{reserve_port()}" for name in "abc"}
    daemons = [Daemon(servers.folder("etcd")) for _ in urls]
    for daemon, url, (name, peer_url) in zip(daemons, urls, peer_urls.items(), strict=True):
        flags = {
            "name": name,
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": ",".join(map("=".join, peer_urls.items())),
            "cert-file": certificates.cert,
            "key-file": certificates.key,
            "heartbeat-interval": 30,
            "election-timeout": 300,
            "unsafe-no-fsync": "true",
        }
        servers.cleanup.callback(shutil.rmtree, daemon.folder)
        servers.cleanup.callback(daemon.end, signal.SIGKILL)
        daemon.spawn([need_tool("etcd"), *(f"--{flag}={value}" for flag, value in flags.items())])

    settings = {"peer_ca_file": certificates.ca, "peer_timeout": "1s", "health_interval": "100ms"}
    cluster = make_cluster(origin, 2, etcd=urls, **settings).start()
    for daemon in daemons[:2]:
        daemon.freeze()
        cluster.add()
        await_all_up(cluster.start())
        daemon.thaw()
