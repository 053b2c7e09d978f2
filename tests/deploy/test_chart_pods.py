"""Real nodes, hooks and init containers, started from what the chart renders."""

import json

import yaml

from support import BLOCK, ROOT, Client, Etcd, bearer, content, fetch, wait_until, write_file
from support.certificates import Certificates
from support.kubernetes import Kubernetes, by_name, render, secret

SMALL = {
    "ram": "64Mi",
    "disks": [{"name": "cache", "size": "1Gi"}],
    "shutdown": {"delaySeconds": 0, "timeoutSeconds": 120},
    # On a busy machine a peer may be slow without being down.
    "settings": {"health_interval": "300ms", "peer_timeout": "30s", "disk_threads": 2},
}
STORE_KEY = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "s" * 32}


def model(seed):
    return {
        "model.safetensors": content(4 * BLOCK + 1, seed),
        "config.json": b"%d" % seed,
        "tokenizer/own words.txt": content(100, seed),
    }


def start_cluster(engine, image, start_node):
    """A Kubernetes, and a private bucket with the models 1/ and 2/, and the values that read it."""
    files = engine.folder()
    for seed in 1, 2:
        for path, data in model(seed).items():
            write_file(files / str(seed) / path, data)
    store = start_node(
        {"bucket": files},
        listen=f"{engine.address}:9000",
        origin_client_s3_key_env="KEYS",
        env={"KEYS": ":".join(STORE_KEY.values())},
    )
    cluster = Kubernetes(engine, {"nearshard:0.1.0": image})
    cluster.objects |= secret("store", STORE_KEY)
    origins = {"models": {"url": "s3://bucket", "endpoint": store.url, "store_private": True}}
    return (
        cluster,
        store,
        SMALL | {"origins": origins, "envFrom": [{"secretRef": {"name": "store"}}]},
    )


def run_hook(cluster):
    """Returns the step that failed, or None, and the last step's output."""
    pod = cluster.pod("Job", "nearshard-release")
    return pod.run_in_order(pod.spec["initContainers"] + pod.spec["containers"]), pod.container.log


def test_a_first_install_reaches_a_model_server_through_the_edge(start_engine, image, start_node):
    if not (engine := start_engine(7)):
        return
    cluster, store, values = start_cluster(engine, image, start_node)
    cluster.objects |= render(values | {"release": {"name": "v1", "targets": ["models/1/"]}})

    # Without --wait, Helm starts the hook at once, and the pods come up in any order.
    hook = cluster.pod("Job", "nearshard-release")
    waiting = hook.run(hook.spec["initContainers"][0])
    wait_until(lambda: "resolve" in waiting.log)
    pods = [cluster.stateful_pod("nearshard", n).start() for n in (2, 0)]
    wait_until(lambda: "2 of 3 members" in waiting.log)
    pods.append(cluster.stateful_pod("nearshard", 1).start())
    assert waiting.wait() == 0
    assert not hook.run_in_order(hook.spec["initContainers"][1:] + hook.spec["containers"])
    for pod in pods:
        pod.await_ready()
    release = json.loads(pods[0].container.execute("nearshard", "release", "show", "v1", "--json"))
    assert release["state"] == "complete" and release["status"]["survives_one_loss"]
    store.stop()

    disks = [{"name": "nvme", "size": "1Gi", "hostPath": "/mnt/nvme"}]
    cluster.objects |= render(SMALL | {"disks": disks}, "nearshard-edge", edge=True)
    cluster.objects |= by_name(
        yaml.safe_load_all((ROOT / "deploy/kubernetes/load-release.yaml").read_text())
    )
    cluster.host_paths["/mnt/nvme"] = engine.folder()
    edge = cluster.pod("DaemonSet", "nearshard-edge").start().await_ready()
    for _ in range(2):
        server = cluster.pod("Deployment", "model-server")
        assert not server.run_in_order(server.spec["initContainers"])
        folder = server.volumes["model"]
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert {str(path.relative_to(folder)): path.read_bytes() for path in files} == model(1)
        assert all(path.stat().st_mode & 0o004 for path in files)
    token = bearer(cluster.files("Secret", "nearshard-edge")["admin-token"])
    fetched = fetch(edge.url("admin") + "/v1/traffic", headers=token).json()["origin_bytes"]
    assert 4 * BLOCK < fetched < 6 * BLOCK
    assert fetch(edge.url("data") + "/models/1/config.json").body == b"1"

    # A reply that is under way when its pod is deleted still ends whole.
    with Client(edge.url("data")) as client:
        reply = client.open("GET", "/regional/v1/model.safetensors")
        edge.begin_deletion()
        assert reply.read() == model(1)["model.safetensors"]
    edge.end_deletion()
    assert any(cluster.host_paths["/mnt/nvme"].glob("*/*"))


