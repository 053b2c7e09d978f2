"""Fixtures around the real binary. Whatever a test starts through them is stopped after it."""

import contextlib
import itertools
import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import BINARY, Certificates, Cluster, Etcd, Nginx, Node, Origin, in_parallel  # noqa: E402
from support.hub import Hub  # noqa: E402
from support.process import release_ports  # noqa: E402

LOG_TAIL = 6000


class Servers:
    """One test's servers. Nodes end first, while what they talk to is still there."""

    def __init__(self, folder):
        self.nodes, self.origins = [], []
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(release_ports)
        self._folder, self._serial = folder, itertools.count(1)

    def folder(self, kind):
        return self._folder / f"{kind}{next(self._serial)}"

    def close(self):
        for origin in self.origins:
            origin.open_gates()
        for closing in in_parallel(Node.close, self.nodes):
            self.cleanup.callback(closing.result)
        self.cleanup.close()


def pytest_assertrepr_compare(op, left, right):
    """Says where long bodies differ. A full comparison of megabytes would take minutes."""
    if op != "==" or len(repr(left)) + len(repr(right)) < 4000:
        return None
    if not isinstance(left, bytes) or not isinstance(right, bytes):
        return [f"{repr(left)[:500]}... == {repr(right)[:500]}..."]
    same = len(os.path.commonprefix([left, right]))  # noqa: RUF071
    return [f"{len(left)} bytes == {len(right)} bytes", f"from byte {same}: {left[same:][:500]!r}"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    servers = getattr(item, "funcargs", None) and item.funcargs.get("servers")
    if report.failed and servers:
        report.sections += [(str(node.log_path), node.log[-LOG_TAIL:]) for node in servers.nodes]
    return report


@pytest.fixture
def servers(tmp_path):
    started = Servers(tmp_path)
    yield started
    started.close()


@pytest.fixture
def held():
    """held(client) keeps a client open until the end of the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def make_node(servers):
    """make_node(origin, **settings) gives a Node that is not started yet."""
    assert BINARY.exists(), f"{BINARY} is missing: run make, or set NEARSHARD_BUILD"

    def make(origin=None, **settings):
        servers.nodes.append(Node(servers.folder("node"), origin, **settings))
        return servers.nodes[-1]

    return make


@pytest.fixture
def start_node(make_node):
    """start_node(origin, **settings) gives a Node that is ready."""
    return lambda origin=None, **settings: make_node(origin, **settings).start()


@pytest.fixture
def start_origin(servers):
    def start(**modes):
        origin = Origin(**modes).start()
        servers.origins.append(origin)
        servers.cleanup.callback(origin.close)
        return origin

    return start


@pytest.fixture
def origin(start_origin):
    return start_origin()


@pytest.fixture
def start_hub(servers):
    def start(**options):
        hub = Hub(**options).start()
        servers.origins.append(hub)
        servers.cleanup.callback(hub.close)
        return hub

    return start


@pytest.fixture
def hub(start_hub):
    return start_hub()


@pytest.fixture
def node(start_node, origin):
    """A node with the scripted origin under /m/."""
    return start_node(origin)


@pytest.fixture
def start_nginx(servers):
    def start(root=None, directives=""):
        nginx = Nginx(servers.folder("nginx"), root, directives)
        servers.cleanup.callback(nginx.stop)
        return nginx.start()

    return start


@pytest.fixture
def nginx(start_nginx):
    return start_nginx()


@pytest.fixture
def etcd(servers):
    server = Etcd(servers.folder("etcd"))
    servers.cleanup.callback(server.close)
    return server.start()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def secret_file(tmp_path):
    path = tmp_path / "cluster-secret"
    path.touch(0o600)
    path.write_text("5e" * 32 + "\n")
    return path


@pytest.fixture
def make_cluster(make_node, secret_file):
    """make_cluster(origin, count, **settings) gives a Cluster that is not started yet."""

    def make(origin, count=3, **settings):
        cluster = Cluster(make_node, secret_file, origin, settings)
        for _ in range(count):
            cluster.add()
        return cluster

    return make


@pytest.fixture
def start_cluster(make_cluster):
    return lambda origin, count=3, **settings: make_cluster(origin, count, **settings).start()


@pytest.fixture(scope="session")
def fetch_model():
    """fetch_model(repository, *files) gives a folder with those files, downloaded once."""
    from huggingface_hub import constants, hf_hub_download  # Only the interop tests need it.

    constants.HF_HUB_DISABLE_TELEMETRY = True

    def fetch_file(repository, name):
        try:
            return hf_hub_download(repository, name, local_files_only=True)
        except FileNotFoundError:
            return hf_hub_download(repository, name)

    def fetch(repository, *names):
        paths = [fetch_file(repository, name) for name in names]
        return Path(paths[0].removesuffix(names[0]))

    return fetch
