"""docs/operations.md, held to the alert rules and to the command."""

import re
import subprocess

import yaml

from support import BINARY, PATIENCE, ROOT, reserve_port
from support.node import environment

MANUAL = (ROOT / "docs/operations.md").read_text()


def test_every_alert_has_a_runbook_and_every_runbook_an_alert():
    groups = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yml").read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    assert alerts == set(re.findall(r"(?m)^### (\w+)\n\n\w*.+", MANUAL.partition("## Alerts")[2]))


def test_the_first_node_starts_and_serves_as_written(tmp_path):
    """With no package, systemd or second user, and in a folder and on ports of the test's own."""
    blocks = re.findall(r"(?s)```sh\n(.*?)```", MANUAL.partition("## Sizing")[0])
    script = re.sub(r"(?<= )(?=/(etc|srv|var|tmp|run)/)", str(tmp_path), "".join(blocks[1:]))
    script = re.sub(r"-o nearshard -g nearshard |setpriv .*\\\n", "", script)
    data, admin = (f"127.0.0.1:{reserve_port()}" for _ in range(2))
    script = "trap 'kill $!; wait' EXIT\n" + script.replace("127.0.0.1:8470", data)
    for folder in "etc/nearshard", "srv/nearshard", "tmp":
        (tmp_path / folder).mkdir(parents=True)
    env = environment({"NEARSHARD_ADMIN_LISTEN": admin, "NEARSHARD_ADMIN": f"http://{admin}"})
    env["PATH"] = f"{BINARY.parent}:{env['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], env=env, capture_output=True, text=True, timeout=2 * PATIENCE
    )
    assert done.returncode == 0, done.stderr
    first, second = re.findall(r"(?im)^cache-status: (.*)", done.stdout)
    assert "miss" in first and "hit" in second
