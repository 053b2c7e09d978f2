"""Redis and memcached on the server's core, each holding a table's rows in memory alone."""

import os
import pwd
import socket
from abc import ABC, abstractmethod
from pathlib import Path

from tools.bench.session import Bench
from tools.bench.tables import Table
from tools.rig.processes import HOST, WAIT_SECONDS, Command, RigError, is_listening

ROWS_PER_WRITE = 1024
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")

Rows = list[tuple[int, bytes]]


def _has_huge_pages() -> bool:
    """nearshard keeps rows in huge pages, so the stores get them too."""
    return HUGE_PAGES.exists() and "[never]" not in HUGE_PAGES.read_text()


class Store(ABC):
    protocol: str  # As programs/row_load.c names it.
    stored: bytes  # The reply to a write.

    def __init__(self, bench: Bench, table: Table) -> None:
        self.port = bench.rig.free_port()
        self.process = bench.rig.start(self.command(), bench.server_core)
        self.process.wait_until("listening", lambda: is_listening(self.port))
        self._store(table)

    @abstractmethod
    def command(self) -> Command: ...

    @abstractmethod
    def write_request(self, rows: Rows) -> bytes: ...

    def _store(self, table: Table) -> None:
        with (
            socket.create_connection((HOST, self.port), WAIT_SECONDS) as link,
            link.makefile("rb") as replies,
            table.file.open("rb") as file,
        ):
            file.seek(table.offset)
            for first in range(0, table.row_count, ROWS_PER_WRITE):
                ids = range(first, min(first + ROWS_PER_WRITE, table.row_count))
                rows = [(table.key(row), file.read(table.row_size)) for row in ids]
                link.sendall(self.write_request(rows))
                if (reply := replies.readline()) != self.stored:
                    raise RigError(f"{self.protocol} refused the table: {reply!r}")


class Redis(Store):
    """A key is 8 little-endian bytes, as in a request to nearshard."""

    protocol = "redis"
    stored = b"+OK\r\n"

    def command(self) -> Command:
        server: Command = ["redis-server", "--bind", HOST, "--port", self.port, "--save", ""]
        if not _has_huge_pages():
            return server
        return ["env", "MALLOC_CONF=thp:always", *server, "--disable-thp", "no"]

    def write_request(self, rows: Rows) -> bytes:
        words = [b"MSET"]
        for key, row in rows:
            words += [key.to_bytes(8, "little"), row]
        parts = [b"$%d\r\n%b\r\n" % (len(word), word) for word in words]
        return b"*%d\r\n" % len(words) + b"".join(parts)


class Memcached(Store):
    """A key is in decimal, since its text protocol takes no other bytes."""

    protocol = "memcached"
    stored = b"MN\r\n"

    def command(self) -> Command:
        user = pwd.getpwuid(os.getuid()).pw_name  # It refuses to run as root unless told to.
        return [
            *("memcached", f"--listen={HOST}", f"--port={self.port}", "--udp-port=0"),
            *(f"--user={user}", "--threads=1", "--memory-limit=1024", "--disable-cas"),
            *(["--enable-largepages"] if _has_huge_pages() else []),
        ]

    def write_request(self, rows: Rows) -> bytes:
        sets = [b"set %d 0 0 %d noreply\r\n%b\r\n" % (key, len(row), row) for key, row in rows]
        return b"".join(sets) + b"mn\r\n"
