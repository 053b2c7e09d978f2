"""Stand-ins for a container engine, made of namespaces.

A container has its own read-only root, process ids, host name and address, and no capability. Only
one user exists in it and owns every file, so permissions are not put to the test; nor are cgroups
or seccomp.
"""

import dataclasses
import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

from .dns import Dns
from .network import Network
from .node import BUILD, ROOT
from .process import Daemon, need_tool
from .waiting import PATIENCE

DOCKERFILE = ROOT / "deploy/image/Dockerfile"


@dataclasses.dataclass
class Image:
    root: Path | None  # None for this machine's own programs.
    env: dict
    user: str = "0:0"
    entrypoint: tuple = ()
    command: tuple = ()


def debian_image(user):
    return Image(None, {"PATH": "/usr/sbin:/usr/bin"}, user)


def _instructions():
    lines = DOCKERFILE.read_text().splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


def replay_dockerfile(folder):
    """Makes folder/root. This checkout and its build stand in for the first stage's."""
    for verb, rest in _instructions():
        for path in "/staged", "/image":
            rest = rest.replace(f" {path}", f" {folder}{path}").replace(
                f"={path}", f"={folder}{path}"
            )
        if verb == "RUN" and not rest.startswith("tools/setup"):
            env = os.environ | {"BUILD": os.path.relpath(BUILD, ROOT), "MAKEFLAGS": ""}
            subprocess.run(rest, shell=True, cwd=ROOT, env=env, check=True)
        elif verb == "COPY" and "--from=build" in rest:
            source, target = rest.split()[-2:]
            shutil.copytree(source, f"{folder}/root{target}", symlinks=True, dirs_exist_ok=True)


def replayed_image(folder):
    last = dict(_instructions())
    env = dict(pair.split("=") for pair in last["ENV"].split())
    entrypoint, command = json.loads(last["ENTRYPOINT"]), json.loads(last["CMD"])
    return Image(folder / "root", env, last["USER"], entrypoint, command)


class Container(Daemon):
    """`mounts` has a (source, target, is_writable) for each file or folder."""

    def __init__(self, folder, image, host, name, command, env, mounts, user=None):
        super().__init__(folder)
        self.host, self.name, self.env = host, name, image.env | env
        self._root = folder / "root"
        user, _, group = (user or image.user).partition(":")
        mounts = [*mounts, *((Path(f"/dev/{n}"), f"/dev/{n}", True) for n in ("null", "urandom"))]
        if image.root:
            shutil.copytree(image.root, self._root, symlinks=True, copy_function=os.link)
        else:
            mounts.append((Path("/usr"), "/usr", False))
            self._root.mkdir()
            for link in "bin", "lib", "lib64":
                (self._root / link).symlink_to(f"usr/{link}")
        (self._root / "proc").mkdir()
        become = [need_tool("unshare"), f"--map-user={user}", f"--map-group={group or user}"]
        steps = [
            ["umask", "022"],
            ["hostname", name],
            ["mount", "--bind", self._root, self._root],
            *(self._mount(*mount) for mount in mounts),
            ["mount", "-t", "proc", "proc", self._root / "proc"],
            ["mount", "-o", "remount,bind,ro", self._root],
            ["exec", *self._with_env(), *become, f"--root={self._root}", "--wd=/", *command],
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        alone = [need_tool("unshare"), "--mount", "--uts", "--pid", "--kill-child"]
        self.spawn([*host.wrapper, *alone, "sh", "-ec", script])

    def _with_env(self):
        return ["env", "-i", *(f"{name}={value}" for name, value in self.env.items())]

    def _mount(self, source, target, is_writable):
        point = self._root / target.lstrip("/")
        (point if source.is_dir() else point.parent).mkdir(parents=True, exist_ok=True)
        if not point.exists():
            point.touch()
        return ["mount", "-o", "rbind" if is_writable else "rbind,ro", source, point]

    def _first_process(self):
        return int(subprocess.check_output([need_tool("pgrep"), "-P", str(self.process.pid)]))

    def execute(self, *command, status=0):
        """As `docker exec` and `kubectl exec` do. Returns all that it printed."""
        enter = [need_tool("nsenter"), f"--target={self._first_process()}", "--root", "--wd"]
        enter += ["--user", "--preserve-credentials", "--mount", "--net", "--uts", "--pid"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([*self._with_env(), *enter, *command], timeout=PATIENCE, **output)
        assert done.returncode == status, done.stdout
        return done.stdout

    def wait(self):
        return self.process.wait(2 * PATIENCE)

    def terminate(self):
        """Sends SIGTERM to its process 1, and does not wait."""
        os.kill(self._first_process(), signal.SIGTERM)

    def close(self):
        self.end(signal.SIGKILL)
        print(f"---- {self.name}\n{self.log[-3000:]}")


class Engine:
    """Runs containers on a private network with a DNS server. The test is at `address`."""

    address = Network.address

    def __init__(self, servers, host_count):
        self._servers = servers
        network = Network(host_count)
        servers.cleanup.callback(network.close)
        self.free_hosts = list(network.hosts)
        self.dns = Dns(servers.folder("dns"), self.address, 53)
        servers.cleanup.callback(self.dns.stop)
        self.dns.start()
        self.resolver = self.dns.folder / "resolv.conf"
        self.resolver.write_text(f"nameserver {self.address}\n")

    def folder(self):
        folder = self._servers.folder("volume")
        folder.mkdir()
        return folder

    def run(self, image, host, name, command, env, mounts, user=None):
        hosts = self.folder() / "hosts"
        hosts.write_text(f"127.0.0.1 localhost\n{host.address} {name}\n")
        mounts = [*mounts, (self.resolver, "/etc/resolv.conf", False), (hosts, "/etc/hosts", False)]
        folder = self._servers.folder("container")
        container = Container(folder, image, host, name, command, env, mounts, user)
        self._servers.cleanup.callback(container.close)
        return container
