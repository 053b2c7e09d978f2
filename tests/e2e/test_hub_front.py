"""A node as HF_ENDPOINT: what it answers, to whom, and what is left with the Hub down."""

import json
import re
from urllib.parse import urlencode

import pytest
from safetensors.numpy import save

from support import Generated, bearer, content, fetch, in_parallel, nearshard, wait_until
from support.hub_front import NODE_TOKEN, hub_settings
from support.loading import tensor
from support.warming import refusal, warm, warm_json

TABLE = tensor((40_000, 8), 1)
FILES = {
    "config.json": b'{"a": 1}',
    "model.safetensors": save({"weight": TABLE}),
    "pytorch_model.bin": content(70_000, 2),
    "onnx/a b+é%41.txt": b"awkward",
    "onnx/deep/model.bin": content(100, 3),
    "empty": b"",
}
API = "/hf/api/models/org/model"
MAIN = "/hf/org/model/resolve/main"
READER, STRANGER = "hf_reader", "hf_stranger"


def paths(reply):
    assert reply.status == 200, reply
    return sorted(entry["path"] for entry in reply.json() if entry["type"] == "file")


def verdict(reply):
    return reply.status, reply.headers["X-Error-Code"], reply.headers["X-Repo-Commit"]


def test_files_and_documents_are_served_as_hub_clients_need_them(start_hub, start_node):
    hub = start_hub(page_size=2)
    repository = hub.create("org/model", FILES)
    commit = repository.branches["main"]
    for branch in ("refs/pr/1", "feature/x"):
        repository.commit({"config.json": branch.encode()}, branch)
    hub.create("datasets/org/data", {"rows.csv": b"1,2"})
    hub.create("gpt2", {"config.json": b"{}"})
    node = start_node(**hub_settings(hub))

    head = node.head(f"{MAIN}/model.safetensors")
    assert verdict(head) == (200, None, commit)
    assert head.headers["ETag"] == f'"{repository.file("model.safetensors").etag}"'
    assert int(head.headers["Content-Length"]) == len(FILES["model.safetensors"])
    assert "xet" not in str(head.headers).lower()
    assert "private" not in head.headers.get("Cache-Control", "")
    probe = node.get(f"{MAIN}/pytorch_model.bin", span=(0, 1))  # Rust's hf-hub
    assert verdict(probe) == (206, None, commit)
    assert probe.headers["Content-Range"] == "bytes 0-0/70000"
    for path, expected in {
        "org/model/resolve/main/onnx/a%20b%2B%C3%A9%2541.txt": b"awkward",
        "org/model/resolve/main/empty": b"",
        "org/model/resolve/refs%2Fpr%2F1/config.json": b"refs/pr/1",
        "org/model/resolve/refs/pr/1/config.json": b"refs/pr/1",
        "org/model/resolve/feature%2Fx/config.json": b"feature/x",
        "datasets/org/data/resolve/main/rows.csv": b"1,2",
        "gpt2/resolve/main/config.json": b"{}",
    }.items():
        assert node.get(f"/hf/{path}").body == expected, path

    assert node.get(API).json()["sha"] == commit
    assert node.get(f"{API}/refs").json()["branches"][0]["targetCommit"] == commit  # llama.cpp
    whole = node.get(f"{API}/tree/{commit}?recursive=true")
    assert (paths(whole), whole.headers["Link"]) == (sorted(FILES), None)
    listed = repository.file("model.safetensors").entry("model.safetensors")
    del listed["xetHash"]
    assert listed in whole.json()
    assert b"xet" not in whole.body + node.get(f"{API}/tree/main?expand=true").body

    hub.reset_counts()
    assert paths(node.get(f"{API}/tree/main")) == sorted(name for name in FILES if "/" not in name)
    assert paths(node.get(f"{API}/tree/main/onnx%2Fdeep?recursive=False")) == [
        "onnx/deep/model.bin"
    ]
    form = urlencode({"paths": ["empty", "absent", "onnx/a b+é%41.txt"]}, doseq=True)
    assert paths(node.post(f"{API}/paths-info/main", form)) == ["empty", "onnx/a b+é%41.txt"]
    paged, link = [], f"{node.url}{API}/tree/main?recursive=true&limit=3"
    while link:
        assert link.startswith(f"{node.url}/hf/")
        page = fetch(link)
        assert 0 < len(page.json()) <= 3
        paged += page.json()
        link = page.headers["Link"] and re.fullmatch('<(.*)>; rel="next"', page.headers["Link"])[1]
    assert paged == whole.json()
    proxied = {"X-Forwarded-Proto": "https", "Host": "cache.example"}
    link = node.get(f"{API}/tree/main?limit=1", proxied).headers["Link"]
    assert link.startswith(f"<https://cache.example{API}/tree/{commit}?")
    assert verdict(node.head(f"{MAIN}/absent")) == (404, "EntryNotFound", commit)
    assert verdict(node.get(f"{API}/tree/main/onn")) == (404, "EntryNotFound", commit)
    assert hub.requests == []

    assert verdict(node.get(f"{API}/tree/nope")) == (404, "RevisionNotFound", None)
    assert verdict(node.head("/hf/org/model/resolve/nope/a")) == (404, "RevisionNotFound", None)
    assert verdict(node.get("/hf/api/models/org/nope")) == (401, "RepoNotFound", None)
    for method, path, status, words in [
        ("POST", f"{API}/preupload/main", 405, "read-only"),
        ("DELETE", "/hf/api/repos/delete", 405, "read-only"),
        ("GET", "/hf/api/whoami-v2", 404, "only the Hub's API for downloads"),
        ("GET", f"{API}/xet-read-token/{commit}", 400, "HF_HUB_DISABLE_XET=1"),
        ("GET", f"{API}/tree/main?cursor=x", 400, "cursor"),
        ("GET", f"{API}/tree/main?limit=0", 400, "limit"),
    ]:
        reply = node.request(method, path)
        assert (reply.status, words in reply.headers["X-Error-Message"]) == (status, True), reply

    hub.stop()
    for path in (f"{API}/tree/unseen", "/hf/org/model/resolve/unseen/a", "/hf/a/b/resolve/main/c"):
        assert verdict(node.get(path)) == (502, None, None)


