"""Tokens for the admin listener and for origins. The routes come from the tables in the source, so
one that is added later is tried too, or fails the test until it has an example here."""

import json
import re

import pytest

from support import (
    BLOCK,
    ROOT,
    bearer,
    content,
    fetch,
    nearshard,
    reserve_port,
    wait_until,
    write_file,
)
from support.node import as_flags
from support.releases import await_state, operate
from support.wire import Http2, table_file

ADMIN, OURS, NEXT, THEIRS, METRICS = (f"{name}-9c1f7e5b3a8d6042" for name in "abcde")
SECRETS = [ADMIN, OURS, NEXT, THEIRS, METRICS]
METHODS = ["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS"]

# What each data route reads of the origin m, and of its release v1. A body makes it a POST.
FILES = ["m/table.npy", "releases/v1/table.npy"]
READS = {
    "/": [(f"/{file}", None) for file in FILES],
    "/v1/resolve/": [("/v1/resolve/v1", None), ("/v1/resolve/v1?files", None)],
    "/v1/ring/": [("/v1/ring/m/table.npy", None)],
    "/v1/rows/": [(f"/v1/rows/{file}?ids=1", None) for file in FILES]
    + [(f"/v1/rows/{file}", {"ids": [1]}) for file in FILES],
    "/v1/tensors/": [
        (f"/v1/tensors/{file}{part}", None) for file in FILES for part in ("", "?dim=0")
    ],
}
TELL_OF_NO_ORIGIN = {"/healthz", "/readyz", "/v1/ring"}


def routes(listener):
    """The paths of the router's rows that are served on ON_DATA or ON_ADMIN."""
    table = re.search(r"(?s) routes\[\] = \{(.*?)\n\};", source("routes/router.c"))[1]
    rows = re.findall(r"\{PATH\((.*?)\),\s*([^,]+),\s*(\w+)\}", table)
    assert len(rows) == table.count("{")
    names = dict(re.findall(r'#define (\w+) (".*")', source("*/*.h")))
    return [
        names.get(path, path).strip('"')
        for path, flags, handler in rows
        if listener in flags and handler != "NULL"
    ]


def source(pattern):
    return "".join(path.read_text() for path in (ROOT / "server").glob(pattern))


def admin_paths():
    operations = re.findall(r'"(/v1/[^"]*)"', source("admin/operations_table.h"))
    assert operations
    paths = {*routes("ON_ADMIN"), *operations, "/v1/ring/m/table.npy", "/no/such/route"}
    return sorted(re.sub(r"\{.*?\}", "x", path) for path in paths)


def read(node, path, body=None, headers=None):
    return node.request("POST" if body else "GET", path, headers, body)


def administer(node, *arguments, **options):
    return operate(node, *arguments, env={"NEARSHARD_ADMIN_TOKEN": ADMIN}, **options)


def assert_private(reply):
    assert reply.headers.get_all("Cache-Control")[0].split(",")[0] == "private", reply
    assert not re.search("public|s-maxage", "".join(reply.headers.get_all("Cache-Control")))


def assert_challenged(reply):
    assert reply.status == 401, reply
    assert reply.headers["WWW-Authenticate"].startswith('Bearer realm="nearshard"')
    for name in ("ETag", "Last-Modified", "Cache-Status", "Nearshard-Release"):
        assert name not in reply.headers
    assert_private(reply)


@pytest.fixture
def token_file(tmp_path):
    def write(*tokens):
        path = tmp_path / f"{tokens[0][0]}.token"
        path.write_text("".join(f"{token}\n" for token in tokens))
        return path

    return write


@pytest.fixture
def guarded(origin, token_file):
    """Settings with the origins m and other, each with its own tokens, and an open one."""
    origin.put("table.npy", table_file(), {"Cache-Control": "public, max-age=600, s-maxage=600"})
    origin.put("open/file", b"open", {"Cache-Control": "public, max-age=600"})
    return {
        "origin": {"m": origin, "other": f"{origin}/other", "open": f"{origin}/open"},
        "origin_client_token_file": {"m": token_file(OURS, NEXT)},
        "origin_client_token_env": {"other": "THEIR_TOKEN"},
        "env": {"THEIR_TOKEN": THEIRS},
        "admin_token_file": token_file(ADMIN),
        "metrics_token_file": token_file(METRICS),
    }


