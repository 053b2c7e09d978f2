"""The package installs with pip, and then works far from the checkout."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from support import ROOT, nearshard
from support.node import environment

USE = """
import importlib.resources, nearshard
assert importlib.resources.files(nearshard).joinpath("py.typed").is_file()
print(nearshard.__file__, nearshard.__version__, nearshard.load_file("m.safetensors")["a"].sum())
"""


def run(*command, cwd):
    env = {name: value for name, value in environment().items() if name != "PYTHONPATH"}
    return subprocess.check_output(list(map(str, command)), cwd=cwd, env=env, text=True)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the sources as they are now, committed or not."""
    copy = tmp_path / "checkout"
    built = shutil.ignore_patterns("build", ".*", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=built)
    return copy


def wheel_of(checkout, folder):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder]
    run(*pip, "./tools/python", cwd=checkout)
    [wheel] = folder.glob(f"nearshard-*-py3-none-linux_{os.uname().machine}.whl")
    return wheel


def git_url_of(checkout, _):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *command, cwd=checkout)
    return f"git+{checkout.as_uri()}#subdirectory=tools/python"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("requirement_of", [wheel_of, git_url_of])
def test_it_installs_and_works_elsewhere(tmp_path, checkout, requirement_of):
    home = tmp_path / "elsewhere"
    home.mkdir()
    requirement = requirement_of(checkout, tmp_path / "wheels")
    python = home / "venv/bin/python"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=home)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    run(*pip, "--constraint", ROOT / "tools/requirements/pins.txt", requirement, cwd=home)
    shutil.rmtree(checkout)

    save_file({"a": np.arange(10)}, home / "m.safetensors")
    path, version, total = run(python, "-c", USE, cwd=home).split()
    assert path.startswith(str(home))
    assert version in nearshard("--version").stdout
    assert total == "45"
