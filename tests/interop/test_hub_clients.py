"""huggingface_hub, with hf_xet, and transformers, with a node as their HF_ENDPOINT."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import Generated
from support.hub_front import NODE_TOKEN, client_environment, hub_settings
from support.node import environment
from support.recipes import recipes
from support.warming import warm

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
NAMES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture
def original(fetch_model, hub):
    """The real model's folder, whose files the stand-in has too."""
    folder = fetch_model(MODEL, *NAMES)
    hub.page_size = 2
    hub.create(MODEL, {name: (folder / name).read_bytes() for name in NAMES})
    return folder


def client_of(node, home):
    return environment(client_environment(f"{node.url}/hf", home))


def run(node, home, script):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=client_of(node, home), text=True).strip()


def test_snapshots_match_and_a_second_costs_the_hub_nothing(original, hub, start_node, tmp_path):
    node = start_node(**hub_settings(hub, ram="256MiB"))
    [recipe] = recipes("huggingface_hub", "python", node)
    at_the_hub = f"{hub.url}/{MODEL}/resolve/main/model.safetensors"
    xet_is_on = f"""
from huggingface_hub import get_hf_file_metadata
from huggingface_hub.utils._runtime import is_xet_available
assert is_xet_available() and get_hf_file_metadata("{at_the_hub}").xet_file_data
"""
    first = run(node, tmp_path / "first", f"{xet_is_on}{recipe}print(folder)")
    size = sum((original / name).stat().st_size for name in NAMES)
    assert size <= hub.file_bytes <= size * 1.01
    assert hub.xet_requests == []

    hub.reset_counts()
    hf = [Path(sys.executable).with_name("hf"), "download", MODEL, "--local-dir", tmp_path / "copy"]
    subprocess.run(hf, env=client_of(node, tmp_path / "second"), check=True)
    assert (hub.requests, hub.cdn.requests) == ([], [])
    for name in NAMES:
        expected = (original / name).read_bytes()
        assert (Path(first) / name).read_bytes() == expected
        assert (tmp_path / "copy" / name).read_bytes() == expected


def test_datasets_pages_and_the_errors_that_the_client_knows(hub, start_node, tmp_path):
    hub.create("datasets/org/data", {"train/a b.csv": b"1,2"}).commit({"x": b"pr"}, "refs/pr/1")
    hub.create("org/many", {f"f{n:05}": b"" for n in range(10_001)})
    hub.create("org/gated", {"w.bin": b"secret"}, "gated", [NODE_TOKEN, "hf_reader"])
    hub.create("org/huge", {"w.bin": Generated(51_000_000_000, 1)})
    node = start_node(**hub_settings(hub))
    script = """
import json, pathlib, huggingface_hub as hf
def outcome(call, *arguments, **options):
    try:
        return pathlib.Path(call(*arguments, **options)).read_text()
    except Exception as error:
        return type(error).__name__ + ": " + str(error)
data = hf.snapshot_download("org/data", repo_type="dataset", revision="refs/pr/1")
print(json.dumps([
    pathlib.Path(data, "train/a b.csv").read_text() + pathlib.Path(data, "x").read_text(),
    hf.HfFileSystem().read_text("datasets/org/data/train/a b.csv"),
    f"{len(set(hf.list_repo_files('org/many')))} files",
    outcome(hf.hf_hub_download, "org/gated", "w.bin"),
    outcome(hf.hf_hub_download, "org/gated", "w.bin", token="hf_reader"),
    outcome(hf.hf_hub_download, "org/many", "absent"),
    outcome(hf.hf_hub_download, "org/many", "f00000", revision="nope"),
    outcome(hf.snapshot_download, "org/nope"),
    outcome(hf.create_repo, "org/new", token="hf_reader"),
    outcome(hf.hf_hub_download, "org/huge", "w.bin"),
]))
"""
    expected = [
        "1,2pr",
        "1,2",
        "10001 files",
        "GatedRepoError",
        "secret",
        "EntryNotFoundError",
        "RevisionNotFoundError",
        "RepositoryNotFoundError",
        "read-only cache",
        "too large to be downloaded",
    ]
    for words, outcome in zip(expected, json.loads(run(node, tmp_path, script)), strict=True):
        assert words in outcome
    assert hub.xet_requests == []


def test_from_pretrained_works_cold_and_with_the_hub_down(original, hub, start_node, tmp_path):
    node = start_node(**hub_settings(hub, ram="256MiB", ttl="0s"))
    [recipe] = recipes("transformers", "python", node)
    # One process for both rounds, since the import takes longer than all the rest.
    script = f"""
import sys
def embed(tokenizer, model):
    return model(**tokenizer("near and far", return_tensors="pt")).last_hidden_state
for _ in sys.stdin:
    exec({recipe!r})
    local = [kind.from_pretrained({str(original)!r}) for kind in (AutoTokenizer, AutoModel)]
    print("same" if embed(tokenizer, model).equal(embed(*local)) else "other", flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = client_of(node, tmp_path / "home")
    with subprocess.Popen([sys.executable, "-c", script], env=env, **pipes) as client:

        def load():
            print(file=client.stdin, flush=True)
            assert client.stdout.readline() == "same\n"
            shutil.rmtree(tmp_path / "home/hub")

        load()
        assert hub.xet_requests == []
        node.stop()
        shutil.rmtree(node.disk)
        warm(node.start(), f"hf/{MODEL}@main")
        hub.stop()
        node.settle()
        node.restart()
        load()
        assert node.metric("replies_total", status="5xx") == 0
