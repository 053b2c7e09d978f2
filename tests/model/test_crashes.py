"""Every node dies at once, over and over, amid fills, eviction and rollouts.

Each time they come back with neither origin nor etcd, and must have all that was confirmed.
"""

import collections
import contextlib
import http.client
import itertools
import random
import threading

import pytest
from history import now
from scale import CRASH_CYCLES, SEED, SOAK_SECONDS

from support import BLOCK, KIB, MIB, Generated, disk_usage, in_parallel, outcome, wait_until
from support.node import KILL
from support.power_loss import Volume
from support.releases import await_state, releases, served_by

DISK_SIZE = 20 * MIB  # Of each of two. The files below are more than all nodes can hold.
FILLERS = 12
RELEASE_FILES = {"config": 700, "small": 70 * KIB, "weights": BLOCK + 300 * KIB}
GONE = (ConnectionError, http.client.IncompleteRead)


class Refused(Exception):
    """A node answered a command with an error, or could not reach another."""


class Operator:
    """Rolls out releases without end, and keeps apart what was confirmed and what was only asked.

    Its steps can be repeated, so after a crash it takes up the one that was cut off.
    """

    def __init__(self, origin, nodes, rng):
        self.origin, self.nodes, self.rng = origin, nodes, rng
        self.files = {}  # Of every release that was asked for.
        self.confirmed, self.dropped = [], []
        self.alias_may_be = {None}
        self.notices = []  # What one name has held since the last confirmed purge, with one ETag.
        self.counts = collections.Counter()
        self._steps = self._plan()
        self._step = next(self._steps)

    @property
    def next_command(self):
        return self._step[0].__name__

    def take_step(self):
        self._step[0](*self._step[1:])
        self.counts[self.next_command] += 1
        self._step = next(self._steps)

    def _plan(self):
        files = {}
        for number in itertools.count():
            name = f"r{number}"
            # Releases share files, so one's pins overlap with another's.
            for path, size in RELEASE_FILES.items():
                if path not in files or self.rng.random() < 0.7:
                    files[path] = self.origin.put(f"model/{path}", Generated(size, (name, path)))
            self.files[name] = dict(files)
            yield self.warm, name
            yield self.switch, name
            if number >= 2:
                yield self.drop, f"r{number - 2}"
            self.notices.append(Generated(1000, name)[:])
            self.origin.put("notice", self.notices[-1], etag='"same"')
            yield (self.purge,)

    def _call(self, path, body=None):
        reply = self.rng.choice(self.nodes).admin(
            path, "GET" if body is None else "POST", body=body
        )
        if reply.status >= 300 or reply.json().get("missed"):
            raise Refused(reply)
        return reply.json()

    def warm(self, name):
        order = {"targets": [f"m/model/{path}" for path in RELEASE_FILES], "release": name}
        path = f"/v1/jobs/{self._call('/v1/jobs', order)['id']}"
        wait_until(lambda: self._call(path)["state"] != "running", f"the warming of {name}")
        if (job := self._call(path))["state"] != "done":
            raise Refused(job)
        self.confirmed.append(name)

    def switch(self, name):
        self.alias_may_be.add(name)
        reply = self._call("/v1/aliases/prod", {"release": name})
        if reply["changed"] or len(self.nodes) == 1:  # A repeat does not check the other nodes.
            self.alias_may_be = {name}

    def drop(self, name):
        is_repeated = name not in self.confirmed
        self.confirmed = [other for other in self.confirmed if other != name]
        if not is_repeated or name in releases(self.nodes[0]):
            self._call(f"/v1/releases/{name}/drop", {})
        elif len(self.nodes) > 1:
            return  # Only that node has said that it is gone.
        self.dropped.append(name)

    def purge(self):
        self._call("/v1/purge", {"target": "m/notice"})
        del self.notices[:-1]


