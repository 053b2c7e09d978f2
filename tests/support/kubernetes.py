"""Helm, and a stand-in for Kubernetes that runs what the chart renders.

It follows the documentation of kubelet and of cluster DNS, for the fields that the chart uses.
A Service's name resolves straight to its pods, as there is no kube-proxy.
"""

import base64
import http.client
import re
import subprocess
import sys
from pathlib import Path

import yaml

from .client import fetch
from .node import ROOT
from .waiting import wait_until

CHART = ROOT / "deploy/helm/nearshard"
NAMESPACE = "serving"
DOMAIN = f"{NAMESPACE}.svc.cluster.local"


def helm(*arguments, values=None):
    command = [Path(sys.prefix, "programs/bin/helm"), *arguments, "--namespace", NAMESPACE]
    command += ["--values", "-", "--kubeconfig", "/dev/null"]
    return subprocess.run(command, input=yaml.dump(values or {}), capture_output=True, text=True)


def render(values, name="nearshard", edge=False):
    """The objects, by (kind, name)."""
    profile = ["--values", CHART / "values-edge.yaml"] if edge else []
    done = helm("template", name, CHART, *profile, values=values)
    assert done.returncode == 0, done.stderr
    return by_name(yaml.safe_load_all(done.stdout))


def by_name(objects):
    return {(item["kind"], item["metadata"]["name"]): item for item in objects if item}


def secret(name, files):
    data = {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}
    return {("Secret", name): {"kind": "Secret", "data": data}}


def selects(selector, template):
    return selector.items() <= template["metadata"]["labels"].items()


def _expand(text, env):
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)


def _project(folder, files, mode):
    """As kubelet does it: links that lead through ..data, which is replaced in one step."""
    version = folder / f"..{len(list(folder.iterdir()))}"
    version.mkdir()
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(mode)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


class Pod:
    def __init__(self, cluster, name, template, claims=None, subdomain=None):
        self.cluster, self.name, self.template, self.subdomain = cluster, name, template, subdomain
        self.spec = template["spec"]
        self.host = cluster.engine.free_hosts.pop(0)
        self.is_ready = False
        self.volumes = dict(claims or {})
        for volume in self.spec.get("volumes", []):
            path = volume.get("hostPath", {}).get("path")
            self.volumes[volume["name"]] = (
                cluster.host_paths[path] if path else cluster.engine.folder()
            )
        self.update_volumes()

    def update_volumes(self):
        for volume in self.spec.get("volumes", []):
            if source := volume.get("secret"):
                files = self.cluster.files("Secret", source["secretName"])
            elif source := volume.get("configMap"):
                files = self.cluster.files("ConfigMap", source["name"])
            else:
                continue
            _project(self.volumes[volume["name"]], files, source.get("defaultMode", 0o644))

    def _environment(self, container):
        fields = {"metadata.name": self.name, "status.podIP": self.host.address}
        env = self.cluster.service_links() if self.spec.get("enableServiceLinks", True) else {}
        for source in container.get("envFrom", []):
            env |= self.cluster.files("Secret", source["secretRef"]["name"])
        for entry in container.get("env", []):
            if "value" in entry:
                value = _expand(entry["value"], env)
            elif key := entry["valueFrom"].get("secretKeyRef"):
                value = self.cluster.files("Secret", key["name"])[key["key"]]
            else:
                value = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
            env[entry["name"]] = value
        return env

    def run(self, container):
        image, env, mounts = (
            self.cluster.images[container["image"]],
            self._environment(container),
            [],
        )
        for mount in container.get("volumeMounts", []):
            source = self.volumes[mount["name"]] / mount.get("subPath", "")
            source.mkdir(exist_ok=True)
            mounts.append((source, mount["mountPath"], not mount.get("readOnly")))
        command = [*container.get("command", image.entrypoint), *container.get("args", [])]
        command = [_expand(word, env) for word in command]
        return self.cluster.engine.run(image, self.host, self.name, command, env, mounts)

    def run_in_order(self, containers):
        """Returns the name of the one that failed, or None."""
        for container in containers:
            self.container = self.run(container)
            if self.container.wait() != 0:
                return container["name"]
        return None

    def start(self):
        self.cluster.pods.append(self)
        self.cluster.publish()
        assert not self.run_in_order(self.spec.get("initContainers", []))
        self.container = self.run(self.spec["containers"][0])
        return self

    def url(self, port_name):
        ports = {
            port["name"]: port["containerPort"] for port in self.spec["containers"][0]["ports"]
        }
        return f"http://{self.host.address}:{ports[port_name]}"

    def passes(self, kind):
        probe = self.spec["containers"][0][f"{kind}Probe"]["httpGet"]
        try:
            return fetch(self.url(probe["port"]) + probe["path"]).status == 200
        except (OSError, http.client.HTTPException):
            assert self.container.running, self.container.log
            return False

    def await_ready(self):
        for kind in "startup", "readiness", "liveness":
            wait_until(lambda kind=kind: self.passes(kind), f"the {kind} probe of {self.name}")
        self.is_ready = True
        self.cluster.publish()
        return self

    def begin_deletion(self):
        self.is_ready = False
        self.cluster.publish()
        self.container.execute(
            *self.spec["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
        )
        self.container.terminate()

    def end_deletion(self):
        assert self.container.wait() == 0
        self.cluster.pods.remove(self)
        self.cluster.publish()


class Kubernetes:
    """One namespace. Every pod gets an address that none had before."""

    def __init__(self, engine, images):
        self.engine, self.images = engine, images
        self.objects, self.pods, self.host_paths, self._claims = {}, [], {}, {}
        search = f"search {DOMAIN} svc.cluster.local cluster.local\noptions ndots:5\n"
        engine.resolver.write_text(engine.resolver.read_text() + search)

    def files(self, kind, name):
        data = self.objects[kind, name]["data"]
        if kind == "ConfigMap":
            return data
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _services(self):
        return {name: it["spec"] for (kind, name), it in self.objects.items() if kind == "Service"}

    def service_links(self):
        links = {
            "SERVICE_HOST": "10.0.0.200",
            "SERVICE_PORT": "8470",
            "PORT": "tcp://10.0.0.200:8470",
        }
        prefixes = [name.upper().replace("-", "_") for name in self._services()]
        return {f"{prefix}_{key}": value for prefix in prefixes for key, value in links.items()}

    def publish(self):
        records = []
        for name, service in self._services().items():
            for pod in self.pods:
                is_listed = pod.is_ready or service.get("publishNotReadyAddresses")
                if is_listed and selects(service["selector"], pod.template):
                    for port in service["ports"]:
                        assert pod.url(port["targetPort"]).endswith(f":{port['port']}")
                    records.append((f"{name}.{DOMAIN}", pod.host.address))
                    if pod.subdomain == name:
                        records.append((f"{pod.name}.{name}.{DOMAIN}", pod.host.address))
        self.engine.dns.publish_records(records)

    def pod(self, kind, name):
        """A pod of that workload, not started yet."""
        return Pod(self, f"{name}-x7k2p", self.objects[kind, name]["spec"]["template"])

    def stateful_pod(self, name, ordinal):
        spec, claims = self.objects["StatefulSet", name]["spec"], {}
        for claim in (template["metadata"]["name"] for template in spec["volumeClaimTemplates"]):
            claims[claim] = self._claims.setdefault((claim, name, ordinal), self.engine.folder())
        return Pod(self, f"{name}-{ordinal}", spec["template"], claims, spec["serviceName"])
