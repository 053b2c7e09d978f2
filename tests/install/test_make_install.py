"""`make install` and `make uninstall`, what they install, and the flags that it was built with."""

import re

import pytest
from builds import assert_main_job, files_in, make, run

from support import BINARY, BUILD, ROOT, nearshard
from support.loading import save, tensor


def test_destdir_holds_everything_and_is_named_nowhere(tmp_path):
    stage = tmp_path / "a stage"
    places = [f"DESTDIR={stage}", "PREFIX=/usr", "LIBDIR=/usr/lib64"]
    for _ in ("new", "over itself"):
        make("install", *places)
    assert any(name.endswith("/deploy/monitoring/alerts.yml") for name in files_in(stage))
    assert {name for name in files_in(stage) if "/doc/" not in name} == {
        "etc/nearshard/nearshard.yaml",
        "usr/bin/nearshard",
        "usr/include/nearshard.h",
        "usr/lib/systemd/system/nearshard.service",
        "usr/lib/sysusers.d/nearshard.conf",
        "usr/lib64/libnearshard.a",
        "usr/lib64/libnearshard.so",
        "usr/lib64/libnearshard.so.0",
        "usr/lib64/pkgconfig/nearshard.pc",
        "usr/share/bash-completion/completions/nearshard",
        "usr/share/man/man1/nearshard.1",
    }
    assert not any(bytes(stage) in (stage / name).read_bytes() for name in files_in(stage))
    unit = (stage / "usr/lib/systemd/system/nearshard.service").read_text()
    assert "ExecStart=/usr/bin/nearshard serve --config /etc/nearshard/nearshard.yaml\n" in unit
    make("uninstall", *places)
    assert files_in(stage) == set()
    assert list(stage.rglob("nearshard")) == []


def test_edited_settings_outlive_install_and_uninstall(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    settings = tmp_path / "etc/nearshard/nearshard.yaml"
    settings.write_text("ram: 1G\n")
    for target in ("install", "uninstall"):
        assert f"keeping {settings}" in make(target, f"PREFIX={tmp_path}")
    assert files_in(tmp_path) == {"etc/nearshard/nearshard.yaml"}
    assert settings.read_text() == "ram: 1G\n"


@pytest.mark.parametrize("bad", ["relative", "/with space", "/100%"])
def test_a_prefix_that_the_unit_could_not_hold_is_refused(tmp_path, bad):
    assert "Choose a PREFIX" in make("install", f"DESTDIR={tmp_path}/", f"PREFIX={bad}", status=2)
    assert files_in(tmp_path) == set()


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_a_program_builds_with_the_installed_library(prefix, tmp_path, linking):
    [example] = re.findall(r"```c\n(.*?)```", (ROOT / "docs/loader.md").read_text(), re.S)
    (tmp_path / "example.c").write_text(example)
    (tmp_path / "model.safetensors").write_bytes(save({"a": tensor((3, 5), 1)}))
    query = ["pkg-config", "--cflags", "--libs", "nearshard", *["--static"] * (linking == "static")]
    flags = run(*query, env={"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"})
    assert str(ROOT) not in flags
    if linking == "static":
        flags = flags.replace("-lnearshard", "-l:libnearshard.a")
    run("cc", "example.c", *flags.split(), cwd=tmp_path)
    search = {"LD_LIBRARY_PATH": prefix / "lib"} if linking == "shared" else {}
    assert "a: 60 bytes" in run("./a.out", tmp_path, cwd=tmp_path, env=search)


def commands():
    return re.findall(r"(?m)^  ([a-z-]+)  ", nearshard("--help").stdout)


def test_the_man_page_has_every_word_of_the_help_and_no_warning(prefix):
    page = prefix / "share/man/man1/nearshard.1"
    shown = run("man", "--warnings=w", "-l", page, env={"MANWIDTH": 80, "LC_ALL": "C.UTF-8"})
    assert not re.search("(?m)^(troff|man|an.tmac)", shown)
    flowing = "".join(shown.replace(" \\\n", " ").split())
    assert {"serve", "gate"} <= set(commands())
    for command in commands():
        words = nearshard(command, "--help").stdout.removeprefix("Usage: ").replace("Options:", "")
        assert "".join(words.replace(" \\\n", " ").split()) in flowing, command


def complete(prefix, folder, *lines):
    """Types each line and a tab into a real bash, and returns the words that it then holds."""
    script = prefix / "share/bash-completion/completions/nearshard"
    # \x1b* inserts every completion. \x01 then goes to the start, to make the line an echo.
    typed = "".join(f"{line}\x1b*\x01echo got: \n" for line in lines)
    setting = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "INPUTRC": "/dev/null", "HISTFILE": ""}
    shown = run("bash", "--rcfile", script, "-i", cwd=folder, env=setting, stdin=typed)
    return [line.split() for line in re.findall(r"(?m)^got: nearshard (.*)", shown)]


