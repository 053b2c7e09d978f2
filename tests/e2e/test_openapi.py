"""Holds docs/openapi.yaml to the server, and the server to it."""

import re
import struct

import numpy as np
import openapi_spec_validator
from tensor_files import array, as_safetensors

from support import BLOCK, ROOT, bearer, content, fetch, nearshard, openapi, wait_until
from support.hub_front import hub_settings
from support.warming import hold_bulk, make_tree

TOKEN = "the-operators-own-token"
FLAGS = {"ON_DATA": "data", "ON_ADMIN": "admin", "READS": "GET", "POSTS": "POST"}
LONG_AGO, FAR_AHEAD = "Thu, 01 Jan 1970 00:00:01 GMT", "Fri, 01 Jan 2100 00:00:00 GMT"


def test_the_file_is_valid():
    openapi_spec_validator.validate(openapi.load())


def served_routes():
    """Each (path or prefix, listener, method) in the server's two tables, but for peers' own."""
    table = (ROOT / "server/routes/router.c").read_text().partition(" routes[] = {")[2]
    table = table.partition("\n};")[0]
    rows = re.findall(r"\{PATH\(([^)]+)\),\s+([A-Z_0-9|\s]+),\s+(\w+)\}", table)
    assert len(rows) == table.count("{") > 0, "a row of the router's table was not understood"
    for path, flags, handler in rows:
        if "FOR_PEERS" not in flags and handler not in ("NULL", "route_operation"):
            words = {word for flag, word in FLAGS.items() if flag in flags}
            for listener in words & {"data", "admin"}:
                yield from ((path.strip('"'), listener, one) for one in words & {"GET", "POST"})

    table = (ROOT / "server/admin/operations_table.h").read_text()
    rows = re.findall(r"X\(\w+, ([^,]+), ([^)]+)\)", table)
    assert len(rows) == table.count(" X(") > 0, "a row of the operations was not understood"
    for callers, path in rows:
        yield from ((path.strip('"'), "admin", m) for m in ("GET", "POST") if f"BY_{m}" in callers)


def test_the_file_has_every_route_of_the_servers_tables_and_no_other():
    served = set(served_routes())
    paths = {path for path, _, _ in served}

    def route_of(path):
        prefixes = [one for one in paths if one.endswith("/") and path.startswith(one)]
        return path if path in paths else max(prefixes, key=len)

    described = {
        (route_of(operation.path), listener, operation.method.replace("HEAD", "GET"))
        for name, operation in openapi.read_operations().items()
        for listener in operation.listeners
        if name != "postHubPaths"  # A hub's routes are told apart after the table.
    }
    assert described == served


def read_objects(api, get, head, place):
    at = {**place, "path": "in folder/plain.safetensors"}
    etag = api(head, **at, Cache_Control="no-cache").headers["ETag"]
    for name in (get, head):
        api(name, **at, If_None_Match=etag, status=304)
        api(name, **at, If_Match=etag, Cache_Control="max-age=60")
        api(name, **at, If_Match='"other"', status=412)
        api(name, **place, path="none", status=404)
    api(get, **at, If_Modified_Since=LONG_AGO, If_Unmodified_Since=FAR_AHEAD)
    api(get, **at, Range="bytes=0-7", If_Range=etag, status=206)
    api(get, **at, Range="bytes=0-1,9-10", status=206)
    api(get, **at, Range="bytes=999999-", status=416)
    api(get, **at, partNumber=1, status=206)


