"""nearshard ring --wait-for, which scripts run while the nodes start."""

import subprocess

from support import BINARY, PATIENCE, nearshard, reserve_port, wait_until, write_file
from support.node import environment


def give_up(node, count):
    wait = ["--wait-for", count, "--timeout", "1ms", "--admin", node.admin_url]
    return nearshard("ring", *wait, status=1).stderr


def test_it_outlasts_nodes_that_start_one_by_one(make_cluster, origin, held):
    cluster = make_cluster(origin, 2)
    admin = f"http://{cluster[0].settings['admin_listen']}"
    command = [BINARY, "ring", "--wait-for", "2", "--timeout", f"{PATIENCE}s", "--admin", admin]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    waiting = held(subprocess.Popen(command, env=environment(), text=True, **pipes))
    assert "is a node running there?" in waiting.stderr.readline()

    cluster[0].start(peer=cluster.peers())
    assert "Waiting: n2 is down\n" in waiting.stderr
    cluster[1].start(peer=cluster.peers())
    assert waiting.stdout.read().count(" up ") == 2
    assert waiting.wait() == 0


def test_it_names_what_is_missing(make_cluster, origin):
    cluster = make_cluster(origin, 2, peer_timeout="30s")
    cluster[1].settings["ready_after"] = "releases/v1"
    cluster.start()
    assert "did not form in 1ms: the ring has 2 of 3 members" in give_up(cluster[0], 3)
    wait_until(lambda: "at n2: it is not ready: waiting for what" in give_up(cluster[0], 2))


def test_every_member_must_see_the_whole_ring(make_cluster, origin):
    cluster = make_cluster(origin, 2, peer_timeout="30s").start()
    cluster[1].restart(peer=cluster.peers() | {"n3": f"http://127.0.0.1:{reserve_port()}"})
    wait_until(lambda: "at n2: n3 is down" in give_up(cluster[0], 2))


def test_a_node_alone_needs_no_url_and_a_wrong_token_ends_the_wait(start_node, origin, tmp_path):
    token = tmp_path / "token"
    write_file(token, b"a" * 32)
    node = start_node(origin, admin_token_file=token)
    wait = ["ring", "--wait-for", 1, "--timeout", "1d", "--admin", node.admin_url]
    assert "As seen by" in nearshard(*wait, "--admin-token-file", token).stdout
    assert "HTTP 401" in nearshard(*wait, status=1).stderr
    assert "nowhere" in nearshard(*wait, "--admin-token-file", "nowhere", status=1).stderr
    assert "goes with --wait-for" in nearshard("ring", "--timeout", "1s", status=2).stderr
