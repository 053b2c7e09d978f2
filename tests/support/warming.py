"""Drives `nearshard warm`."""

import json

from .node import nearshard
from .waiting import wait_until


def warm(node, *arguments, **options):
    return nearshard("warm", "--admin", node.admin_url, *arguments, **options)


def warm_json(node, *arguments, **options):
    return json.loads(warm(node, "--json", *arguments, **options).stdout)


def refusal(node, *arguments):
    return warm(node, *arguments, status=1).stderr


def start_job(node, *arguments):
    return warm(node, "--detach", *arguments).stdout.strip()


def job_report(node, job):
    return node.admin(f"/v1/jobs/{job}").json()


def jobs(node):
    return node.admin("/v1/jobs").json()["jobs"]


def await_end(node, job):
    wait_until(lambda: job_report(node, job)["state"] != "running", f"the end of job {job}")
    return job_report(node, job)


def hold_bulk(origin):
    """Lets look-ups pass, so that a job begins, and holds the rest until the gate opens."""
    return origin.hold(lambda exchange: exchange.headers["Range"] != "bytes=0-65535")


def make_tree(root, files):
    for path, data in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(data)
    return root
