"""A model and an embedding table, and clients that keep reading and checking them."""

import io
import random
import threading

import numpy as np

from .checks import assert_download
from .client import in_parallel
from .content import BLOCK, content
from .waiting import wait_until


class Table:
    """An .npy file of 512-byte rows at an origin that the nodes call m."""

    def __init__(self, origin, name="table.npy", blocks=6, seed="table"):
        self.path = f"/m/{name}"
        self.rows = np.frombuffer(content(blocks * BLOCK - 512, seed), "<u4").reshape(-1, 128)
        file = io.BytesIO()
        np.save(file, self.rows)
        self.data = origin.put(name, file.getvalue())

    def sample(self, count, seed):
        return random.Random(seed).choices(range(len(self.rows)), k=count)

    def assert_rows(self, node, ids):
        reply = node.post(f"/v1/rows{self.path}", {"ids": ids})
        assert reply.status == 200, reply
        assert reply.body == self.rows[ids].tobytes()


class Load:
    """A bulk client and a row client at each node. Leaving the block raises their first failure."""

    def __init__(self, nodes, path, data, table):
        self._jobs = []
        for node in nodes:
            self._jobs.append(lambda _, node=node: assert_download(node, path, data))
            self._jobs.append(lambda n, node=node: table.assert_rows(node, table.sample(64, n)))
        self._rounds = [0] * len(self._jobs)
        self._ended = threading.Event()

    def __enter__(self):
        self._clients = in_parallel(self._run, range(len(self._jobs)))
        return self

    def __exit__(self, *_):
        self._ended.set()
        for client in self._clients:
            client.result()

    def _run(self, index):
        try:
            while not self._ended.wait(0.005):
                self._jobs[index](f"{index} {self._rounds[index]}")
                self._rounds[index] += 1
        finally:
            self._ended.set()

    def await_rounds(self, count):
        """Waits until every client has finished so many more requests, or one has failed."""
        goals = [rounds + count for rounds in self._rounds]
        wait_until(lambda: self._ended.is_set() or all(map(int.__ge__, self._rounds, goals)))
