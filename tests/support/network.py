"""Hosts in network namespaces, joined by a bridge that nothing outside the test can reach."""

import os
import subprocess
import sys

from .process import need_namespaces, need_tool

INSIDE = "TEST_HAS_PRIVATE_NETWORK"


def has_private_network():
    return INSIDE in os.environ


def rerun_with_private_network(request, folder):
    """Runs the requesting test in a new process that is root of an empty network namespace."""
    command = [*need_namespaces("--net"), sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
    command += [f"--basetemp={folder / 'inside'}", f"{request.path}::{request.node.name}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(command, env=env | {INSIDE: "1"}, capture_output=True, text=True)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr


def _ip(arguments, wrapper=()):
    subprocess.run([*wrapper, need_tool("ip"), *arguments.split()], check=True)


class Host:
    """A namespace that lasts as long as its idle process. wrapper runs a command in it."""

    def __init__(self, number):
        self.address = f"10.0.0.{number}"
        idle = [need_tool("unshare"), "--net", "sh", "-c", "echo && exec cat"]
        self.holder = subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.wrapper = [need_tool("nsenter"), "--net", "--target", str(self.holder.pid)]
        _ip(f"link add name port{number} type veth peer name eth0 netns {self.holder.pid}")
        _ip(f"link set dev port{number} master switch up")
        _ip(f"address add {self.address}/24 dev eth0", self.wrapper)
        for device in ("eth0", "lo"):
            _ip(f"link set dev {device} up", self.wrapper)


class Network:
    """The test's own process is at `address`, and always reaches every host."""

    address = "10.0.0.254"

    def __init__(self, count):
        assert has_private_network()
        _ip("link add name switch address 02:00:00:00:00:fe type bridge")
        _ip(f"address add {self.address}/24 dev switch")
        for device in ("switch", "lo"):
            _ip(f"link set dev {device} up")
        self.hosts = [Host(number + 1) for number in range(count)]

    def _links_of(self, host):
        others = [other for other in self.hosts if other is not host]
        return [(host, other) for other in others] + [(other, host) for other in others]

    def isolate(self, host):
        """Packets to and from the other hosts vanish: they go to a card that nobody has."""
        for source, target in self._links_of(host):
            _ip(f"neigh replace {target.address} lladdr 02:00:00:00:00:00 dev eth0", source.wrapper)

    def rejoin(self, host):
        for source, target in self._links_of(host):
            _ip(f"neigh del {target.address} dev eth0", source.wrapper)

    def close(self):
        for host in self.hosts:
            host.holder.communicate()
