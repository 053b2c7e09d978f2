"""libnearshard as a C programmer meets it."""

import os
import re
import subprocess

import pytest
from safetensors.numpy import save

from support import BUILD, write_file
from support.loading import LIBRARY, compile_example, tensor


def run(*command, **env):
    return subprocess.check_output(list(map(str, command)), text=True, env=os.environ | env)


@pytest.mark.parametrize("listing", [["--dynamic", LIBRARY], [BUILD / "libnearshard.a"]])
def test_only_the_header_is_exported(listing):
    header = re.sub(r"/\*.*?\*/", "", (BUILD / "include/nearshard.h").read_text(), flags=re.S)
    declared = set(re.findall(r"\b(nearshard_\w+)\(", header))
    assert "nearshard_model_open" in declared
    names = run("nm", "--extern-only", "--defined-only", "--format=just-symbols", *listing)
    assert set(names.split()) == declared


def test_it_has_a_soname_and_needs_nothing_of_the_server():
    dynamic = run("readelf", "--dynamic", LIBRARY)
    assert "Library soname: [libnearshard.so.0]" in dynamic
    assert not re.search("libevent|nghttp2|yaml|http_parser", dynamic)


@pytest.mark.parametrize(
    ("compiler", "linking"), [("cc -std=c99 -pedantic", "shared"), ("cc", "static")]
)
def test_the_manuals_example(tmp_path, compiler, linking):
    program = compile_example("docs/loader.md", tmp_path, compiler, linking)
    write_file(tmp_path / "model.safetensors", save({"a": tensor((3, 5), 1), "b": tensor((2,), 2)}))
    output = run(program, tmp_path, LD_LIBRARY_PATH=str(BUILD) if linking == "shared" else "")
    assert sorted(re.findall(r"(\w+): (\d+) bytes", output)) == [("a", "60"), ("b", "8")]
