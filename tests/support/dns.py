"""The distribution's dnsmasq, standing in for the names of Kubernetes or Compose."""

import signal

from .process import Daemon, need_tool, reserve_port
from .waiting import wait_until

NAME = "cache.nearshard.test"


class Dns(Daemon):
    """Answers for what is published, and asks no other server. Keeps its port over a restart."""

    def __init__(self, folder, address="127.0.0.1", port=None):
        super().__init__(folder)
        self.address, self.port = address, port or reserve_port()
        self._hosts = folder / "hosts"
        self._hosts.touch()

    def _readings(self):
        return self.log.count(f"read {self._hosts}")

    def start(self):
        before = self._readings()
        flags = ["no-daemon", "conf-file=/dev/null", "no-resolv", "no-hosts", "local=/#/"]
        flags += ["bind-interfaces", f"listen-address={self.address}", f"port={self.port}"]
        flags += [f"addn-hosts={self._hosts}", "log-facility=-", "log-queries"]
        self.spawn([need_tool("dnsmasq"), *(f"--{flag}" for flag in flags)])
        self.await_start(lambda: self._readings() > before)
        return self

    def publish(self, *addresses):
        self.publish_records((NAME, address) for address in addresses)

    def publish_records(self, records):
        """Replaces all that was published by these pairs of a name and an address."""
        before = self._readings()
        self._hosts.write_text("".join(f"{address} {name}\n" for name, address in records))
        if self.running:
            self.signal(signal.SIGHUP)
            wait_until(lambda: self._readings() > before, "dnsmasq to read its hosts")

    def await_lookups(self, count):
        """Waits for that many more."""
        goal = self.log.count("query[A]") + count
        wait_until(lambda: self.log.count("query[A]") >= goal, "DNS look-ups")

    def stop(self):
        self.end(signal.SIGKILL)
