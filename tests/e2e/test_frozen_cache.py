"""What a release of nearshard stored opens in every later one.

tests/vectors/cache-1 is a disk folder of format 1, and is never made again. For a new format, add a
folder beside it: FREEZE_CACHE=tests/vectors/cache-2 pytest tests/e2e/test_frozen_cache.py
"""

import os
import shutil

import pytest

from support import KIB, ROOT, assert_download, reserve_port, wait_until
from support.releases import await_state, operate, served_by

SAMPLES = sorted((ROOT / "tests" / "vectors").glob("cache-*"))
OBJECT = b"".join(b"%07d\n" % n for n in range(70 * KIB // 8))
WEIGHTS = b"frozen weights\n" * 20


@pytest.fixture
def unstarted(make_node):
    """Keys cover the origin's URL, so that is fixed. A closed port as the proxy keeps it away."""
    env = {"http_proxy": f"http://127.0.0.1:{reserve_port()}", "no_proxy": "127.0.0.1"}
    return make_node("http://origin.invalid/", env=env, origin_retries=0)


def fill(node, origin):
    lasting = {"Cache-Control": "max-age=2000000000"}
    files = {"object": OBJECT, "purged": b"outdated", "weights": WEIGHTS}
    for name, data in files.items():
        origin.put(name, data, lasting)
    node.start(origin_mirror=origin)
    for name, data in files.items():
        assert_download(node, f"/m/{name}", data)
    operate(node, "warm", "m/weights", "--release", "v1")
    operate(node, "alias", "live", "v1")
    node.settle()
    operate(node, "purge", "m/purged")
    node.stop()


def assert_whole(node):
    node.start(origin_mirror=None)
    assert_download(node, "/m/object", OBJECT)
    assert_download(node, "/releases/live/weights", WEIGHTS)
    assert served_by(node, "live") == "v1"
    await_state(node, "v1")
    wait_until(lambda: node.metric("plan_bytes", state="verified") == len(WEIGHTS))
    assert node.metric("origin_requests_total") == 0
    assert node.get("/m/purged").status == 502
    assert node.metric("checksum_failures_total") == node.metric("disk_errors_total") == 0
    assert "damaged" not in node.log


def test_the_samples_have_todays_format(unstarted, origin):
    fill(unstarted, origin)
    if target := os.environ.get("FREEZE_CACHE"):
        shutil.copytree(unstarted.disk, target)
    assert_whole(unstarted)
    number = (unstarted.disk / "nearshard.format").read_text().strip()
    assert (ROOT / "tests" / "vectors" / f"cache-{number}").exists()


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_frozen_cache_opens_whole(unstarted, sample):
    shutil.copytree(sample, unstarted.disk)
    assert_whole(unstarted)
