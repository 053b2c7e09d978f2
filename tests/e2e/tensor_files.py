"""Tensor files as the safetensors, numpy and gguf libraries write them, and checks of replies."""

import io
import json

import gguf
import numpy as np
import safetensors.numpy

from support import Generated, content


def array(shape, dtype="<f4", seed=0):
    """Any bit patterns, so compare bytes: there are NaNs."""
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    return np.frombuffer(content(size, seed), dtype).reshape(shape)


def as_safetensors(tensors, metadata=None):
    return safetensors.numpy.save(tensors, metadata)


def as_npy(values, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, values, **options)
    return file.getvalue()


def put_sharded(origin, shards, folder="model"):
    """Stores a file for each dict of tensors. Where a name repeats, the index picks the last."""
    weight_map = {}
    for number, tensors in enumerate(shards):
        file = f"part {number:02}.safetensors"
        origin.put(f"{folder}/{file}", as_safetensors(tensors))
        weight_map |= dict.fromkeys(tensors, file)
    index = {"metadata": {"total_size": 1}, "weight_map": weight_map}
    origin.put(f"{folder}/model.safetensors.index.json", json.dumps(index, indent=2).encode())
    return f"m/{folder}/model.safetensors.index.json"


def put_gguf(origin, folder, tensors, describe=lambda _: None, **options):
    """tensors maps names to (bytes or values, ggml type). Returns the files that were written."""
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama", **options)
    describe(writer)
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    files = sorted(folder.glob("model*.gguf"))
    for file in files:
        origin.put(file.name, file.read_bytes())
    return files


class HugeTable(Generated):
    """An .npy file of rows of bytes, computed when read."""

    def __init__(self, count, width):
        file = io.BytesIO()
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, width)}
        np.lib.format.write_array_header_1_0(file, header)
        self.header, self.width = file.getvalue(), width
        super().__init__(len(self.header) + count * width)

    def __getitem__(self, part):
        start, stop, _ = part.indices(self.size)
        head = self.header[start:stop]
        return head + super().__getitem__(slice(start + len(head), stop))

    def rows(self, ids, start=0, stop=None):
        places = [len(self.header) + i * self.width for i in ids]
        return b"".join(self[at + start : at + (stop or self.width)] for at in places)


def assert_array(reply, expected):
    assert reply.status == 200, reply
    assert reply.headers["Nearshard-Shape"] == ",".join(map(str, expected.shape))
    assert reply.body == expected.tobytes()


def assert_problem(reply, status, cause):
    assert reply.status == status, reply
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert cause in reply.json()["detail"]
