"""What `warm` takes: objects, prefixes, indexes, manifests and row ids."""

import json
import os
import subprocess

import gguf
import numpy as np
import pytest
from tensor_files import HugeTable, array, as_npy, put_gguf, put_sharded

from support import BLOCK, KIB, MIB, content, nearshard, sha256
from support.warming import jobs, make_tree, refusal, warm, warm_json

FILES = {"config.json": b"{}", "sub dir/wé.bin": content(100 * KIB), "empty": b""}


@pytest.fixture
def root(tmp_path):
    return make_tree(tmp_path / "root" / "model", FILES).parent


def planned(node, *arguments):
    return [file["path"] for file in warm_json(node, "--dry-run", *arguments)["files"]]


def test_objects_are_served_with_the_origin_down_after_a_restart(node, origin):
    files = {"big": content(2 * BLOCK + 5), "small": b"abc", "empty": b""}
    for name, data in files.items():
        origin.put(name, data)
    assert "3 files, 8" in warm(node, "m/big", "m/small", "/m/empty", "m/big").stdout
    origin.stop()
    node.kill()
    node.start()
    assert {name: node.get(f"/m/{name}").body for name in files} == files


@pytest.mark.parametrize("modes", [{"ranges": False}, {"ranges": False, "chunked": True}])
def test_an_origin_that_only_streams(start_node, start_origin, modes):
    origin = start_origin(**modes)
    data = origin.put("big", content(BLOCK + 7))
    node = start_node(origin)
    warm(node, "m/big", "--release", "v1")
    origin.stop()
    assert node.restart().get("/releases/v1/big").body == data


def test_versions_are_confirmed_and_never_taken_stale(start_node, origin):
    node = start_node(origin, ttl="1h", origin_retries=0)
    origin.put("a", b"old")
    assert node.get("/m/a").body == b"old"
    origin.put("a", b"new")
    warm(node, "m/a", "--release", "v1")
    assert node.get("/releases/v1/a").body == node.get("/m/a").body == b"new"
    origin.stop()
    assert "origin m, object a" in refusal(node, "m/a", "--release", "v2")


def test_prefixes_follow_the_rules_of_reads(start_node, root, tmp_path):
    make_tree(root, {"blobs/x": b"x", "model-2/other": b"y", "model/old/a/.b": b"z"})
    (tmp_path / "outside").write_text("secret")
    (root / "model/inside").symlink_to("../blobs/x")
    (root / "model/linked").symlink_to("../blobs")
    (root / "model/loop").symlink_to(".")
    (root / "model/outside").symlink_to(tmp_path / "outside")
    node = start_node(root)
    done = warm(node, "m/model/", "--release", "v1", "--exclude", "old/")
    assert "m/model/outside is left out" in done.stderr
    for path, data in {"config.json": b"{}", "inside": b"x", "linked/x": b"x"}.items():
        assert node.get(f"/releases/v1/{path}").body == data
    os.mkfifo(root / "model/pipe")
    assert planned(node, "m/model/", "--release", "v2", "--exclude", "*.bin") == [
        "config.json",
        "empty",
        "inside",
        "linked/x",
        "old/a/.b",
    ]
    assert "m/model-2/other" in planned(node, "m")


def test_a_listing_of_several_pages_loses_nothing(start_node, tmp_path):
    names = [f"{folder}{number}" for folder in ("a/", "a.", "a0/b/") for number in range(700)]
    node = start_node(make_tree(tmp_path / "root", dict.fromkeys(names, b"")))
    assert planned(node, "m/", "--release", "v1") == sorted(names)


def test_wrong_targets_say_what_to_do(start_node, origin, root):
    make_tree(root, {"other/config.json": b"1", "other/sub dir": b"2"})
    node = start_node({"m": root, "web": origin})
    causes = {
        "cannot list a prefix; name the files": ["web/model/"],
        "is a folder; add a final slash": ["m/model"],
        "no files to warm under m/nothing/": ["m/nothing/"],
        "has no object model/lost": ["m/model/config.json", "m/model/lost"],
        "no origin 'x'": ["x/a"],
        "not a URL": [f"{node.url}/m/a"],
        '".." part': ["m/../"],
        "would both be config.json": ["m/model/", "m/other/", "--release", "v1"],
        "both a file and a folder": ["m/model/", "m/other/sub dir", "--release", "v1"],
        "name": ["m/model/", "--release", "v 1"],
    }
    for cause, arguments in causes.items():
        assert cause in refusal(node, *arguments)
    assert jobs(node) == []


