"""Releases and aliases on a node alone: serving, the commands, and the copy on disk."""

import json
import shutil
import subprocess

import pytest

from support import in_parallel, nearshard, sha256, wait_until
from support.loading import write_files
from support.releases import (
    CONFIGURATION,
    INDEX,
    Model,
    await_state,
    operate,
    refusal,
    releases,
    report,
    served_by,
)

CONFIGURATION_URL = CONFIGURATION.replace(" ", "%20")


@pytest.fixture
def v1(origin, node):
    return Model("v1").put(origin).warm(node)


@pytest.fixture
def v2(origin, node, v1):
    return Model("v2").put(origin).warm(node)


def test_a_release_is_served_whatever_the_origin_does(origin, start_node):
    node = start_node(origin, ttl="0")
    v1 = (
        Model("v1").put(origin, headers={"Cache-Control": "max-age=0", "Vary": "Accept"}).warm(node)
    )
    other = Model("other").put(origin, "v1")
    origin.delete(f"v1/{INDEX}")
    assert node.get(f"/m/v1/{CONFIGURATION_URL}").body == other.files[CONFIGURATION]
    assert node.get(f"/m/v1/{INDEX}").status == 404
    origin.reset_counts()
    v1.assert_served(node)
    node.kill()
    v1.assert_served(node.start())

    path, data = f"/releases/v1/{CONFIGURATION_URL}", v1.files[CONFIGURATION]
    reply = node.get(path, {"Cache-Control": "no-cache"}, span=(1, 4))
    assert (reply.status, reply.body) == (206, data[1:4])
    assert reply.headers["Cache-Control"] == "max-age=31536000, immutable"
    assert (reply.headers["Age"], reply.headers["Vary"]) == ("0", None)
    assert reply.headers["ETag"] == f'"{sha256(data)}"'
    unchanged = node.get(path, {"If-None-Match": reply.headers["ETag"]})
    assert (unchanged.status, unchanged.headers["Nearshard-Release"]) == (304, "v1")
    assert node.head(path).headers["Content-Length"] == str(len(data))
    assert origin.requests == []


def test_an_alias_is_validated_by_content_alone(origin, node):
    v1, v2 = (Model(name).put(origin, etag='"same"').warm(node) for name in ("v1", "v2"))
    path = f"/releases/prod/{CONFIGURATION_URL}"
    operate(node, "alias", "prod", "v1")
    first = node.get(path)
    assert (first.headers["Cache-Control"], first.headers["Last-Modified"]) == ("no-cache", None)
    etag = first.headers["ETag"]
    assert node.get(path, {"If-None-Match": etag}).status == 304
    date = node.get(f"/releases/v1/{CONFIGURATION_URL}").headers["Last-Modified"]
    assert date

    operate(node, "alias", "prod", "v2")
    for headers in (
        {"If-None-Match": etag},
        {"If-Modified-Since": date},
        {"If-Range": etag, "Range": "bytes=2-"},
        {"If-Range": date, "Range": "bytes=2-"},
    ):
        reply = node.get(path, headers)
        assert (reply.status, reply.body) == (200, v2.files[CONFIGURATION]), headers
    assert node.get(path, {"If-Match": etag}).status == 412
    operate(node, "alias", "prod", "--rollback")
    v1.assert_served(node, "prod")


def test_rows_and_tensors_come_from_the_release(origin, node, v1, v2):
    operate(node, "alias", "prod", "v2")
    origin.stop()
    for name, model, caching in (("v1", v1, "immutable"), ("prod", v2, "no-cache")):
        target = f"releases/{name}/{INDEX}"
        listing = node.get(f"/v1/tensors/{target}")
        rows = node.post(f"/v1/rows/{target}?tensor=head", {"ids": [3, 1]})
        part = node.get(f"/v1/tensors/{target}?tensor=embedding&start=2&stop=5")
        assert [entry["name"] for entry in listing.json()["tensors"]] == ["embedding", "head"]
        assert rows.body == model.tensors["head"][[3, 1]].tobytes()
        assert part.body == model.tensors["embedding"][2:5].tobytes()
        for reply in (listing, rows, part):
            assert reply.headers["Nearshard-Release"] == model.name
            assert caching in reply.headers["Cache-Control"]


def test_unknown_names_are_explained(node, v1):
    for path, status, cause in (
        ("/releases/v9/x", 404, "no release or alias 'v9'"),
        ("/releases/v1/nothing", 404, "release v1 has no file 'nothing'"),
        ("/releases/v1/", 400, "the path is empty"),
        ("/releases/v1/../v1/x", 400, "part"),
        ("/releases/%zz/x", 400, "hex digits"),
        ("/v1/rows/releases/v9/t.npy?ids=1", 404, "no release or alias"),
        (f"/v1/rows/releases/v1/{INDEX}?colour=red", 400, "unknown"),
        ("/v1/tensors/releases/v1/t.npy", 404, "has no file"),
        ("/v1/resolve/v9", 404, "no release or alias"),
        ("/v1/resolve/", 404, "no release or alias"),
        ("/v1/resolve/v1?colour", 400, "the only option is files"),
        ("/v1/releases", 404, "admin listener"),
    ):
        reply = node.get(path)
        assert (reply.status, cause in reply.text) == (status, True), (path, reply)


