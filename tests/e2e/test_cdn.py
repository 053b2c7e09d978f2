"""What a CDN or a browser needs of a node. tests/interop has nginx and Varnish."""

from support import BLOCK, bearer, content, nearshard, write_file
from support.releases import INDEX, Model, operate

SECRET, TOKEN = "s" * 32, "t" * 32
PULL = {"Nearshard-Pull-Secret": SECRET}
SITE = "https://app.example"


def test_every_node_describes_an_object_alike(start_cluster, origin, tmp_path):
    data = content(BLOCK + 1000)
    write_file(tmp_path / "files/model.WASM", data)
    stated = {"Content-Type": "x/y", "Cache-Control": "public, max-age=600", "Vary": "Accept"}
    origin.put("model", data, headers=stated)
    cluster = start_cluster({"m": origin, "d": tmp_path / "files"}, 2)
    names = ("ETag", "Last-Modified", *stated)

    def describe(path):
        replies = [node.head(path) for node in cluster]
        for node in cluster:
            part = node.get(f"{path}?cache-buster={node.port}", span=(BLOCK - 1, 2 * BLOCK))
            assert (part.status, part.body) == (206, data[BLOCK - 1 :])
            assert part.headers["Content-Range"] == f"bytes {BLOCK - 1}-{len(data) - 1}/{len(data)}"
            assert part.headers["Content-Length"] == "1001"
            replies.append(part)
        (described,) = {tuple(reply.headers[name] for name in names) for reply in replies}
        return dict(zip(names, described, strict=True))

    before = [describe("/m/model"), describe("/d/model.WASM")]
    assert stated.items() <= before[0].items()
    assert before[1]["Content-Type"] == "application/wasm"
    assert not any("?" in exchange.target for exchange in origin.requests)
    for node in cluster:
        node.close()
    cluster.start()
    assert [describe("/m/model"), describe("/d/model.WASM")] == before


def test_cache_control_and_the_pull_secret(start_node, origin, tmp_path):
    stated = {"Cache-Control": "max-age=9000", "Expires": "Fri, 01 Jan 2100 00:00:00 GMT"}
    model = Model("v1").put(origin, headers=stated | {"Age": "5000"})
    node = start_node(
        {"m": origin, "cdn-only": origin},
        env={"PULL": SECRET},
        origin_cache_control={"m": "public, s-maxage=60"},
        origin_client_token_file={"m": write_file(tmp_path / "token", TOKEN.encode())},
        origin_pull_secret_file={"m": write_file(tmp_path / "pull", SECRET.encode())},
        origin_pull_secret_env={"cdn-only": "PULL"},
    )
    model.warm(node)
    operate(node, "alias", "prod", "v1")
    path = f"/m/v1/{INDEX}"

    def caching(target, headers):
        reply = node.get(target, headers)
        assert reply.status in (200, 304), reply
        return reply.headers["Cache-Control"], reply.headers["Expires"], int(reply.headers["Age"])

    unchanged = PULL | {"If-None-Match": node.head(path, PULL).headers["ETag"]}
    assert caching(path, PULL) == caching(path, unchanged) == ("public, s-maxage=60", None, 0)
    assert caching(f"/v1/rows{path}?tensor=head&ids=1", PULL)[0] == "public, s-maxage=60"
    assert caching(path, bearer(TOKEN))[0] == "private"
    assert caching(f"/releases/v1/{INDEX}", PULL)[0] == "max-age=31536000, immutable"
    assert caching(f"/releases/prod/{INDEX}", PULL)[0] == "no-cache"
    *passed, age = caching(f"/cdn-only/v1/{INDEX}", PULL)
    assert passed == list(stated.values())
    assert age >= 5000

    for headers in ({}, bearer(SECRET), {"Nearshard-Pull-Secret": TOKEN}):
        for target, status in ((path, 401), (f"/cdn-only/v1/{INDEX}", 403)):
            reply = node.get(target, headers)
            assert (reply.status, reply.headers["Cache-Control"]) == (status, "private")


def test_cors(start_node, origin, tmp_path):
    model = Model("v1").put(origin)
    node = start_node(
        {"m": origin, "any": origin, "none": origin},
        origin_cors_site={"m": SITE, "any": "*"},
        origin_client_token_file={"m": write_file(tmp_path / "token", TOKEN.encode())},
    )
    model.warm(node)
    allow = "Access-Control-Allow-Origin"
    asking = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "range"}

    for path, status in (
        (f"/m/v1/{INDEX}", 200),
        ("/m/missing", 404),
        (f"/releases/v1/{INDEX}", 200),
        ("/v1/resolve/v1", 200),
        (f"/v1/tensors/m/v1/{INDEX}", 200),
        (f"/v1/rows/releases/v1/{INDEX}?tensor=head&ids=1", 200),
    ):
        preflight = node.request("OPTIONS", path, asking | {"Origin": SITE})
        assert (preflight.status, preflight.headers[allow]) == (204, SITE), path
        assert preflight.headers["Access-Control-Allow-Headers"] == "range"
        for headers, wanted in ((bearer(TOKEN), status), ({}, 401)):
            reply = node.get(path, headers | {"Origin": SITE})
            assert (reply.status, reply.headers.get_all(allow)) == (wanted, [SITE]), path
            assert reply.headers["Access-Control-Expose-Headers"] == "*"
        stranger = {"Origin": SITE + ".net"}
        refused = node.request("OPTIONS", path, asking | stranger)
        assert (refused.status, refused.headers[allow]) == (405, None)
        for headers in (stranger, {}):
            reply = node.get(path, bearer(TOKEN) | headers)
            assert (reply.headers[allow], reply.headers["Vary"]) == (None, "Origin")

    assert node.get(f"/any/v1/{INDEX}").headers[allow] == "*"
    assert node.get(f"/none/v1/{INDEX}", {"Origin": SITE}).headers[allow] is None
    assert node.admin("/v1/resolve/v1", headers={"Origin": SITE}).headers[allow] is None
    flags = ["--origin", f"m={tmp_path}", "--origin-cors-site", SITE + "/"]
    assert "no path or final slash" in nearshard("check-config", *flags, status=2).stderr
