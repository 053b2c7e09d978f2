"""Releases and aliases in a cluster, with etcd and without."""

import base64
import contextlib
import json
import shutil
import subprocess
import threading
import time

from support import (
    BLOCK,
    MIB,
    PATIENCE,
    Generated,
    assert_download,
    content,
    in_parallel,
    nearshard,
    wait_until,
)
from support.loading import write_files
from support.process import accepts_connections
from support.releases import (
    INDEX,
    Model,
    await_state,
    operate,
    refusal,
    releases,
    report,
    served_by,
)

DISK_SIZE = 64 * MIB


def documents_in(etcd):
    """The releases and aliases that etcd has, by name."""
    first, end = (base64.b64encode(b"/nearshard/registry/heads/names" + c) for c in (b"/", b"0"))
    reply = etcd.call("/v3/kv/range", {"key": first.decode(), "range_end": end.decode()})
    heads = (json.loads(base64.b64decode(pair["value"])) for pair in reply.get("kvs", []))
    return {head["name"]: head for head in heads}


def wipe(node):
    node.kill()
    shutil.rmtree(node.disk)


def assert_loads(node, model, folder, name=None):
    """The loader is given one node, and must get every file of one release."""
    shutil.rmtree(folder, ignore_errors=True)
    nearshard("load", f"{node}/releases/{name or model.name}/{INDEX}", "-o", folder)
    shards = sorted(folder.glob("*.safetensors"))
    assert len(shards) == 2
    for file in shards:
        assert file.read_bytes() == model.files[file.name]
    model.assert_served(node, name)


class AliasLoad(contextlib.AbstractContextManager):
    """Clients of the alias prod at every node. Each reply must be whole, and of the release that it
    names; and a client that resolves first must get all files from that one."""

    def __init__(self, nodes, models):
        self.models = {model.name: model for model in models}
        self.seen = {(node, read): None for node in nodes for read in (self.files, self.rows)}
        self.ended = threading.Event()
        self.clients = in_parallel(self.run, self.seen)

    def __exit__(self, *_):
        self.ended.set()
        for client in self.clients:
            client.result()

    def files(self, node):
        name = served_by(node, "prod")
        self.models[name].assert_served(node)
        return name

    def rows(self, node):
        ids = [0, 63, 5000]
        reply = node.post(f"/v1/rows/releases/prod/{INDEX}?tensor=head", {"ids": ids})
        assert reply.status == 200, reply
        name = reply.headers["Nearshard-Release"]
        assert reply.body == self.models[name].tensors["head"][ids].tobytes()
        return name

    def run(self, client):
        node, read = client
        try:
            while not self.ended.wait(0.005):
                self.seen[client] = read(node)
        finally:
            self.ended.set()

    def await_release(self, name):
        wait_until(lambda: self.ended.is_set() or set(self.seen.values()) == {name})


def test_a_rollout_on_three_nodes_survives_everything(origin, etcd, start_cluster, tmp_path):
    cluster = start_cluster(origin, etcd=etcd, disk_size=DISK_SIZE, ram="32MiB")
    v1 = Model("v1", blocks=3).put(origin, "model").warm(cluster[0], "model")
    operate(cluster[1], "alias", "prod", "v1")
    v2 = Model("v2", blocks=3)

    # The origin's files are overwritten, and the alias goes there and back, under load.
    with AliasLoad(cluster, [v1, v2]) as load:
        load.await_release("v1")
        v2.put(origin, "model").warm(cluster[1], "model")
        for node, action, name in ((cluster[2], "v2", "v2"), (cluster[0], "--rollback", "v1")):
            assert report(node, "alias", "prod", action)["missed"] == []
            assert [served_by(node, "prod") for node in cluster] == [name] * 3
            load.await_release(name)

    # A release that does not fit changes nothing.
    before = documents_in(etcd)
    origin.put("huge", Generated(2 * DISK_SIZE))
    assert "short" in refusal(cluster[0], "warm", "m/huge", "--release", "v3")
    assert documents_in(etcd) == before
    assert [releases(node) for node in cluster] == [{"v1": "complete", "v2": "complete"}] * 3

    # Three times the size of all disks passes through. The origin could not make good a loss.
    for path in v2.files:
        origin.delete(f"model/{path}")
    for number in range(9):
        data = origin.put(f"other{number}", Generated(DISK_SIZE, number))
        assert_download(cluster[number % 3], f"/m/other{number}", data)
    assert all(node.metric("evictions_total", tier="disk") > 0 for node in cluster)
    assert releases(cluster[0]) == {"v1": "complete", "v2": "complete"}

    def restart_and_load():
        for node in cluster:
            if node.running:
                node.kill()
        cluster.start()
        for node in cluster:
            wait_until(lambda node=node: served_by(node, "prod"))
            assert_loads(node, v1, tmp_path / "loaded", "prod")
            assert_loads(node, v2, tmp_path / "loaded")

    origin.stop()
    restart_and_load()
    await_state(cluster[0], "v1")
    await_state(cluster[0], "v2")
    etcd.stop()
    restart_and_load()
    assert "etcd" in refusal(cluster[0], "alias", "prod", "v2")
    wipe(cluster[0])
    restart_and_load()
    await_state(cluster[0], "v1")
    await_state(cluster[0], "v2")

    etcd.start()
    operate(cluster[0], "alias", "prod", "v2")
    v2.assert_served(cluster[2], "prod")


