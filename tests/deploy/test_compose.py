"""The Compose file, as docker-compose reads it. Debian's programs stand in for others' images."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import BLOCK, ROOT, content, fetch, wait_until, write_file
from support.containers import DOCKERFILE, debian_image

NODES = ["node1", "node2", "node3"]


def read_services(models):
    command = [Path(sys.prefix, "programs/bin/docker-compose"), "--file"]
    command += [ROOT / "deploy/compose/compose.yaml", "config", "--format", "json"]
    env = os.environ | {"MODELS": str(models)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_it_is_confined_and_published_on_loopback_alone(tmp_path):
    services = read_services(tmp_path)
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports) == 7
    assert all(it["read_only"] and it["cap_drop"] == ["ALL"] for it in services.values())
    builds = {name: it["build"] for name, it in services.items() if "build" in it}
    files = {name: Path(it["context"], it["dockerfile"]) for name, it in builds.items()}
    assert files["secrets"] == DOCKERFILE and files["etcd"].is_file()


class Project:
    def __init__(self, engine, image, models):
        self.engine, self.image, self.services = engine, image, read_services(models)
        self.hosts = dict(zip(self.services, engine.free_hosts, strict=True))
        self._volumes = {}
        engine.dns.publish_records((name, host.address) for name, host in self.hosts.items())

    def up(self, name):
        service = self.services[name]
        is_ours = service.get("image", "").startswith("nearshard:")
        image = self.image if is_ours else debian_image("65534:65534")
        mounts = [(self.engine.folder(), target, True) for target in service.get("tmpfs", [])]
        for volume in service["volumes"]:
            source = Path(volume["source"])
            if volume["type"] == "volume":
                source = self._volumes.setdefault(source, self.engine.folder())
            mounts.append((source, volume["target"], not volume.get("read_only")))
        command = [*(service["entrypoint"] or image.entrypoint), *(service["command"] or [])]
        # On a busy machine a peer may be slow without being down.
        env = service.get("environment", {}) | {"NEARSHARD_PEER_TIMEOUT": "30s"}
        host = self.hosts[name]
        return self.engine.run(image, host, "3f2a", command, env, mounts, service.get("user"))

    def url(self, name):
        return f"http://{self.hosts[name].address}:{self.services[name]['ports'][0]['target']}"


def test_its_services_roll_out_a_release_and_are_scraped(start_engine, image, tmp_path):
    if not (engine := start_engine(7)):
        return
    write_file(tmp_path / "models/gpt2/model.safetensors", weights := content(3 * BLOCK))
    project = Project(engine, image, tmp_path / "models")
    assert project.up("secrets").wait() == 0
    running = {name: project.up(name) for name in project.services if name != "secrets"}
    running["origin"].await_start(lambda: answers(f"http://{project.hosts['origin'].address}:8080"))
    for name in NODES:
        running[name].await_start(lambda name=name: "ready\n" in running[name].log)
        running[name].execute(*project.services[name]["healthcheck"]["test"][1:])

    node = running["node1"]
    token = node.execute("cat", "/var/lib/nearshard/admin-token")
    assert project.up("secrets").wait() == 0
    assert node.execute("cat", "/var/lib/nearshard/admin-token") == token
    node.execute("nearshard", "ring", "--wait-for", "3")
    node.execute("nearshard", "warm", "models/gpt2/model.safetensors", "--release", "v1")
    node.execute("nearshard", "gate", "v1")
    node.execute("nearshard", "alias", "prod", "v1")
    for name in NODES:
        assert fetch(f"{project.url(name)}/releases/prod/model.safetensors").body == weights

    api = project.url("prometheus") + "/api/v1"
    running["prometheus"].await_start(lambda: answers(project.url("prometheus") + "/-/ready", 200))
    assert "NearshardDown" in fetch(f"{api}/rules").text
    query = f"{api}/query?query=up%7Bjob%3D%22nearshard%22%7D%3D%3D1"
    wait_until(lambda: len(fetch(query).json()["data"]["result"]) == len(NODES))


def answers(url, status=None):
    try:
        return status in (fetch(url).status, None)
    except OSError:
        return False