@pytest.mark.parametrize(
    "arguments",
    ["", "m/a --list", "m/a --tensor t", "m/a --ids 1 --release v", "m/a --copies 2", "--rate 1M"],
)
def test_wrong_usage(arguments):
    assert "--help" in nearshard("warm", *arguments.split(), status=2).stderr


def test_an_index_and_a_split_gguf_bring_their_shards(node, origin, tmp_path):
    index = put_sharded(origin, [{"a": array((4, 4))}, {"b": array((4, 4), seed=1)}])
    tensors = {name: (array((4, 32)), gguf.GGMLQuantizationType.F32) for name in "abc"}
    parts = put_gguf(origin, tmp_path, tensors, split_max_tensors=1)
    assert warm_json(node, index, f"m/{parts[1].name}", "--release", "v1")["files"] == 6
    origin.delete("model/part 01.safetensors")
    assert "part 01.safetensors" in refusal(node, index)
    origin.stop()
    reply = node.get("/v1/tensors/releases/v1/model.safetensors.index.json?tensor=b")
    assert reply.body == array((4, 4), seed=1).tobytes()
    for part in parts:
        assert node.get(f"/releases/v1/{part.name}").body == part.read_bytes()


def test_half_a_model_under_a_prefix_brings_a_warning(start_node, root):
    index = json.dumps({"weight_map": {"a": "lost.bin"}}).encode()
    make_tree(root, {"model/pytorch_model.bin.index.json": index})
    assert "needs model/lost.bin" in warm(start_node(root), "m/model/").stderr


def test_manifests_as_tools_and_editors_write_them(start_node, root, tmp_path):
    files = FILES | {"back\\slash": b"b"}
    folder = make_tree(root / "model", files)
    node = start_node(root)
    digest = warm_json(node, "m/model/", "--release", "v1")["digest"]

    def output(*command):
        names = [f"./{name}" for name in files]
        return subprocess.run(
            [*command, *names], cwd=folder, capture_output=True, check=True
        ).stdout

    plain = output("sha256sum")
    forms = [
        plain,
        output("sha256sum", "--tag"),
        output("sha256sum", "--binary"),
        b"\xef\xbb\xbf# checked\r\n\r\n" + plain.replace(b"\n", b" \r\n"),
        plain.decode().encode("utf-16"),
        "\r".join(files).encode(),
    ]
    for number, form in enumerate(forms):
        (tmp_path / "list").write_bytes(form)
        arguments = ("m/model/", "--manifest", tmp_path / "list", "--release", f"r{number}")
        assert warm_json(node, *arguments)["digest"] == digest
    whole_paths = "".join(f"m/model/{name}\n" for name in files)
    job = warm_json(node, "--manifest", "-", "--release", "whole", input=whole_paths)
    assert job["digest"] == digest


def test_wrong_manifests_name_the_line_and_the_cause(start_node, root, tmp_path):
    node = start_node(root)
    right = sha256(b"{}")

    def as_json(**file):
        return json.dumps({"nearshard_manifest": 1, "files": [{"path": "config.json", **file}]})

    causes = {
        "line 2: 'ffff": f"empty\n{'f' * 32}  config.json",
        "line 3: origin m has no object model/lost": "empty\n\nlost",
        "line 1: /etc/x is absolute": f"{right}  /etc/x",
        'line 1: the path has a "." or ".." part': "../x",
        "two SHA-256 values": f"{right}  config.json\n{'0' * 64}  config.json",
        f"m/model/config.json: its SHA-256 is {right}, not 0000": f"{'0' * 64}  config.json",
        "lists no files": "# nothing\n",
        "line 2 is not valid JSON": '{"files":\n[,]}',
        "has 2 bytes, but the manifest says 3": as_json(size=3),
        "must have 64 hex digits": as_json(sha256="abc"),
        'write "sha256" for "SHA256"': as_json(SHA256=right),
        "line 1 is not valid JSON": "// exported\n" + as_json(),
        "format 2; upgrade": '{"nearshard_manifest": 2}',
    }
    for cause, text in causes.items():
        assert cause in warm(node, "m/model/", "--manifest", "-", input=text, status=1).stderr
    (tmp_path / "latin").write_bytes("empty\nwé".encode("latin-1"))
    assert "line 2 is not UTF-8" in refusal(node, "m/model/", "--manifest", tmp_path / "latin")
    assert "give the prefix" in warm(node, "--manifest", "-", input="empty", status=1).stderr


