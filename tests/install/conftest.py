import pytest
from builds import make, put_models

import support.node


@pytest.fixture
def models(tmp_path):
    return put_models(tmp_path / "models")


@pytest.fixture
def node_of(make_node, monkeypatch):
    """node_of(binary, origin, **settings) gives a Node of that binary, not started yet."""

    def make_with(binary, origin, **settings):
        monkeypatch.setattr(support.node, "BINARY", binary)
        return make_node(origin, **settings)

    return make_with


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Where the checkout's build is installed."""
    folder = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={folder}")
    return folder