def test_bash_completes_commands_options_choices_and_files(prefix, tmp_path):
    (tmp_path / "some.yaml").touch()
    (tmp_path / "somewhere").mkdir()
    expected = {
        "che": "check-config",
        "help dr": "help drain",
        "serve --admin-l": "serve --admin-listen",
        "serve --origin-inward": "serve --origin-inward-redirects",
        "serve -c some.": "serve -c some.yaml",
        "serve --origin-s3-anonymous y": "serve --origin-s3-anonymous yes",
        "load -o so": "load -o somewhere",
        "load --measure some.": "load --measure some.yaml",
        "rows --pool ": "rows --pool mean sum",
        "rows --dtype=B": "rows --dtype=BF16",
        "release pr": "release prune",
        "release show pr": "release show pr",
    }
    found = complete(prefix, tmp_path, *(f"nearshard {line}" for line in expected))
    assert found == [line.split() for line in expected.values()]
    [offered] = complete(prefix, tmp_path, "nearshard ")
    assert set(offered) == {*commands(), "help", "--help", "--version"}


@pytest.mark.parametrize("name", ["nearshard", "libnearshard.so.0"])
def test_the_default_build_is_hardened(name):
    described = run("readelf", "--wide", "--headers", "--dynamic", "--dyn-syms", BUILD / name)
    for sign in (r"Type: +DYN", "GNU_RELRO", "BIND_NOW", r"GNU_STACK.* RW  ", "__stack_chk_fail"):
        assert re.search(sign, described), sign
    assert "__snprintf_chk" in described


def test_the_users_flags_come_last_and_decide_on_fortifying(tmp_path):
    def commands_with(**variables):
        lines = run("make", "-n", f"BUILD={tmp_path}", cwd=ROOT, env=variables).splitlines()
        compiling = next(line for line in lines if "-c base/text.c" in line)
        return compiling, next(line for line in lines if line.endswith(f"{tmp_path}/nearshard"))

    compiling, linking = commands_with(
        CC="clang", CFLAGS="-O3 -fno-stack-protector", CPPFLAGS="-DMINE", LDFLAGS="-Wl,-z,lazy"
    )
    assert re.match(r"clang .*-DMINE .*-fstack-protector-strong .*-O3 -fno-stack-prot", compiling)
    assert "-D_FORTIFY_SOURCE=2" in compiling
    assert re.match(r"clang .*-z,now.* -Wl,-z,lazy ", linking)
    assert "FORTIFY" not in commands_with(CFLAGS="-O2 -O0")[0]
    assert commands_with(CPPFLAGS="-D_FORTIFY_SOURCE=3")[0].count("FORTIFY") == 1


def test_it_runs_on_the_oldest_x86_64(node_of, models):
    """This processor has no SSSE3, SSE4, POPCNT, AVX or F16C, and qemu refuses them."""
    emulator = ["qemu-x86_64", "-cpu", "qemu64"]
    assert_main_job(node_of(BINARY, models, wrapper=emulator).start())
