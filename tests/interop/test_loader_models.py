"""The loader on the real gpt2, beside safetensors, gguf, PyTorch and transformers."""

import os
import re
import shutil

import gguf
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from huggingface_hub import save_torch_state_dict
from transformers import AutoConfig, AutoModelForCausalLM

from support import nearshard, wait_until
from support.loading import assert_same_tensors, import_package

ns = import_package()

SPLIT = {
    re.compile(r"c_(attn|fc)\.weight"): 1,
    re.compile(r"c_(attn|fc)\.bias|c_proj\.weight|wte"): 0,
}
PROMPT = [[464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290]]


def write_gguf(path, tensors):
    """Quantised as far as the gguf library can do it."""
    kinds = gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_token_list([f"token {n}" for n in range(50257)])
    for name, array in tensors.items():
        kind = kinds.Q8_0 if "c_fc.w" in name else kinds.Q4_0 if "c_attn.w" in name else None
        if kind:
            writer.add_tensor(name, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, array.astype("f2") if array.ndim == 2 else array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def root(fetch_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    fetched = fetch_model("openai-community/gpt2", "model.safetensors", "config.json")
    (folder / "gpt2").mkdir()
    for name in ("model.safetensors", "config.json"):
        shutil.copy(fetched / name, folder / "gpt2")
    weights = folder / "gpt2/model.safetensors"
    (folder / "sharded").mkdir()
    state = safetensors.torch.load_file(weights)
    save_torch_state_dict(state, folder / "sharded", max_shard_size="160MB")
    assert len(list(folder.glob("sharded/*.safetensors"))) > 2
    write_gguf(folder / "gpt2.gguf", safetensors.numpy.load_file(weights))
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def expected(root):
    return safetensors.numpy.load_file(root / "gpt2/model.safetensors")


@pytest.fixture
def nginx(start_nginx, root):
    return start_nginx(root)


@pytest.fixture
def node(start_node, nginx):
    return start_node(nginx, disk_size="4GiB")


@pytest.mark.parametrize("source", ["files", "nginx", "node", "cluster"])
def test_every_tensor_equals_the_libraries(request, root, expected, nginx, start_cluster, source):
    base = {
        "files": lambda: root,
        "nginx": lambda: nginx,
        "node": lambda: f"{request.getfixturevalue('node')}/m",
        "cluster": lambda: f"{start_cluster(nginx)[0]}/m",
    }[source]()
    assert_same_tensors(ns.load_file(f"{base}/gpt2/model.safetensors"), expected)
    assert_same_tensors(dict(ns.iter_tensors(f"{base}/sharded/")), expected)
    in_gguf = {each.name: each.data for each in gguf.GGUFReader(root / "gpt2.gguf").tensors}
    assert_same_tensors(ns.load_file(f"{base}/gpt2.gguf"), in_gguf)


def test_a_model_of_our_tensors_gives_the_same_logits(root, node, tmp_path):
    def logits(model):
        with torch.no_grad():
            return model.eval()(torch.tensor(PROMPT)).logits

    reference = logits(AutoModelForCausalLM.from_pretrained(root / "gpt2"))

    with torch.device("meta"):  # So that every weight has to come from us.
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(root / "gpt2"))
    state = ns.load_file(f"{node}/m/sharded/", framework="pt")
    assert not model.transformer.load_state_dict(state, strict=False, assign=True).missing_keys
    model.lm_head.weight = model.transformer.wte.weight
    assert torch.equal(logits(model), reference)

    nearshard("load", f"{node}/m/gpt2/", "-o", tmp_path / "copy")
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(tmp_path / "copy")), reference)
    shutil.rmtree(tmp_path / "copy")


def test_four_ranks_receive_the_split_tensors_once(expected, node):
    dims = {name: dim for name in expected for rule, dim in SPLIT.items() if rule.search(name)}
    for rank in range(4):
        loaded = ns.load_file(f"{node}/m/sharded", names=dims, rank=rank, world_size=4, split=SPLIT)
        share = {name: np.array_split(expected[name], 4, dim)[rank] for name, dim in dims.items()}
        assert_same_tensors(loaded, share)
    once = sum(expected[name].nbytes for name in dims)
    wait_until(lambda: node.metric("sent_bytes_total") >= once)
    assert node.metric("sent_bytes_total") <= 1.05 * once


def test_pytorch_types_are_views_of_the_loaders_memory(tmp_path):
    kinds = [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float16, torch.bool]
    tensors = {str(kind): torch.linspace(-4, 4, 96).reshape(8, 12).to(kind) for kind in kinds}
    tensors |= {"scalar": torch.tensor(1.5).bfloat16(), "empty": torch.empty(0, 4).bfloat16()}
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")

    loaded = ns.load_file(tmp_path, "pt")
    assert safetensors.torch.save(loaded) == safetensors.torch.save(tensors)
    assert not loaded["torch.bfloat16"].untyped_storage().resizable()  # PyTorch does not own it.
    halves = ns.load_file(tmp_path, "pt", rank=1, world_size=2, split={"torch.*": 1})
    for name in map(str, kinds):
        assert torch.equal(halves[name].float(), tensors[name][:, 6:].float())
    assert ns.load_file(tmp_path, "pt", "meta")["scalar"].is_meta
