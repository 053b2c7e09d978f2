"""The cluster under test, and the threads that act on it."""

import collections
import contextlib
import http.client
import random
import threading

from history import now

from support import PATIENCE, in_parallel
from support.disk_faults import DiskFaults


class World:
    """The first node lives through the whole run, and only the last one's disks lose data.

    So every release keeps one of its two copies, and must be whole again after any storm.
    """

    def __init__(self, cluster, origins, history, seed, pace):
        self.cluster, self.origins, self.history = cluster, origins, history
        self.seed, self.pace = seed, pace
        self.steady, self.fragile = cluster[0], cluster[-1]
        self.disk_faults = {node: DiskFaults(node.folder) for node in cluster}
        self.disk_faults_lock = threading.Lock()
        for node in cluster:
            node.env = self.disk_faults[node].env
        self.outages = {}  # For each node that is dead or frozen now, since when.
        self.recent = collections.deque(maxlen=150)
        self.successes, self.failures = collections.Counter(), collections.Counter()
        self._lock = threading.Lock()
        self.awaited = {}  # The quotas that keep a storm going past its time.
        self._generators = {}
        self._calm = threading.Event()

    def note(self, text, *kinds, ok=True):
        with self._lock:
            self.recent.append(f"{now():.3f} {text}")
            (self.successes if ok else self.failures).update(kinds)

    def rest(self, seconds):
        """False once the storm is over."""
        return not self._calm.wait(seconds)

    def command(self, node, path, body=None):
        """An admin call's JSON, or None if it was refused or the node was away."""
        with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
            reply = node.admin(path, "GET" if body is None else "POST", body=body)
            if body is not None:
                self.note(f"{name_of(node)} {path} {body}: {reply.status} {reply.text[:300]}")
            if reply.status < 300:
                return reply.json()
        return None

    def storm(self, actors, seconds, quotas):
        """Runs each actor over and over, for that long and until enough has succeeded."""

        def act(name):
            rng = self._generators.setdefault(name, random.Random(f"{self.seed} {name}"))
            try:
                while self.rest(0):
                    actors[name](self, rng)
            finally:
                self._calm.set()

        def lacking():
            return {kind: least for kind, least in quotas.items() if self.successes[kind] < least}

        self._calm.clear()
        threads = in_parallel(act, actors)
        try:
            deadline = now() + max(seconds, 0) + 2 * PATIENCE
            self.rest(seconds)
            while lacking() and now() < deadline and self.rest(0.05):
                self.awaited = lacking()
        finally:
            self.awaited = {}
            self._calm.set()
            errors = [error for thread in threads if (error := thread.exception())]
        if errors:
            raise errors[0]
        assert not lacking(), f"too few succeeded, of {lacking()}: {self.successes}"


def name_of(node):
    return node.settings["node_id"]