def test_a_file_over_50_gb_is_served_like_any_other(hub, start_node):
    size = 51_000_000_000
    huge = Generated(size, 5)
    hub.create("org/model", {"huge.gguf": huge})
    node = start_node(**hub_settings(hub))

    assert int(node.head(f"{MAIN}/huge.gguf").headers["Content-Length"]) == size
    assert node.get(f"{MAIN}/huge.gguf", span=(size - 999, size)).body == huge[size - 999 : size]
    assert all(each.headers["Range"] for each in hub.cdn.requests)


@pytest.mark.parametrize("purged", ["hf/", "hf/org/", "hf/org/model/"])
def test_a_purge_shows_a_moved_branch_to_every_kind_of_request(hub, start_node, purged):
    repository = hub.create("org/model", {"a": b"1"})
    node = start_node(**hub_settings(hub))

    def seen():
        return node.get(API).json()["sha"], paths(node.get(f"{API}/tree/main"))

    before = seen()
    commit = repository.commit({"b": b"2"})
    assert seen() == before
    nearshard("purge", purged, "--admin", node.admin_url)
    assert seen() == (commit, ["a", "b"])
    assert node.get(f"{MAIN}/b").body == b"2"
    repository.access, repository.readers = "private", {NODE_TOKEN}
    nearshard("purge", purged, "--admin", node.admin_url)
    assert node.get(f"{MAIN}/b").status == 401


