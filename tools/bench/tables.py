"""A generated embedding table, and checked row load on it from nearshard or from Redis."""

import math
import socket
from collections import Counter
from collections.abc import Sequence

from tools.bench.session import Bench, program
from tools.rig.files import F32_SIZE, write_safetensors
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import Origin
from tools.rig.processes import HOST, WAIT_SECONDS, Command, RigError, is_listening

BATCH_ROWS = 64  # As in programs/row_load.c.
TENSOR = "embeddings"
ROWS_PER_MSET = 1024


class Redis:
    """On the server's core, with nothing written to disk."""

    def __init__(self, bench: Bench) -> None:
        self.port = bench.rig.free_port()
        command = ["redis-server", "--bind", HOST, "--port", str(self.port), "--save", ""]
        self.process = bench.rig.start(command, bench.server_core)
        self.process.wait_until("listening", lambda: is_listening(self.port))

    def store(self, table: "Table") -> None:
        """A row's key is its id or key as 8 little-endian bytes, as in a request to nearshard."""
        with (
            socket.create_connection((HOST, self.port), WAIT_SECONDS) as link,
            link.makefile("rb") as replies,
            table.file.open("rb") as file,
        ):
            file.seek(table.offset)
            for first in range(0, table.row_count, ROWS_PER_MSET):
                words = [b"MSET"]
                for row in range(first, min(first + ROWS_PER_MSET, table.row_count)):
                    words += [table.key(row).to_bytes(8, "little"), file.read(table.row_size)]
                parts = [b"$%d\r\n%b\r\n" % (len(word), word) for word in words]
                link.sendall(b"*%d\r\n" % len(words) + b"".join(parts))
                if (reply := replies.readline()) != b"+OK\r\n":
                    raise RigError(f"Redis refused the table: {reply!r}")


class Table:
    """Random ids differ from load to load, but every server gets the same series of loads."""

    load_flags: tuple[str, ...] = ()

    def __init__(self, bench: Bench, origin: Origin, row_size: int, size: int) -> None:
        self._bench = bench
        self._loads: Counter[int] = Counter()
        self.row_size = row_size
        self.row_count = size // row_size
        self.file = origin.root / f"table-{row_size}.safetensors"
        self.offset = write_safetensors(self.file, {TENSOR: (self.row_count, row_size // F32_SIZE)})
        self.route = f"/v1/rows/{ORIGIN_NAME}/{self.file.name}?tensor={TENSOR}"

    def key(self, row: int) -> int:
        return row

    def warm(self, node: Node) -> None:
        """Reads every row twice, in order."""
        for _ in range(2):
            self._load(self.route, math.ceil(self.row_count / BATCH_ROWS), "sweep", [node.port])
            node.settle()

    def read_nodes(self, nodes: Sequence[Node], batches: int) -> int:
        """Returns the number of rows read."""
        return self._read(self.route, batches, [node.port for node in nodes])

    def read_redis(self, redis: Redis, batches: int) -> int:
        return self._read("redis", batches, [redis.port])

    def _read(self, route: str, batches: int, ports: Sequence[int]) -> int:
        self._loads[ports[0]] += 1
        return self._load(route, batches, self._loads[ports[0]], ports)

    def _load(self, route: str, batches: int, order: str | int, ports: Sequence[int]) -> int:
        rows: Command = [self.file, self.offset, self.row_size]
        command = [program("row_load"), *self.load_flags, route, *rows, batches, order, *ports]
        return int(self._bench.rig.run(command, self._bench.load_core))
