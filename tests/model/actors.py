"""Clients, publishers and operators. Each function takes one turn."""

import contextlib
import itertools
import math

from history import now
from reads import Http1Reader, judge, random_read, run_over_http2
from world import name_of

from support import Generated, sha256, wait_until

RELEASES_KEPT = 2


def account(world, node, protocol, read):
    is_served = bool(judge(read, world.history)) and read.status < 400
    kinds = [read.kind, protocol]
    if read.release:
        kinds.append("alias read" if read.release == world.history.alias.name else "release read")
    ok = is_served and (read.is_whole or read.kind == "abandoned")
    world.note(f"{name_of(node)} {protocol} {read}", *kinds, ok=ok)


def read_over_http1(world, rng):
    node = rng.choice(world.cluster)
    with contextlib.closing(Http1Reader(node)) as reader:
        for _ in range(5):
            account(world, node, "HTTP/1.1", reader.run(random_read(rng, world.history)))
            if not world.rest(world.pace):
                return


def read_over_http2(world, rng):
    node = rng.choice(world.cluster)
    reads = [random_read(rng, world.history) for _ in range(rng.randint(1, 5))]
    run_over_http2(node, reads)
    for read in reads:
        account(world, node, "HTTP/2", read)
    world.rest(world.pace * len(reads))


def purge(world, rng, subject):
    """True if it is complete: it reached every node that was not dead or frozen all the while."""
    target = rng.choice([subject.path] * 4 + [subject.path.rpartition("/")[0] + "/"])
    began = now()
    reply = world.command(rng.choice(world.cluster), "/v1/purge", {"target": target})
    ended = now()
    away = {name for name, since in dict(world.outages).items() if since < began}
    is_complete = reply is not None and {missed["node"] for missed in reply["missed"]} <= away
    for other in world.history.subjects if is_complete else []:
        if other is subject or (target.endswith("/") and other.path.startswith(target)):
            other.purges.append((began, ended))
    world.note(f"purge {target}: complete is {is_complete}", "purge", ok=is_complete)
    return is_complete


def change_in_disguise(world, rng, subject):
    """Other bytes with the same size and ETag, and then the purge that this calls for."""
    old, new = subject.current, subject.make(rng)
    if old.data is None or len(new) != len(old.data):
        return
    blur = [now(), math.inf]
    subject.blurs.append(blur)
    subject.offer(new, old.etag)
    wait_until(lambda: purge(world, rng, subject), "a complete purge")
    blur[1] = now()
    world.note(f"{subject.path} is now {subject.current}", "change in disguise")


def flap(world, rng, subject):
    """Goes back and forth between two versions, as when a load balancer's servers disagree."""
    old = subject.current
    subject.offer(subject.make(rng))
    for version in [old, subject.current] * 5:
        world.rest(0.01)
        subject.offer(version.data, version.etag)
    world.note(f"{subject.path} flapped between {old} and {subject.current}", "flap")


def publish(world, rng):
    subject = rng.choice(world.history.subjects)
    draw = rng.random()
    if subject in world.history.disguised and draw < 0.7:
        change_in_disguise(world, rng, subject)
    elif draw < 0.2:
        flap(world, rng, subject)
    else:
        if draw > 0.9:
            subject.offer(None)
            world.rest(0.1)
        subject.offer(subject.make(rng))
        world.note(f"{subject.path} is now {subject.current}", "change")
        if rng.random() < 0.3:
            purge(world, rng, subject)
    world.rest(0.05 + 4 * world.pace)


def run_job(world, rng, order):
    """True if it is done. A job that has begun must end, whichever nodes die."""
    job = world.command(rng.choice(world.cluster), "/v1/jobs", order)

    def has_ended():
        nonlocal job
        job = world.command(world.steady, f"/v1/jobs/{job['id']}") or job
        return job["state"] != "running"

    if job:
        wait_until(has_ended, f"the end of job {job['id']}")
        world.note(f"job {job['id']} is {job['state']}: {job.get('error')}")
    return bool(job) and job["state"] == "done"


def warm(world, rng):
    subjects = rng.sample(world.history.subjects, 2)
    order = {"targets": [subject.path for subject in subjects]}
    world.note(f"warm {order}", "warm", ok=run_job(world, rng, order))
    world.rest(0.3 + 20 * world.pace)


def frozen_versions(subjects, release, began):
    """Each file must be a version that the origin had while the release was being made."""
    files = {file["source"]: file for file in release["files"]}
    frozen = {}
    for subject in subjects:
        file, offered = files[subject.path], subject.offered(began, now())
        same = [v for v in offered if isinstance(v.data, Generated) and v.etag == file["etag"]]
        assert same, f"{release['release']} has {file}, but since {began} there were {offered}"
        assert sha256(same[0].data[:]) == file["sha256"], f"{file} is not {same[0]}"
        frozen[subject] = (same[0], file["sha256"])
    return frozen


def switch(world, rng, name):
    entry = [name, now(), math.inf]
    world.history.alias.switches.append(entry)
    order = {"release": name, "allow_degraded": True, "cold": rng.random() < 0.5}
    path = f"/v1/aliases/{world.history.alias.name}"
    reply = world.command(rng.choice(world.cluster), path, order)
    is_everywhere = bool(reply) and reply["changed"] and not reply["missed"]
    if is_everywhere:
        entry[2] = now()
    world.note(f"alias to {name}", "alias", ok=is_everywhere)


def drop_the_rest(world, rng):
    """Also those whose job was begun by a node that died before it could say so."""
    history = world.history
    listing = world.command(world.steady, "/v1/releases")["releases"]
    for release in listing:
        name = release["release"]
        if name not in history.kept[-RELEASES_KEPT:] and not release["aliases"]:
            history.kept = [kept for kept in history.kept if kept != name]
            reply = world.command(rng.choice(world.cluster), f"/v1/releases/{name}/drop", {})
            world.note(f"drop {name}", "drop", ok=bool(reply))


release_numbers = itertools.count(1)


def roll_out(world, rng):
    history, name = world.history, f"r{next(release_numbers)}"
    subjects, began = rng.sample(history.releasable, 3), now()
    order = {"targets": [subject.path for subject in subjects], "release": name}
    is_done = run_job(world, rng, order)
    world.note(f"release {name}", "release", ok=is_done)
    if is_done:
        path = f"/v1/releases/{name}"
        release = wait_until(lambda: world.command(world.steady, path), f"a report on {name}")
        history.releases[name] = frozen_versions(subjects, release, began)
        history.kept = [*history.kept, name]
    if history.kept:
        switch(world, rng, rng.choice(history.kept[-RELEASES_KEPT:]))
    drop_the_rest(world, rng)
    world.rest(0.1 + 20 * world.pace)
