"""Runs the real binary."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from .client import Client, bearer, fetch
from .process import Daemon, reserve_port
from .waiting import PATIENCE, wait_until

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("NEARSHARD_BUILD", "build")
BINARY = BUILD / "nearshard"
SANITIZED = BINARY.exists() and bool(re.search(rb"__[atm]san_init", BINARY.read_bytes()))
COVERED = BINARY.exists() and b"__gcov_dump" in BINARY.read_bytes()
KILL = signal.SIGRTMIN if COVERED else signal.SIGKILL  # See coverage_dump.c.
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


def environment(extra=None):
    """This process's, without the settings, AWS keys and proxies of whoever runs the tests."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("NEARSHARD_", "AWS_")) and not name.lower().endswith("_proxy")
    }
    no_aws = {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return {"UBSAN_OPTIONS": "print_stacktrace=1", **kept, **no_aws, **(extra or {})}


def nearshard(*arguments, env=None, status=0, **options):
    """Runs a subcommand to its end and checks its exit status, unless status is None."""
    options = {"text": True, "timeout": PATIENCE, **options}
    command = [BINARY, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, env=environment(env), check=False, **options
    )
    assert not SANITIZER_REPORT.search(str(done.stderr)), done.stderr
    assert status in (None, done.returncode), f"exit status {done.returncode}:\n{done.stderr}"
    return done


def as_flags(settings):
    """max_ids=3 is --max-ids 3. A list repeats the flag, a dict gives NAME=VALUE, None omits it."""
    flags = []
    for name, value in settings.items():
        if isinstance(value, dict):
            values = [f"{key}={item}" for key, item in value.items()]
        else:
            values = value if isinstance(value, list | tuple) else [value]
        for item in values:
            if item is not None:
                flags += ["--" + name.replace("_", "-"), str(item)]
    return flags


class Node(Daemon):
    """`nearshard serve`, with ports and a disk folder that stay the same over restarts.

    origin is a dict of names, or one origin, which is named "m": an Origin, an Nginx, a folder,
    or a URL. tls takes Certificates and adds a TLS listener. wrapper goes before the command.
    """

    def __init__(self, folder, origin=None, args=(), env=None, tls=None, wrapper=(), **settings):
        super().__init__(folder)
        self.args, self.env, self.wrapper = list(args), env, list(wrapper)
        self.disk = folder / "disk"
        self.url = self.tls_url = self.admin_url = None
        self.settings = {
            "origin": origin if isinstance(origin, dict | list | None) else {"m": origin},
            "listen": f"127.0.0.1:{reserve_port()}",
            "admin_listen": f"127.0.0.1:{reserve_port()}",
            "ram": "64MiB",
            "disk": f"{self.disk}:1GiB",
            "workers": 2,
            "disk_threads": 4,
            "shutdown_timeout": "10s",
        }
        if tls:
            self.settings["tls_listen"] = f"127.0.0.1:{reserve_port()}"
            self.settings |= {"tls_cert": tls.cert, "tls_key": tls.key}
        if size := settings.pop("disk_size", None):
            self.settings["disk"] = f"{self.disk}:{size}"
        self.settings |= settings

    def __str__(self):
        return self.url or f"http://{self.settings['listen']}"

    @property
    def port(self):
        return int(str(self).rpartition(":")[2])

    def start(self, **changes):
        """Returns once the node is ready."""
        self.settings |= changes
        earlier = len(self.log)
        command = [*self.wrapper, BINARY, "serve", *as_flags(self.settings), *self.args]
        self.spawn(command, environment({"XDG_CACHE_HOME": str(self.folder), **(self.env or {})}))
        self.await_start(lambda: re.search(r'(?m)(\sready|"ready"})$', self.log[earlier:]))

        def logged(pattern):
            found = re.search(pattern, self.log[earlier:])
            return found and found[1]

        self.url = logged(r'listening on (http://[^\s"]+)')
        self.tls_url = logged(r'listening on (https://[^\s"]+)')
        self.admin_url = logged(r'admin on (https?://[^\s"]+)')
        return self

    def stop(self):
        """SIGTERM. Fails the test on an unclean exit or a sanitizer's report."""
        status = self.end(signal.SIGTERM)
        assert not status, f"exit status {status}:\n{self.log[-20000:]}"
        assert not SANITIZER_REPORT.search(self.log), self.log[-20000:]

    def kill(self):
        status = self.end(KILL)
        assert status == -signal.SIGKILL, f"already gone, with status {status}:\n{self.log}"

    def restart(self, **changes):
        self.stop()
        return self.start(**changes)

    def close(self):
        try:
            self.stop()
        finally:
            shutil.rmtree(self.disk, ignore_errors=True)

    def client(self):
        return Client(self.url)

    def request(self, method, path, headers=None, body=None, span=None):
        return fetch(self.url + path, method, headers, body, span)

    def get(self, path, headers=None, span=None):
        return self.request("GET", path, headers, span=span)

    def head(self, path, headers=None):
        return self.request("HEAD", path, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, headers, body)

    def admin(self, path, method="GET", headers=None, body=None):
        """Sends the node's admin token, if it has a file of one."""
        if file := self.settings.get("admin_token_file"):
            headers = {**bearer(file.read_text().split()[0]), **(headers or {})}
        return fetch(self.admin_url + path, method, headers, body)

    def metrics(self):
        """Every sample, by its name and labels as exposed."""
        lines = self.admin("/metrics").text.splitlines()
        samples = (line.rpartition(" ") for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def metric(self, name, **labels):
        """The sum of the samples that have these labels. The nearshard_ prefix is optional."""
        name = "nearshard_" + name.removeprefix("nearshard_")
        values = [
            value
            for sample, value in self.metrics().items()
            if sample.partition("{")[0] == name
            and all(f'{key}="{label}"' in sample for key, label in labels.items())
        ]
        assert values, f"there is no metric {name} {labels}"
        return sum(values)

    def settle(self):
        """Waits until no fill, disk write or start-up scan is under way."""
        busy = ("nearshard_fills", "nearshard_disk_writes_pending", "nearshard_disk_scans")

        def is_idle():
            return not any(map(self.metrics().__getitem__, busy))

        # A scrape is no snapshot: one alone can miss a fill that just turns into a write.
        wait_until(lambda: is_idle() and is_idle(), "an idle node")

    def peak_memory(self):
        """Peak resident bytes, mapped files included."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024
