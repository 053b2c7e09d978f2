"""The rules and the dashboard, with promtool and with Prometheus scraping a live cluster."""

import json
import math
import re
import signal
import subprocess
import time
from urllib.parse import urlencode

import pytest
import yaml

from support import (
    ROOT,
    Table,
    accepts_connections,
    assert_download,
    fetch,
    in_parallel,
    need_tool,
    reserve_port,
    wait_until,
)
from support.process import Daemon
from support.releases import Model, operate

FOLDER = ROOT / "deploy/monitoring"
RULES = [
    rule
    for group in yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
DASHBOARD = json.loads((FOLDER / "dashboard.json").read_text())
VARIABLES = {"$job": "nearshard", "$instance": ".*", "$__rate_interval": "10m"}
SELECTOR = re.compile(r"\b(?:nearshard_\w+|process_\w+|up\b)(?:\{[^}]*\})?")
ORIGIN_DELAY = 0.2  # In the bucket from 0.15 to 0.25.
BUCKET_RATIO = 5 / 3


def promtool(*arguments, page=None):
    command = [need_tool("promtool"), *map(str, arguments)]
    done = subprocess.run(command, input=page, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus(Daemon):
    def __init__(self, folder, nodes):
        super().__init__(folder)
        self.port = reserve_port()
        targets = [node.settings["admin_listen"] for node in nodes]
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FOLDER / "alerts.yml")],
            "scrape_configs": [{"job_name": "nearshard", "static_configs": [{"targets": targets}]}],
        }
        (folder / "settings.yml").write_text(yaml.safe_dump(settings))
        self.spawn(
            [
                need_tool("prometheus"),
                "--config.file=settings.yml",
                "--storage.tsdb.path=data",
                f"--web.listen-address=127.0.0.1:{self.port}",
            ]
        )

    def await_ready(self):
        self.await_start(lambda: accepts_connections(self.port))
        self.await_start(lambda: fetch(f"http://127.0.0.1:{self.port}/-/ready").status == 200)

    def api(self, path, **query):
        reply = fetch(f"http://127.0.0.1:{self.port}/api/v1/{path}?{urlencode(query)}")
        assert reply.status == 200, (query, reply)
        return reply.json()["data"]

    def query(self, query):
        for name, value in VARIABLES.items():
            query = query.replace(name, value)
        return self.api("query", query=query)["result"]

    def labels(self, query):
        return [row["metric"] for row in self.query(query)]

    def values(self, query):
        """Those that a graph could show."""
        values = (float(row["value"][1]) for row in self.query(query))
        return [value for value in values if math.isfinite(value)]

    def await_values(self, query, expected=None):
        def found():
            values = self.values(query)
            return values if expected in (None, values) else None

        return wait_until(found, f"{expected or 'a value'} from {query}")

    def alerts(self):
        return {alert["labels"]["alertname"] for alert in self.api("alerts")["alerts"]}


def test_the_rules_pass_their_tests_and_each_has_one():
    promtool("check", "rules", "--lint-fatal", FOLDER / "alerts.yml")
    promtool("test", "rules", FOLDER / "alerts_test.yml")
    tests = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == {
        rule["alert"] for rule in RULES
    }


def test_the_dashboard_names_no_installation_and_no_panel_covers_another():
    variables = [variable["name"] for variable in DASHBOARD["templating"]["list"]]
    assert variables == ["datasource", "job", "instance"]
    assert set(re.findall(r'"uid": "(.*?)"', json.dumps(DASHBOARD))) == {
        "nearshard",
        "${datasource}",
    }
    cells = [
        (x, y)
        for place in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x in range(place["x"], place["x"] + place["w"])
        for y in range(place["y"], place["y"] + place["h"])
    ]
    assert len(cells) == len(set(cells))
    assert max(x for x, _ in cells) < 24


@pytest.fixture
def watched(servers, make_cluster, start_origin, origin, etcd):
    """A cluster that Prometheus has seen idle, so that all of its work shows in rates."""
    slow = start_origin(hook=lambda _: time.sleep(ORIGIN_DELAY))
    cluster = make_cluster({"m": origin, "slow": slow}, etcd=etcd.url)
    for node in cluster:
        node.settings["disk"] += ":fast:1TB/day"
    prometheus = Prometheus(servers.folder("prometheus"), cluster)
    servers.cleanup.callback(prometheus.end, signal.SIGKILL)
    cluster.start()
    prometheus.await_ready()
    prometheus.await_values("sum(nearshard_ready)", [3])
    return cluster, prometheus, slow


def check_percentiles(cluster, prometheus, slow):
    def read(number):
        data = slow.put(str(number), b"%d" % number)
        began = time.monotonic()
        assert cluster[number % 3].get(f"/slow/{number}").body == data
        return time.monotonic() - began

    longest = max(client.result() for client in in_parallel(read, range(12)))
    for name, labels in (("per_origin", 'origin="slow"'), ("request", 'route="object"')):
        name = f"nearshard_{name}_first_byte_seconds"
        prometheus.await_values(f"sum({name}_count{{{labels}}}) >= 12")
        buckets = f"sum by (le) (rate({name}_bucket{{{labels}}}[10m]))"
        for share in (0.5, 0.95, 0.99):
            [seconds] = prometheus.await_values(f"histogram_quantile({share}, {buckets})")
            assert ORIGIN_DELAY / BUCKET_RATIO < seconds < longest * BUCKET_RATIO


def work(cluster, origin):
    model, table = Model("one", blocks=2).put(origin), Table(origin, blocks=2)
    model.warm(cluster[0])
    operate(cluster[0], "alias", "prod", "one")
    for node in cluster:
        model.assert_served(node, "prod")
        assert_download(node, table.path, table.data)
        table.assert_rows(node, table.sample(64, "rows"))
        assert node.get(f"/v1/tensors{table.path}").status == 200


def test_every_query_finds_its_series_and_a_lost_node_is_noticed(watched, origin):
    cluster, prometheus, slow = watched
    check_percentiles(cluster, prometheus, slow)
    work(cluster, origin)
    promtool("check", "metrics", page=cluster[0].admin("/metrics").text)

    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            prometheus.await_values(target["expr"])
            for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
                assert all(label in labels for labels in prometheus.labels(target["expr"])), target
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector = re.fullmatch(r"label_values\((.*), \w+\)", variable["query"])[1]
        prometheus.await_values(selector, [1, 1, 1])
    for rule in RULES:
        selectors = SELECTOR.findall(rule["expr"])
        assert selectors
        for selector in selectors:
            prometheus.await_values(selector)

    [panel] = (panel for panel in DASHBOARD["panels"] if panel["title"] == "Completeness")
    prometheus.await_values(panel["targets"][0]["expr"], [1])
    loss = {"NearshardDown", "NearshardMemberDown", "NearshardReleaseIncomplete"}
    wait_until(lambda: not loss & prometheus.alerts(), "a healthy cluster")
    max(cluster, key=lambda node: node.metric("release_share_bytes")).kill()
    wait_until(lambda: loss <= prometheus.alerts(), "alerts about the lost node")
    rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert [rule for rule in rules if rule["health"] == "err"] == []
