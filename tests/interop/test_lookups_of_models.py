"""Keys, conversion and pooling on real tables, beside NumPy, PyTorch and the gguf library."""

import json
import os
import shutil

import gguf
import numpy as np
import pytest
import safetensors
import torch

from support import nearshard

MODELS = {
    "openai-community/gpt2": "wte.weight",
    "sentence-transformers/all-MiniLM-L6-v2": "embeddings.word_embeddings.weight",
}
QUANTISED = [gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0]
SAMPLE = 2000


def floats(reply):
    assert reply.status == 200, reply
    shape = json.loads(f"[{reply.headers['Nearshard-Shape']}]")
    return np.frombuffer(reply.body, "f4").reshape(shape)


def assert_pools_as_pytorch(node, path, table, ids, body):
    offsets = [0, 0, 1, 40, 40, 700]
    weights = np.random.default_rng(2).normal(size=len(ids)).astype("f4")
    sizes = np.diff([*offsets, len(ids)])[:, None]

    def bag(values, mode, factors):
        factors = None if factors is None else torch.tensor(factors)
        layer = torch.nn.EmbeddingBag.from_pretrained(torch.from_numpy(values), mode=mode)
        return layer(torch.tensor(ids), torch.tensor(offsets), factors).numpy()

    for mode, factors in [("sum", None), ("mean", None), ("sum", weights)]:
        bags = {"offsets": offsets, "weights": None if factors is None else factors.tolist()}
        got = floats(node.post(f"{path}&pool={mode}", body | bags))
        scale = bag(np.abs(table), mode, None if factors is None else np.abs(factors))
        assert np.all(np.abs(got - bag(table, mode, factors)) <= 2 * (sizes + 1) * 2.0**-24 * scale)


@pytest.mark.parametrize("model", MODELS, ids=["gpt2", "MiniLM"])
def test_real_tables(model, fetch_model, tmp_path, start_nginx, start_node):
    root = tmp_path / "models"
    root.mkdir()
    shutil.copy(fetch_model(model, "model.safetensors") / "model.safetensors", root)
    with safetensors.safe_open(root / "model.safetensors", "numpy") as file:
        table = file.get_tensor(MODELS[model])
    ids = np.random.default_rng(1).choice(len(table), SAMPLE, replace=False).tolist()
    rows, keys = table[ids], [f"token {n}" for n in ids]

    np.save(tmp_path / "rows.npy", rows)
    (tmp_path / "keys.txt").write_text("\n".join(keys))
    nearshard(
        "pack",
        tmp_path / "rows.npy",
        "--keys",
        tmp_path / "keys.txt",
        "-o",
        root / "keyed.safetensors",
    )
    writer = gguf.GGUFWriter(root / "rows.gguf", "gpt2")
    for kind in QUANTISED:
        writer.add_tensor(kind.name, gguf.quantize(rows, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for file in root.iterdir():
        os.utime(file, (1e9, 1e9))
    node = start_node(start_nginx(root), table_fill_percent=0, disk_size="1GiB")

    backwards = list(range(SAMPLE))[::-1]
    cases = [
        (f"model.safetensors?tensor={MODELS[model]}", {"ids": ids[::-1]}, rows),
        ("keyed.safetensors?missing=error", {"keys": keys[::-1]}, rows),
    ]
    for kind in QUANTISED:
        values = gguf.dequantize(gguf.quantize(rows, kind), kind)
        cases.append((f"rows.gguf?tensor={kind.name}", {"ids": backwards}, values))
    for target, body, values in cases:
        path, expected = f"/v1/rows/m/{target}", values[backwards]
        assert floats(node.post(f"{path}&dtype=F32", body)).tobytes() == expected.tobytes()
        assert node.post(f"{path}&dtype=F16", body).body == expected.astype("f2").tobytes()
        brain = torch.from_numpy(expected).bfloat16().view(torch.int16).numpy()
        assert node.post(f"{path}&dtype=BF16", body).body == brain.tobytes()
        assert_pools_as_pytorch(node, path, values, backwards, body)
    shutil.rmtree(root)
