"""Real models from a real nginx, read by curl and nghttp, and compared with safetensors."""

import hashlib
import random
import subprocess
import time

import numpy as np
import pytest
from safetensors import safe_open

from support import need_tool, wait_until

EMBEDDINGS = {
    "openai-community/gpt2": "wte.weight",
    "sentence-transformers/all-MiniLM-L6-v2": "embeddings.word_embeddings.weight",
}
PATH = "/m/model.safetensors"


@pytest.fixture(params=EMBEDDINGS, ids=["gpt2", "MiniLM"])
def model(request, fetch_model):
    """The weights file and the name of its embedding table."""
    file = fetch_model(request.param, "model.safetensors") / "model.safetensors"
    wait_until(lambda: time.time() - file.stat().st_mtime > 3, "a date that the node can trust")
    return file, EMBEDDINGS[request.param]


def digest_of_output(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        digest = hashlib.file_digest(process.stdout, "sha256").hexdigest()
    assert process.returncode == 0, command
    return digest


@pytest.mark.parametrize("client", ["curl", "nghttp"])
def test_downloads_have_the_right_sha256(model, start_nginx, start_node, certificates, client):
    file, _ = model
    with file.open("rb") as weights:
        expected = hashlib.file_digest(weights, "sha256").hexdigest()
    nginx = start_nginx(file.parent)
    node = start_node(nginx, ram="256MiB", disk_size="2GiB", ttl="1h", tls=certificates)
    if client == "curl":
        curl = [need_tool("curl"), "-q", "--fail", "--silent", "--show-error", "--noproxy", "*"]
        plain = [*curl, "--http1.1", node.url + PATH]
        secure = [*curl, "--http2", "--cacert", certificates.ca, node.tls_url + PATH]
    else:
        nghttp = [need_tool("nghttp"), "--window-bits=24", "--connection-window-bits=24"]
        plain, secure = [*nghttp, node.url + PATH], [*nghttp, node.tls_url + PATH]

    assert digest_of_output(plain) == expected, "cold"
    assert digest_of_output(secure) == expected, "warm"
    node.settle()
    nginx.stop()
    node.kill()
    node.start()
    assert digest_of_output(plain) == expected, "restarted"

    assert file.stat().st_size <= nginx.body_bytes <= 1.05 * file.stat().st_size


def test_rows_equal_the_safetensors_librarys(model, start_nginx, start_node):
    file, tensor = model
    with safe_open(file, "numpy") as weights:
        table = weights.get_tensor(tensor)
        shapes = {name: weights.get_slice(name).get_shape() for name in weights.keys()}  # noqa: SIM118
    ids = [0, len(table) - 1, 0, *random.Random(1).choices(range(len(table)), k=500)]
    nginx = start_nginx(file.parent)
    node = start_node(nginx, ram="128MiB", ttl="1h")

    for state in ("cold", "warm", "restarted"):
        if state == "restarted":
            node.settle()
            nginx.stop()
            node.restart()
        reply = node.post(f"/v1/rows{PATH}?tensor={tensor}", np.array(ids, "<u8").tobytes())
        assert reply.status == 200, reply
        assert reply.headers["Nearshard-Dtype"] == "F32"
        assert reply.headers["Nearshard-Shape"] == f"{len(ids)},{table.shape[1]}"
        assert reply.body == table[ids].tobytes(), state

    listed = node.get(f"/v1/tensors{PATH}").json()["tensors"]
    assert {entry["name"]: entry["shape"] for entry in listed} == shapes
