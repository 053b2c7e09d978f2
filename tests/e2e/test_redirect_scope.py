"""A server cannot send a node or the loader further into the network than it is itself."""

import subprocess

from support import nearshard
from support.hub_front import client_environment
from support.network import has_private_network, rerun_with_private_network
from support.process import need_tool

# All are this test's own, on the loopback device of its empty network.
PUBLIC, OTHER_PUBLIC, PRIVATE, LINK_LOCAL = "203.0.113.1", "203.0.113.2", "10.1.2.3", "169.254.7.7"


def test_redirects_do_not_lead_inward(request, tmp_path, start_origin, start_hub, start_node):
    if not has_private_network():
        rerun_with_private_network(request, tmp_path)
        return
    hosts = (PUBLIC, OTHER_PUBLIC, PRIVATE, LINK_LOCAL)
    script = "link set dev lo up\n" + "".join(f"address add {host}/32 dev lo\n" for host in hosts)
    subprocess.run([need_tool("ip"), "-batch", "-"], input=script, text=True, check=True)
    public, other, private, link_local, loopback = (
        start_origin(host=host) for host in (*hosts, "127.0.0.1")
    )
    for server in (other, private, link_local, loopback):
        server.put("file", b"inside")
    targets = {
        "public": other.url,
        "private": private.url,
        "link-local": link_local.url,
        "loopback": loopback.url,
        "named": f"http://localhost:{loopback.port}",
        "zero": f"http://0.0.0.0:{loopback.port}",
    }

    def redirect(exchange):
        if exchange.name in targets:
            exchange.redirect(targets[exchange.name] + "/file")

    public.hook = redirect
    inner = start_origin(host=PRIVATE, hook=redirect)
    hub = start_hub(host=PUBLIC, cdn_host=PRIVATE)
    hub.create("org/model", {"model.bin": b"weights"})
    node = start_node(
        {"public": public, "inner": inner, "allowed": public, "mirrored": public, "hf": "hf://"},
        origin_inward_redirects={"allowed": "yes"},
        origin_mirror={"mirrored": private},
        hf_endpoint=hub,
        env={"HF_TOKEN": ""},
    )

    def assert_refused(path, scope):
        reply = node.get(path)
        assert reply.status == 502 and f"redirected to a {scope} one" in reply.text, path

    for scope in ("private", "link-local", "loopback"):
        assert_refused(f"/public/{scope}", scope)
    assert_refused("/public/named", "loopback")
    assert_refused("/public/zero", "loopback")
    assert_refused("/inner/loopback", "loopback")
    assert_refused("/inner/link-local", "link-local")
    assert_refused("/hf/org/model/resolve/main/model.bin", "private")
    load = ["load", "hf://org/model", "-o", tmp_path / "copy"]
    env = client_environment(hub.url, tmp_path / "home")
    assert "redirected to a private one" in nearshard(*load, env=env, status=1).stderr
    for server in (private, link_local, loopback, hub.cdn):
        assert (server.requests, server.peak_connections) == ([], 0)

    # The mirror is asked first, which leaves a connection open to where the redirect leads.
    assert_refused("/mirrored/private", "private")
    assert [each.name for each in private.requests] == ["private"]

    for path in ("/public/public", "/inner/public", "/inner/private", "/allowed/private"):
        assert node.get(path).body == b"inside", path
    nearshard(*load, "--inward-redirects", env=env)
    assert (tmp_path / "copy/model.bin").read_bytes() == b"weights"
    nearshard("load", f"{inner.url}/private", "-o", tmp_path / "near")
    assert (tmp_path / "near/private").read_bytes() == b"inside"
