"""The image, and an engine to run it."""

import fcntl
import os
from pathlib import Path

import pytest

from support.containers import Engine, replay_dockerfile, replayed_image
from support.network import has_private_network, rerun_with_private_network

IMAGE_FOLDER = "TEST_IMAGE_FOLDER"


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """Made once for all workers, and for the tests that they run again in a private network."""
    if IMAGE_FOLDER not in os.environ:
        shared = tmp_path_factory.getbasetemp()
        folder = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "image"
        folder.mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "root").exists():
                replay_dockerfile(folder)
        os.environ[IMAGE_FOLDER] = str(folder)
    return replayed_image(Path(os.environ[IMAGE_FOLDER]))


@pytest.fixture
def start_engine(request, tmp_path, servers, image):
    """start_engine(host_count) gives an Engine, or None once the test has passed elsewhere."""

    def start(host_count):
        if has_private_network():
            return Engine(servers, host_count)
        return rerun_with_private_network(request, tmp_path)

    return start
