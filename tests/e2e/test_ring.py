"""Placement as the ring route and the ring command show it."""

import json

import pytest
from xxhash import xxh3_64_hexdigest

from support import BLOCK, ROOT, nearshard, placement, reserve_port, write_file
from support.members import await_all_up, ring


def sparse_file(path, size):
    write_file(path, b"")
    with path.open("r+b") as file:
        file.truncate(size)


def test_the_manual_and_the_vectors_agree():
    vectors = json.loads((ROOT / "tests/vectors/placement-1.json").read_text())["rings"]
    assert vectors
    for vector in vectors:
        members = [dict(zip(("id", "zone", "weight"), m, strict=True)) for m in vector["members"]]
        replicas = vector["replicas"]
        for name, block, expected in vector["blocks"]:
            assert placement.owners(members, replicas, name, block)[:12] == expected.split()
        lists = (placement.owners(members, replicas, "m/many", block) for block in range(1000))
        lines = "".join(" ".join(ids[: replicas + 2]) + "\n" for ids in lists)
        assert xxh3_64_hexdigest(lines.encode()) == vector["many"]

    manual = (ROOT / "docs/membership.md").read_text()
    key = placement.block_hash("models/gpt2/model.safetensors", 0)
    assert f"{key:#x}" in manual
    for node in "abc":
        draw = placement.mix(key ^ placement.xxh3(node.encode())) >> 32 | 1
        assert f"| `{node}` | `{draw:#x}` | {placement.cost(draw)} |" in manual


def test_a_client_finds_the_owners_that_every_node_names(make_cluster, tmp_path):
    name = "dir/a b+%é.bin"
    sparse_file(tmp_path / "files" / name, 1030 * BLOCK + 1)
    cluster = make_cluster(tmp_path / "files", 0, replicas=2)
    for zone, weight in ("east", 100), ("east", 300), ("west", 50), (None, 50):
        cluster.add(zone=zone, weight=weight)
    await_all_up(cluster.start())

    listed = cluster[0].get("/v1/ring").json()
    assert (listed["placement_version"], listed["block_size"], listed["replicas"]) == (1, BLOCK, 2)
    assert [member["share"] for member in listed["members"]] == [0.2, 0.6, 0.1, 0.1]
    assert [member["url"] for member in listed["members"]] == [node.url for node in cluster]
    orders = [placement.owners(listed["members"], 2, f"m/{name}", block) for block in range(1031)]
    expected = [
        {"block": block, "owners": ids[:2], "stand_ins": ids[2:]}
        for block, ids in enumerate(orders)
    ]
    for node in cluster:
        shown = nearshard("ring", f"m/{name}", "--json", "--admin", node.admin_url)
        assert json.loads(shown.stdout)["object"] == {
            "size": 1030 * BLOCK + 1,
            "block_count": 1031,
            "blocks": expected,
            "next": None,
        }

    lines = nearshard("ring", f"m/{name}", "--admin", cluster[0].admin_url).stdout.splitlines()
    assert lines[4].split() == ["n2", cluster[1].url, "east", "300", "up", "member", "60.0%"]
    assert lines[-1].split(maxsplit=1) == ["1030", "{} {} ({} {})".format(*orders[1030])]


def test_a_node_alone_is_a_ring_of_one(start_node, origin):
    origin.put("empty", b"")
    node = start_node(origin, node_id="solo")
    (member,) = ring(node)["members"]
    assert (member["id"], member["health"], member["share"]) == ("solo", "up", 1)
    blocks = node.get("/v1/ring/m/empty").json()["object"]["blocks"]
    assert blocks == [{"block": 0, "owners": ["solo"], "stand_ins": []}]
    assert node.get("/v1/ring/m/empty?first=9").json()["object"]["blocks"] == []
    assert node.post("/v1/peer/health", b"{}").status == 404


@pytest.mark.parametrize(
    ("target", "status"), [("m/absent", 404), ("other/a", 404), ("m/a?first=x", 400)]
)
def test_bad_questions_get_a_problem(node, target, status):
    reply = node.get(f"/v1/ring/{target}")
    assert reply.status == status
    assert reply.json()["detail"]


def test_the_command_explains_mistakes(node):
    assert "ORIGIN/PATH" in nearshard("ring", "model.bin", status=2).stderr
    assert "absent" in nearshard("ring", "m/absent", "--admin", node.admin_url, status=1).stderr
    nobody = f"http://127.0.0.1:{reserve_port()}"
    assert "is a node running" in nearshard("ring", "--admin", nobody, status=1).stderr
