"""The loader on hf:// locations, from the Hub stand-in and through a node."""

import json
import subprocess
import sys

import pytest

from support import MIB, content, nearshard
from support.hub_front import NODE_TOKEN, client_environment, hub_settings
from support.loading import package_environment, sharded, tensor

TENSORS = {f"layer{n}": tensor((300, 100), n) for n in range(4)}
FILES = sharded(TENSORS, 2) | {"config.json": b"{}", "sub/a b.txt": b"text", "empty": b""}


@pytest.fixture
def load(hub, tmp_path):
    def run(*arguments, token="", env=None, **options):
        usual = client_environment(hub.url + "/", tmp_path / "home", token)
        return nearshard("load", *arguments, env=usual | (env or {}), **options)

    return run


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_a_copy_is_of_one_commit_though_the_branch_moves_and_signatures_expire(hub, load, tmp_path):
    hub.page_size = 2
    repository = hub.create("org/model", FILES | {".gitattributes": b"x", "../outside": b"x"})

    def move_on(exchange):
        if "/revision/" in exchange.target:
            repository.commit({"config.json": b"later"})

    def expire(exchange):
        if exchange.headers["Range"].startswith("bytes=0-") and len(hub.cdn.requests) < 2:
            hub.expire_signatures()

    hub.hook, hub.cdn.hook = move_on, expire
    load("hf://org/model", "-o", tmp_path / "copy/all", "--connections", 1)
    assert contents(tmp_path / "copy") == {f"all/{name}": data for name, data in FILES.items()}
    assert any(each.status == 403 for each in hub.cdn.requests)
    assert hub.xet_requests == []


@pytest.mark.parametrize("trouble", ["expiry", "one range each"])
def test_a_signed_address_is_renewed_while_that_is_of_use(hub, load, tmp_path, trouble):
    data = content(MIB)
    hub.create("org/model", {"w.bin": data})

    def answer_in_part(exchange):
        start = int(exchange.headers["Range"].removeprefix("bytes=").partition("-")[0])
        if exchange.status == 206 and start > 0:
            end = min(start + MIB // 8, MIB)
            place = {"Content-Range": f"bytes {start}-{end - 1}/{MIB}", "ETag": etag}
            exchange.respond(206, place, data[start:end])
        if trouble != "expiry" or len(hub.cdn.requests) == 2:
            hub.expire_signatures()

    etag = f'"{hub.repositories["models", "org/model"].file("w.bin").xet_hash}"'
    hub.cdn.hook = answer_in_part
    load("hf://org/model/w.bin", "-o", tmp_path / "copy", "--connections", 1)
    assert (tmp_path / "copy/w.bin").read_bytes() == data
    refusals = sum(each.status == 403 for each in hub.cdn.requests)
    assert len(hub.cdn.requests) - refusals == 9
    assert (refusals, len(hub.calls("/resolve/"))) == ((1, 2) if trouble == "expiry" else (2, 9))


def test_revisions_files_and_folders(hub, load, tmp_path):
    repository = hub.create("org/model", FILES)
    commit = repository.branches["main"]
    repository.commit(
        {"config.json": b"pr"} | {f"in/{k}": v for k, v in FILES.items()}, "refs/pr/1"
    )
    hub.create("datasets/org/data", {"rows.csv": b"1,2"})
    for number, (location, expected) in enumerate(
        [
            ("org/model@refs/pr/1/config.json", {"config.json": b"pr"}),
            (f"org/model@{commit}/sub/", {"a b.txt": b"text"}),
            ("org/model@refs%2Fpr%2F1/in", FILES),
            ("datasets/org/data", {"rows.csv": b"1,2"}),
        ]
    ):
        load(f"hf://{location}", "-o", tmp_path / str(number))
        assert contents(tmp_path / str(number)) == expected
    for location, words in [
        ("org/model@nope", "Invalid rev id"),
        ("org/model/absent.gguf", "has no such file"),
        ("org/nope", "HF_TOKEN"),
        ("org/model@", "ORG/MODEL[@REVISION]"),
    ]:
        assert words in load(f"hf://{location}", "--measure", status=1).stderr
    bare = {"HF_ENDPOINT": hub.url.removeprefix("http://")}
    assert "HF_ENDPOINT" in load("hf://org/model", "--measure", env=bare, status=1).stderr


def test_only_a_hub_token_is_sent(hub, load, tmp_path):
    hub.create("org/model", FILES, "gated", ["hf_reader"])
    refused = load("hf://org/model", "--measure", env={"NEARSHARD_TOKEN": "hf_reader"}, status=1)
    assert "restricted" in refused.stderr
    assert "HF_TOKEN" in refused.stderr
    assert not any(each.headers["Authorization"] for each in hub.requests)

    report = load("hf://org/model", "--measure", "--json", token="hf_reader").stdout
    assert json.loads(report)["tensors"] == len(TENSORS)
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text("hf_reader\n")
    load("hf://org/model", "--measure")


def test_python_loads_a_ranks_share_through_a_node(hub, start_node, tmp_path):
    hub.create("org/model", FILES, "private", [NODE_TOKEN, "hf_reader"])
    node = start_node(**hub_settings(hub))
    script = """if True:
        import sys, nearshard
        share = nearshard.load_file("hf://org/model@main", rank=1, world_size=2, split={"*": 1})
        sys.stdout.buffer.write(b"".join(share[name].tobytes() for name in sorted(share)))"""
    env = package_environment() | client_environment(f"{node.url}/hf", tmp_path, "hf_reader")
    share = subprocess.check_output([sys.executable, "-c", script], env=env)
    assert share == b"".join(array[:, 50:].tobytes() for array in TENSORS.values())
