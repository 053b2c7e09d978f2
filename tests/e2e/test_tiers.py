"""The RAM and disk tiers: budgets, eviction, damage and restarts."""

import http.client
import os
import random
import shutil
import zlib

import pytest

from support import (
    BLOCK,
    KIB,
    MIB,
    SANITIZED,
    Generated,
    assert_download,
    content,
    disk_usage,
    files_under,
    in_parallel,
    nearshard,
    need_namespaces,
    wait_until,
    write_file,
)
from support.warming import await_end, start_job
from support.wire import Http1, Http2, request


def put_many(origin, prefix, count, size):
    return {
        f"/m/{prefix}{n}": origin.put(f"{prefix}{n}", Generated(size, (prefix, n)))
        for n in range(count)
    }


def read_all(node, objects):
    for path, data in objects.items():
        assert_download(node, path, data)


def assert_ram_returns_to(node, limit):
    """Reads in flight may overdraw the tier for a moment. Peak memory has a test of its own."""
    node.settle()
    wait_until(lambda: node.metric("ram_bytes") <= limit, "the RAM tier to be within its limit")


def test_cache_status_names_the_tier(origin, node):
    data = origin.put("a", content(BLOCK + MIB))

    replies = [node.get("/m/a")]
    node.settle()  # A reply can end a moment before its fill does.
    replies.append(node.get("/m/a"))
    node.restart()
    replies += [node.get("/m/a"), node.get("/m/a")]

    assert [reply.tier for reply in replies] == ["origin", "ram", "disk", "ram"]
    assert all(reply.body == data for reply in replies)
    assert origin.body_bytes <= 1.05 * len(data)


