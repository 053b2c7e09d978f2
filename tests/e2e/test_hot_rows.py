"""The row cache stays warm over a restart, an alias's switch and a kept-warm refresh."""

import struct

import numpy as np
import xxhash
from safetensors.numpy import save

from support import wait_until
from support.disk_faults import HANG, DiskFaults
from support.loading import sharded, tensor
from support.releases import INDEX, await_state, operate, report
from support.warming import jobs

HOT = list(range(3, 4000, 37))
KEPT_WARM = {"keep_warm_interval": "100ms", "ready_after": "keep-warm", "ttl": 0}


def table(seed, rows=4000, width=32):
    return tensor((rows, width), seed)


def misses_in(node, path, expected, ids=HOT):
    """Reads the rows, checks them, and counts those that the row cache lacked."""
    before = node.metric("rows_total", result="miss")
    reply = node.post(f"/v1/rows/{path}", np.array(ids, "<u8").tobytes())
    assert reply.status == 200, reply
    assert reply.body == expected[ids].tobytes()
    return node.metric("rows_total", result="miss") - before


def restored(node):
    wait_until(lambda: node.metric("hot_rows_restoring") == 0, "the hot rows")
    return node.metric("hot_rows_loaded_total", cause="restart")


def saved_file(node):
    return next(node.folder.rglob("hot-rows"))


def test_hot_rows_come_back_after_a_stop_a_crash_and_a_change_meanwhile(start_node, origin):
    tensors = {"a": table(1), "odd": tensor((3,), 2, "u1"), "b": table(3)}
    origin.put("t.safetensors", save(tensors))
    node = start_node(origin, ttl=0)
    for name in "ab":
        assert misses_in(node, f"m/t.safetensors?tensor={name}", tensors[name]) == len(HOT)
    node.settle()
    node.restart(hot_rows_interval="100ms")
    assert restored(node) == 2 * len(HOT)
    assert misses_in(node, "m/t.safetensors?tensor=b", tensors["b"], [*HOT, 0]) == 1

    wait_until(lambda: node.metric("hot_rows_saved") == 2 * len(HOT) + 1, "a saving")
    node.kill()
    node.start()
    assert restored(node) == 2 * len(HOT) + 1
    assert misses_in(node, "m/t.safetensors?tensor=a", tensors["a"]) == 0

    node.stop()
    origin.put("t.safetensors", save({"a": table(4, width=8)}))
    node.start()
    assert restored(node) == len(HOT)
    assert misses_in(node, "m/t.safetensors", table(4, width=8)) == 0


def test_only_the_hottest_are_saved_and_a_bad_file_costs_only_misses(start_node, origin):
    origin.put("t.safetensors", save({"a": table(1)}))
    node = start_node(origin, hot_rows=10)
    misses_in(node, "m/t.safetensors", table(1))
    for _ in range(3):
        misses_in(node, "m/t.safetensors", table(1), HOT[50:60])
    node.settle()
    node.restart()
    assert restored(node) == 10
    assert misses_in(node, "m/t.safetensors", table(1), HOT[50:60]) == 0

    node.stop()
    good = saved_file(node).read_bytes()
    later = good[:8] + struct.pack("<Q", 2) + good[16:-8]
    later += struct.pack("<Q", xxhash.xxh3_64_intdigest(later))
    for data, stays in [(good[:-20] + b"\1" + good[-19:], False), (later, True)]:
        saved_file(node).write_bytes(data)
        node.start()
        assert (restored(node), node.metric("hot_rows_failures_total")) == (0, 1)
        assert misses_in(node, "m/t.safetensors", table(1)) == len(HOT)
        node.stop()
        assert (saved_file(node).read_bytes() == data) == stays


def test_an_alias_switches_warm_both_ways_though_a_tensor_moves_and_shrinks(start_node, origin):
    old, new = table(1), table(2, rows=3000, width=48)
    models = {"v1": {"emb": old, "head": table(3)}, "v2": {"head": table(4), "emb": new}}
    node = start_node(origin)
    for name, tensors in models.items():
        for path, data in sharded(tensors, 2).items():
            origin.put(f"{name}/{path}", data)
        operate(node, "warm", f"m/{name}/{INDEX}", "--release", name)
    operate(node, "alias", "prod", "v1")
    path = f"releases/prod/{INDEX}?tensor=emb"
    misses_in(node, path, old)

    left = [row for row in HOT if row < len(new)]
    assert f"{len(left)} hot rows were loaded first" in operate(node, "alias", "prod", "v2").stdout
    assert misses_in(node, path, new, [*left, 1, 2]) == 2
    carried = report(node, "alias", "prod", "--rollback")["hot_rows"]
    assert carried == {"rows": len(left) + 2, "complete": True}
    assert misses_in(node, path, old, [1, 2, 4]) == 1

    assert "hot_rows" not in report(node, "alias", "prod", "--rollback", "--cold")
    assert misses_in(node, path, new, [4]) == 1
    origin.stop()
    node.restart()
    restored(node)
    assert misses_in(node, path, new, left) == 0


def test_a_switch_happens_though_its_hot_rows_never_come(start_node, origin, tmp_path):
    faults = DiskFaults(tmp_path)
    node = start_node(origin, hot_rows_wait="100ms", env=faults.env)
    for seed in 1, 2:
        origin.put(f"v{seed}/t.safetensors", save({"a": table(seed)}))
        operate(node, "warm", f"m/v{seed}/t.safetensors", "--release", f"v{seed}")
    operate(node, "alias", "prod", "v1")
    await_state(node.restart(), "v2")  # Or the disk would hang in the read-back.
    path = "releases/prod/t.safetensors"
    misses_in(node, path, table(1))

    rule = faults.add(node.disk, HANG, "read")
    try:
        assert report(node, "alias", "prod", "v2")["hot_rows"] == {"rows": 0, "complete": False}
    finally:
        faults.remove(rule)
    assert node.metric("hot_rows_failures_total") == 1
    assert misses_in(node, path, table(2)) == len(HOT)


def test_every_member_loads_its_own_hot_rows_before_a_kept_warm_switch(start_cluster, origin):
    origin.put("t.safetensors", save({"a": table(1)}))
    cluster = start_cluster(origin, 2, keep_warm="m/t.safetensors", **KEPT_WARM)
    wait_until(lambda: all(node.get("/readyz").status == 200 for node in cluster), "/readyz")
    shares = [HOT[:30], HOT[30:]]
    for node, ids in zip(cluster, shares, strict=True):
        misses_in(node, "m/t.safetensors", table(1), ids)

    origin.put("t.safetensors", save({"a": table(2)}))
    etag = origin.objects["t.safetensors"].etag
    for node, ids in zip(cluster, shares, strict=True):
        wait_until(lambda n=node: n.head("/m/t.safetensors").headers["ETag"] == etag, "the switch")
        assert node.metric("hot_rows_loaded_total", cause="switch") == len(ids)
        assert misses_in(node, "m/t.safetensors", table(2), ids) == 0
    assert jobs(cluster[0])[-1]["state"] == "done"
