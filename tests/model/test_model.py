"""A cluster under random work and random faults gives one true version, or a visible error.

The seed fixes what each thread chooses. It cannot fix how the threads interleave, so a failure
also prints the last operations.
"""

import contextlib
import random
import re
import statistics
from pathlib import Path

import actors
import hazards
from history import History, now
from reads import Http1Reader, Read, judge, rows_read
from scale import SEED, SOAK_SECONDS
from world import World, name_of

from support import MIB, wait_until
from support.releases import await_state, served_by

SOAK_STORMS = 24

ACTORS = {
    "first reader": actors.read_over_http1,
    "second reader": actors.read_over_http1,
    "third reader": actors.read_over_http1,
    "HTTP/2 reader": actors.read_over_http2,
    "publisher": actors.publish,
    "warmer": actors.warm,
    "operator": actors.roll_out,
    "origins": hazards.trouble_an_origin,
    "nodes": hazards.trouble_a_node,
    "disks": hazards.trouble_a_disk,
    "files": hazards.damage_a_file,
}

# A storm goes on until all of these have succeeded, so that a slow machine proves no less.
QUOTAS = {
    **dict.fromkeys(["HTTP/1.1", "HTTP/2"], 50),
    **dict.fromkeys(["whole", "range", "ranges", "rows by ids", "rows by keys"], 10),
    **dict.fromkeys(["abandoned", "release read", "alias read", "change", "purge"], 3),
    **dict.fromkeys(["origin fault", "origin lie", "disk damage"], 3),
    **dict.fromkeys(["slice", "change in disguise", "flap", "warm", "release", "alias"], 1),
    **dict.fromkeys(["kill", "disk fault", "disk rotted", "damage met"], 1),
}


def await_served(world, node, subject, version, release=None):
    rng = random.Random(world.seed)

    def is_served():
        reads = [Read("whole", subject, release)]
        if "." in subject.name:
            reads.append(rows_read(rng, subject, release))
        if subject in world.history.disguised:
            reads[0].asked["cache-control"] = "no-cache"
        with contextlib.closing(Http1Reader(node)) as reader:
            for read in reads:
                matches = judge(reader.run(read), world.history)
                world.note(f"{name_of(node)} in the calm: {read}")
                if not read.is_whole or version.data not in [match.data for match in matches]:
                    return False
        return True

    wait_until(is_served, f"{name_of(node)} to serve {version} of {subject.path} in {release}")


def assert_recovery(world):
    """With the faults gone, every node serves everything, and nothing is left hanging."""
    history = world.history
    world.cluster.await_health()
    for name in history.kept:
        await_state(world.steady, name)
    for node in world.cluster:
        for subject in history.subjects:
            await_served(world, node, subject, subject.current)
        for name in history.kept:
            for subject, (version, _) in history.releases[name].items():
                await_served(world, node, subject, version, name)

    def agree_on_the_alias():
        targets = {served_by(node, history.alias.name) for node in world.cluster}
        return len(targets) == 1 and targets <= history.alias.allowed(now(), now())

    wait_until(agree_on_the_alias)
    world.cluster.settle()


def resources(node):
    process = Path(f"/proc/{node.process.pid}")
    status = (process / "status").read_text()
    return {
        "resident MiB": int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) * 1024 / MIB,
        "descriptors": len(list((process / "fd").iterdir())),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
    }


def assert_flat(samples):
    """The first quarter fills the caches and pools. The last may not be above the second."""
    quarter = len(samples) // 4
    for name, slack in {"resident MiB": 8, "descriptors": 20, "threads": 2}.items():
        values = [sample[name] for sample in samples]
        early, late = map(statistics.median, (values[quarter : 2 * quarter], values[-quarter:]))
        print(f"{name}: {early:.0f} in the second quarter, {late:.0f} in the last")
        assert late <= early + slack, f"{name} grew: {values}"


def test_every_reply_is_one_true_version(start_origin, etcd, make_cluster, tmp_path):
    print(f"SOAK_SEED={SEED}")
    origins = {
        "m": start_origin(),
        "s": start_origin(ranges=False, chunked=True),
        "w": start_origin(validators="none"),
    }
    history = History(origins, tmp_path, random.Random(SEED))
    cluster = make_cluster(
        origins,
        etcd=etcd,
        ram="24MiB",
        ttl="500ms",
        negative_ttl="500ms",
        origin_retries=2,
        origin_stall_timeout="700ms",
        peer_timeout="700ms",
        grace_period="1s",
        warm_timeout="3s",
        disk_retry="100ms",
        disk_move_interval="300ms",
        verify_interval="20s",
        hot_rows_wait="1s",
        hot_rows_interval="1s",
    )
    for node in cluster:
        node.settings["disk"] = [f"{node.disk}/a:40MiB", f"{node.disk}/b:40MiB:capacity"]
    world = World(cluster, origins, history, SEED, pace=0.1 if SOAK_SECONDS else 0.002)
    cluster.start()

    storms = SOAK_STORMS if SOAK_SECONDS else 1
    samples, began = [], now()
    try:
        actors.roll_out(world, random.Random(SEED))
        for storm in range(1, storms + 1):
            quotas = {kind: least * storm for kind, least in QUOTAS.items()}
            world.storm(ACTORS, began + (SOAK_SECONDS or 4) * storm / storms - now(), quotas)
            assert_recovery(world)
            samples.append(resources(world.steady))
            print(f"after storm {storm}: {samples[-1]}", flush=True)
    except BaseException:
        print(*world.recent, f"SOAK_SEED={SEED}", sep="\n")
        raise
    finally:
        for kind in sorted(world.successes | world.failures):
            print(f"{kind}: {world.successes[kind]}, and {world.failures[kind]} that failed")
    if SOAK_SECONDS:
        assert_flat(samples)