def test_resolve_names_the_release_and_its_files(node, v1):
    operate(node, "alias", "prod", "v1")
    assert operate(node, "release", "resolve", "prod").stdout == "v1\n"
    digest = report(node, "release", "show", "v1")["digest"]
    assert node.get("/v1/resolve/v1").json() == {"release": "v1", "alias": None, "digest": digest}
    assert node.get("/v1/resolve/prod?files").json() == {
        "release": "v1",
        "alias": "prod",
        "digest": digest,
        "files": [
            {"path": path, "size": len(data), "sha256": sha256(data)}
            for path, data in sorted(v1.files.items())
        ],
    }


def test_show_gives_lineage(origin, node, v1):
    operate(node, "alias", "prod", "v1")
    shown = report(node, "release", "show", "prod")
    assert (shown["release"], shown["state"], shown["aliases"]) == ("v1", "complete", ["prod"])
    assert shown["origins"] == ["m"]
    assert shown["created"] <= shown["completed"]
    assert shown["bytes"] == sum(map(len, v1.files.values()))
    entry = shown["files"][0]
    assert entry["source"] == f"m/v1/{CONFIGURATION}"
    assert entry["etag"] == node.get(f"/m/v1/{CONFIGURATION_URL}").headers["ETag"]
    printed = operate(node, "release", "show", "v1").stdout
    assert all(text in printed for text in (shown["digest"], entry["sha256"], entry["source"]))
    assert operate(node, "release", "list").stdout.splitlines()[1].split()[:2] == ["v1", "complete"]
    assert operate(node, "alias").stdout.splitlines()[1].split()[:3] == ["prod", "v1", "-"]


def test_an_export_gives_another_region_the_digest_of_sha256sum(start_node, tmp_path):
    files = {
        "a/b": b"1",
        "a.b": b"2",
        "B": b"",
        "é x": b"3",
        "two\nlines": b"4",
        "back\\slash": b"5",
    }
    here = write_files(tmp_path / "here/model", files)
    there = write_files(tmp_path / "there/model", files)
    near, far = start_node(here.parent), start_node(there.parent)
    operate(near, "warm", "m/model/", "--release", "v1")
    manifest = tmp_path / "v1.json"
    manifest.write_text(operate(near, "release", "export", "v1").stdout)
    operate(far, "warm", "--manifest", manifest, "--release", "v1")

    lines = subprocess.check_output(["sha256sum", *sorted(files, key=str.encode)], cwd=here)
    digest = f"sha256:{sha256(lines)}"
    assert json.loads(manifest.read_text())["digest"] == digest
    assert far.get("/v1/resolve/v1").json()["digest"] == digest


def test_a_name_never_comes_to_mean_other_bytes(origin, node, v1):
    other = Model("other").put(origin)
    v1.warm(node)
    refusal(node, "warm", *other.targets(), "--release", "v1")
    v1.assert_served(node)
    operate(node, "release", "drop", "v1")
    assert node.get(f"/releases/v1/{INDEX}").status == 404
    node.restart()
    assert "redefined" in refusal(node, "warm", *other.targets(), "--release", "v1")
    assert releases(node) == {}
    other.warm(node)
    assert "was a release" in refusal(node, "alias", "v1", "other")
    v1.warm(node).assert_served(node)


def test_the_rules_of_aliases(node, v1, v2):
    assert "no alias prod" in refusal(node, "alias", "prod", "--rollback")
    assert "no release 'v9'" in refusal(node, "alias", "prod", "v9")
    assert "is a release" in refusal(node, "alias", "v2", "v1")
    operate(node, "alias", "prod", "v1")
    assert "never switched" in refusal(node, "alias", "prod", "--rollback")
    assert "is an alias" in refusal(node, "alias", "canary", "prod")
    assert "is an alias" in refusal(node, "warm", *v1.targets(), "--release", "prod")
    assert "is an alias" in refusal(node, "release", "drop", "prod")
    assert "alias prod points to" in refusal(node, "release", "drop", "v1")

    operate(node, "alias", "prod", "v2")
    again = report(node, "alias", "prod", "v2")
    assert (again["changed"], again["previous"]) == (False, "v1")
    node.kill()
    assert served_by(node.start(), "prod") == "v2"
    await_state(node, "v1")
    assert report(node, "alias", "prod", "--rollback")["release"] == "v1"
    operate(node, "release", "drop", "v2")
    assert "cannot go back" in refusal(node, "alias", "prod", "--rollback")
    operate(node, "alias", "prod", "--delete")
    operate(node, "release", "drop", "v1")
    assert (served_by(node, "prod"), releases(node)) == (None, {})