def test_upgrades_switch_the_alias_only_past_the_gate(
    start_engine, image, start_node, servers, tmp_path
):
    if not (engine := start_engine(10)):
        return
    cluster, _, values = start_cluster(engine, image, start_node)
    tls = Certificates(tmp_path / "tls", "IP:10.0.0.1")
    own = {key: key.ljust(32, "x") for key in ("admin-token", "metrics-token", "cluster-secret")}
    cluster.objects |= secret("own", own) | secret("readers", {"token": "r" * 32})
    cluster.objects |= secret(
        "tls", {"tls.crt": tls.cert.read_text(), "tls.key": tls.key.read_text()}
    )
    values["origins"]["models"]["client_token_file"] = "/etc/secrets/readers/token"
    values |= {"existingSecret": "own", "secretMounts": ["readers"], "tlsSecret": "tls"}
    etcd = Etcd(servers.folder("etcd"))
    etcd.url = f"http://{engine.address}:2379"
    servers.cleanup.callback(etcd.close)
    values |= {"etcd": {"endpoints": [etcd.start().url]}}
    reader = {"secretKeyRef": {"name": "readers", "key": "token"}}
    release = {"alias": "prod", "env": [{"name": "NEARSHARD_TOKEN", "valueFrom": reader}]}

    def roll_out(seed, *gate_arguments):
        wanted = {"name": f"v{seed}", "targets": [f"models/{seed}/"], "gateArgs": [*gate_arguments]}
        cluster.objects |= render(values | {"release": release | wanted})
        return run_hook(cluster)

    def served(pod, token="r" * 32):
        return fetch(pod.url("data") + "/releases/prod/config.json", headers=bearer(token))

    # With --wait, Helm starts the hook only once every pod is ready.
    cluster.objects |= render(values)
    pods = [cluster.stateful_pod("nearshard", n).start() for n in range(3)]
    for pod in pods:
        pod.await_ready()
    assert roll_out(1)[0] is None
    assert [served(pod).body for pod in pods] == [b"1"] * 3

    step, output = roll_out(2, "--min-throughput", "1TB/s")
    assert step == "gate" and "1 check failed" in output
    assert served(pods[1]).body == b"1"

    # A pod that returns at another address is the same member, with the same disk.
    pods[2].begin_deletion()
    pods[2].end_deletion()
    pods[2] = cluster.stateful_pod("nearshard", 2).start().await_ready()
    assert roll_out(2)[0] is None
    assert [served(pod).body for pod in pods] == [b"2"] * 3
    members = fetch(pods[0].url("data") + "/v1/ring").json()["members"]
    assert {it["id"]: it["url"] for it in members} == {pod.name: pod.url("data") for pod in pods}

    # A rollback runs the hook of the earlier revision.
    assert roll_out(1)[0] is None
    assert served(pods[2]).body == b"1"

    admin, scraper = pods[0].url("admin"), bearer(own["metrics-token"])
    assert fetch(f"{admin}/metrics", headers=scraper).status == 200
    assert fetch(f"{admin}/v1/aliases", headers=scraper).status == 401
    assert (
        fetch(pods[0].url("tls").replace("http", "https") + "/readyz", ca_file=tls.ca).status == 200
    )

    cluster.objects |= secret("readers", {"token": "n" * 32})
    pods[0].update_volumes()
    pods[0].container.execute("kill", "-HUP", "1")
    wait_until(lambda: served(pods[0], "n" * 32).status == 200)
    assert served(pods[0]).status == 401