class Trial:
    def __init__(self, origin, nodes, volumes):
        self.origin, self.nodes, self.volumes = origin, nodes, volumes
        self.rng = random.Random(SEED)
        self.operator = Operator(origin, nodes, random.Random(SEED))
        self.fillers = {
            f"filler{i}": origin.put(f"filler{i}", Generated(BLOCK * (1 + i % 3) + i * 9001, i))
            for i in range(FILLERS)
        }
        self.counts = collections.Counter()
        self.refusal = None
        self._is_over = threading.Event()

    def assert_true_bytes(self, node, name):
        data = self.origin.objects[name].data
        received, is_whole = outcome(node, f"/m/{name}")
        assert received == (data[:] if is_whole else data[: len(received)]), name

    def assert_nothing_purged(self, node):
        allowed = list(self.operator.notices)
        with contextlib.suppress(*GONE):
            reply = node.get("/m/notice")
            assert reply.status != 200 or reply.body in allowed + self.operator.notices

    def _download(self, rng):
        while not self._is_over.is_set():
            node = rng.choice(self.nodes)
            self.assert_true_bytes(node, rng.choice(list(self.fillers)))
            with contextlib.suppress(*GONE):
                # Cached and not yet synced, when a release comes to pin it.
                start = rng.randrange(RELEASE_FILES["weights"])
                node.get("/m/model/weights", {"Cache-Control": "no-cache"}, (start, start + 1))
                node.get("/m/notice")

    def _operate(self, steps):
        """True right after the last of so many confirmations."""
        while steps and not self._is_over.is_set():
            try:
                self.operator.take_step()
                steps -= 1
            except (Refused, *GONE) as refusal:
                self.refusal = refusal
                self._is_over.wait(0.02)
        return not steps

    def work_and_die(self, moment):
        self._is_over.clear()
        clients = in_parallel(self._download, [random.Random(self.rng.random()) for _ in "ab"])
        try:
            self._await(moment)
        finally:
            for node in self.nodes:
                node.signal(KILL)
            self._is_over.set()
        for node in self.nodes:
            node.kill()
        for thread in [*clients, self._operating]:
            thread.result()
        self.counts[f"deaths {moment}"] += 1

    def _await(self, moment):
        evictions = self.nodes[0].metric("evictions_total", tier="disk")
        if moment == "at a sync":
            self.rng.choice(self.volumes).die_at_sync(self.rng.randint(1, 60))
        steps = self.rng.randint(1, 4) if moment == "at a confirmation" else -1
        [self._operating] = in_parallel(self._operate, [steps])
        if moment == "at a confirmation":
            with contextlib.suppress(TimeoutError):
                self._operating.exception(60)
            assert self._operating.done(), f"the rollout is stuck: {self.refusal}"
        elif moment == "at a sync":
            wait_until(lambda: not all(node.running for node in self.nodes), "the fuse to blow")
        else:
            wait_until(lambda: self.nodes[0].metric("evictions_total", tier="disk") > evictions)
            self._is_over.wait(self.rng.uniform(0, 0.2))

    def assert_release(self, node, name, release):
        for path, data in self.operator.files[release].items():
            reply = node.get(f"/releases/{name}/{path}")
            assert (reply.status, reply.headers["Nearshard-Release"]) == (200, release), reply
            assert reply.body == data[:]

    def assert_survival(self, node):
        operator = self.operator
        listed = releases(node)
        assert not listed.keys() & operator.dropped
        # One that was not confirmed may be unknown or warming. If it is served, it is whole.
        for name in {*operator.confirmed, *(n for n in listed if listed[n] != "warming")}:
            self.assert_release(node, name, name)
        for name in operator.confirmed:
            await_state(node, name)
            self.counts["releases checked"] += 1
        target = served_by(node, "prod")
        assert target in operator.alias_may_be
        if target:
            self.assert_release(node, "prod", target)
        self.assert_nothing_purged(node)
        for name in self.rng.sample(list(self.fillers), 4):
            self.assert_true_bytes(node, name)


@pytest.mark.parametrize(
    ("crash", "count"), [("kill", 1), ("power loss", 1), ("power loss", 2)], ids=str
)
def test_what_was_confirmed_survives(request, origin, make_node, make_cluster, crash, count):
    print(f"SOAK_SEED={SEED}")
    settings = {"ram": "24MiB", "ttl": "1h", "origin_retries": 0, "pin_percent": 90}
    settings |= {"disk_move_interval": "50ms"}
    etcd = request.getfixturevalue("etcd") if count > 1 else None
    cluster = etcd and make_cluster(origin, count, etcd=etcd, **settings)
    nodes = cluster or [make_node(origin, **settings)]
    volumes = [Volume(node.disk) for node in nodes if crash == "power loss"]
    for node in nodes:
        node.settings["disk"] = [
            f"{node.disk}/{kind}/cache:{DISK_SIZE}:{kind}" for kind in ("fast", "capacity")
        ]
    for node, volume in zip(nodes, volumes, strict=False):
        node.env = volume.env
    start = cluster.start if cluster else nodes[0].start
    trial = Trial(origin, nodes, volumes)
    moments = ["at a confirmation", "amid eviction", *(["at a sync"] if volumes else [])]

    start()
    began = now()
    for cycle in range(CRASH_CYCLES):
        trial.work_and_die(moments[cycle % len(moments)])
        for volume in volumes:
            # A process that finds its predecessor's work must not take it for synced.
            volume.keep_power() if cycle % 4 == 1 else volume.lose_power(trial.rng)
        origin.stop()
        origin.reset_counts()
        if etcd:
            etcd.stop()
        start()
        for node in nodes:
            trial.assert_survival(node)
        origin.start()
        if etcd:
            etcd.start()

    for node in nodes:
        for name, data in trial.fillers.items():
            assert outcome(node, f"/m/{name}") == (data[:], True)
    for node in nodes:
        node.stop()
        assert disk_usage(node.disk) <= 2 * DISK_SIZE
    for volume in volumes:
        volume.assert_journal_is_complete()
        assert volume.harmed > 0
    assert trial.counts["releases checked"] >= CRASH_CYCLES
    print(f"{now() - began:.0f} s: {trial.counts}, {trial.operator.counts}")
    print(f"changes lost, torn or garbled: {sum(volume.harmed for volume in volumes)}")


@pytest.mark.parametrize(
    "command", ["warm", "switch", "drop", "purge"] if SOAK_SECONDS else ["switch"]
)
def test_a_command_that_is_repeated_after_a_kill_is_safe_too(origin, make_node, command):
    """The node dies at each of the command's syncs in turn. The next finds the work half done."""
    node = make_node(origin, origin_retries=0, ttl="1h", ram="24MiB")
    volume = Volume(node.disk)
    node.env, node.settings["disk"] = volume.env, f"{node.disk}:64MiB"
    trial = Trial(origin, [node], [volume])
    operator = trial.operator
    node.start()
    for sync in itertools.count(1):
        while operator.next_command != command:
            operator.take_step()
        node.get("/m/notice")
        volume.die_at_sync(sync)
        with contextlib.suppress(*GONE):
            operator.take_step()
            break
        node.kill()
        volume.keep_power()
        node.start()
        wait_until(lambda: "degraded" not in releases(node).values(), "the read-back")
        operator.take_step()
        node.kill()
        volume.lose_power(trial.rng, only="lost")
        origin.stop()
        trial.assert_survival(node.start())
        origin.start()
    volume.die_at_sync(0)
    assert sync > 2