def test_every_data_route_needs_its_origins_token(origin, guarded, start_cluster):
    peer_routes = {path for path in routes("ON_DATA") if path.startswith("/v1/peer/")}
    assert set(routes("ON_DATA")) - peer_routes - TELL_OF_NO_ORIGIN == set(READS)
    assert all(READS.values())
    everything = [example for examples in READS.values() for example in examples]
    cluster = start_cluster(count=2, **guarded)

    def assert_refused(examples):
        origin.reset_counts()
        lookups = cluster.metric("lookups_total")
        for node in cluster:
            for headers in [{}, bearer(THEIRS), bearer(ADMIN), bearer(OURS[:-1])]:
                for path, body in examples:
                    assert_challenged(read(node, path, body, headers))
                    assert_challenged(read(node, path.replace("table", "absent"), body, headers))
                    assert_challenged(node.head(path, headers))
                    assert_challenged(node.get(path, {"If-None-Match": "*", **headers}))
        assert not origin.requests
        assert cluster.metric("lookups_total") == lookups

    assert_refused([(path, body) for path, body in everything if "/m/" in path])
    administer(cluster[0], "warm", "m/table.npy", "--release", "v1")
    for node, token in zip(cluster, [OURS, NEXT], strict=True):
        await_state(node, "v1")
        for path, body in everything:
            reply = read(node, path, body, bearer(token))
            assert reply.status == 200, (path, reply)
            assert_private(reply)
    cluster.settle()
    assert_refused(everything)

    for path in peer_routes:
        for headers in [{}, bearer(OURS), bearer(ADMIN)]:
            assert cluster[0].post(path, b"{}", headers).status == 403, path
    for path in TELL_OF_NO_ORIGIN:
        assert cluster[0].get(path).status == 200


def test_a_release_needs_what_all_its_origins_need(origin, guarded, start_node, tmp_path):
    node = start_node(**guarded)
    administer(node, "warm", "open/file", "--release", "free")
    administer(node, "warm", "open/file", "m/table.npy", "--release", "mixed")
    administer(node, "alias", "prod", "mixed")
    origin.stop()
    node.restart()
    assert "private" not in node.get("/releases/free/file").headers["Cache-Control"]
    for name, kept in [("mixed", "immutable"), ("prod", "no-cache")]:
        for path in (f"/releases/{name}/file", f"/v1/resolve/{name}"):
            assert_challenged(node.get(path))
            assert_challenged(node.get(path, bearer(THEIRS)))
        reply = node.get(f"/releases/{name}/file", bearer(OURS))
        assert reply.body == b"open" and kept in reply.headers["Cache-Control"]
        assert_private(reply)
    assert_challenged(node.get("/releases/%70rod/file"))

    load = ["load", f"{node.url}/releases/prod/table.npy", "-o", tmp_path / "loaded"]
    assert "--token-file" in nearshard(*load, status=1).stderr
    nearshard(*load, env={"NEARSHARD_TOKEN": OURS})
    assert (tmp_path / "loaded/table.npy").read_bytes() == table_file()
    gate = ["gate", "prod", "--probes", 4, "--throughput-size", "64KiB", "--json"]
    token = ["--token-file", guarded["origin_client_token_file"]["m"]]
    for options, result in [([], "fail"), (token, "pass")]:
        checks = json.loads(administer(node, *gate, *options, status=None).stdout)["checks"]
        assert [check["result"] for check in checks if check["check"] == "reads"] == [result]

    # Without the origin its protection is unknown, and the pinned bytes must not fall open.
    node.restart(
        origin={"open": f"{origin}/open"},
        origin_client_token_file=None,
        origin_client_token_env=None,
    )
    assert node.get("/releases/mixed/table.npy").status >= 400


def test_every_admin_route_needs_the_admin_token(guarded, start_node):
    node = start_node(**guarded)
    for path in admin_paths():
        if path in ("/healthz", "/readyz"):
            assert fetch(node.admin_url + path, headers={"Host": "10.1.2.3:8471"}).status == 200
            continue
        for method in METHODS:
            for headers in [{}, bearer(OURS), {"Authorization": f"Basic {ADMIN}"}]:
                assert_challenged(fetch(node.admin_url + path, method, headers))
        scraped = fetch(node.admin_url + path, headers=bearer(METRICS))
        assert scraped.status == (200 if path == "/metrics" else 401)
        assert node.admin(path, headers={"Host": "n1.internal"}).status not in (401, 403)
        assert node.admin(path, "POST", {"Origin": "https://site.example"}).status == 403
    assert node.admin("/v1/ring/m/table.npy").status == 200
    assert node.metric("denials_total", listener="admin") > 0


