"""`make deb`, installed by dpkg into a scratch root. The host gets no user and no service."""

import json
import re
import shlex
import signal
import socket

import pytest
from builds import WEIGHTS, assert_main_job, files_in, make, put_models, run

from support import PATIENCE, need_namespaces, wait_until, write_file

UNIT = "lib/systemd/system/nearshard.service"
SETTINGS = "etc/nearshard/nearshard.yaml"
ENABLED = "etc/systemd/system/multi-user.target.wants/nearshard.service"


@pytest.fixture(scope="module")
def package():
    return re.search(r"(?m)^made (.*\.deb)$", make("deb", env={"NEARSHARD_SKIP_APT": 1}))[1]


def dpkg(root, *arguments):
    """What the package depends on is the host's, of which the scratch root has no record."""
    forced = "--force-script-chrootless --force-not-root --force-depends --force-bad-path"
    command = ["dpkg", f"--root={root}", "--log=/dev/null", *forced.split(), *arguments]
    return run(*need_namespaces(), *command)


@pytest.fixture
def root(tmp_path, package):
    folder = tmp_path / "root"
    write_file(folder / "var/lib/dpkg/status", b"")
    dpkg(folder, "--install", package)
    return folder


def unit_values(root, key):
    return re.findall(rf"(?m)^{key}=(.*)", (root / UNIT).read_text())


def test_it_depends_on_the_libraries_that_it_links(package):
    depends = run("dpkg-deb", "--field", package, "Depends")
    for library in ("libc6", "libcurl4", "libevent-core", "libnghttp2", "libssl3", "libc-ares2"):
        assert re.search(rf"\b{library}[^,]* \(>= ", depends), library


def test_install_upgrade_remove_and_purge(root, package):
    assert re.search(r"(?m)^nearshard:x:\d{3}:.*nologin$", (root / "etc/passwd").read_text())
    assert (root / ENABLED).is_symlink()
    assert dpkg(root, "--verify") == ""
    cached = write_file(root / "var/cache/nearshard/00/segment", b"cached")
    own = write_file(root / "srv/nearshard/model", b"mine")

    (root / SETTINGS).write_text("ram: 1G\n")
    (root / ENABLED).unlink()
    dpkg(root, "--install", package)
    assert not (root / ENABLED).is_symlink()

    dpkg(root, "--remove", "nearshard")
    assert files_in(root / "usr") == set()
    assert (root / SETTINGS).read_text() == "ram: 1G\n"
    assert cached.exists()

    assert "deleting what is in /var/cache/nearshard" in dpkg(root, "--purge", "nearshard")
    assert [name for name in files_in(root) if "nearshard" in name] == ["srv/nearshard/model"]
    assert own.read_bytes() == b"mine"


def test_systemd_accepts_the_unit_and_finds_it_confined(root, prefix):
    """The copy under a prefix is verified, as the programs and the page that it names are there."""
    unit = prefix / UNIT
    assert run("systemd-analyze", "verify", unit, env={"MANPATH": prefix / "share/man"}) == ""
    # An exposure of at most 1.7, on a scale that ends at 10.
    run("systemd-analyze", "security", "--offline=true", "--threshold=17", root / UNIT)


def system_calls(group):
    listed = run("systemd-analyze", "syscall-filter", group)
    names = re.findall(r"(?m)^    (@?[\w-]+)$", listed)
    return {call for name in names for call in (system_calls(name) if name[0] == "@" else [name])}


def test_the_service_does_its_job_within_what_the_unit_allows(root, node_of, origin, tmp_path):
    """Runs ExecStart on the default settings, with the root's folders mounted in their places."""
    put_models(root / "srv/nearshard")
    (root / "var/cache/nearshard").mkdir(parents=True)
    mounts = "".join(f"mount --bind {root}/{place} /{place}; " for place in ("srv", "var/cache"))
    inside = [*need_namespaces("--mount"), "sh", "-ec", mounts + 'exec "$@"', "-"]
    [start] = unit_values(root, "ExecStart")
    binary, verb, *arguments = (re.sub("^/", f"{root}/", word) for word in shlex.split(start))
    assert verb == "serve"

    defaults = json.loads(run(*inside, binary, "check-config", "--json", *arguments))
    assert (defaults["listen"], defaults["admin_listen"]) == (
        ["127.0.0.1:8470"],
        ["127.0.0.1:8471"],
    )

    origin.put("weights.bin", WEIGHTS)
    trace = tmp_path / "trace"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(str(tmp_path / "notify"))
        supervisor.settimeout(PATIENCE)
        node = node_of(
            binary,
            {"far": str(origin).replace("127.0.0.1", "localhost")},
            args=arguments,
            env={"NOTIFY_SOCKET": supervisor.getsockname()},
            wrapper=[*inside, "strace", "--daemonize", "--follow-forks", "--output", trace],
            **dict.fromkeys(["ram", "disk", "workers", "disk_threads", "shutdown_timeout"]),
        )
        for _ in ("from the origins", "from the disk"):
            node.start()
            assert supervisor.recv(999).startswith(b"READY=1")
            assert_main_job(node, "local")
            assert node.get("/far/weights.bin").body == WEIGHTS
            node.signal(signal.SIGHUP)
            assert supervisor.recv(999).startswith(b"RELOADING=1")
            assert supervisor.recv(999).startswith(b"READY=1")
            node.settle()
            last_line = re.compile(rf"(?m)^{node.process.pid} +\+\+\+ exited")
            node.stop()
            assert supervisor.recv(999).startswith(b"STOPPING=1")
            assert_allowed(root, await_trace(trace, last_line))
    assert files_in(root / "var/cache/nearshard")


def await_trace(trace, last_line):
    return wait_until(lambda: last_line.search(trace.read_text()), "the end of the trace").string


def assert_allowed(root, trace):
    allowed = set()
    for line in unit_values(root, "SystemCallFilter"):
        named = set().union(*map(system_calls, line.removeprefix("~").split()))
        allowed = allowed - named if line[0] == "~" else allowed | named
    used = set(re.findall(r"(?m)^\d+ +(\w+)\(", trace))
    assert {"execve", "accept4"} <= used
    assert used - allowed == set()
    [families] = unit_values(root, "RestrictAddressFamilies")
    assert set(re.findall(r" socket\((AF_\w+)", trace)) <= set(families.split())
    assert not re.search(r"PROT_WRITE\|PROT_EXEC", trace)
