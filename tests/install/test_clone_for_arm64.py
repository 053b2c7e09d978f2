"""A clone from a local git URL, cross-compiled as docs/install.md says, and run under qemu."""

import re
import shutil

import pytest
from builds import QUICK, assert_main_job, run

from support import ROOT


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """With what a developer has not committed yet laid over it."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", "--depth=1", ROOT.as_uri(), folder)
    changed = run("git", "diff", "-z", "--name-only", "--no-renames", "HEAD", cwd=ROOT)
    tops = run("git", "ls-tree", "--name-only", "HEAD", cwd=ROOT).split()
    new = run("git", "ls-files", "-z", "--others", "--exclude-standard", *tops, cwd=ROOT)
    for name in filter(None, (changed + new).split("\0")):
        (folder / name).unlink(missing_ok=True)
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def test_it_cross_compiles_and_does_the_main_job(clone, node_of, models):
    section = (ROOT / "docs/install.md").read_text().split("## Cross-compiling")[1]
    recipe = re.search(r"```sh\n(.*?)```", section, re.S)[1]
    quick_make = f'make() {{ command make -s {" ".join(QUICK)} "$@"; }}\n'
    assert "warning" not in run("bash", "-ec", quick_make + recipe, cwd=clone)

    binary = clone / "build/stage/usr/local/bin/nearshard"
    assert "AArch64" in run("readelf", "--file-header", binary)
    assert "paciasp" in run("aarch64-linux-gnu-objdump", "--disassemble=main", binary)
    emulator = ["qemu-aarch64", "-L", clone / "build/sysroot"]
    node = node_of(binary, models, wrapper=emulator).start()
    assert_main_job(node)
    node.settle()
    assert_main_job(node.restart())