def test_admin_operations_are_not_on_the_data_listener(guarded, start_node):
    node = start_node(**guarded)
    for path in admin_paths():
        if path not in TELL_OF_NO_ORIGIN and not path.startswith(tuple(set(READS) - {"/"})):
            for method in ("GET", "POST"):
                assert node.request(method, path, bearer(ADMIN)).status in (404, 405), path


def test_a_web_page_can_neither_drive_nor_read_the_admin_listener(node):
    rebound = f"site.example:{node.admin_url.rpartition(':')[2]}"
    pages = [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": node.url},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": rebound},
        {"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"},
    ]
    for path in admin_paths():
        for method in METHODS:
            for headers in pages:
                reply = node.admin(path, method, headers)
                assert reply.status == 403, (path, method, headers)
                assert "Access-Control-Allow-Origin" not in reply.headers
    with Http2(node.admin_url) as client:
        assert client.get("/metrics", {"origin": "https://site.example"}).status == 403
    own = {"Origin": node.admin_url, "Sec-Fetch-Site": "same-origin"}
    assert node.admin("/v1/ring", headers=own).status == 200


def test_an_admin_listener_beyond_loopback_needs_a_token(make_node, tmp_path):
    """The one address that `serve` is tried with is nobody's, so it could not be bound anyway."""
    tries = [("check-config", ":0"), ("check-config", "[::]:0"), ("serve", "0,192.0.2.1:0")]
    for command, address in tries:
        flags = as_flags(make_node(tmp_path, admin_listen=address).settings)
        refusal = nearshard(command, *flags, env={"NEARSHARD_ADMIN_TOKEN": ""}, status=2).stderr
        assert "openssl rand" in refusal and "--admin-token-file" in refusal
        nearshard("check-config", *flags, env={"NEARSHARD_ADMIN_TOKEN": ADMIN})
    nearshard("check-config", "--admin-listen", "localhost:0,127.0.0.2:0,[::1]:0")


def test_replies_are_private_and_open_origins_are_not(origin, guarded, start_node):
    stated = {
        None: "private",
        "public, max-age=600, s-maxage=900": "private, max-age=600",
        'PUBLIC,private="set-cookie, x",S-MaxAge = 9,no-cache': "private, no-cache",
        "no-store": "private, no-store",
    }
    node = start_node(**guarded)
    for number, (theirs, ours) in enumerate(stated.items()):
        origin.put(str(number), b"data", theirs and {"Cache-Control": theirs})
        for extra, status in [
            ({}, 200),
            ({"Range": "bytes=1-"}, 206),
            ({"If-None-Match": "*"}, 304),
        ]:
            reply = node.get(f"/m/{number}", bearer(OURS) | extra)
            assert (reply.status, reply.headers.get_all("Cache-Control")) == (status, [ours])
    for path in ["/m/absent", "/v1/rows/m/table.npy?ids=x"]:
        assert_private(node.get(path, bearer(OURS)))
    for headers in [{}, bearer("not-a-token")]:
        reply = node.get("/open/file", headers)
        assert (reply.body, reply.headers["Cache-Control"]) == (b"open", "public, max-age=600")


def test_each_request_on_a_connection_is_judged(guarded, start_node):
    node = start_node(**guarded)
    turns = [(bearer(OURS), 200), ({}, 401), (bearer(THEIRS), 401), (bearer(NEXT), 200)]
    with node.client() as http1, Http2(node.url) as http2:
        for headers, status in turns:
            assert http1.get("/m/table.npy", headers).status == status
            assert http2.get("/m/table.npy", headers).status == status
        assert http1.get("/open/file").headers["Cache-Control"].startswith("public")
    assert node.metric("denials_total", listener="data") == 4
    assert node.get("/%6d/table.npy").status == 401
    assert node.get("/open/../table.npy").status == 400
    assert "<Code>AccessDenied</Code>" in node.get("/m/table.npy").text
    assert "invalid_token" in node.get("/m/x", bearer(THEIRS)).headers["WWW-Authenticate"]