def test_a_release_is_neither_served_nor_aliased_before_it_is_complete(origin, node):
    model = Model("v1", blocks=4).put(origin)
    gate = origin.hold(lambda exchange: f"bytes={4 << 20}-" in exchange.headers.get("Range", ""))
    [warming] = in_parallel(model.warm, [node])
    await_state(node, "v1", "warming")
    assert "still being warmed" in node.get(f"/releases/v1/{INDEX}").text
    assert "still being warmed" in refusal(node, "alias", "prod", "v1")
    assert "still being warmed" in refusal(node, "release", "export", "v1")
    assert report(node, "release", "prune", "--keep", "0")["dropped"] == []
    gate.open()
    warming.result().assert_served(node)


def test_prune_spares_what_aliases_need(origin, node):
    for name in ("b-1", "a-8", "a-9", "a-10", "a-11", "a-12"):
        Model(name).put(origin).warm(node)
    for name in ("a-8", "a-9", "a-10"):
        operate(node, "alias", "prod", name)
    plan = report(node, "release", "prune", "--keep", "1", "--dry-run")
    assert (plan["kept"], plan["spared"]) == (["a-12"], ["a-10", "a-9"])
    assert (plan["dropped"], len(releases(node))) == (["a-11", "a-8", "b-1"], 6)
    assert "a-11, a-8\n" in operate(node, "release", "prune", "--keep=1", "--prefix=a-").stdout
    assert sorted(releases(node)) == ["a-10", "a-12", "a-9", "b-1"]
    for body in ({}, {"keep": -1}, {"keep": 0, "dryrun": True}):
        assert node.admin("/v1/prune", "POST", body=body).status == 400


def test_a_release_outlasts_the_removal_of_its_origin_from_the_settings(origin, node, v1, tmp_path):
    origin.stop()
    node.restart(origin={"other": tmp_path})
    reply = node.get(f"/releases/v1/{INDEX}")
    assert (reply.status, "origin m is not in this node" in reply.text) == (502, True)
    assert releases(node) == {"v1": "degraded"}
    v1.assert_served(node.restart(origin={"m": origin}))


def test_a_damaged_document_is_set_aside_and_reported(node, v1, v2):
    operate(node, "alias", "prod", "v1")
    node.stop()
    files = (node.disk / "registry").glob("*.document")
    [file] = (file for file in files if b'"kind":"release","name":"v1"' in file.read_bytes())
    file.write_bytes(file.read_bytes().replace(b'"name":"v1"', b'"name":"v3"'))
    node.start()
    assert "is set aside: its checksum is wrong" in node.log
    assert list(releases(node)) == ["v2"]
    v2.assert_served(node)
    reply = node.get("/v1/resolve/prod")
    assert (reply.status, "points to release v1" in reply.text) == (503, True)
    v1.warm(node).assert_served(node, "prod")


def test_disks_can_be_added_and_reordered(origin, node, v1, tmp_path):
    operate(node, "alias", "prod", "v1")
    origin.stop()
    old, new = node.settings["disk"], f"{tmp_path / 'new'}:1GiB"
    v1.assert_served(node.restart(disk=[new, old]), "prod")
    shutil.rmtree(node.disk / "registry")
    v1.assert_served(node.restart(disk=[old, new]), "prod")
    await_state(node, "v1")


def test_a_write_that_cannot_be_saved_changes_nothing(node, v1, v2):
    operate(node, "alias", "prod", "v1")
    files = (node.disk / "registry").glob("*.document")
    [file] = (file for file in files if b'"kind":"alias"' in file.read_bytes())
    file.with_name(file.name + ".new").mkdir()
    assert "cannot save alias prod" in refusal(node, "alias", "prod", "v2")
    assert served_by(node, "prod") == "v1"


def test_a_release_with_lost_bytes_is_degraded(origin, node, v1):
    node.stop()
    Model("other").put(origin, "v1")
    for file in node.disk.rglob("*"):
        if file.is_file() and v1.tensors["head"].tobytes()[:64] in file.read_bytes():
            file.unlink()
    node.start()
    shard = "model-00002-of-00002.safetensors"
    wait_until(
        lambda: (
            node.admin("/v1/releases/v1").json()["status"]["missing"]
            == [{"path": shard, "offset": 0, "length": len(v1.files[shard])}]
        )
    )
    assert "degraded" in operate(node, "release", "show", "v1").stdout
    for path in (f"/releases/v1/{shard}", f"/v1/rows/releases/v1/{shard}?ids=0"):
        reply = node.get(path)
        assert (reply.status, "release v1 is degraded" in reply.text) == (502, True), reply
    assert "degraded" in refusal(node, "alias", "prod", "v1", "--allow-degraded")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("release shwo v1", "show"),
        ("release show", "takes the name"),
        ("release list v1", "takes no name"),
        ("release drop v1 --dry-run", "are for 'release prune'"),
        ("release prune", "--keep"),
        ("release show a/b", "cannot be a name"),
        ("alias prod", "give a RELEASE"),
        ("alias prod v1 --rollback", "only one"),
        ("alias --rollback", "name the alias"),
        ("alias .prod v1", "cannot be a name"),
    ],
)
def test_wrong_usage(arguments, cause):
    done = nearshard(*arguments.split(), "--admin", "unused://", status=2)
    assert cause in done.stderr