@pytest.mark.parametrize(("count", "size"), [(10, 5 * MIB + 1), (300, 100 * KIB)])
def test_both_tiers_keep_their_budgets(origin, start_node, count, size):
    ram, disk = 16 * MIB, 24 * MIB
    node = start_node(origin, ram=ram, disk_size=disk)
    objects = put_many(origin, "o", count, size)

    for number, (path, data) in enumerate(objects.items(), 1):
        assert_download(node, path, data)
        if number % (count // 10) == 0:
            assert node.metric("disk_bytes") <= disk
            assert_ram_returns_to(node, ram)
            assert disk_usage(node.disk) <= disk + MIB  # The folders themselves take a little.

    assert node.metric("evictions_total", tier="ram") > 0
    assert node.metric("evictions_total", tier="disk") > 0
    assert disk_usage(node.disk) > disk / 2


def test_a_smaller_budget_applies_after_a_restart(origin, node):
    objects = put_many(origin, "o", 8, 2 * BLOCK)
    read_all(node, objects)
    node.settle()

    node.restart(disk=f"{node.disk}:32MiB")

    wait_until(lambda: disk_usage(node.disk) <= 33 * MIB)
    read_all(node, objects)


@pytest.mark.parametrize(
    "modes",
    [{}, {"ranges": False}, {"validators": "none"}],
    ids=["ranged", "one stream", "no validator"],
)
@pytest.mark.parametrize("disk", ["32MiB", None], ids=["disk", "no disk"])
def test_an_object_larger_than_the_cache_streams_through(start_origin, start_node, modes, disk):
    origin = start_origin(**modes)
    node = start_node(origin, ram="16MiB", **({"disk_size": disk} if disk else {"disk": "none"}))
    data = origin.put("big", Generated(56 * MIB + 5))

    assert_download(node, "/m/big", data)
    assert origin.body_bytes <= 1.1 * len(data)
    assert_download(node, "/m/big", data)
    assert_ram_returns_to(node, 16 * MIB)
    assert disk_usage(node.disk) <= 33 * MIB


@pytest.mark.parametrize(
    "modes", [{"ranges": False}, {"validators": "none"}], ids=["no ranges", "no validator"]
)
def test_a_stream_that_is_partly_stored_is_served_after_a_restart(start_origin, start_node, modes):
    origin = start_origin(**modes)
    node = start_node(origin, ram="16MiB", ttl="1h")
    data = origin.put("a", Generated(12 * BLOCK))
    gate = origin.hold(after=2 * BLOCK + MIB)
    with node.client() as client:
        client.open("GET", "/m/a").read(2 * BLOCK + KIB)
        wait_until(lambda: node.metric("disk_written_bytes_total") >= 2 * BLOCK)
        node.kill()
    gate.open()

    assert_download(node.start(), "/m/a", data)


def test_memory_stays_within_the_ram_setting(origin, start_node):
    """Sanitizers inflate memory, so under them only the node's own count is checked."""
    ram = 64 * MIB
    node = start_node(origin, ram=ram)
    objects = put_many(origin, "o", 8, (16 if SANITIZED else 64) * MIB)
    idlers = [node.client() for _ in range(32)]
    unread = [c.open("GET", path) for c, path in zip(idlers, list(objects) * 4, strict=True)]

    for _ in ("cold", "warm"):
        for done in in_parallel(lambda item: assert_download(node, *item), objects.items()):
            done.result()

    assert [response.status for response in unread] == [200] * 32
    assert SANITIZED or node.peak_memory() <= ram + 128 * MIB
    for client in idlers:
        client.close()
    assert_ram_returns_to(node, ram)


def test_a_highly_compressed_reply_is_not_unpacked_into_memory(start_origin, start_node):
    origin = start_origin(ranges=False)
    node = start_node(origin, ram="16MiB", disk="none")
    zeros = bytes((32 if SANITIZED else 256) * MIB)
    packer = zlib.compressobj(wbits=31, strategy=zlib.Z_RLE)  # As small as gzip -9, and faster.
    origin.put("a", packer.compress(zeros) + packer.flush(), {"Content-Encoding": "gzip"})

    assert_download(node, "/m/a", zeros)

    assert SANITIZED or node.peak_memory() <= (16 + 128) * MIB


@pytest.mark.parametrize("ranges", [True, False], ids=["ranged", "one stream"])
def test_more_downloads_than_ram_has_blocks_all_finish(start_origin, start_node, ranges):
    origin = start_origin(ranges=ranges)
    node = start_node(origin, ram="16MiB", disk="none")
    objects = put_many(origin, "o", 40, BLOCK + MIB)

    for done in in_parallel(lambda item: assert_download(node, *item), objects.items()):
        done.result()

    assert SANITIZED or node.peak_memory() <= (16 + 128) * MIB


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_one_pass_over_a_model_does_not_flush_hot_objects(origin, start_node, tier):
    sizes = {"disk": "none"} if tier == "ram" else {"ram": "16MiB", "disk_size": "64MiB"}
    node = start_node(origin, ttl="1h", **sizes)
    hot = put_many(origin, "small", 30, 20 * KIB) | put_many(origin, "block", 2, BLOCK)
    for _ in range(4):
        read_all(node, hot)
        node.settle()

    read_all(node, put_many(origin, "scan", 1, 128 * MIB))
    node.settle()
    origin.reset_counts()
    read_all(node, hot)

    assert origin.requests == []
    assert node.metric("evictions_total", tier=tier) > 0


def test_a_reply_in_flight_survives_the_eviction_of_its_bytes(origin, start_node):
    node = start_node(origin, ram="32MiB", disk_size="32MiB", write_timeout="1h")
    data = origin.put("slow", content(4 * BLOCK))
    assert_download(node, "/m/slow", data)
    node.settle()
    node.restart()

    with node.client() as client:
        response = client.open("GET", "/m/slow")
        head = response.read(KIB)
        for path, other in put_many(origin, "other", 10, 2 * BLOCK).items():
            for _ in range(3):
                assert_download(node, path, other)
        node.settle()
        assert node.metric("evictions_total", tier="disk") > 0
        assert head + response.read() == data


def test_downloads_that_fill_ram_do_not_shut_out_short_reads(start_origin, start_node):
    stuck, working = start_origin(), start_origin()
    node = start_node({"m": stuck, "other": working}, ram="16MiB", origin_stall_timeout="1h")
    stuck.put("a", Generated(100 * BLOCK))
    stuck.hold(lambda exchange: exchange.start > 0)
    data = working.put("b", content(500 * KIB))

    with Http2(node.url) as client:
        for block in range(1, 96):
            client.start("/m/a", {"range": f"bytes={block * BLOCK}-{block * BLOCK + 2 * MIB}"})
        client.ping()
        wait_until(lambda: node.metric("ram_bytes") > 32 * MIB - 300 * KIB)

        assert node.get("/other/b").body == data


@pytest.mark.parametrize("second", ["nobody", "a download", "a warm job"])
def test_small_steps_are_not_fetched_again_once_there_is_room(start_origin, start_node, second):
    origin, crowding = start_origin(), start_origin()
    node = start_node({"m": origin, "crowd": crowding}, ram="16MiB", origin_stall_timeout="1h")
    data = origin.put("a", content(BLOCK))
    crowding.put("b", Generated(4 * BLOCK))
    node.head("/m/a")
    crowd_gate = crowding.hold(lambda exchange: exchange.start > 0)
    spans = [(block * BLOCK, (block + 1) * BLOCK) for block in (1, 2, 3)]
    crowd = in_parallel(lambda span: node.get("/crowd/b", span=span), spans)
    crowd_gate.await_arrivals(3)
    gate = origin.hold(lambda exchange: exchange.stop == 512 * KIB)
    downloads = in_parallel(node.get, ["/m/a"])
    gate.await_arrivals()
    crowd_gate.open()
    assert [reply.result().status for reply in crowd] == [206] * 3
    wait_until(lambda: node.metric("disk_written_bytes_total") >= 3 * BLOCK, "room")

    if second == "a download":
        looked_up = node.metric("lookups_total")
        downloads += in_parallel(node.get, ["/m/a"])
        wait_until(lambda: node.metric("lookups_total") > looked_up, "the second download")
    elif second == "a warm job":
        job = start_job(node, "m/a")
        wait_until(lambda: node.metric("plan_bytes") > 0, "the keeper to begin")
    gate.open()

    assert all(download.result().body == data for download in downloads)
    assert second != "a warm job" or await_end(node, job)["state"] == "done"
    assert origin.body_bytes == len(data), origin.requests


def test_bytes_lent_to_a_socket_survive_the_reuse_of_their_slab(origin, start_node):
    node = start_node(origin, ram="16MiB", disk=None)
    data = origin.put("lent", content(BLOCK))
    for _ in range(2):
        assert_download(node, "/m/lent", data)
    length = 96 * KIB  # Enough to be lent, and little enough for the sockets to hold it all.
    sent = node.metric("sent_bytes_total")

    with Http1(node.url) as stalled:
        stalled.send(request("/m/lent", f"Range: bytes={MIB}-{MIB + length - 1}"))
        wait_until(lambda: node.metric("sent_bytes_total") >= sent + length)
        origin.delete("lent")
        assert node.get("/m/lent", {"Cache-Control": "no-cache"}).status == 404
        read_all(node, put_many(origin, "other", 8, BLOCK))

        assert node.metric("evictions_total", tier="ram") > 0
        assert stalled.reply().body == data[MIB : MIB + length]


def test_short_reads_are_found_again_wherever_they_lie(origin, start_node):
    node = start_node(origin, disk=None)
    data = origin.put("a", content(2 * BLOCK))
    edges = range(64 * KIB, len(data), 192 * KIB)
    for edge in edges:
        assert node.get("/m/a", span=(edge - 50, edge + 50)).body == data[edge - 50 : edge + 50]
    origin.reset_counts()
    for start in (edge + shift for edge in edges for shift in (-64 * KIB, -1, 0, 64 * KIB - 2)):
        assert node.get("/m/a", span=(start, start + 2)).body == data[start : start + 2]
    assert origin.body_bytes == 0


def test_replaced_versions_make_room_first(origin, start_node):
    node = start_node(origin, ram="16MiB", disk_size="48MiB", ttl="0s")
    kept = put_many(origin, "kept", 1, 2 * BLOCK)
    read_all(node, kept)
    for seed in range(10):
        data = origin.put("checkpoint", Generated(2 * BLOCK, seed))
        for _ in range(2):
            assert_download(node, "/m/checkpoint", data)
        node.settle()
    origin.reset_counts()

    read_all(node, kept)

    assert origin.body_bytes == 0


@pytest.mark.parametrize("origin_up", [True, False], ids=["origin up", "origin down"])
def test_a_restart_after_kill_9_is_warm(origin, start_node, origin_up):
    node = start_node(origin, ttl="0s", origin_retries=0)
    objects = put_many(origin, "small", 20, 3000) | put_many(origin, "large", 2, 2 * BLOCK + 7)
    read_all(node, objects)
    before = {path: node.head(path).headers["ETag"] for path in objects}
    node.settle()
    node.kill()
    origin.reset_counts()
    if not origin_up:
        origin.stop()

    node.start()

    read_all(node, objects)
    assert {path: node.head(path).headers["ETag"] for path in objects} == before
    assert origin.body_bytes == 0


def test_sigterm_finishes_the_disk_writes(origin, node):
    objects = put_many(origin, "o", 3, 2 * BLOCK + 7)
    read_all(node, objects)
    origin.reset_counts()

    read_all(node.restart(), objects)

    assert origin.requests == []


def test_kill_9_in_mid_fill_leaves_no_wrong_byte(origin, node):
    for attempt in range(4):
        data = origin.put(f"a{attempt}", Generated(6 * BLOCK, attempt))
        written = node.metric("disk_written_bytes_total")
        gate = origin.hold(lambda exchange: exchange.start >= 3 * BLOCK, after=300 * KIB + 1)
        [download] = in_parallel(node.get, [f"/m/a{attempt}"])
        wait_until(
            lambda at=written + attempt * BLOCK / 2: node.metric("disk_written_bytes_total") > at
        )
        node.kill()
        gate.open()

        assert isinstance(download.exception(), http.client.HTTPException | OSError)
        assert_download(node.start(), f"/m/a{attempt}", data)
        node.settle()


def flip_bytes(path):
    size = path.stat().st_size
    with path.open("r+b") as file:
        for offset in range(size // 2 % (50 * KIB), size, 50 * KIB):
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]), offset)