def test_a_setting_without_a_name_protects_directories_too(start_node, tmp_path, token_file):
    write_file(tmp_path / "files/a", b"a")
    folders = dict.fromkeys("mn", tmp_path / "files")
    node = start_node(folders, origin_client_token_file=token_file(OURS))
    for name in folders:
        assert node.get(f"/{name}/a").status == 401
        assert node.get(f"/{name}/a", bearer(OURS)).body == b"a"
        assert f"origin {name} needs a bearer token" in node.log


def test_commands_send_tokens(guarded, start_node, token_file):
    node = start_node(**guarded)
    table = f"{node.url}/m/table.npy"
    admin = ("admin-token", ADMIN, ["ring", "m/table.npy", "--admin", node.admin_url])
    data = [("token", NEXT, [*c, table]) for c in (["inspect"], ["rows", "--ids", "1"])]
    for name, token, command in [admin, *data]:
        variable = "NEARSHARD_" + name.upper().replace("-", "_")
        assert f"--{name}-file" in nearshard(*command, status=1).stderr
        assert THEIRS not in nearshard(*command, env={variable: THEIRS}, status=1).stderr
        # A proxy in the environment, which is not there, is not asked for loopback.
        nearshard(
            *command,
            env={variable: token + "\n", "http_proxy": f"http://127.0.0.1:{reserve_port()}"},
        )
        nearshard(*command, env={variable: THEIRS, f"{variable}_FILE": str(token_file(token))})
        nearshard(*command, f"--{name}-file", "/dev/stdin", input=token, env={variable: THEIRS})
    for command in [["warm", "m/table.npy"], ["release", "list"], ["purge", "m/"], ["drain", "x"]]:
        assert "--admin-token-file" in operate(node, *command, status=1).stderr
        assert "HTTP 401" not in administer(node, *command, status=None).stderr
    nearshard("inspect", table, env={"NEARSHARD_ADMIN_TOKEN": OURS}, status=1)


def test_token_files_as_people_save_them(start_node, tmp_path):
    tokens = {name: f"{name}-0123456789abcdef" for name in ("bare", "crlf", "bom", "utf16", "list")}
    saved = {
        "bare": tokens["bare"].encode(),
        "crlf": f"{tokens['crlf']} \r\n\r\n".encode(),
        "bom": f"{tokens['bom']}\n".encode("utf-8-sig"),
        "utf16": f"{tokens['utf16']}\r\n".encode("utf-16"),
        "list": f"# since May\r\n{tokens['list']}\r\n\r\n# old\r\n{OURS}\r\n".encode(),
    }
    for name, data in saved.items():
        write_file(tmp_path / name, data)
    write_file(tmp_path / "files/table.npy", table_file())
    node = start_node(tmp_path / "files", origin_client_token_file=[tmp_path / n for n in saved])
    for name, token in tokens.items():
        assert node.get("/m/table.npy", bearer(token)).status == 200
        nearshard("inspect", f"{node.url}/m/table.npy", "--token-file", tmp_path / name)


def test_bad_settings_are_refused_without_showing_the_secret(tmp_path):
    def refusal(*flags):
        done = nearshard("check-config", "--origin", f"m={tmp_path}", *flags, status=2)
        assert OURS[:12] not in done.stderr
        return done.stderr

    contents = {
        "": "holds no token",
        "# none yet\n": "holds no token",
        OURS[:12]: "16 characters",
        "***": "16 characters",
        f"{NEXT}\nBearer {OURS}\n": "token 2",
        f'"{OURS}"': "no quotes",
        f"{OURS},{NEXT}": "commas",
    }
    for text, complaint in contents.items():
        write_file(tmp_path / "token", text.encode())
        for flag in ("--admin-token-file", "--origin-client-token-file"):
            assert complaint in refusal(flag, tmp_path / "token")
    assert "No such file" in refusal("--origin-client-token-file", tmp_path / "absent")
    assert "empty" in refusal("--origin-client-token-file", "m=")
    assert "unknown origin" in refusal("--origin-client-token-file", "n=token")
    assert "no variable" in refusal("--origin-client-token-env", f"m={OURS}")
    assert "--admin-token-file" in refusal(f"--admin-token={OURS}")
    assert "--origin-client-ca-file" in refusal("--origin-client-name", "m=trainer")
    assert "--tls-listen" in refusal("--origin-client-ca-file", tmp_path / "token")


