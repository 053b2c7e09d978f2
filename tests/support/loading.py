"""Models for the loader's tests, and the Python package as it lies in this checkout."""

import importlib
import json
import os
import re
import subprocess
import sys

import numpy as np
from safetensors.numpy import save

from .content import content, write_file
from .node import BUILD, ROOT, SANITIZED, environment

PACKAGE = ROOT / "tools/python"
LIBRARY = BUILD / "libnearshard.so"


def import_package():
    os.environ["NEARSHARD_LIBRARY"] = str(LIBRARY)
    if str(PACKAGE) not in sys.path:
        sys.path.insert(0, str(PACKAGE))
    return importlib.import_module("nearshard")


def package_environment():
    """For a Python child that imports the package. A sanitizer must be there from its start."""
    extra = {"NEARSHARD_LIBRARY": str(LIBRARY), "PYTHONPATH": str(PACKAGE)}
    if SANITIZED:
        needed = subprocess.check_output(["ldd", LIBRARY], text=True)
        extra["LD_PRELOAD"] = re.search(r"/\S+/lib[at]san\.so\S*", needed)[0]
        extra["ASAN_OPTIONS"] = "detect_leaks=0"  # The interpreter leaks by design.
    return environment(extra)


def tensor(shape, seed, dtype="<u4"):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(content(size, seed), dtype).reshape(shape)


def sharded(tensors, count):
    """The files of a model with an index, by name."""
    names = [f"model-{n + 1:05}-of-{count:05}.safetensors" for n in range(count)]
    homes = {name: names[n % count] for n, name in enumerate(tensors)}
    files = {file: save({k: v for k, v in tensors.items() if homes[k] == file}) for file in names}
    index = {"metadata": {}, "weight_map": homes}
    return files | {"model.safetensors.index.json": json.dumps(index).encode()}


def write_files(folder, files):
    for name, data in files.items():
        write_file(folder / name, data)
    return folder


def assert_same_tensors(loaded, expected):
    assert sorted(loaded) == sorted(expected)
    for name, array in expected.items():
        assert (name, loaded[name].dtype, loaded[name].shape) == (name, array.dtype, array.shape)
        assert loaded[name].tobytes() == array.tobytes(), name
