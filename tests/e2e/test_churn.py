"""Everything at once: objects change, the origin fails, tiers evict and clients hang up."""

import contextlib
import http.client
import itertools
import random

import pytest

from support import BLOCK, KIB, MIB, Generated, assert_download, in_parallel

SIZES = [100, 70 * KIB, MIB, BLOCK + 1, 3 * BLOCK]
CLIENTS, STEPS = 6, 60


class Churn:
    """Each version's ETag is the seed of its bytes, so any reply can be checked on its own."""

    def __init__(self, origin):
        self.origin = origin
        self._seeds = itertools.count()
        self._chance = random.Random(0)
        for size in SIZES:
            self.replace(size)
        origin.hook = self._misbehave

    def replace(self, size):
        etag = f'"{next(self._seeds)}"'
        self.origin.put(str(size), Generated(size, etag), etag=etag)

    def _misbehave(self, exchange):
        if self._chance.random() < 0.05:
            exchange.cut_after = self._chance.randrange(200 * KIB)

    def act(self, nodes, seed):
        """Returns how many replies came whole."""
        choose = random.Random(seed)
        whole = 0
        for _ in range(STEPS):
            size = choose.choice(SIZES)
            if choose.random() < 0.08:
                self.replace(size)
            start = choose.choice([0, choose.randrange(size)])
            stop = min(size, start + choose.choice([1, 100 * KIB, 2 * MIB, size]))
            patience = choose.choice([size, size, size, 100 * KIB])
            whole += read_and_check(choose.choice(nodes), size, start, stop, patience)
        return whole


def read_and_check(node, size, start, stop, patience):
    with node.client() as client, client.open("GET", f"/m/{size}", span=(start, stop)) as reply:
        if reply.status != 206:
            assert b"changed" in reply.read()
            return False
        expected, position = Generated(size, reply.headers["ETag"]), start
        with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
            while position - start < patience and (piece := reply.read1(MIB)):
                assert piece == expected[position : position + len(piece)]
                position += len(piece)
        return position == stop


@pytest.mark.parametrize(
    ("count", "modes"),
    [(1, {}), (1, {"ranges": False}), (3, {})],
    ids=["ranged", "one stream", "cluster"],
)
def test_every_byte_belongs_to_the_version_that_its_reply_names(
    start_origin, start_node, start_cluster, count, modes
):
    origin = start_origin(**modes)
    small = {"ram": "16MiB", "disk_size": "16MiB", "ttl": "200ms"}
    nodes = (
        start_cluster(origin, count, replicas=2, **small)
        if count > 1
        else [start_node(origin, **small)]
    )
    churn = Churn(origin)

    clients = in_parallel(lambda seed: churn.act(nodes, seed), range(CLIENTS))

    assert sum(client.result() for client in clients) > CLIENTS * STEPS / 2
    origin.hook = None
    for node, (name, stored) in itertools.product(nodes, origin.objects.items()):
        node.head(f"/m/{name}", {"Cache-Control": "no-cache"})
        assert_download(node, f"/m/{name}", stored.data)
    for node in nodes:
        node.settle()