def read_tables(api, infix, place):
    get, post, tensors = f"get{infix}Rows", f"post{infix}Rows", f"get{infix}Tensors"
    plain = {**place, "path": "in folder/plain.safetensors", "tensor": "t"}
    keyed = {**place, "path": "keyed.safetensors", "missing": "zero"}
    first = api(get, **plain, ids=[3, 1], Cache_Control="no-cache").headers
    same = {"If_Match": first["ETag"], "Nearshard_If_File_Match": first["Nearshard-File-ETag"]}
    api(get, **plain, ids=[3], **same)
    api(get, **plain, ids=[3], If_None_Match=first["ETag"], status=304)
    bags = {"ids": [3, 1, 2], "pool": "sum", "offsets": [0, 2], "weights": [1, 0.5, 2]}
    assert api(get, **plain, **bags, dtype="F16", format="json").json()["shape"] == [2, 4]
    assert api(get, **keyed, key=["7", "none"], format="json").json()["missing"] == [1]
    api(get, **keyed | {"missing": "error"}, key=["none"], status=404)
    api(get, **plain, ids=[99], status=400)
    for form in ("raw", "npy", "safetensors"):
        api(post, struct.pack("<Q", 7), **keyed, by="key", format=form, pool="mean", dtype="F16")
    api(post, bags, **plain, format="json", Cache_Control="no-cache")
    api(post, {"ids": [1]}, **plain, **same)
    lookups = [{"name": "a", "path": keyed["path"], "keys": [7, "x"]}]
    api(
        f"post{infix}Lookups",
        {"lookups": lookups},
        **place,
        dtype="F16",
        pool="sum",
        missing="zero",
    )

    api(tensors, **place, path=plain["path"], Cache_Control="no-cache")
    etag = api(tensors, **plain, dim=-1, start=1, stop=3).headers["ETag"]
    api(tensors, **plain, part=1, parts=2, dtype="BF16")
    api(tensors, **plain, **same | {"If_Match": etag}, Range="bytes=0-3", If_Range=etag, status=206)
    api(tensors, **plain, If_None_Match=etag, status=304)
    api(tensors, **place, path="damaged.npy", status=422)
    for listener in ("data", "admin"):
        api(f"get{infix}Owners", **place, path=plain["path"], first=0, on=listener)


def list_buckets(api):
    api("listBuckets", prefix="m")
    api("headBucket", origin="m")
    api("listObjects", origin="m", prefix="in", delimiter="/", marker="a", encoding_type="url")
    page = api("listObjects", origin="m", list_type=2, max_keys=1, start_after="a").text
    token = re.search("<NextContinuationToken>(.*?)<", page)[1]
    api("listObjects", origin="m", list_type=2, continuation_token=token)
    api("listObjects", origin="releases", location="")
    api("listObjects", origin="releases", versioning="")
    api("listObjects", origin="none", status=404)
    api("listObjects", origin="web", status=501)


def ask_the_hub(api, hub):
    hub.create("a/b", {"config.json": b"{}", "w.safetensors": content(100)})
    hub.create("a/closed", {"config.json": b"{}"}, access="gated")
    at = {"origin": "hf", "type": "models", "owner": "a", "repository": "b"}
    for name in ("getHubDescription", "getHubRefs", "checkHubAccess"):
        api(name, **at, extra={})
    api("checkHubAccess", **at | {"repository": "closed"}, extra={}, status=401)
    at |= {"revision": "main", "extra": {}}
    api("getHubRevision", **at)
    assert api("getHubTree", **at, recursive=True, expand=False, limit=1, cursor="0").headers[
        "Link"
    ]
    assert len(api("postHubPaths", {"paths": ["config.json"]}, **at).json()) == 1
    for file, status in (("config.json", 200), ("none", 404)):
        reply = api.node.get(f"/hf/a/b/resolve/main/{file}")
        assert reply.status == status
        openapi.check_reply(api.operations["getObject"], reply)


def run_job(api, order):
    job = api("startJob", order).json()["id"]
    wait_until(lambda: api("getJob", id=job).json()["state"] != "running", "the job's end")
    assert api("getJob", id=job).json()["state"] == "done"