def test_secrets_reach_no_output(guarded, start_node, tmp_path):
    header = {"m": "Authorization: Bearer ${THEIR_TOKEN}"}
    log = tmp_path / "access.log"
    node = start_node(**guarded, origin_header=header, access_log=log, log_level="debug")
    shown = [node.admin("/metrics").text, node.admin("/v1/ring").text]
    for token in SECRETS:
        for url in [f"{node.url}/m/absent", f"{node.url}/v1/rows/m/x", f"{node.admin_url}/v1/x"]:
            shown.append(repr(fetch(url, headers=bearer(token))))
        node.get(f"/m/table.npy?a=1&access_token={token}&b=2")
    node.stop()
    for form in ([], ["--json"]):
        flags = [*form, *as_flags(node.settings)]
        shown.append(nearshard("check-config", *flags, env=guarded["env"]).stdout)
    assert " 401 " in log.read_text() and "****&b=2" in log.read_text()
    for text in [*shown, node.log, log.read_text()]:
        assert not [secret for secret in SECRETS if secret in text]


def test_a_failing_origin_gives_away_none_of_its_secrets(start_node, origin):
    node = start_node(
        str(origin).replace("//", f"//user:{OURS}@"),
        origin_header=f"X-Key: {NEXT}",
        origin_retries=0,
        log_level="debug",
    )
    faults = {
        "refused": lambda exchange: exchange.respond(401),
        "broken": lambda exchange: exchange.respond(500),
        "dropped": lambda exchange: exchange.drop(),
        "circling": lambda exchange: exchange.redirect(f"/circling?signature={THEIRS}"),
    }
    origin.hook = lambda exchange: faults[exchange.name](exchange)
    replies = [node.get(f"/m/{name}") for name in faults]
    origin.stop()
    replies.append(node.get("/m/down"))
    node.stop()
    assert [reply.status for reply in replies] == [403, 502, 502, 502, 502]
    for text in [node.log, *(reply.text for reply in replies)]:
        assert not [secret for secret in SECRETS if secret in text]


def test_the_stars_of_check_config_are_not_taken_for_a_secret(make_node, origin, tmp_path):
    for node in [
        make_node(origin, origin_header="Authorization: Bearer x"),
        make_node(str(origin).replace("//", "//user:password@")),
    ]:
        printed = tmp_path / "printed.yaml"
        printed.write_text(nearshard("check-config", *as_flags(node.settings)).stdout)
        for command in ("check-config", "serve"):
            assert "*** is what check-config" in nearshard(command, "-c", printed, status=2).stderr


@pytest.mark.parametrize("stores", ["no", "yes"])
def test_an_edge_before_a_protected_node(origin, guarded, start_node, token_file, stores):
    data = origin.put("model", content(2 * BLOCK + 5), {"Cache-Control": "max-age=600"})
    regional = start_node(**guarded)
    edge = start_node(
        f"{regional.url}/m",
        origin_header=f"Authorization: Bearer ${{file:{token_file(NEXT)}}}",
        origin_store_private=stores,
        origin_client_token_file=token_file(THEIRS),
    )
    assert edge.get("/m/model", bearer(OURS)).status == 401
    assert edge.get("/m/model", bearer(THEIRS)).body == data
    edge.settle()
    regional.stop()
    reply = edge.get("/m/model", bearer(THEIRS))
    assert (reply.body == data) == (stores == "yes")
    assert_private(reply)


def test_a_member_that_leaves_an_origin_open_is_reported(origin, make_cluster, token_file):
    cluster = make_cluster(origin, 1)
    careful = cluster.add(origin_client_token_file=token_file(OURS))
    cluster.start()
    wait_until(lambda: careful.metric("cluster_origin_conflicts") == 1)
    wait_until(lambda: "member n1 serves origin m to anyone" in careful.log)
    assert "to anyone" in nearshard("ring", "--admin", careful.admin_url).stdout
    assert "to anyone" not in careful.get("/v1/ring").text
    cluster[0].restart(origin_client_token_file=token_file(NEXT))
    wait_until(lambda: careful.metric("cluster_origin_conflicts") == 0)