def test_a_release_is_loaded_straight_from_its_owners(origin, start_cluster, tmp_path):
    cluster = start_cluster(origin, hedge_percent=0)
    data = origin.put("model/weights", content(12 * BLOCK))
    operate(cluster[0], "warm", "m/model/weights", "--release", "v1")
    placed = cluster[0].get("/v1/ring/releases/v1/weights").json()["object"]
    assert placed == cluster[0].get("/v1/ring/m/model/weights").json()["object"]
    before = cluster.metric("peer_bytes_total")
    nearshard("load", f"{cluster[0]}/releases/v1/weights", "-o", tmp_path / "loaded")
    assert (tmp_path / "loaded/weights").read_bytes() == data
    assert (
        cluster.metric("peer_bytes_total") - before <= BLOCK
    )  # The node in the URL is asked first.


def test_an_emptied_or_restored_etcd_undoes_nothing(origin, etcd, start_cluster):
    cluster = start_cluster(origin, 2, etcd=etcd)
    models = [Model(name).put(origin).warm(cluster[0]) for name in ("v1", "v2", "v3")]
    operate(cluster[0], "alias", "prod", "v1")
    data, backup = etcd.folder / "data", etcd.folder / "backup"
    etcd.stop()
    subprocess.run(["cp", "-r", "--sparse=always", data, backup], check=True)
    etcd.start()
    operate(cluster[1], "alias", "prod", "v2")
    operate(cluster[1], "release", "drop", "v3")
    latest = documents_in(etcd)

    for is_restored in (True, False):
        etcd.stop()
        shutil.rmtree(data)
        if is_restored:
            backup.rename(data)
        etcd.start()
        wait_until(lambda: documents_in(etcd) == latest)
        assert [served_by(node, "prod") for node in cluster] == ["v2", "v2"]
        assert list(releases(cluster[0])) == ["v1", "v2"]
    wait_until(lambda: any("was emptied or restored" in node.log for node in cluster))

    # What was written back is enough for a cluster that has lost every disk.
    for node in cluster:
        wipe(node)
    models[1].assert_served(cluster.start()[0], "prod")


def test_a_list_of_files_beyond_the_request_limit_of_etcd(etcd, start_node, secret_file, tmp_path):
    folder = "/".join(["d" * 240] * 8)
    files = {f"{folder}/{number}": b"" for number in range(450)}
    root = write_files(tmp_path / "origin/model", files).parent
    node = start_node(root, etcd=etcd, cluster_secret_file=secret_file, node_id="n1")
    operate(node, "warm", "m/model/", "--release", "v1")
    assert documents_in(etcd)["v1"]["plan_size"] > 1.5 * MIB
    wipe(node)
    listed = node.start().get("/v1/resolve/v1?files").json()["files"]
    assert [entry["path"] for entry in listed] == sorted(files)

    operate(node, "release", "drop", "v1")
    first, end = (base64.b64encode(b"/nearshard/registry/plans" + c).decode() for c in (b"/", b"0"))
    assert "kvs" not in etcd.call("/v3/kv/range", {"key": first, "range_end": end})


def test_a_switch_and_a_drop_never_both_win(origin, etcd, start_cluster):
    cluster = start_cluster(origin, 2, etcd=etcd)
    for number in range(6):
        name = Model(f"v{number}").put(origin).warm(cluster[0]).name
        calls = [
            (cluster[number % 2], "/v1/aliases/prod", {"release": name}),
            (cluster[1 - number % 2], f"/v1/releases/{name}/drop", {}),
        ]
        done = in_parallel(lambda call: call[0].admin(call[1], "POST", body=call[2]), calls)
        switched, dropped = (future.result().status == 200 for future in done)
        assert switched != dropped
        for node in cluster:
            assert (served_by(node, "prod") == name) == switched
            assert (name in releases(node)) == switched