def steer_jobs(api, origin):
    origin.put("large", content(BLOCK))
    gate = hold_bulk(origin)
    order = {"targets": ["web/large"], "release": "slow", "rate": 0, "timeout_ms": 600_000}
    assert api("startJob", order | {"dry_run": True}).json()["fits"]
    job = api("startJob", order).json()["id"]
    gate.await_arrivals()
    assert api("getRelease", name="slow").json()["status"]["missing"]
    report = api("getStatus").json()
    assert report["jobs"] and report["releases"] and report["hottest"]
    assert api("setJobRate", {"rate": 1 << 20}, id=job).json()["state"] == "running"
    api("cancelJob", id=job)
    gate.open()
    run_job(api, {"targets": ["m/keyed.safetensors"], "keys": [7]})
    run_job(api, {"targets": ["m/in folder/plain.safetensors"], "ids": [1], "tensor": "t"})
    api("listJobs")
    api("getJob", id="none", status=404)


def switch_releases(api):
    run_job(api, {"manifest": api("getManifest", name="one").json(), "release": "two"})
    api("switchAlias", {"release": "two", "allow_degraded": True}, name="prod")
    api("rollBackAlias", {"cold": True}, name="prod")
    api("listAliases")
    api("listReleases")
    api("getRelease", name="prod", wait="1")
    for listener in ("data", "admin"):
        assert api("resolveRelease", name="prod", files="1", on=listener).json()["files"]
    api("dropRelease", name="one", status=400)
    api("pruneReleases", {"keep": 0, "prefix": "t", "dry_run": True})
    api("deleteAlias", name="prod")
    api("dropRelease", name="two")


def watch_nodes(api):
    for listener in ("data", "admin"):
        api("getHealth", on=listener, extra={})
        api("getReadiness", on=listener, extra={})
        api("getRing", on=listener)
    for name in ("getMetrics", "getDisks", "getTraffic"):
        api(name)
    api("getStatus", window="1m", history=True)
    api("purge", {"target": "m/"})


def check_refusals(api):
    """On the admin listener the file says which routes need the token, and which methods exist."""
    for operation in api.operations.values():
        if "admin" not in operation.listeners:
            continue
        url = api.node.admin_url + re.sub(r"\{\w+}", "none", operation.path)
        reply = fetch(url, operation.method)
        assert (reply.status == 401) == ("adminToken" in operation.schemes), operation.path
        openapi.check_reply(operation, reply)
        methods = {one.method for one in api.operations.values() if one.path == operation.path}
        for method in {"GET", "POST"} - methods:
            assert fetch(url, method, bearer(TOKEN)).status == 405, operation.path


def test_all_that_is_described_works_as_described(start_node, start_cluster, origin, hub, tmp_path):
    files = {"in folder/plain.safetensors": as_safetensors({"t": array((8, 4))})}
    root = make_tree(tmp_path / "models", files | {"damaged.npy": b"no tensor file at all"})
    np.save(tmp_path / "values.npy", array((2, 4)))
    keys, token = tmp_path / "keys.txt", tmp_path / "token"
    keys.write_text("7\nb\n")
    token.write_text(TOKEN)
    nearshard("pack", tmp_path / "values.npy", "--keys", keys, "-o", root / "keyed.safetensors")
    settings = hub_settings(hub, admin_token_file=token, origin_client_token_file=f"m={token}")
    origins = settings.pop("origin") | {"m": root, "web": origin}
    api = openapi.Api(start_node(origins, **settings), bearer(TOKEN))

    run_job(api, {"targets": ["m/"], "release": "one", "copies": 2, "exclude": ["*.txt"]})
    api("switchAlias", {"release": "one"}, name="prod")
    read_objects(api, "getObject", "headObject", {"origin": "m"})
    read_objects(api, "getReleaseFile", "headReleaseFile", {"name": "prod"})
    read_tables(api, "", {"origin": "m"})
    read_tables(api, "Release", {"name": "prod"})
    list_buckets(api)
    ask_the_hub(api, hub)
    steer_jobs(api, origin)
    switch_releases(api)
    check_refusals(api)
    api("getObject", origin="m", path="damaged.npy", extra={}, status=401)
    watch_nodes(api)
    api.node = start_cluster({"m": root}, 2)[0]
    watch_nodes(api)
    api("getDrain", node="n2")
    api("startDrain", node="n2")
    assert api.unseen() == set()
