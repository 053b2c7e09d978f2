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
from .node import BUILD, COVERED, ROOT, SANITIZED, environment

PACKAGE = ROOT / "tools/python"
LIBRARY = BUILD / "libnearshard.so"
# A sanitized library loads only into a process that began with the sanitizer. So the package's
# tests then run in such a child, whose own children do without it.
IN_PROCESS = not SANITIZED or bool(os.environ.pop("LD_PRELOAD", None))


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
        sanitizer = re.search(r"/\S+/lib[at]san\.so\S*", needed)[0]
        # It stops at pyarrow's first C++ exception unless it found the C++ library at its start.
        extra["LD_PRELOAD"] = f"{sanitizer} libstdc++.so.6"
        extra["ASAN_OPTIONS"] = "detect_leaks=0"  # The interpreter leaks by design.
    return environment(extra)


def rerun_with_sanitizer(test_file, folder):
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder}", test_file]
    env = package_environment() | {"NEARSHARD_BUILD": str(BUILD)}
    done = subprocess.run([*command, "--capture=sys"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def compile_example(page, folder, compiler="cc -std=c99 -pedantic", linking="shared"):
    """Builds the C program that a page of the manual shows."""
    [example] = re.findall(r"```c\n(.*?)```", (ROOT / page).read_text(), re.S)
    source, program = write_file(folder / "example.c", example.encode()), folder / "example"
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * (linking == "static"), "nearshard"]
    env = os.environ | {"PKG_CONFIG_PATH": str(BUILD)}
    flags = subprocess.check_output(query, text=True, env=env).split()
    if linking == "static":
        flags[flags.index("-lnearshard")] = "-l:libnearshard.a"
    if SANITIZED:
        flags.append("-fsanitize=" + BUILD.name.replace("-", ","))
    if COVERED:
        flags.append("-lgcov")
    subprocess.check_call([*compiler.split(), "-Wall", "-Werror", source, *flags, "-o", program])
    return program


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