def test_a_node_that_is_down_is_named_and_catches_up(origin, etcd, start_cluster):
    cluster = start_cluster(origin, etcd=etcd)
    v1, _ = (Model(name, blocks=1).put(origin).warm(cluster[0]) for name in ("v1", "v2"))
    operate(cluster[0], "alias", "prod", "v1")
    operate(cluster[0], "alias", "prod", "v2")
    cluster[2].kill()
    assert releases(cluster[0]) == {"v1": "degraded", "v2": "degraded"}
    assert "--allow-degraded" in refusal(cluster[0], "alias", "prod", "v1")
    assert report(cluster[0], "alias", "canary", "v1", "--allow-degraded")["missed"] == ["n3"]
    assert "n3" in operate(cluster[0], "alias", "prod", "--rollback").stderr
    etcd.stop()
    v1.assert_served(cluster[2].start(), "prod")


def test_a_node_that_starts_serves_no_alias_before_it_has_asked(origin, etcd, start_cluster):
    cluster = start_cluster(origin, etcd=etcd)
    v1, _ = (Model(name, blocks=1).put(origin).warm(cluster[0]) for name in ("v1", "v2"))
    operate(cluster[0], "alias", "prod", "v1")
    operate(cluster[0], "alias", "prod", "v2")
    late, others = cluster[2], [etcd, cluster[0], cluster[1]]
    late.kill()
    operate(cluster[0], "alias", "prod", "--rollback")
    for server in others:
        server.freeze()
    [started] = in_parallel(lambda node: node.start(peer_timeout="30s"), [late])
    try:
        wait_until(lambda: accepts_connections(late.port))
        with late.client() as client:
            alias, release = (client.get(f"/v1/resolve/{name}") for name in ("prod", "v2"))
    finally:
        for server in others:
            server.thaw()
    started.result()
    assert (alias.status, release.status) == (503, 200)
    v1.assert_served(late, "prod")


def test_an_alias_always_has_its_release_while_a_node_catches_up(
    origin, etcd, make_node, secret_file
):
    """The names sort so that taking them in order would drop a first, and learn z last."""
    settings = {"cluster_secret_file": secret_file, "node_id": "n1", "health_interval": "50ms"}
    writer = make_node(origin, etcd=etcd, **settings).start()
    Model("a").put(origin).warm(writer)
    operate(writer, "alias", "prod", "a")
    writer.stop()
    follower = make_node(origin, etcd=etcd, **settings)
    shutil.copytree(writer.disk / "registry", follower.disk / "registry")
    writer.start()
    for name in ("w", "x", "y", "z"):
        Model(name).put(origin).warm(writer)
    operate(writer, "alias", "prod", "z")
    operate(writer, "release", "drop", "a")
    writer.stop()

    etcd.stop()
    with follower.start().client() as client:
        [started] = in_parallel(lambda server: server.start(), [etcd])
        deadline, release = time.monotonic() + PATIENCE, None
        while release != "z":
            reply = client.get("/v1/resolve/prod")
            assert reply.status == 200, reply
            assert time.monotonic() < deadline
            release = reply.json()["release"]
    started.result()


def test_a_node_from_elsewhere_cannot_redefine_a_release(origin, etcd, start_cluster):
    cluster = start_cluster(origin, 1, etcd=etcd)
    v1 = Model("v1").put(origin).warm(cluster[0])
    before = documents_in(etcd)
    stranger = cluster.add(etcd=None, cluster_secret_file=None).start()
    operate(stranger, "warm", *Model("other").put(origin).targets(), "--release", "v1")
    stranger.restart(etcd=etcd, cluster_secret_file=cluster[0].settings["cluster_secret_file"])
    cluster.await_health()
    operate(cluster[0], "alias", "prod", "v1", "--allow-degraded")
    for node in cluster:
        v1.assert_served(node, "prod")
    assert documents_in(etcd)["v1"] == before["v1"]


def test_a_cluster_without_etcd_has_releases_but_no_aliases(origin, start_cluster):
    cluster = start_cluster(origin)
    v1, v2 = (Model(name).put(origin).warm(cluster[0]) for name in ("v1", "v2"))
    origin.stop()
    v1.assert_served(cluster[2])
    assert "aliases need etcd" in refusal(cluster[1], "alias", "prod", "v1")

    cluster[2].kill()
    assert report(cluster[1], "release", "drop", "v1")["missed"] == ["n3"]
    cluster.start()
    assert [list(releases(node)) for node in cluster] == [["v2"]] * 3
    wipe(cluster[0])
    v2.assert_served(cluster.start()[0])
    assert served_by(cluster[0], "v1") is None
