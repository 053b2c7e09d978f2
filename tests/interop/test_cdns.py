"""Real nginx and Varnish before a protected origin, each with its recipe from docs/clients.md."""

import signal

import pytest

from support import BLOCK, accepts_connections, fetch, need_tool, reserve_port, write_file
from support.nginx import Nginx
from support.process import Daemon
from support.recipes import recipes
from support.releases import Model, operate

SECRET = "5e" * 16
SHARD = "model-00001-of-00002.safetensors"


def start_varnish(servers, node):
    varnish, port = Daemon(servers.folder("varnish")), reserve_port()
    servers.cleanup.callback(varnish.end, signal.SIGTERM)
    (recipe,) = recipes("Varnish", "vcl", node)
    rules = write_file(varnish.folder / "default.vcl", recipe.replace("SECRET", SECRET).encode())
    places = ["-n", varnish.folder / "work", "-f", rules, "-a", f"127.0.0.1:{port}", "-T", "none"]
    small = ["-s", "malloc,128m", "-p", "thread_pool_min=10", "-p", "vsl_space=1m"]
    varnish.spawn([need_tool("varnishd"), "-F", "-j", "none", *places, *small])
    varnish.await_start(lambda: accepts_connections(port))
    return f"http://127.0.0.1:{port}"


def start_slicing_nginx(servers, node):
    cache, location = recipes("nginx", "nginx", node)
    nginx = Nginx(servers.folder("nginx"), None, location.replace("SECRET", SECRET), cache)
    servers.cleanup.callback(nginx.stop)
    return nginx.start().url


@pytest.mark.parametrize(
    "start_cdn", [start_slicing_nginx, start_varnish], ids=["nginx", "varnish"]
)
def test_a_cdn_caches_and_follows_an_alias(start_cdn, servers, start_node, origin, tmp_path):
    headers = {"Content-Type": "application/x-model", "Cache-Control": "no-transform, max-age=900"}
    old, new = (Model(name, blocks=3).put(origin, headers=headers) for name in ("v1", "v2"))
    secret = write_file(tmp_path / "secret", SECRET.encode())
    node = start_node(origin, ram="128MiB", origin_pull_secret_file=secret)
    cdn, data = start_cdn(servers, node), old.files[SHARD]
    assert node.get(f"/m/v1/{SHARD}").status == 403

    def cost_of_reading(path, wanted):
        """The body bytes that the node sent for a range across two slices, and for the whole."""
        before = node.metric("sent_bytes_total")
        overhead = node.metric("sent_bytes_total") - before
        part = fetch(cdn + path, span=(BLOCK - 5, BLOCK + 5))
        assert (part.status, part.body) == (206, wanted[BLOCK - 5 : BLOCK + 5])
        whole = fetch(cdn + path)
        assert (whole.body, whole.headers["Content-Type"]) == (wanted, "application/x-model")
        return (node.metric("sent_bytes_total") - before - 2 * overhead) / len(wanted)

    assert cost_of_reading(f"/m/v1/{SHARD}", data) == pytest.approx(1, abs=0.01)
    assert cost_of_reading(f"/m/v1/{SHARD}", data) == pytest.approx(0, abs=0.01)
    assert origin.body_bytes == len(data)
    origin.put("empty", b"")
    empty = fetch(cdn + "/m/empty")
    assert (empty.status, empty.body) == (200, b"")
    assert fetch(f"{cdn}/m/v1/{SHARD}", span=(9 * BLOCK, 10 * BLOCK)).status == 416

    old.warm(node)
    new.warm(node)
    fetched, aliased = origin.body_bytes, f"/releases/prod/{SHARD}"
    for change, model in (("v1", old), ("v2", new), ("--rollback", old)):
        operate(node, "alias", "prod", change)
        cost_of_reading(aliased, model.files[SHARD])
    if start_cdn is start_varnish:
        assert cost_of_reading(aliased, data) == pytest.approx(0, abs=0.01)
    cost_of_reading(f"/releases/v2/{SHARD}", new.files[SHARD])
    assert cost_of_reading(f"/releases/v2/{SHARD}", new.files[SHARD]) == pytest.approx(0, abs=0.01)
    assert origin.body_bytes == fetched
