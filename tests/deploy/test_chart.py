"""What Helm makes of the chart. test_chart_pods.py runs it."""

import functools
import json
import re

import kubernetes_validate
import pytest
import yaml

from support import ROOT, nearshard
from support.kubernetes import CHART, by_name, helm, render, selects

LEAST = {"origins": {"models": "https://store.example/models"}}
MOST = {
    **LEAST,
    "imagePullSecrets": [{"name": "pull"}],
    "settings": {"hot_rows": 2_000_000, "replicas": 2},
    "ram": "1536Mi",
    "resources": {"limits": {"cpu": "4"}},
    "disks": [
        {"name": "tlc", "size": "1Ti", "storageClass": "local-nvme"},
        {"name": "qlc", "size": "10Ti", "class": "capacity", "dailyWrites": "2TB"},
    ],
    "etcd": {"endpoints": ["http://etcd-0:2379", "http://etcd-1:2379"]},
    "secretMounts": ["store.example"],
    "tlsSecret": "1234",
    "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "envFrom": [{"secretRef": {"name": "aws"}}],
    "release": {"name": "007", "targets": ['models/a: "b" $(HOME)/'], "alias": "true"},
    "maxUnavailable": "25%",
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}},
    "ipv6": True,
    "serviceAccount": {"annotations": {"a": "b"}},
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "podAnnotations": {"a": "b"},
    "podLabels": {"team": "ml", "app.kubernetes.io/component": "other"},
    "nodeSelector": {"disk": "nvme"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    ],
    "priorityClassName": "high",
}
EXAMPLE = ROOT / "deploy/kubernetes/load-release.yaml"
SET, HOOK = ("StatefulSet", "nearshard"), ("Job", "nearshard-release")


@functools.cache
def rendered(variant):
    if variant == "example":
        return by_name(yaml.safe_load_all(EXAMPLE.read_text()))
    return render({"least": LEAST, "most": MOST, "edge": {}}[variant], edge=variant == "edge")


def test_helm_finds_nothing_and_prints_the_notes():
    for profile, values in ([], MOST), (["--values", CHART / "values-edge.yaml"], {}):
        done = helm("lint", "--strict", CHART, *profile, values=values)
        assert done.returncode == 0 and "fail" not in done.stderr, done.stdout + done.stderr
    notes = helm("install", "cache", CHART, "--dry-run=client", values=LEAST).stdout
    assert "http://cache-nearshard.serving.svc.cluster.local:8470/models/" in notes


@pytest.mark.parametrize("variant", ["least", "most", "edge", "example"])
def test_the_objects_fit_the_schemas_of_kubernetes(variant):
    for (kind, _), item in rendered(variant).items():
        if kind != "PodMonitor":  # Its schema is the Prometheus Operator's.
            for version in "1.27", "1.36":
                kubernetes_validate.validate(item, version, strict=True)


def test_the_schema_knows_every_value():
    schema = json.loads((CHART / "values.schema.json").read_text())
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert {*values, "global"} == set(schema["properties"])


def test_a_first_install_waits_for_nothing_that_waits_for_it():
    objects = rendered("most")
    assert objects[SET]["spec"]["podManagementPolicy"] == "Parallel"
    peers = objects["Service", objects[SET]["spec"]["serviceName"]]["spec"]
    assert peers["clusterIP"] == "None" and peers["publishNotReadyAddresses"]
    assert "pre-" not in objects[HOOK]["metadata"]["annotations"]["helm.sh/hook"]


def test_selectors_take_the_nodes_and_not_the_hook():
    objects = rendered("most")
    specs = [it["spec"] for it in objects.values() if "selector" in it.get("spec", {})]
    assert len(specs) == 5
    for selector in (spec["selector"].get("matchLabels", spec["selector"]) for spec in specs):
        assert selects(selector, objects[SET]["spec"]["template"])
        assert not selects(selector, objects[HOOK]["spec"]["template"])
    endpoint = objects["PodMonitor", "nearshard"]["spec"]["podMetricsEndpoints"][0]
    assert endpoint["authorization"]["credentials"] == {"name": "nearshard", "key": "metrics-token"}


