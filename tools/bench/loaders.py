"""Loads a model once with one loader, in a fresh process, and prints what that took as JSON.

Usage: python -m tools.bench.loaders LOADER LOCATION BYTES [OPTIONS_JSON]

Imports come before the clock starts, and so does touching and freeing as much memory as the model
needs. Each tensor's checksum is taken after it stops.
"""

import importlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from tools.rig.files import PAGE, touch_free_memory

Tensors = Mapping[str, Any]
Load = Callable[[], Tensors]


def as_bytes(tensor: Any) -> Any:
    return np.asarray(tensor).reshape(-1).view(np.uint8)


def checksum(tensor: Any) -> str:
    return tensor if isinstance(tensor, str) else xxhash.xxh3_64_hexdigest(as_bytes(tensor))


def shards_in(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.safetensors")))


def ours(location: str, **options: Any) -> Load:
    import nearshard

    return lambda: nearshard.load_file(location, **options)


def ours_streaming(location: str, **options: Any) -> Load:
    import nearshard

    return lambda: {k: checksum(v) for k, v in nearshard.iter_tensors(location, **options)}


def safetensors_copied(folder: str, backend: str) -> Load:
    from safetensors.numpy import load_file

    return lambda: {
        name: tensor
        for shard in shards_in(folder)
        for name, tensor in load_file(shard, backend=backend).items()
    }


def safetensors_mapped(folder: str) -> Load:
    """Its tensors are the page cache's own pages. Reading a byte of each page maps them."""
    from safetensors.torch import load_file

    def load() -> Tensors:
        tensors = {k: v for shard in shards_in(folder) for k, v in load_file(shard).items()}
        for tensor in tensors.values():
            as_bytes(tensor)[::PAGE].max()
        return tensors

    return load


def runai(folder: str, bucket_url: str = "", endpoint: str = "") -> Load:
    """With no memory limit its buffers hold the whole model, so nothing needs cloning."""
    os.environ["RUNAI_STREAMER_MEMORY_LIMIT"] = "-1"
    files = shards_in(folder)
    if endpoint:
        importlib.import_module("runai_model_streamer_s3.credentials.credentials")
        files = [f"{bucket_url}/{Path(file).name}" for file in files]
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ACCESS_KEY_ID": "unused",
            "AWS_SECRET_ACCESS_KEY": "unused",
            "AWS_DEFAULT_REGION": "us-east-1",
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
            "RUNAI_STREAMER_NO_BOTO3_SESSION": "1",
        }
    from runai_model_streamer import SafetensorsStreamer

    def load() -> Tensors:
        with SafetensorsStreamer() as streamer:
            streamer.stream_files(files)
            return dict(streamer.get_tensors())

    return load


def fastsafetensors(folder: str) -> Load:
    import torch  # noqa: F401
    from fastsafetensors import fastsafe_open

    def load() -> Tensors:
        with fastsafe_open(shards_in(folder), device="cpu", nogds=True) as opened:
            return {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118

    return load


LOADERS: dict[str, Callable[..., Load]] = {
    "nearshard": ours,
    "nearshard streaming": ours_streaming,
    "safetensors": safetensors_copied,
    "safetensors mapped": safetensors_mapped,
    "runai-model-streamer": runai,
    "fastsafetensors": fastsafetensors,
}


def memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def main(loader: str, location: str, size: str, options: str = "{}") -> None:
    load = LOADERS[loader](location, **json.loads(options))
    touch_free_memory(int(size) * 5 // 4)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak.
    before = memory("VmRSS")
    started = time.perf_counter()
    tensors = load()
    seconds = time.perf_counter() - started
    sample = {
        "seconds": seconds,
        "before": before,
        "resident": memory("VmRSS"),
        "peak": memory("VmHWM"),
        "checksums": {name: checksum(tensor) for name, tensor in tensors.items()},
    }
    print(json.dumps(sample))


if __name__ == "__main__":
    main(*sys.argv[1:])
