"""Rows that miss RAM are read from the disks in batches."""

import random

import pytest
from tensor_files import HugeTable

from support import MIB, wait_until
from support.disk_faults import HANG, DiskFaults

COUNT = 4_000_003  # Many segments, and a last page that is cut short.
COLD = {"hot_rows": 0, "ttl": "1h"}


def read(node, table, ids):
    reply = node.post("/v1/rows/m/t.npy", {"ids": ids})
    assert reply.status == 200, reply
    assert reply.body == table.rows(ids)
    return reply.tier


def store(node, table, count):
    """Leaves that many rows on disk alone, with their neighbours."""
    ids = [*random.Random(1).sample(range(COUNT - 1), count - 1), COUNT - 1]
    assert read(node, table, ids) == "origin"
    node.settle()
    node.restart()
    return ids


@pytest.mark.parametrize("width", [500, 20_000])
def test_more_than_a_batch_comes_from_several_disks(origin, start_node, tmp_path, width):
    table = origin.put("t.npy", HugeTable(COUNT, width))
    folders = [tmp_path / "a", tmp_path / "b"]
    node = start_node(origin, disk=[f"{folder}:200MiB" for folder in folders], **COLD)
    ids = store(node, table, 150)
    assert all(list(folder.glob("segments/?/*")) for folder in folders)

    assert read(node, table, ids) == "disk"
    assert node.metric("checksum_failures_total") == 0


def test_a_damaged_page_is_fetched_again_and_its_batch_is_not(origin, start_node):
    table = origin.put("t.npy", HugeTable(COUNT, 500))
    node = start_node(origin, **COLD)
    ids = store(node, table, 40)
    row = table.rows([COUNT - 1])
    spoilt = 0
    for path in node.disk.glob("segments/?/*"):
        with path.open("r+b") as file:
            file.seek(-len(row), 2)
            if file.read() == row:
                file.seek(-1, 2)
                spoilt += file.write(bytes([row[-1] ^ 1]))
    assert spoilt == 1

    origin.reset_counts()
    assert read(node, table, ids) == "origin"
    assert node.metric("checksum_failures_total") == 1
    assert 0 < origin.body_bytes < MIB // 8


def test_a_batch_that_hangs_goes_to_the_origin(origin, start_node, tmp_path):
    table = origin.put("t.npy", HugeTable(COUNT, 500))
    faults = DiskFaults(tmp_path)
    node = start_node(origin, env=faults.env, **COLD)
    ids = store(node, table, 20)
    node.restart(disk_timeout="2s")
    wait_until(lambda: node.metric("disk_scans") == 0, "the scan")
    read(node, table, ids[:1])

    hang = faults.add(node.disk / "segments", HANG, "read")
    assert read(node, table, ids) == "origin"
    faults.remove(hang)
    wait_until(lambda: node.metric("disk_calls_stuck") == 0)
    assert read(node, table, ids) == "ram"