def test_pods_keep_to_the_restricted_standard():
    for workload in SET, HOOK:
        pod = rendered("most")[workload]["spec"]["template"]["spec"]
        context = pod["securityContext"]
        assert context["runAsNonRoot"] and context["seccompProfile"]["type"] == "RuntimeDefault"
        for volume in pod.get("volumes", []):
            assert "configMap" in volume or volume["secret"]["defaultMode"] == 0o440
        assert context["fsGroup"] == context["runAsGroup"]
        for container in pod.get("initContainers", []) + pod["containers"]:
            assert container["securityContext"]["allowPrivilegeEscalation"] is False
            assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_a_node_takes_the_settings_and_has_room_for_them(tmp_path, certificates, secret_file):
    objects = rendered("most")
    pod = objects[SET]["spec"]["template"]["spec"]
    text = objects["ConfigMap", "nearshard"]["data"]["nearshard.yaml"]
    text = re.sub(r"/etc/nearshard/secrets/\S+", str(secret_file), text)
    text = text.replace("/etc/nearshard/tls/tls.crt", str(certificates.cert))
    text = text.replace("/etc/nearshard/tls/tls.key", str(certificates.key))
    (tmp_path / "file").write_text(text.replace("/var/cache/nearshard", str(tmp_path)))
    flags = [flag.replace("$(POD_IP)", "fd00::7") for flag in pod["containers"][0]["args"][1:]]
    flags += ["-c", tmp_path / "file", "--admin-token-file", secret_file, "--json"]
    settings = json.loads(nearshard("check-config", *flags).stdout)
    assert (settings["ram"], settings["hot_rows"]) == (1536 << 20, 2_000_000)
    assert settings["advertise"] == "http://[fd00::7]:8470"
    assert settings["etcd_prefix"] == "/nearshard/serving/nearshard"
    assert pod["containers"][0]["resources"]["limits"] == {"cpu": "4", "memory": "2560Mi"}
    assert pod["terminationGracePeriodSeconds"] > 5 + 30


def test_words_of_the_user_reach_the_hook_as_they_are():
    pod = rendered("most")[HOOK]["spec"]["template"]["spec"]
    assert [step["args"] for step in pod["initContainers"] + pod["containers"]] == [
        ["ring", "--wait-for", "3", "--timeout", "10m"],
        ["warm", "--release", "007", 'models/a: "b" $$(HOME)/'],
        ["gate", "007"],
        ["alias", "true", "007"],
    ]


def test_new_settings_restart_the_pods_and_a_new_release_does_not():
    before = rendered("least")[SET]
    assert render(LEAST | {"release": {"name": "v2", "targets": ["models/"]}})[SET] == before
    assert render(LEAST | {"settings": {"ttl": "1h"}})[SET] != before


RELEASE = {"name": "v1", "targets": ["models/"]}
DISK = {"name": "a", "size": "1Gi"}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"origins": {}}, "name an origin"),
        ({"replicas": 3}, "'replicas' not allowed"),
        ({"ram": "4G"}, "/ram"),
        ({"memoryHeadroom": "64Mi"}, "256Mi or more"),
        ({"resources": {"limits": {"memory": "1Gi"}}}, "ram plus memoryHeadroom"),
        ({"settings": {"disks": ["/a"]}}, "use the value disks"),
        ({"settings": {"node_id": "a"}}, "node_id is set by the chart"),
        (
            {"settings": {"ready_after": ["releases/v1"]}, "release": RELEASE},
            "waits for ready pods",
        ),
        ({"release": RELEASE | {"alias": "prod"}}, "needs etcd.endpoints"),
        ({"release": {"name": "v1"}}, "needs release.targets"),
        ({"release": {"targets": ["models/"]}}, "need a release.name"),
        ({"disks": [DISK, DISK]}, "two disks are named a"),
        ({"profile": "edge"}, "needs a hostPath"),
        ({"profile": "edge", "disks": [DISK | {"hostPath": "/a"}], "release": RELEASE}, "alone"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    done = helm("template", CHART, values=LEAST | values)
    assert done.returncode == 1 and cause in done.stderr, done.stderr
