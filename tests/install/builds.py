"""What the tests of every kind of installation share."""

import io
import os
import subprocess

import numpy as np

from support import BLOCK, BUILD, ROOT, content, write_file
from support.node import environment

# Quick to compile. Both compilers give nearly all of their warnings without the optimiser.
QUICK = [f"-j{os.cpu_count()}", "CFLAGS=-O0", "WERROR=1"]
WEIGHTS = content(BLOCK + 5)
# Small whole numbers, so that every sum and conversion is exact. 37 leaves vector code a remainder.
TABLE = (np.arange(100 * 37).reshape(100, 37) % 201 - 100).astype("<f2")


def run(*command, cwd=None, env=None, status=0, stdin=""):
    """Returns both kinds of output. The make that runs the tests passes nothing on."""
    ours = {"MAKEFLAGS", "MFLAGS", "MAKELEVEL", "BUILD", "SANITIZE", "PREFIX", "DESTDIR"}
    inherited = {name: value for name, value in environment().items() if name not in ours}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | {name: str(value) for name, value in (env or {}).items()},
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
        check=False,
    )
    assert done.returncode == status, f"{command}:\n{done.stdout[-6000:]}"
    return done.stdout


def make(*arguments, **options):
    """In the checkout, with what is already built."""
    return run(
        "make", "-s", f"BUILD={os.path.relpath(BUILD, ROOT)}", *arguments, cwd=ROOT, **options
    )


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(folder)) for path in found}


def put_models(folder):
    saved = io.BytesIO()
    np.save(saved, TABLE)
    write_file(folder / "table.npy", saved.getvalue())
    return write_file(folder / "weights.bin", WEIGHTS).parent


def assert_main_job(node, origin="m"):
    """The node serves what put_models() wrote: a file, and rows plain, converted and pooled."""
    for _ in ("cold", "warm"):
        assert node.get(f"/{origin}/weights.bin").body == WEIGHTS
    rows, picked = f"/v1/rows/{origin}/table.npy?ids=3,99,0,3", TABLE[[3, 99, 0, 3]]
    wide = picked.astype("<f4")
    assert node.get(rows).body == picked.tobytes()
    assert node.get(rows + "&dtype=F32").body == wide.tobytes()
    assert node.get(rows + "&dtype=BF16").body == (wide.view("<u4") >> 16).astype("<u2").tobytes()
    assert node.get(rows + "&pool=sum").body == wide.sum(axis=0).tobytes()
    assert node.get(rows + "&pool=mean").body == wide.mean(axis=0).tobytes()
