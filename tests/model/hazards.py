"""Faults of origins, nodes and disks. Each function takes one turn, and ends its fault."""

import contextlib
import errno
import http.client
import os
import shutil

from history import now
from world import name_of

from support import KIB
from support.disk_faults import EVERY_CALL, GARBLE, HANG
from support.origin_faults import LIES, PASSING_FAULTS

HARMLESS_DISK_FAULTS = [(errno.ENOSPC, "write"), (HANG, "read"), (HANG, "write,sync")]
DISK_FAULTS = [
    *HARMLESS_DISK_FAULTS,
    *((errno.EIO, call) for call in [EVERY_CALL, *EVERY_CALL.split(",")]),
    (errno.EMFILE, "open"),
    (errno.EROFS, "write,punch,rename,remove"),
    (GARBLE, "read"),
    (GARBLE, "read"),
]


def trouble_an_origin(world, rng):
    name = rng.choice("mmmsw")
    origin = world.origins[name]
    share = rng.choice([0.1, 0.3, 1])

    def hook(exchange):
        # A look-up has nothing to be compared with, so only a fill can be lied to.
        is_fill = exchange.status == 206 and exchange.start >= 4096
        faults = LIES if is_fill and rng.random() < 0.5 else PASSING_FAULTS
        if rng.random() < share:
            fault = rng.choice(list(faults))
            faults[fault](exchange)
            kind = "origin lie" if faults is LIES else "origin fault"
            world.note(f"origin {name}: {fault}: {exchange}", kind)

    if rng.random() < 0.15:
        origin.stop()
        world.note(f"origin {name} is down", "origin down")
        world.rest(rng.uniform(0.05, 0.5))
        origin.start()
    else:
        origin.hook = hook
        world.rest(rng.uniform(0.1, 1))
        origin.hook = None
        origin.open_gates()
    origin.reset_counts()
    world.rest(rng.uniform(0, 0.5))


def ruin_a_disk(world, rng):
    """While its node is dead, so that no copy in RAM hides the damage."""
    disk = world.fragile.disk / rng.choice("ab")
    if rng.random() < 0.25:
        shutil.rmtree(disk, ignore_errors=True)
        world.note(f"{disk} is replaced by an empty one", "disk wiped")
        return
    for path in disk.glob("segments/*/*"):
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            for offset in range(rng.randrange(64 * KIB), path.stat().st_size, 200 * KIB):
                os.pwrite(file.fileno(), rng.randbytes(8), offset)
    world.note(f"{disk} has rotted", "disk rotted")


def trouble_a_node(world, rng):
    if world.awaited.keys() & {"warm", "release", "alias"}:
        world.rest(0.1)  # These need every node, and on a slow machine would never find them all.
        return
    nodes = rng.choice([[world.fragile], [world.fragile], world.cluster[1:-1], world.cluster[1:]])
    how = rng.choice(["kill", "kill", "kill", "freeze", "stop"])
    is_frozen = how == "freeze"
    if not is_frozen and rng.random() < 0.2:  # The drain may or may not get to its end.
        reply = world.command(world.steady, f"/v1/drain/{name_of(nodes[0])}", {})
        world.note(f"{name_of(nodes[0])} is draining", "drain", ok=bool(reply))
        world.rest(rng.uniform(0, 1))
    for node in nodes:
        getattr(node, how)()
        world.outages[name_of(node)] = now()
        world.note(f"{name_of(node)} is away: {how}", how)
    if not is_frozen and world.fragile in nodes:
        ruin_a_disk(world, rng)
    world.rest(rng.choice([0, 0.3, 0.3, 1, 4]))  # The longest outlasts the grace period.
    for node in nodes:
        del world.outages[name_of(node)]
        with world.disk_faults_lock:
            world.disk_faults[node].clear()  # A node may refuse to start on a failing disk.
            node.thaw() if is_frozen else node.start()
        world.note(f"{name_of(node)} is back")
    world.rest(rng.uniform(0.5, 2) + 50 * world.pace)


def trouble_a_disk(world, rng):
    node = rng.choice([*world.cluster, world.fragile])
    faults = world.disk_faults[node]
    effect, calls = rng.choice(DISK_FAULTS if node is world.fragile else HARMLESS_DISK_FAULTS)
    folder = node.disk / rng.choice(["a", "b", ""])
    with world.disk_faults_lock:
        rule = faults.add(folder, effect, calls, rng.choice([0, 0, 3]), rng.choice([1, 5, -1]))
    world.note(f"{folder} has the fault {effect} in {calls}")
    world.rest(rng.uniform(0.1, 0.6))
    with world.disk_faults_lock:
        faults.clear()
    world.note(f"{folder} is well again", *(["disk fault"] if faults.hits(rule) else []))
    world.rest(rng.uniform(0, 0.5) + 10 * world.pace)


def damage(rng, path, others):
    size = path.stat().st_size
    how = rng.choice(["garbled", "garbled", "head garbled", "truncated", "deleted", "misdirected"])
    if how == "deleted":
        path.unlink()
    elif how == "truncated":
        os.truncate(path, rng.randrange(size + 1))
    else:
        with path.open("r+b") as file:
            if how == "misdirected":  # Another file's bytes, with their checksums.
                file.write(rng.choice(others).read_bytes())
            for _ in range(0 if how == "misdirected" else 8):
                file.seek(rng.randrange((size if how == "garbled" else min(size, 500)) + 1))
                file.write(rng.randbytes(rng.choice([1, 512])))
    return how


def damage_a_file(world, rng):
    with contextlib.suppress(FileNotFoundError, IndexError):  # Evicted or wiped meanwhile.
        # Not the marker: one that reads as a later format rightly stops a node.
        others = ["objects/*/*", "pins/*", "registry/*", "*.json", "*.wear", "hot-rows"]
        kind = rng.choice(["segments/*/*", rng.choice(others)])
        files = sorted(world.fragile.disk.glob(f"*/{kind}"))
        path = rng.choice(files)
        how = damage(rng, path, files)
        world.note(f"{path.relative_to(world.fragile.disk)} is {how}", "disk damage")
    with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
        if world.fragile.metric("checksum_failures_total", source="disk"):
            world.note("reads have met with damage", "damage met")
    world.rest(0.1 + 4 * world.pace)