def zero(path):
    size = path.stat().st_size
    os.truncate(path, 0)
    os.truncate(path, size)


def garble(path):
    with path.open("r+b") as file:
        file.write(random.Random(0).randbytes(min(path.stat().st_size, 16 * MIB)))


def exchange_contents(paths):
    paths[0].rename(spare := paths[0].with_name("spare"))
    for target, source in zip(paths, [*paths[1:], spare], strict=True):
        source.rename(target)


def each(damage):
    return lambda paths: [damage(path) for path in paths]


DAMAGE = {
    "flipped": each(flip_bytes),
    "zeroed": each(zero),
    "garbled": each(garble),
    "halved": each(lambda path: os.truncate(path, path.stat().st_size // 2)),
    "emptied": each(lambda path: os.truncate(path, 0)),
    "deleted": each(os.unlink),
    "exchanged": exchange_contents,
}


@pytest.mark.parametrize("folder", ["segments", "objects"])
def test_damage_on_disk_is_a_miss_and_heals(origin, start_node, folder):
    node = start_node(origin, ttl="1h")  # The restarts can outlast the default on a busy machine.
    objects = put_many(origin, "large", 1, BLOCK + MIB) | put_many(origin, "small", 2, 5000)
    read_all(node, objects)
    node.settle()

    for name, damage in DAMAGE.items():
        node.stop()
        origin.reset_counts()
        damage(files_under(node.disk / folder))

        read_all(node.start(), objects)
        assert origin.requests, name
        if name == "flipped":
            assert node.metric("checksum_failures_total", source="disk") > 0

        node.settle()
        origin.reset_counts()
        read_all(node.restart(), objects)
        assert origin.requests == [], name


@pytest.mark.parametrize("damage", ["flipped", "halved", "deleted"])
def test_damage_under_a_running_node_is_a_miss(origin, start_node, damage):
    node = start_node(origin, ram="16MiB")
    objects = put_many(origin, "a", 1, 2 * BLOCK)
    read_all(node, objects)
    node.settle()
    damaged = files_under(node.disk / "segments")
    for path, data in put_many(origin, "hotter", 8, BLOCK).items():
        for _ in range(3):
            assert_download(node, path, data)

    DAMAGE[damage](damaged)

    read_all(node, objects)


def test_a_node_outlives_the_removal_of_its_disk_folder(origin, start_node):
    node = start_node(origin, ram="16MiB")
    objects = put_many(origin, "o", 4, 2 * BLOCK)
    read_all(node, objects)
    node.settle()

    shutil.rmtree(node.disk)

    read_all(node, objects | put_many(origin, "later", 2, 2 * BLOCK))


def test_a_full_disk_fails_no_request(origin, make_node, tmp_path):
    """The node gets a mount namespace of its own, with a file system smaller than its budget."""
    small = tmp_path / "small"
    small.mkdir()
    mount = f'mount -t tmpfs -o size=10m none "{small}" && exec "$@"'
    wrapper = [*need_namespaces("--mount"), "sh", "-c", mount, "sh"]
    node = make_node(origin, ram="16MiB", disk=f"{small}:1GiB", wrapper=wrapper).start()
    objects = put_many(origin, "o", 4, 2 * BLOCK)

    read_all(node, objects)
    read_all(node, objects)

    node.settle()
    assert node.metric("evictions_total", tier="disk") > 0


def test_two_processes_cannot_share_a_disk_folder(origin, node, tmp_path):
    data = origin.put("a", content(MIB))
    node.get("/m/a")
    node.settle()
    (tmp_path / "alias").symlink_to(node.disk)
    flags = ["--origin", f"m={origin}", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]

    for folder in (node.disk, tmp_path / "alias"):
        refusal = nearshard("serve", *flags, "--disk", f"{folder}:1GiB", status=None)
        assert refusal.returncode in (1, 2)
        assert str(folder) in refusal.stderr or str(node.disk) in refusal.stderr

    origin.stop()
    assert node.restart().get("/m/a").body == data


def test_files_of_others_in_the_disk_folder_are_left_alone(origin, make_node):
    node = make_node(origin, disk_size="32MiB")
    mine = write_file(node.disk / "notes.txt", b"mine")

    read_all(node.start(), put_many(origin, "o", 6, 2 * BLOCK))

    assert mine.read_bytes() == b"mine"


def test_several_disks_share_the_load(origin, make_node):
    node = make_node(origin, ram="16MiB", ttl="1h")
    folders = [node.disk / name for name in "abc"]
    disks = [f"{folder}:64MiB" for folder in folders]
    objects = put_many(origin, "o", 60, 256 * KIB)
    read_all(node.start(disk=disks), objects)
    node.settle()

    assert node.metric("disk_limit_bytes") == 192 * MIB
    assert min(map(disk_usage, folders)) > MIB

    origin.reset_counts()
    read_all(node.restart(disk=disks[::-1]), objects)
    assert origin.requests == []

    read_all(node.restart(disk=disks[:2]), objects)
    assert 0 < origin.body_bytes < 45 * 256 * KIB


def test_without_a_disk_ram_still_caches(origin, start_node):
    node = start_node(origin, disk="none")
    objects = put_many(origin, "small", 3, 1000) | put_many(origin, "large", 1, 2 * BLOCK + 1)
    read_all(node, objects)
    origin.reset_counts()

    read_all(node, objects)

    assert origin.requests == []
    assert files_under(node.folder) == [node.log_path]