def test_an_export_makes_the_same_release_in_another_region(start_node, root, origin):
    here = start_node(root)
    digest = warm_json(here, "m/model/", "--release", "v1")["digest"]
    exported = nearshard("release", "export", "v1", "--admin", here.admin_url).stdout
    for name, data in FILES.items():
        origin.put(f"model/{name}", data)
        origin.put(f"moved/{name}", data)
    there = start_node({"m": origin, "mirror": origin})
    for name, prefix in {"v1": [], "v2": ["mirror/moved/"]}.items():
        job = warm_json(there, *prefix, "--manifest", "-", "--release", name, input=exported)
        assert job["digest"] == digest
    shortened = json.loads(exported)
    shortened["files"].pop()
    done = warm(there, "--manifest", "-", "--release", "v3", input=json.dumps(shortened), status=1)
    assert "digest is not that of its files" in done.stderr


def test_hot_rows_of_a_table_larger_than_the_cache(node, origin):
    table = origin.put("t.npy", HugeTable(40_000_000, 300))
    ids = [39_999_999, 0, 218, 20_000_000, 218, 1_000_000]
    job = warm_json(node, "m/t.npy", "--ids-file", "-", input="\n".join(map(str, ids)))
    assert job["bytes"] < MIB
    assert origin.body_bytes < MIB
    assert "no row 40000000" in refusal(node, "m/t.npy", "--ids", "1,40000000")
    origin.stop()
    reply = node.restart().get(f"/v1/rows/m/t.npy?ids={','.join(map(str, ids))}")
    assert reply.body == table.rows(ids)


def test_a_file_that_is_only_named_like_an_index_needs_a_manifest(node, origin):
    origin.put("search.index.json", b"[1, 2]")
    assert "--manifest" in refusal(node, "m/search.index.json")
    assert warm_json(node, "--manifest", "-", input="m/search.index.json\n")["files"] == 1


def test_more_copies_than_nodes_bring_a_warning(node, origin):
    origin.put("a", b"x")
    assert "there will be 1" in warm(node, "m/a", "--release", "v1", "--copies", "3").stderr
    assert warm_json(node, "m/a", "--release", "v2")["warnings"] == []


def test_hot_rows_through_an_index(node, origin):
    values = array((4096, 256))
    index = put_sharded(origin, [{"a": array((4096, 64))}, {"b": values}])
    assert warm_json(node, index, "--tensor", "b", "--ids", "4000")["files"] == 2
    origin.stop()
    assert node.restart().get(f"/v1/rows/{index}?tensor=b&ids=4000").body == values[4000].tobytes()


def test_id_files_as_people_save_them(node, origin, tmp_path):
    origin.put("t.npy", HugeTable(1234, 8))
    path = tmp_path / "ids"

    def verdict(data):
        path.write_bytes(data)
        return refusal(node, "m/t.npy", "--ids-file", path, "--dry-run")

    # The table ends just before the second id, so the refusal shows how that was read.
    forms = [
        b"7, 1234",
        b'\xef\xbb\xbf"row_id"\r\n7;\r\n\r\n# hot\r\n"1234"',
        "7\r\n1234\r\n".encode("utf-16"),
        b"7.0\n1.234000000000000000e+03\n",
        b"sep=;\r\nid\r\n7\r\n1234\r\n",
        b"[7,\n 1234]",
        b"[7.0, 1234.0]",
        b'{"ids": ["7", "1234"]}',
        as_npy(np.array([7, 1234], "<i4")),
    ]
    for form in forms:
        assert "there is no row 1234:" in verdict(form)
    causes = {
        b"7\n1,234\n": "line 2 has several numbers",
        b"7,100\n8,90\n": "line 1 has several numbers",
        b"7\n1.000\n": "line 2: '1.000' is not a row id",
        b"1.23457E+11": "line 1: '1.23457E+11'",
        b"id\n-1": "line 2: '-1'",
        b"id\n": "holds no ids",
        b'"id","count"\n7,1': "line 1 names several columns",
        b"[7, 1.5]": "item 2: it is not a whole number",
        b"[7,\n8,\n]": "line 3 is not valid JSON",
        as_npy(np.array([1, -1], "<i2")): "item 2: an id is negative",
        as_npy(np.array([1.0])): "as integers",
    }
    for form, cause in causes.items():
        assert cause in verdict(form)
