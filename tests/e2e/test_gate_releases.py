"""What `nearshard gate` checks of a release, and that a purge leaves releases alone."""

import shutil

from test_gate import LIGHT, gate

from support import files_under, in_parallel, reserve_port, wait_until
from support.disk_faults import HANG, DiskFaults
from support.releases import CONFIGURATION, INDEX, Model, await_state, operate, refusal, report


def test_a_release_must_survive_the_loss_of_a_node(origin, start_cluster):
    cluster = start_cluster(origin)
    Model("v1", blocks=2).put(origin).warm(cluster[0])
    origin.stop()
    checks = gate(cluster[1], "v1", "--min-hit-ratio", "1")
    assert checks["complete"]["result"] == checks["redundancy"]["result"] == "pass"

    cluster[2].kill()
    wait_until(lambda: cluster[0].metric("cluster_members", state="down") == 1)
    checks = gate(cluster[0], "v1", fails=["complete", "redundancy", "nodes"])
    assert "degraded" in checks["complete"]["detail"]


def test_one_copy_must_be_allowed_and_the_name_must_exist(origin, node):
    Model("v1").put(origin).warm(node)
    operate(node, "alias", "prod", "v1")
    gate(node, "prod", fails=["redundancy"])
    checks = gate(node, "prod", "--allow-single-copy")
    assert checks["redundancy"]["result"] == "info"
    assert checks["complete"]["detail"].startswith("v1")
    assert "no release" in gate(node, "v9", fails=["complete", "reads"])["complete"]["detail"]


def test_the_gate_and_a_switch_wait_for_the_read_back_after_a_start(origin, start_node, tmp_path):
    faults = DiskFaults(tmp_path)
    node = start_node(origin, env=faults.env, disk_timeout="1h")
    Model("v1").put(origin).warm(node)
    node.stop()
    faults.add(files_under(node.disk / "segments")[0], HANG, "sync")
    try:
        node.start(warm_timeout="100ms")
        assert "still being read back" in refusal(node, "alias", "prod", "v1")
        checks = gate(node, "v1", "--allow-single-copy", fails=["complete"])
        assert "still reading it back" in checks["complete"]["detail"]
        assert report(node, "release", "show", "v1")["status"]["nodes"][0]["state"] == "checking"
        node.kill()

        node.start(warm_timeout="1m")
        commands = [("alias", "prod", "v1"), ("gate", "v1", "--allow-single-copy", *LIGHT)]
        running = in_parallel(lambda command: operate(node, *command), commands)
        wait_until(lambda: node.log.count("a command waits") == 4, "both commands to wait")
    finally:
        faults.clear()
    for command in running:
        command.result()


def test_digests_here_and_in_other_regions(origin, start_node, tmp_path):
    tokens = {name: tmp_path / f"{name}.token" for name in ("here", "data", "there")}
    for name, path in tokens.items():
        path.write_text(f"{name}-0123456789abcdef\n")
    here, same, other, empty = (start_node(origin) for _ in range(4))
    v1 = Model("v1").put(origin).warm(here).warm(same)
    Model("other").put(origin, "elsewhere")
    v1.warm(other, "elsewhere")
    digest = report(here, "release", "show", "v1")["digest"]
    lenient = ["v1", "--allow-single-copy"]

    checks = gate(here, *lenient, "--digest", digest, "--region", same.admin_url + "/")
    assert checks["digest"]["result"] == checks["region"]["result"] == "pass"
    gate(here, *lenient, "--digest", digest[:-1], fails=["digest"])
    for url in (other.admin_url, empty.admin_url, f"http://127.0.0.1:{reserve_port()}"):
        checks = gate(here, *lenient, "--region", same.admin_url, "--region", url, fails=["region"])
        assert url in checks["region"]["detail"]

    here.restart(admin_token_file=tokens["here"], origin_client_token_file=tokens["data"])
    same.restart(admin_token_file=tokens["there"])
    lenient += ["--admin-token-file", tokens["here"], "--region", same.admin_url]
    gate(here, *lenient, fails=["region", "reads"])
    gate(here, *lenient, "--region-token-file", tokens["there"], "--token-file", tokens["data"])


def test_a_purged_release_is_still_served_and_repaired(origin, start_cluster):
    cluster = start_cluster(origin)
    v1 = Model("v1", blocks=2).put(origin).warm(cluster[0])
    for node in cluster:
        assert node.get(f"/m/v1/{INDEX}").body == v1.files[INDEX]
    for stored in origin.objects.values():
        stored.data = stored.data[::-1]

    operate(cluster[0], "purge", "m/")

    for node in cluster:
        for path, data in v1.files.items():
            assert node.get(f"/m/v1/{path.replace(' ', '%20')}").body == data[::-1]
        v1.assert_served(node)
    origin.stop()
    cluster[2].kill()
    shutil.rmtree(cluster[2].disk)
    cluster.start()
    await_state(cluster[2], "v1")
    cluster[0].kill()
    v1.assert_served(cluster[2])


def test_after_a_purge_a_name_still_takes_only_the_same_bytes(origin, node):
    v1 = Model("v1").put(origin).warm(node)
    operate(node, "purge", "m/")
    v1.warm(node)
    stored = origin.objects[f"v1/{CONFIGURATION}"]
    stored.data = stored.data[::-1]
    operate(node, "purge", "m/")
    operate(node, "warm", *v1.targets(), "--release", "v1", status=1)
    v1.assert_served(node)
