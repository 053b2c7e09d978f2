"""Disks as fleets have them: of two classes, with budgets, full, failing, hung and damaged."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from support import (
    BLOCK,
    KIB,
    MIB,
    Generated,
    assert_download,
    disk_usage,
    files_under,
    in_parallel,
    nearshard,
    need_namespaces,
    wait_until,
    write_file,
)
from support.disk_faults import GARBLE, HANG, DiskFaults
from support.releases import operate
from support.warming import warm

WEIGHTS = Generated(2 * BLOCK - 1000, "weights")
PATH = "/releases/v1/weights"
BRISK = {"ram": "16MiB", "ttl": "1h", "disk_upkeep_rate": "1GiB"}


@pytest.fixture
def faults(tmp_path):
    return DiskFaults(tmp_path)


def disks(node):
    return node.admin("/v1/disks").json()["disks"]


def await_state(node, index, *states):
    wait_until(lambda: disks(node)[index]["state"] in states, f"disk {index} to be {states}")


def await_release(node, complete=True):
    wait_until(lambda: node.admin("/v1/releases/v1").json()["status"]["complete"] == complete)


def release(origin, node):
    origin.put("weights", WEIGHTS)
    warm(node, "m/weights", "--release", "v1")


def fill(origin, node, name, size=BLOCK):
    data = origin.put(name, Generated(size, name))
    assert_download(node, f"/m/{name}", data)
    node.settle()
    return data


def segments(folder):
    """The large ones. Files may come and go meanwhile."""
    try:
        return [path for path in folder.glob("segments/?/*") if path.stat().st_size > MIB]
    except FileNotFoundError:
        return segments(folder)


def spoil(path):
    with path.open("r+b") as file:
        file.seek(MIB)
        file.write(b"spoilt")


def test_disks_fill_by_size_and_small_files_stay_off_capacity_disks(origin, start_node, tmp_path):
    fast, large = tmp_path / 'fa"st', tmp_path / "large"
    node = start_node(origin, disk=[f"{fast}:100MiB", f"{large}:900MiB:capacity:1TiB/day"])
    for n in range(40):
        origin.put(f"o{n}", Generated(65 * KIB, n))
        assert node.get(f"/m/o{n}").status == 200
    node.settle()

    assert len(files_under(large / "segments")) > 24
    assert files_under(large / "objects") == []
    report = disks(node)
    assert [(disk["path"], disk["class"], disk["state"]) for disk in report] == [
        (str(fast), "fast", "ok"),
        (str(large), "capacity", "ok"),
    ]
    assert node.metric("per_disk_used_bytes") == node.metric("disk_bytes")
    assert node.metric("per_disk_used_bytes", path=large) == report[1]["used_bytes"]
    assert node.metric("per_disk_daily_budget_bytes", disk=1) == 1 << 40
    assert node.metric("per_disk_state", state="ok") == node.metric("per_disk_state") == 2


class Classes:
    """A release on a capacity disk, and a fast disk that a cold object nearly fills."""

    def __init__(self, origin, make_node, folder, faults):
        self.fast, self.large = folder / "fast", folder / "large"
        fast, large = f"{self.fast}:12MiB", f"{self.large}:64MiB:capacity"
        self.node = make_node(origin, disk_move_interval="50ms", env=faults.env, **BRISK)
        self.cold = fill(origin, self.node.start(disk=fast), "cold", BLOCK + 2 * MIB)
        release(origin, self.node.restart(disk=large))
        origin.stop()
        await_release(self.node.restart(disk=[fast, large]))
        (self.name,) = [path.name for path in segments(self.large)]

    def heat(self):
        """Each of these reads is the first of its chunk, so RAM cannot answer it."""
        for start in range(0, len(WEIGHTS) - KIB, 128 * KIB):
            assert self.node.get(PATH, span=(start, start + 9)).body == WEIGHTS[start : start + 9]

    def copies(self):
        folders = (self.fast, self.large)
        return [f.name for f in folders if any(path.name == self.name for path in segments(f))]

    def assert_whole(self):
        await_release(self.node)
        assert_download(self.node, PATH, WEIGHTS)
        assert self.node.metric("checksum_failures_total", source="disk") == 0


@pytest.fixture
def classes(origin, make_node, tmp_path, faults):
    return Classes(origin, make_node, tmp_path, faults)


def test_a_hot_segment_swaps_with_a_cold_one_and_keeps_its_pins(classes):
    node = classes.node
    classes.heat()
    wait_until(lambda: classes.copies() == ["fast"], "the move")

    fast, large = disks(node)
    assert fast["pinned_bytes"] >= len(WEIGHTS)
    assert large["pinned_bytes"] == 0
    assert large["segments_received"] == 1
    classes.assert_whole()
    node.kill()
    node.start()
    classes.assert_whole()
    assert_download(node, "/m/cold", classes.cold)


@pytest.mark.parametrize("call", ["rename", "remove"])
def test_a_crash_in_mid_move_loses_nothing(classes, faults, call):
    folder = classes.fast if call == "rename" else classes.large
    rule = faults.add(folder / "segments" / classes.name[0] / classes.name, HANG, call)
    classes.heat()
    faults.await_hit(rule)
    classes.node.kill()
    faults.clear()

    classes.node.start().settle()

    classes.assert_whole()
    assert len(classes.copies()) == 1
    assert not (classes.fast / "segments" / "nearshard.draft").exists()


def test_a_copy_that_reads_back_wrong_is_not_used(classes, faults):
    faults.add(classes.fast / "segments" / "nearshard.draft", GARBLE, "read")
    classes.heat()
    wait_until(lambda: disks(classes.node)[0]["checksum_failures"] > 0, "the read-back")

    assert classes.copies() == ["large"]
    assert_download(classes.node, PATH, WEIGHTS)


def test_past_the_budget_only_pinned_data_is_stored(origin, make_node):
    node = make_node(origin, **BRISK)
    node.start(disk=f"{node.disk}:1GiB:6MiB/day")
    fill(origin, node, "large", 4 * BLOCK)
    assert 6 * MIB <= disk_usage(node.disk) <= 6 * MIB + BLOCK + MIB
    assert node.metric("disk_skipped_bytes_total") >= BLOCK
    written = disks(node)[0]["written_today_bytes"]

    node.kill()
    node.start()
    assert disks(node)[0]["written_today_bytes"] == written
    assert disks(node)[0]["state"] == "budget_spent"
    fill(origin, node, "later")
    assert node.metric("per_disk_written_bytes_total") == 0

    release(origin, node)
    origin.stop()
    assert_download(node.restart(), PATH, WEIGHTS)


def test_a_disk_that_another_program_fills_gives_way(origin, make_node, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    mount = f'mount -t tmpfs -o size=32m none "{small}" && exec "$@"'
    wrapper = [*need_namespaces("--mount"), "sh", "-c", mount, "sh"]
    node = make_node(origin, disk=f"{small}/cache:30MiB", wrapper=wrapper, **BRISK).start()
    release(origin, node)
    fill(origin, node, "cached", 2 * BLOCK)

    other = Path(f"/proc/{node.process.pid}/root{small}/other")

    def take_the_rest():
        with other.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
            file.writelines(iter(lambda: bytes(64 * KIB), None))
        return disks(node)[0]["state"] == "full" and node.metric("disk_bytes") < len(WEIGHTS) + MIB

    wait_until(take_the_rest, "all but the release to be evicted")
    fill(origin, node, "passing")
    assert node.metric("disk_skipped_bytes_total") > 0
    assert_download(node, PATH, WEIGHTS)

    other.unlink()
    await_state(node, 0, "ok")
    fill(origin, node, "stored")
    assert node.metric("disk_bytes") >= len(WEIGHTS) + BLOCK
    assert disks(node)[0]["outages"] == 0


@pytest.fixture
def pair(origin, make_node, tmp_path, faults):
    """A node whose release is on the first of two disks, and not in RAM."""
    both = [f"{tmp_path / name}:64MiB" for name in "ab"]
    node = make_node(origin, env=faults.env, disk_retry="100ms", **BRISK)
    release(origin, node.start(disk=both[0]))
    await_release(node.restart(disk=both))
    yield node
    faults.clear()


def test_a_failing_disk_is_set_aside_and_its_release_mended(origin, pair, faults, tmp_path):
    faults.add(tmp_path / "a", errno.EIO)
    assert_download(pair, PATH, WEIGHTS)
    await_state(pair, 0, "failed")

    assert "Input/output error" in disks(pair)[0]["error"]
    assert pair.metric("per_disk_state", disk=0, state="failed") == 1
    wait_until(lambda: f"disk {tmp_path / 'a'} is out of service" in pair.log)
    wait_until(lambda: segments(tmp_path / "b"), "the repair")
    await_release(pair)
    operate(pair, "alias", "live", "v1")

    origin.stop()
    assert disks(pair.restart())[0]["state"] == "failed"
    assert_download(pair, "/releases/live/weights", WEIGHTS)


def test_a_read_that_hangs_is_a_miss_and_its_late_bytes_are_unused(origin, pair, faults, tmp_path):
    await_release(pair.restart(disk_timeout="1s", disk_threads=2, ram="64MiB"))
    hang = faults.add(tmp_path / "a", HANG)
    faults.add(tmp_path / "a" / "segments", GARBLE, "read")
    spans = [(100, 199), (BLOCK, len(WEIGHTS))]

    def read(span):
        assert pair.get(PATH, span=span).body == WEIGHTS[span[0] : span[1]]

    for done in in_parallel(read, spans):
        done.result()
    assert disks(pair)[0]["state"] == "hung"
    fill(origin, pair, "cold")
    operate(pair, "alias", "live", "v1")
    wait_until(lambda: segments(tmp_path / "b"), "the repair")
    await_release(pair)

    faults.remove(hang)
    wait_until(lambda: pair.metric("disk_calls_stuck") == 0)
    for span in spans:
        read(span)
    faults.clear()
    await_state(pair, 0, "ok")


def test_writes_that_hang_hold_up_neither_clients_nor_the_exit(origin, start_node, faults):
    node = start_node(origin, env=faults.env, disk_timeout="1s", **BRISK)
    faults.add(node.disk, HANG, "write")

    fill(origin, node, "large", 8 * BLOCK)

    assert disks(node)[0]["state"] == "hung"
    node.stop()
    assert "without waiting for a disk that hangs" in node.log


def test_the_only_disk_comes_back_with_its_release(origin, start_node, faults):
    node = start_node(origin, env=faults.env, disk_retry="100ms", verify_interval="50ms", **BRISK)
    release(origin, node)
    origin.stop()
    faults.add(node.disk, errno.EIO)
    await_state(node, 0, "failed")
    await_release(node, complete=False)

    faults.clear()

    await_release(node)
    assert_download(node.restart(), PATH, WEIGHTS)


def test_a_write_that_outlasts_an_outage_spares_the_file(origin, start_node, faults):
    node = start_node(origin, env=faults.env, disk_retry="100ms", **BRISK)
    origin.put("weights", WEIGHTS)
    assert node.get("/m/weights", span=(0, BLOCK)).status == 206
    node.settle()
    (segment,) = segments(node.disk)
    node.restart(disk_timeout="1s").settle()
    faults.add(segment, HANG, "open")
    assert node.get("/m/weights", span=(BLOCK, len(WEIGHTS))).status == 206
    await_state(node, 0, "hung")

    faults.clear()
    await_state(node, 0, "ok")

    origin.stop()
    node.restart(disk_timeout="10s")
    assert node.get("/m/weights", span=(0, BLOCK)).body == WEIGHTS[:BLOCK]


def test_a_disk_that_comes_back_keeps_its_copy_and_catches_up(origin, pair, faults, tmp_path):
    folder = tmp_path / "a"
    await_release(pair.restart(disk_timeout="1s", health_interval="50ms"))
    (segment,) = segments(folder)
    broken = faults.add(folder, errno.EIO)
    assert_download(pair, PATH, WEIGHTS)
    await_state(pair, 0, "failed")
    wait_until(lambda: segments(tmp_path / "b"), "the repair")
    await_release(pair)
    operate(pair, "alias", "live", "v1")
    operate(pair, "purge", "m/other")

    scan = faults.add(segment, HANG, "read")
    faults.remove(broken)
    faults.await_hit(scan)
    await_state(pair, 0, "hung")
    faults.add(folder / "nearshard.wear", errno.EIO)
    faults.remove(scan)
    wait_until(lambda: pair.metric("disk_calls_stuck") == 0)
    assert segment.exists()

    def lists(disk):
        return {path.name for path in [*disk.glob("registry/*"), *disk.glob("purges.json")]}

    faults.clear()
    wait_until(lambda: lists(folder) == lists(tmp_path / "b"), "the lists to be copied")
    assert "m/other" in (folder / "purges.json").read_text()
    pair.restart(disk=f"{folder}:64MiB", disk_timeout="10s")
    assert_download(pair, "/releases/live/weights", WEIGHTS)


def test_a_scan_waits_for_descriptors(origin, start_node, faults):
    node = start_node(origin, env=faults.env, **BRISK)
    fill(origin, node, "plain")
    stored = node.metric("disk_bytes")
    (segment,) = segments(node.disk)
    faults.add(segment, errno.EMFILE, "open", times=1)
    faults.add(segment.parent, errno.EMFILE, "open", times=1)

    node.restart().settle()

    assert node.metric("disk_bytes") == stored


def test_the_scrub_finds_damage_in_releases_first(origin, start_node):
    node = start_node(origin, **BRISK)
    data = fill(origin, node, "plain")
    (plain,) = segments(node.disk)
    release(origin, node)
    (pinned,) = set(segments(node.disk)) - {plain}
    await_release(node.restart(verify_interval="500ms"))
    origin.reset_counts()

    spoil(plain)
    spoil(pinned)

    wait_until(lambda: node.metric("checksum_failures_total", source="disk") == 2, "the scrub")
    wait_until(lambda: origin.body_bytes == 64 * KIB, "the repair")
    await_release(node)
    assert node.metric("disk_scrubs_total", data="pinned") > 0
    assert_download(node, "/m/plain", data)
    origin.stop()
    assert_download(node.restart(), PATH, WEIGHTS)


def snapshot(folder):
    paths = sorted([folder, *folder.rglob("*")])
    return [(path, path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths]


def test_a_later_format_is_refused_and_left_untouched(origin, node):
    fill(origin, node, "a", 100 * KIB)
    node.stop()
    marker = node.disk / "nearshard.format"
    flags = ["--origin", f"m={origin}", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]

    def assert_refused():
        before = snapshot(node.disk)
        assert "format 2" in nearshard("serve", *flags, "--disk", node.disk, status=1).stderr
        assert snapshot(node.disk) == before

    marker.write_text("2\nwhatever that adds\n")
    assert_refused()
    marker.unlink()
    for path in files_under(node.disk / "segments"):
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), b"\2", 8)
    assert_refused()


def test_files_of_others_outlive_eviction_and_restarts(origin, make_node):
    node = make_node(origin, disk_size="6MiB", **BRISK)
    digest = "0123456789abcdef" * 2
    names = ["objects/draft", f"objects/0/{digest}", f"segments/0/{digest}.0.bak", f"pins/{digest}"]
    theirs = [write_file(node.disk / name, b"theirs") for name in names]
    link = node.disk / "segments" / "0" / f"{digest}.0"
    link.symlink_to(theirs[0])

    fill(origin, node.start(), "large", 2 * BLOCK)
    fill(origin, node.restart(), "more")

    assert [path.read_bytes() for path in [*theirs, link]] == [b"theirs"] * 5


def test_a_folder_that_was_emptied_is_used_again(origin, start_node):
    node = start_node(origin, disk_retry="100ms", **BRISK)
    shutil.rmtree(node.disk / "segments")
    fill(origin, node, "lost", 8 * BLOCK)
    wait_until(lambda: disks(node)[0]["outages"] == 1)
    await_state(node, 0, "ok")

    fill(origin, node, "kept")

    assert disk_usage(node.disk) >= BLOCK