@pytest.mark.parametrize("access", ["gated", "private"])
def test_every_route_to_a_closed_repository_needs_a_token_for_it(hub, start_node, access):
    hub.create("org/model", FILES, access, [NODE_TOKEN, READER])
    hub.create("org/another", FILES, "private", [NODE_TOKEN, STRANGER])
    hub.create("org/open", {"readme": b"hello", "open.safetensors": FILES["model.safetensors"]})
    node = start_node(**hub_settings(hub))
    warm(node, "hf/org/open", "hf/org/model", "--release", "v1")
    warm(node, "hf/org/open", "--release", "open")
    nearshard("alias", "live", "v1", "--admin", node.admin_url)
    routes = [
        f"{MAIN}/config.json",
        "/%68f/org/%6dodel/res%6flve/main/config.json",
        f"{API}/auth-check",
        f"{API}/revision/main",
        f"{API}/tree/main",
        "/hf/%61pi/models/org/model/refs",
        f"/v1/tensors{MAIN}/model.safetensors",
        f"/v1/rows{MAIN}/model.safetensors?ids=1",
        f"/v1/ring{MAIN}/model.safetensors",
        "/hf?list-type=2&prefix=org/model/resolve/main/",
        "/releases?prefix=v1/",
        "/releases/v1/config.json",
        "/releases/live/readme",
        "/v1/rows/releases/v1/model.safetensors?ids=1",
        "/v1/resolve/live?files",
    ]
    for path in routes:
        replies = [node.get(path, bearer(READER)), node.get(path), node.get(path, bearer(STRANGER))]
        statuses = [200, 401, 403 if access == "gated" else 404]
        assert [reply.status for reply in replies] == statuses, (path, replies)
        assert all("private" in reply.headers["Cache-Control"] for reply in replies), path
    tables = ["org/open/resolve/main/open.safetensors", "org/model/resolve/main/model.safetensors"]
    lookups = json.dumps({"lookups": [{"name": at, "path": at, "ids": [1]} for at in tables]})
    for path in ("/v1/rows/hf", "/v1/rows/hf/"):
        replies = [node.post(path, lookups, who) for who in (bearer(READER), {}, bearer(STRANGER))]
        assert [reply.status for reply in replies] == statuses, (path, replies)
        assert all("private" in reply.headers["Cache-Control"] for reply in replies), path
    code = "GatedRepo" if access == "gated" else "RepoNotFound"
    assert verdict(node.head(f"{MAIN}/absent")) == (401, code, None)
    assert verdict(node.post(f"{API}/paths-info/main", "paths=empty")) == (401, code, None)
    assert "config.json" not in node.get("/releases?list-type=2").text
    assert node.get("/releases/open/readme", bearer("hf_expired")).body == b"hello"
    sideways = "/hf/org/model/resolve/..%2F..%2Fanother%2Fresolve%2Fmain/config.json"
    assert node.get(sideways, bearer(READER)).status == 400

    shown = [each.headers["Authorization"] for each in hub.requests]
    assert shown.count(f"Bearer {READER}") == 1
    assert READER not in node.log


def test_a_yes_expires_and_stands_in_only_while_the_hub_is_down(hub, start_node):
    repository = hub.create("org/model", FILES, "gated", [NODE_TOKEN, READER, STRANGER])
    node = start_node(**hub_settings(hub, ttl="0s", negative_ttl="0s"))

    def status(token):
        return node.get(f"{MAIN}/config.json", bearer(token)).status

    assert (status(READER), status(STRANGER)) == (200, 200)
    repository.readers.remove(STRANGER)
    assert status(STRANGER) == 401
    hub.stop()
    assert (status(READER), status(STRANGER), status("hf_unseen")) == (200, 502, 502)

    node.restart(hf_grace="0s")
    assert status(READER) == 502
    hub.start()
    wait_until(lambda: status(READER) == 200, "the Hub's return")
    hub.stop()
    assert status(READER) == 502


def test_a_check_is_shared_and_only_the_hubs_own_answer_counts(hub, origin, start_node):
    hub.create("org/model", FILES, "gated", [NODE_TOKEN, READER])
    node = start_node(**hub_settings(hub))
    origin.put("api/models/org/model/auth-check", b"OK")
    gate = hub.gate()

    def hook(exchange):
        token = exchange.headers["Authorization"]
        if token == f"Bearer {READER}":
            gate.wait()
        elif token == "Bearer hf_elsewhere":
            exchange.redirect(origin.url + exchange.target)
        elif token == "Bearer hf_login":
            exchange.redirect("/api/models/org/model/refs")

    hub.hook = hook
    readers = in_parallel(lambda _: node.get(f"{API}/auth-check", bearer(READER)), range(4))
    gate.await_arrivals()
    for token in ("hf_elsewhere", "hf_login"):
        assert node.get(f"{API}/auth-check", bearer(token)).status == 502
    gate.open()
    assert [reader.result().status for reader in readers] == [200] * 4
    assert sum(each.headers["Authorization"] == f"Bearer {READER}" for each in hub.requests) == 1
    assert origin.requests == []


