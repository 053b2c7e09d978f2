"""Three nodes share a model, and one is killed while clients read from the other two."""

from collections.abc import Sequence

from tools.demo.stage import Stage, perform, report, say, show
from tools.rig.files import MIB, format_size
from tools.rig.node import Node, start_cluster
from tools.rig.processes import HOST

# Too little for the model, so that every download needs the other nodes.
FLAGS = ["--ram", "32MiB", "--read-ahead", "32MiB"]
HEAD_START = 16 * MIB


def show_shares(stage: Stage, nodes: Sequence[Node]) -> None:
    say("Download the model through node-1, cold. Each node fetches the blocks that it owns.")
    stage.download(nodes[0].url)
    for number, node in enumerate(nodes, 1):
        node.settle()
        report(f"node-{number} has {format_size(int(node.metric('disk_bytes')))} on its disk")
    say("Through node-2 it is already warm.")
    stage.download(nodes[1].url)


def show_failure(stage: Stage, survivors: Sequence[Node], victim: Node) -> None:
    say("Start slow downloads through node-1 and node-2, and kill node-3 in the middle.")
    sent = stage.origin.sent_bytes()
    goals = {node: node.metric("sent_bytes_total") + HEAD_START for node in survivors}
    commands = [stage.checked_download(node.url, "--limit-rate", "48M") for node in survivors]
    clients = [stage.rig.start(command) for command in commands]
    survivors[0].process.wait_until(
        "sending", lambda: all(node.metric("sent_bytes_total") > goals[node] for node in goals)
    )

    show(["kill", "-9", victim.process.pid])
    victim.process.kill()
    for client in clients:
        client.finish()
    report(
        "Both downloads ended with every byte right. To replace node-3's share, "
        f"the origin sent {format_size(stage.origin.sent_bytes() - sent)}."
    )


def script(stage: Stage) -> None:
    say("Start three nodes in front of it. This is the first; the others are much the same.")
    nodes = start_cluster(stage.rig, stage.origin, 3, FLAGS)
    show(nodes[0].process.command)
    show_shares(stage, nodes)
    show_failure(stage, nodes[:2], nodes[2])

    say("The others have noticed. node-3 keeps its place for a while, in case it returns.")
    nodes[0].wait_for('cluster_members{state="down"}', 1)
    report(stage.run("nearshard", "ring", "--admin", f"http://{HOST}:{nodes[0].admin_port}"))


if __name__ == "__main__":
    perform(script, "docs/cluster.md says how to run a cluster of your own.")
