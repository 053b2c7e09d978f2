"""Small models that are warmed as releases, and the operator's commands."""

import json

from .content import BLOCK
from .loading import sharded, tensor
from .node import nearshard
from .waiting import wait_until

INDEX = "model.safetensors.index.json"
CONFIGURATION = "config file.json"


def operate(node, *arguments, **options):
    """Runs a subcommand against the node's admin listener."""
    return nearshard(*arguments, "--admin", node.admin_url, **options)


def report(node, *arguments):
    return json.loads(operate(node, *arguments, "--json").stdout)


def refusal(node, *arguments, status=1):
    return operate(node, *arguments, status=status).stderr


def releases(node):
    """Each release's state, by its name."""
    return {row["release"]: row["state"] for row in node.admin("/v1/releases").json()["releases"]}


def await_state(node, name, state="complete"):
    wait_until(lambda: releases(node).get(name) == state, f"release {name} to be {state}")


def served_by(node, name):
    """The release that a release or alias stands for at this node, or None."""
    return node.get(f"/v1/resolve/{name}").headers["Nearshard-Release"]


class Model:
    """Two shards, an index and a configuration. Any two models have the same paths and sizes."""

    def __init__(self, name, blocks=0):
        self.name = name
        rows = max(blocks * BLOCK // 1024, 64)
        self.tensors = {part: tensor((rows, 128), (name, part)) for part in ("embedding", "head")}
        self.files = sharded(self.tensors, 2) | {CONFIGURATION: f'"{name:9}"'.encode()}

    def put(self, origin, folder=None, **options):
        for path, data in self.files.items():
            origin.put(f"{folder or self.name}/{path}", data, **options)
        return self

    def targets(self, folder=None):
        return [f"m/{folder or self.name}/{path}" for path in (INDEX, CONFIGURATION)]

    def warm(self, node, folder=None):
        operate(node, "warm", *self.targets(folder), "--release", self.name)
        return self

    def assert_served(self, node, name=None):
        for path, data in self.files.items():
            reply = node.get(f"/releases/{name or self.name}/{path.replace(' ', '%20')}")
            assert reply.status == 200, reply
            assert reply.headers["Nearshard-Release"] == self.name
            assert reply.body == data