def test_only_the_hubs_own_answer_makes_a_repository_public(hub, start_node):
    hub.create("org/model", FILES, "gated", [NODE_TOKEN])
    hub.create("org/open", {"a": b"1"})
    node = start_node(**hub_settings(hub))

    def hook(exchange):
        if exchange.path == "/login":
            exchange.respond(200, body=b"Please sign in")
        elif "/org/old/" in exchange.path:
            exchange.redirect(exchange.target.replace("/org/old/", "/org/open/"))
        elif "/org/model/" in exchange.path and not exchange.headers["Authorization"]:
            exchange.redirect("/login")

    hub.hook = hook
    assert node.get(f"{MAIN}/config.json").status == 502
    assert node.get("/hf/org/old/resolve/main/a").body == b"1"


def test_a_repository_that_was_seen_closed_stays_so_without_the_hub(hub, start_cluster):
    repository = hub.create("org/model", {"a": b"1"}, readers=[NODE_TOKEN])
    cluster = start_cluster(count=2, **hub_settings(hub, ttl="0s"))
    warm(cluster[0], "hf/org/model", "--release", "v1")
    assert [node.get(f"{MAIN}/a").status for node in cluster] == [200, 200]

    repository.access = "private"
    assert cluster[0].get(f"{MAIN}/a").status == 401
    hub.stop()
    for node in cluster:
        wait_until(lambda node=node: node.get(f"{MAIN}/a").status == 502, "the word to spread")
    for node in cluster:
        node.restart()
    for node in cluster:
        wait_until(lambda node=node: node.get("/v1/resolve/v1").status != 503, "the release")
        assert [node.get(path).status for path in (f"{MAIN}/a", "/releases/v1/a")] == [502, 502]


def test_an_origins_own_tokens_take_the_place_of_the_hubs_word(hub, start_node, secret_file):
    hub.create("org/model", FILES, "private", [NODE_TOKEN, READER])
    hub.create("org/other", FILES, "gated", [READER])
    node = start_node(**hub_settings(hub, origin_client_token_file=secret_file))
    own = bearer(secret_file.read_text().strip())

    for path in (f"{MAIN}/config.json", f"{API}/tree/main"):
        assert node.get(path, bearer(READER)).status == 401
    assert hub.requests == []
    assert node.get(f"{MAIN}/config.json", own).body == FILES["config.json"]
    assert paths(node.get(f"{API}/tree/main?recursive=1", own)) == sorted(FILES)
    refused = node.get("/hf/org/other/resolve/main/config.json", own)
    assert verdict(refused) == (403, "GatedRepo", None)
    assert "node's own token" in refused.headers["X-Error-Message"]
    assert {each.headers["Authorization"] for each in hub.requests} == {f"Bearer {NODE_TOKEN}"}


def assert_answers_clients(node, commit):
    for revision in ("main", commit):
        assert node.get(f"{API}/revision/{revision}").json()["sha"] == commit
        assert paths(node.get(f"{API}/tree/{revision}?recursive=true")) == sorted(FILES)
        folder = f"/hf/org/model/resolve/{revision}"
        assert node.get(f"{folder}/model.safetensors").body == FILES["model.safetensors"]
        assert verdict(node.head(f"{folder}/tokenizer.json")) == (404, "EntryNotFound", commit)
        assert verdict(node.get(f"{folder}/pytorch_model.bin")) == (502, None, None)
    assert node.get(f"{API}/refs").json()["branches"][0]["targetCommit"] == commit
    assert node.get(f"/v1/rows{MAIN}/model.safetensors?ids=7").body == TABLE[7].tobytes()


