"""`make dist`, built with clang and llhttp by a user who has neither git nor Python."""

import re
import sys

import pytest
from builds import QUICK, assert_main_job, files_in, make, run

from support import ROOT, write_file

HTTP1_UNIT_TESTS = ["build/tests/test_http1_framing", "build/tests/test_fuzz_seeds"]


@pytest.fixture(scope="module")
def llhttp(tmp_path_factory):
    """A folder with libllhttp and its pkg-config file, made of Debian's sources for Node.js."""
    folder = tmp_path_factory.mktemp("llhttp")
    run("apt-get", "download", "node-llhttp", cwd=folder)
    run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)
    include = f"-I{folder}/usr/share/include/llhttp"
    run("cc", "-c", "-fPIC", include, *folder.glob("usr/share/llhttp/*.c"), cwd=folder)
    run("ar", "qcs", folder / "libllhttp.a", *folder.glob("*.o"))
    (folder / "libllhttp.pc").write_text(
        "Name: libllhttp\nDescription: HTTP parser\nVersion: 8.1.0\n"
        f"Cflags: {include}\nLibs: -L{folder} -lllhttp\n"
    )
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tarball")
    run("tar", "-xf", ROOT / re.search(r"made (\S+)", make("dist"))[1], "-C", folder)
    [top] = folder.iterdir()
    return top


@pytest.fixture(scope="module")
def installed(tmp_path_factory, source, llhttp):
    folder, absent = tmp_path_factory.mktemp("installed"), tmp_path_factory.mktemp("absent")
    for name in ("git", "python", "python3"):
        write_file(absent / name, b"#!/bin/sh\necho $0 is absent >&2; exit 127\n").chmod(0o755)
    setting = {"PATH": f"{absent}:/usr/bin:/bin", "CC": "clang", "PKG_CONFIG_PATH": llhttp}
    targets = ["install", f"PREFIX={folder}", *HTTP1_UNIT_TESTS]
    output = run("make", "-s", *QUICK, *targets, cwd=source, env=setting)
    assert [line for line in output.splitlines() if not line.startswith("installing ")] == []
    return folder / "bin/nearshard"


def test_it_has_every_tracked_file(source):
    tracked = run("git", "ls-files", "-z", cwd=ROOT).split("\0")
    assert {name for name in tracked if (ROOT / name).is_file()} - files_in(source) == set()
    assert re.fullmatch(r"nearshard-[\d.]+", source.name)


def test_it_does_the_main_job(installed, node_of, models):
    assert "clang version" in run("readelf", "--string-dump=.comment", installed)
    assert_main_job(node_of(installed, models).start())


def test_llhttp_passes_the_tests_of_http_1(installed, source, tmp_path):
    symbols = run("nm", installed)
    assert "llhttp_execute" in symbols
    assert "http_parser_execute" not in symbols
    for test in HTTP1_UNIT_TESTS:
        run(source / test, cwd=source)
    command = [sys.executable, "-m", "pytest", f"--basetemp={tmp_path}", "tests/e2e/test_http1.py"]
    assert re.search(r"= \d+ passed in ", run(*command, cwd=source))
