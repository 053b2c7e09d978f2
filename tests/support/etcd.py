"""The distribution's etcd, as one member on loopback."""

import http.client
import shutil
import signal

from .client import fetch
from .process import Daemon, need_tool, reserve_port


class Etcd(Daemon):
    """Keeps its port and its data over stop() and start()."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{reserve_port()}"
        self._peer_url = f"http://127.0.0.1:{reserve_port()}"

    def __str__(self):
        return self.url

    def start(self):
        flags = {
            "name": "test",
            "data-dir": self.folder / "data",
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self._peer_url,
            "initial-advertise-peer-urls": self._peer_url,
            "initial-cluster": f"test={self._peer_url}",
            "heartbeat-interval": 20,
            "election-timeout": 200,
            "unsafe-no-fsync": "true",  # It is killed but never unplugged, and a sync can be slow.
        }
        self.spawn([need_tool("etcd"), *(f"--{name}={value}" for name, value in flags.items())])
        self.await_start(self._healthy)
        return self

    def _healthy(self):
        try:
            return fetch(self.url + "/health").status == 200
        except (OSError, http.client.HTTPException):
            return False

    def call(self, path, body):
        """The JSON gateway, as in call("/v3/kv/range", {"key": base64})."""
        reply = fetch(self.url + path, "POST", body=body)
        assert reply.status == 200, reply
        return reply.json()

    def stop(self):
        self.end(signal.SIGKILL)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