def test_a_warmed_repository_outlasts_the_hub_and_a_restart(hub, start_cluster):
    commit = hub.create("org/model", FILES).branches["main"]
    cluster = start_cluster(count=2, **hub_settings(hub, ttl="0s"))
    first, second = cluster

    assert warm_json(first, "hf/org/model@main", "--exclude", "*.bin")["files"] == 4
    hub.stop()
    for node in (first, second):
        node.settle()
        node.restart()
    assert_answers_clients(second, commit)


def test_a_release_pins_the_documents_and_serves_only_the_files(hub, start_node):
    repository = hub.create("org/model", FILES)
    commit = repository.branches["main"]
    node = start_node(**hub_settings(hub, ttl="0s"))
    order = ["hf/org/model", "--include", "*.json", "--include", "*.safetensors", "--release", "v1"]

    warm(node, *order)
    assert warm_json(node, *order)["repeats"]
    listed = [file["path"] for file in node.get("/v1/resolve/v1?files").json()["files"]]
    assert listed == ["config.json", "model.safetensors"]
    exported = node.admin("/v1/releases/v1/manifest").json()["files"][0]
    assert exported["source"] == f"hf/org/model/resolve/{commit}/config.json"
    assert exported["commit"] == commit
    assert node.get("/releases/v1/hf/api/models/org/model/refs").status == 404
    hub.stop()
    node.stop()
    records = list(node.disk.glob("objects/*/*.record"))
    assert records
    for record in records:  # As eviction would.
        record.unlink()
    node.start()
    wait_until(lambda: node.get(f"{API}/refs").status == 200, "the names to be put back")
    wait_until(lambda: node.get(f"{API}/tree/main").status == 200, "the names to be put back")
    assert_answers_clients(node, commit)
    assert node.get("/releases/v1/config.json").body == FILES["config.json"]


def test_a_kept_warm_repository_follows_its_branch_and_closes_with_it(hub, start_node):
    repository = hub.create("org/model", {"config.json": b"old"}, readers=[NODE_TOKEN])
    settings = {"keep_warm": "hf/org/model", "keep_warm_interval": "100ms", "ttl": "0s"}
    node = start_node(**hub_settings(hub, ready_after="keep-warm", **settings))
    wait_until(lambda: node.get("/readyz").status == 200, "the first warming")
    assert node.get(f"{MAIN}/config.json").body == b"old"

    repository.commit({"config.json": b"new"})
    wait_until(lambda: node.get(f"{MAIN}/config.json").body == b"new", "the switch")
    repository.access = "private"
    assert node.get(f"{MAIN}/config.json").status == 401


def test_the_ways_to_name_a_repository_for_warming(hub, start_node):
    repository = hub.create("org/model", FILES)
    commit = repository.branches["main"]
    repository.commit({"pr": b"1"}, "refs/pr/1")
    hub.create("gpt2", {"config.json": b"{}"})
    hub.create("datasets/org/data", {"rows.csv": b"1,2"})
    node = start_node(**hub_settings(hub))

    def chosen(*arguments):
        estimate = warm_json(node, *arguments, "--dry-run", "--release", "v1")
        return [file["path"] for file in estimate["files"]], estimate["warnings"]

    assert chosen("hf/org/model/") == (sorted(FILES), [])
    assert chosen(f"hf/org/model@{commit}/onnx/", "--exclude", "*.txt")[0] == ["deep/model.bin"]
    assert chosen("hf/org/model@refs/pr/1/pr", "hf/gpt2", "hf/datasets/org/data@main")[0] == [
        "config.json",
        "pr",
        "rows.csv",
    ]
    files, warnings = chosen(
        "hf/org/model", "--include=onnx/", "--include=*.gguf", "--exclude=deep"
    )
    assert files == ["onnx/a b+é%41.txt"]
    assert ["--include *.gguf brings no file" in warning for warning in warnings] == [True]
    assert "that --include matches" in refusal(node, "hf/org/model", "--include", "*.gguf")
    assert "RevisionNotFound" in refusal(node, "hf/org/model@nope")
    assert "HF_TOKEN" in refusal(node, "hf/org/nope")
    assert "ORG/MODEL[@REVISION]" in refusal(node, "hf/")
    assert "add a final slash" in refusal(node, "hf/org/model/onnx")
