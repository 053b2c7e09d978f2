"""Ports, tools and child processes."""

import os
import shutil
import signal
import socket
import subprocess

import pytest

from .waiting import PATIENCE, wait_until

_reservations = []


def reserve_port():
    """A loopback port that stays this test's, also while its server is down.

    The socket is bound and never listens. So the kernel gives the port to nobody else, refuses
    connections to it, and still lets a server with SO_REUSEADDR listen there.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reservations.append(holder)
    return holder.getsockname()[1]


def release_ports():
    while _reservations:
        _reservations.pop().close()


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def unavailable(reason):
    """Skips the test on a developer's machine. In CI nothing is skipped, so it fails."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_tool(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin")
    if not path:
        pytest.fail(f"{name} is not installed; 'make setup' installs it", pytrace=False)
    return path


def need_namespaces(*kinds):
    """The start of a command that runs as root of new namespaces, such as "--net"."""
    command = [need_tool("unshare"), "--map-root-user", *kinds]
    trial = subprocess.run([*command, "true"], capture_output=True, text=True, check=False)
    if trial.returncode:
        unavailable(f"this machine does not allow user namespaces: {trial.stderr}")
    return command


class Daemon:
    """A child process whose output goes to a file, and which can be started again."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.log_path = folder / "log"
        self.log_path.touch()
        self.process = None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def spawn(self, command, env=None):
        assert not self.running
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=self.folder
            )

    def await_start(self, is_ready):
        wait_until(lambda: not self.running or is_ready(), f"the start of {self.log_path}")
        assert self.running, f"exit status {self.process.returncode} at start-up:\n{self.log}"

    def signal(self, number):
        self.process.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def end(self, number):
        """Signals the process and returns its exit status, or None if there is no process."""
        process, self.process = self.process, None
        if process is None:
            return None
        # In this order: a late SIGCONT cancels the stop that the leak check at exit waits for.
        process.send_signal(signal.SIGCONT)
        process.send_signal(number)
        try:
            return process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            raise AssertionError(f"no exit after signal {number}:\n{self.log}") from None
