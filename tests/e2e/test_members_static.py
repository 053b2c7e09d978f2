"""A static list of members, their health, and their trust in each other."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Certificates, Gate, fetch, nearshard, reserve_port, wait_until
from support.members import (
    HEALTH,
    ScriptedMembers,
    await_all_up,
    await_members,
    card,
    check,
    mac,
    members,
    ring,
)

# So that only a node's first checks can explain what a test sees.
NO_ROUTINE_CHECKS = {"health_interval": "1h", "peer_timeout": "30s"}


@pytest.fixture
def secret(secret_file):
    return secret_file.read_bytes().strip()


@pytest.fixture
def scripted(secret):
    server = ScriptedMembers(secret)
    yield server
    server.close()


def start_listed(cluster, *nodes):
    """Starts these with everyone on their list, whoever is running."""
    return [node.start(peer=cluster.peers()) for node in nodes or cluster]


def await_problem(node, member, words):
    wait_until(lambda: any(words in problem for problem in members(node, "problems")[member]))


def test_a_node_is_ready_alone_and_its_start_is_seen_at_once(make_cluster, origin):
    cluster = make_cluster(origin, 1, **NO_ROUTINE_CHECKS)
    cluster.add(zone="west", weight=300)
    (first,) = start_listed(cluster, cluster[0])
    assert members(first, "health") == {"n1": "up", "n2": "down"}
    assert first.metric("cluster_members", state="down") == 1

    (second,) = start_listed(cluster, cluster[1])
    assert members(first, "health") == members(second, "health") == {"n1": "up", "n2": "up"}
    assert members(first, "zone") == {"n1": None, "n2": "west"}
    assert ring(first)["digest"] == ring(second)["digest"]


def test_dead_and_frozen_members_are_down_and_keep_their_place(start_cluster, origin):
    n1, n2, n3 = cluster = start_cluster(origin, peer_timeout="500ms", grace_period=0)
    digest = await_all_up(cluster)
    n2.kill()
    n3.freeze()
    await_members([n1], "health", n1="up", n2="down", n3="down")
    assert ring(n1)["digest"] == digest
    n3.thaw()
    n2.start()
    assert await_all_up(cluster) == digest
    assert cluster.metric("cluster_changes_total") == 0
    assert members(n1, "problems") == {"n1": [], "n2": [], "n3": []}


def test_a_member_that_stays_down_is_logged_once(make_cluster, origin, scripted):
    scripted.changes = {"weight": "not a number"}
    (node,) = make_cluster(origin, 1, peer={"s": scripted.url}, health_interval="10ms")
    node.start()
    wait_until(lambda: len(scripted.asked) >= 5, "five checks")
    assert node.log.count(f"member s at {scripted.url} is down") == 1


@pytest.mark.parametrize("witness", ["its disk", "another member"])
def test_a_restart_moves_nothing_while_a_member_is_down(make_cluster, origin, witness):
    cluster = make_cluster(origin, 2, **({} if witness == "its disk" else {"disk": "none"}))
    cluster.add(zone="west", weight=7)
    n1, n2, n3 = cluster.start()
    digest = await_all_up(cluster)
    n3.kill()
    await_members([n2], "health", n1="up", n2="up", n3="down")
    if witness == "its disk":
        n2.stop()
    n1.restart()
    assert members(n1, "weight")["n3"] == 7
    assert ring(n1)["digest"] == digest
    assert n1.metric("cluster_changes_total") == 0


def test_a_member_taken_off_the_list_stays_a_previous_owner(start_cluster, origin):
    n1, n2, _ = start_cluster(origin)
    n1.restart(peer={"n2": n2.url})
    assert members(n1, "state") == {"n1": "member", "n2": "member", "n3": "gone"}
    assert members(n1, "share") == {"n1": 0.5, "n2": 0.5, "n3": 0}
    assert members(n1, "health")["n3"] == "up"
    assert n1.metric("cluster_changes_total") == 1


@pytest.mark.parametrize("contents", ['{"format": 2}', '{"format": 1, "no', "", "[]"])
def test_an_unusable_saved_list_is_only_a_warning(start_cluster, origin, contents):
    (node,) = start_cluster(origin, 1)
    node.stop()
    saved = node.disk / "members.json"
    saved.write_text(contents)
    node.start().stop()
    assert "members.json, is not used" in node.log
    is_later_format = contents == '{"format": 2}'
    assert json.loads(saved.read_text())["format"] == (2 if is_later_format else 1)


def test_a_leaving_member_is_out_at_once_until_it_restarts(make_cluster, origin, scripted, secret):
    (node,) = make_cluster(origin, 1, peer={"s": scripted.url}, **NO_ROUTINE_CHECKS)
    digest = ring(node.start())["digest"]
    assert check(node, secret, card("s", leaving=True)).status == 200
    assert members(node, "state") == {"n1": "member", "s": "leaving"}
    assert members(node, "share") == {"n1": 1, "s": 0}

    assert members(node.restart(), "state")["s"] == "leaving"
    scripted.changes = {"run": 2}
    assert check(node, secret, card("s", run=2)).status == 200
    assert ring(node)["digest"] == digest


def test_checks_and_the_wait_for_them_are_bounded_among_many_members(
    make_cluster, origin, scripted
):
    scripted.gate = Gate()
    peers = {f"s{number}": f"{scripted.url}/{number}" for number in range(999)}
    (node,) = make_cluster(origin, 1, peer=peers, health_interval="10ms", peer_timeout="1m")
    with ThreadPoolExecutor() as pool:
        started = pool.submit(node.start)
        scripted.gate.await_arrivals()
        assert fetch(f"{node}/readyz").status == 503
        started.result()
    assert Counter(members(node, "health").values()) == {"up": 1, "down": 999}
    scripted.gate.await_arrivals(64)
    assert scripted.gate.arrivals == 64
    scripted.gate.open()
    wait_until(lambda: node.metric("cluster_members", state="up") == 1000)
    wait_until(lambda: min(Counter(scripted.asked[:]).values()) >= 2, "a second check of everyone")


def test_checks_prove_the_secret_without_sending_it(start_node, origin, scripted, secret_file):
    settings = {"node_id": "n1", "peer": {"s": scripted.url}, "cluster_secret_file": secret_file}
    proxy = {"http_proxy": f"http://127.0.0.1:{reserve_port()}"}
    node = start_node(origin, env=proxy, **settings, **NO_ROUTINE_CHECKS)
    headers, body = scripted.heard[0]
    claims, _, proof = headers["Nearshard-Proof"].rpartition(" ")
    assert claims.startswith("1 n1 s ")
    assert proof == mac(scripted.secret, "request", claims, "POST", HEALTH, "", body)
    assert scripted.secret.decode() not in f"{headers}{body}{node.log}"
    assert members(node, "health")["s"] == "up"

    scripted.secret = b"a member that replies with another secret"
    node.restart()
    assert members(node, "health")["s"] == "down"
    assert "does not prove the cluster secret" in node.log


def test_checks_that_prove_nothing_or_make_no_sense_are_refused(start_cluster, origin, secret):
    (node,) = start_cluster(origin, 1)
    assert check(node, secret, card("s") | {"later": 1}).json()["node"]["id"] == "n1"
    assert node.post(HEALTH, card("s")).status == 403
    assert check(node, b"some other secret", card("s")).status == 403
    assert "clocks" in check(node, secret, card("s"), age=400).json()["detail"]
    assert node.metric("peer_refusals_total") == 3
    for body in b"", b"[", card("s", weight=0), card("a b"), card("s") | {"format": 2}:
        assert check(node, secret, body).status == 400
    assert node.admin(HEALTH, "POST", body=b"{}").status == 404
    assert list(members(node, "health")) == ["n1"]


def test_a_node_with_another_secret_is_down_with_the_reason(make_cluster, origin, tmp_path, secret):
    (tmp_path / "windows").write_bytes(b"\xef\xbb\xbf" + secret + b"\r\n")
    (tmp_path / "other").write_text("0" * 32)
    cluster = make_cluster(origin, 1)
    cluster.add(cluster_secret_file=tmp_path / "windows")
    cluster.add(cluster_secret_file=tmp_path / "other")
    n1, _, _ = start_listed(cluster)
    await_problem(n1, "n3", "secret")
    await_members([n1], "health", n1="up", n2="up", n3="down")
    wait_until(lambda: "same cluster secret" in n1.log)


def test_peers_verify_each_others_certificates(make_cluster, origin, certificates, tmp_path):
    cluster = make_cluster(origin, 2, tls=certificates, peer_ca_file=certificates.ca)
    cluster.add(tls=Certificates(tmp_path / "another authority"))
    n1, n2, n3 = start_listed(cluster)
    assert members(n1, "url")["n2"] == n2.tls_url
    await_members([n1, n2], "health", n1="up", n2="up", n3="down")
    await_members([n3], "health", n1="up", n2="up", n3="up")
    wait_until(lambda: "certificate" in n1.log)


def test_origins_that_differ_are_reported_until_they_agree(make_cluster, origin, start_origin):
    cluster = make_cluster({"m": origin, "same": origin, "extra": origin}, 1)
    cluster.add(origin={"m": start_origin(), "same": origin})
    n1, n2 = cluster.start()
    assert members(n1, "problems")["n2"] == [
        "its origin m differs from this node's",
        "it has no origin extra",
    ]
    wait_until(lambda: cluster.metric("cluster_origin_conflicts") == 2)
    assert n1.log.count("origin m of member n2") == 1
    assert "Problem with n1: its origin m" in nearshard("ring", "--admin", n2.admin_url).stdout

    n2.restart(origin=n1.settings["origin"])
    await_members(cluster, "problems", n1=[], n2=[])
    wait_until(lambda: cluster.metric("cluster_origin_conflicts") == 0)


def test_mistaken_ids_and_replicas_are_reported(start_cluster, origin):
    n1, n2, n3 = cluster = start_cluster(origin)
    n3.restart(replicas=2)
    await_problem(n1, "n3", "replicas")
    n3.restart(node_id="typo", replicas=1)
    await_problem(n1, "n3", "another id")
    wait_until(lambda: "the node there has the --node-id typo" in n1.log)

    twin = cluster.add(node_id="n2", weight=5, peer={"n1": n1.url}).start()
    await_problem(n1, "n2", "two running nodes")
    await_members([n1], "weight", n1=100, n2=100, n3=100)
    twin.stop()
    wait_until(lambda: not members(n1, "problems")["n2"])
    assert members(n1, "url")["n2"] == n2.url


@pytest.mark.parametrize("command", ["serve", "check-config"])
def test_unfit_settings_are_refused_with_advice(command, tmp_path, secret_file):
    (tmp_path / "short").write_text("hunter2\n")
    nobody = f"127.0.0.1:{reserve_port()}"
    common = [command, "--origin", f"m={tmp_path}", "--disk", "none", "--admin-listen", nobody]
    common += ["--listen", "127.0.0.1:0"]
    peer, secret = ["--peer", f"a=http://{nobody}"], ["--cluster-secret-file", secret_file]
    for flags, advice in [
        (peer, "openssl rand"),
        ([*peer, "--cluster-secret-file", tmp_path / "short"], "openssl rand"),
        ([*secret, "--discover", "dns://no-port"], "dns://NAME:PORT"),
        ([*secret, "--etcd", f"http://{nobody}"], "--advertise"),
        ([*secret, *peer, "--etcd", f"http://{nobody}"], "only one"),
    ]:
        errors = nearshard(*common, *flags, status=2).stderr
        assert advice in errors
        assert "hunter2" not in errors
