"""hf:// origins: names, shared versions, signed addresses, credentials and outages."""

import re
import shutil

import pytest

from support import BLOCK, bearer, content, in_parallel, nearshard, wait_until

WEIGHTS = content(2 * BLOCK + 1000)
FILES = {
    "config.json": b'{"layers": 1}',
    "model.bin": WEIGHTS,
    "a b/ü?#%.txt": b"odd",
    "empty": b"",
}
ODD = "a%20b/%C3%BC%3F%23%25.txt"
HUB = {"hf": "hf://"}
NO_CACHE = {"Cache-Control": "no-cache"}


def settings_for(hub, **settings):
    return {"hf_endpoint": hub, "env": {"HF_TOKEN": ""}, "origin_retries": 0, **settings}


def url(file, revision="main", repository="org/model"):
    return f"/hf/{repository}/resolve/{revision}/{file}"


@pytest.fixture
def hub(start_hub):
    return start_hub(page_size=2)


@pytest.fixture
def repository(hub):
    return hub.create("org/model", FILES)


@pytest.fixture
def node(start_node, hub):
    return start_node(HUB, **settings_for(hub))


def test_revisions_share_unchanged_files(hub, repository, node):
    first = repository.resolve("main")
    reply = node.get(url("model.bin"))
    assert reply.body == WEIGHTS
    assert reply.headers["ETag"] == f'"{repository.file("model.bin").etag}"'
    assert len(hub.calls("/resolve/")) == 1, "all ranges use one signed address"
    assert hub.calls("/resolve/")[0].headers["Range"] is None
    assert (node.get(url(ODD)).body, node.get(url("empty")).body) == (b"odd", b"")
    assert node.get(url("config.json")).body == FILES["config.json"]
    assert hub.file_bytes == sum(map(len, FILES.values()))

    second = repository.commit({"config.json": b"new"})
    repository.commit({"config.json": b"proposed"}, "refs/pr/1")
    hub.reset_counts()
    assert node.get(url("config.json")).body == FILES["config.json"]
    assert node.get(url("config.json"), NO_CACHE).body == b"new"
    assert node.get(url("config.json", first), NO_CACHE).body == FILES["config.json"]
    assert node.get(url("config.json", "refs%2Fpr%2F1")).body == b"proposed"
    node.settle()
    node.restart()
    for revision in ("main", first, second, "refs/pr/1"):
        assert node.get(url("model.bin", revision), NO_CACHE).body == WEIGHTS
    assert hub.file_bytes == len(b"new" + b"proposed")
    assert "hit" in node.get(url("config.json", second)).headers["Cache-Status"]

    repository.commit({"config.json": b"newest"})
    nearshard("purge", "--admin", node.admin_url, "hf/org/model/")
    assert node.get(url("config.json")).body == b"newest"


def test_a_repository_cannot_claim_the_content_of_another(hub, repository, node):
    forged = bytes(len(WEIGHTS))
    forger = hub.create("datasets/other/set", {"model.bin": forged})
    forger.file("model.bin").etag = repository.file("model.bin").etag
    assert node.get(url("model.bin", repository="datasets/other/set")).body == forged
    assert node.get(url("model.bin")).body == WEIGHTS


def test_a_file_is_fetched_from_a_commit_that_still_exists(hub, repository, node):
    first = repository.resolve("main")
    assert node.get(url("model.bin"), span=(0, 10)).body == WEIGHTS[:10]
    node.settle()
    repository.commit({"config.json": b"squashed"})
    del repository.commits[first]
    hub.expire_signatures()
    assert (
        node.get(url("model.bin"), span=(2 * BLOCK, 2 * BLOCK + 9)).body == WEIGHTS[2 * BLOCK :][:9]
    )


def test_a_revision_is_listed_in_order(repository, node):
    def keys(query):
        reply = node.get(f"/hf?list-type=2&{query}")
        assert reply.status == 200, reply.text
        return re.findall(rf"<(?:Key|CommonPrefixes><Prefix)>{root}([^<]*)<", reply.text)

    root = "org/model/resolve/main/"
    assert keys(f"prefix={root}") == sorted(FILES)
    assert keys(f"prefix={root}&delimiter=/&max-keys=2") == ["config.json", "a b/"]
    assert keys(f"prefix={root}&start-after={root}config.json") == ["empty", "model.bin"]
    assert keys(f"prefix={root}co") == ["config.json"]
    assert "ORG/MODEL/resolve/REVISION/" in node.get("/hf?list-type=2&prefix=org/").text


def test_an_expired_signature_is_resolved_again(hub, repository, node):
    assert node.get(url("model.bin"), span=(0, 10)).body == WEIGHTS[:10]
    node.settle()
    hub.expire_signatures()
    assert node.get(url("model.bin")).body == WEIGHTS
    assert len(hub.calls("/resolve/")) == 2

    repository.commit({"other.bin": b"other"})
    hub.cdn.hook = lambda exchange: exchange.respond(404)
    hub.reset_counts()
    reply = node.get(url("other.bin"), NO_CACHE)
    assert reply.status == 502 and "the Hub signed answered 404" in reply.text
    assert len(hub.calls("/resolve/")) == 3
    hub.cdn.hook = None
    assert node.get(url("other.bin")).body == b"other"


def test_bytes_of_another_file_are_not_served(hub, repository, node):
    for name in ("config.json", "model.bin"):
        assert node.head(url(name)).status == 200
        file = repository.file(name)
        file.data, file.etag = bytes(len(file.data)), file.etag[::-1]
        assert node.get(url(name)).status >= 500
    assert hub.cdn.requests == []


@pytest.mark.parametrize("source", ["file", "variable"])
def test_the_token_goes_to_the_hub_alone(hub, start_node, tmp_path, source):
    hub.create("org/model", FILES, "private", ["node-token", "client-token"])
    (tmp_path / "token").write_text("node-token\n")
    given = {
        "file": {"origin_hf_token_file": tmp_path / "token", "env": {"HF_TOKEN": "unused"}},
        "variable": {"env": {"HF_TOKEN": "node-token"}},
    }[source]
    node = start_node(HUB, **settings_for(hub, origin_header="X-Secret: 1", **given))
    for name in ("config.json", "model.bin"):
        assert node.get(url(name), bearer("client-token")).body == FILES[name]
    assert {each.headers["Authorization"] for each in hub.calls("/resolve/")} == {
        "Bearer node-token"
    }
    sent = {(each.headers["Authorization"], each.headers["X-Secret"]) for each in hub.cdn.requests}
    assert sent == {(None, None)}
    assert node.get("/hf/api/models/org/model/auth-check").status in (401, 403)


def test_files_are_found_without_the_api(hub, repository, node):
    def refuse_api(exchange):
        if "/tree/" in exchange.path:
            exchange.respond(503)

    hub.hook = refuse_api
    for name in ("config.json", "model.bin"):
        reply = node.get(url(name))
        assert (reply.body, reply.headers["ETag"]) == (
            FILES[name],
            f'"{repository.file(name).etag}"',
        )
    assert node.get(url("absent")).status == 404

    hub.hook = None
    hub.reset_counts()
    assert node.get(url("model.bin", repository.resolve("main"))).body == WEIGHTS
    assert hub.file_bytes == 0


def test_a_slow_tree_does_not_hold_up_a_file_or_the_end(hub, repository, node):
    hub.hold(lambda exchange: "/tree/" in exchange.path)
    assert node.get(url("config.json")).body == FILES["config.json"]
    assert node.get(url(ODD)).body == b"odd"
    node.stop()


def test_a_cluster_fetches_once_and_outlasts_the_hub(hub, repository, start_cluster):
    first = repository.resolve("main")
    cluster = start_cluster(HUB, **settings_for(hub, ttl="0"))
    for download in in_parallel(lambda node: node.get(url("model.bin")), cluster):
        assert download.result().body == WEIGHTS
    assert len(hub.calls("/tree/")) == 3, "each page once"
    second = repository.commit({"config.json": b"new"})
    for node in cluster:
        assert node.get(url("model.bin", second)).body == WEIGHTS
        for _ in range(2):  # The second is a remembered one.
            assert (
                f"EntryNotFound at {second}"
                in node.get(f"/v1/tensors{url('no.gguf', second)}").text
            )
            assert "RevisionNotFound" in node.get(f"/v1/tensors{url('no.gguf', 'typo')}").text
    assert cluster[0].get(url("config.json")).body == b"new"
    assert hub.file_bytes == len(WEIGHTS) + len(b"new")

    cluster.settle()
    hub.stop()
    for node in cluster:
        node.stop()
    for node in cluster.start():
        for revision in ("main", first, second):
            assert node.get(url("model.bin", revision)).body == WEIGHTS
        assert node.get(url("config.json")).body == b"new"
        assert node.get(url("never-asked-for")).status == 404
        for unknown in (url(ODD), url("config.json", "unseen")):
            assert node.get(unknown).status == 502


def test_a_node_can_be_the_hub_of_another(hub, repository, node, start_node):
    edge = start_node(HUB, **settings_for(f"{node.url}/hf"))
    reply = edge.get(url("model.bin"))
    assert (reply.body, reply.headers["X-Repo-Commit"]) == (WEIGHTS, repository.resolve("main"))
    assert edge.get(url(ODD)).body == b"odd"
    assert edge.get(url("config.json", "typo")).headers["X-Error-Code"] == "RevisionNotFound"
    repository.commit({"config.json": b"new"})
    assert edge.get(url("config.json"), NO_CACHE).body == b"new"
    assert node.get(url("model.bin")).body == WEIGHTS
    assert hub.file_bytes == len(WEIGHTS + b"odd" + b"new")


def test_a_release_checks_large_files_against_their_ids(repository, node):
    file = repository.file("model.bin")
    file.etag, file.data = file.etag, bytes(len(WEIGHTS))
    order = ["warm", "--admin", node.admin_url, "--release", "v1", "hf/org/model"]
    assert f"the Hub names it {file.etag}" in nearshard(*order, status=1).stderr

    file.data = WEIGHTS
    nearshard("purge", "--admin", node.admin_url, "hf/org/model/")
    nearshard(*order)
    assert node.get("/releases/v1/model.bin").body == WEIGHTS


@pytest.mark.parametrize("target", [url("")[1:], "hf/org/model"])
def test_a_release_repairs_from_its_commit(hub, repository, node, target):
    commit = repository.resolve("main")
    nearshard("warm", "--admin", node.admin_url, "--release", "v1", target)
    repository.commit({"model.bin": content(len(WEIGHTS), seed=1), "config.json": None})
    repository.tags["new"] = commit  # The description and refs that it held are gone for good.
    node.stop()
    shutil.rmtree(node.disk / "segments")
    hub.reset_counts()
    node.start()
    wait_until(lambda: hub.file_bytes == sum(map(len, FILES.values())), "the repair")
    wait_until(lambda: node.admin("/v1/releases/v1").json()["state"] == "complete", "its health")
    assert all(f"/resolve/{commit}/" in each.target for each in hub.calls("/resolve/"))
    node.settle()
    hub.stop()
    for name in ("model.bin", "config.json"):
        assert node.get(f"/releases/v1/{name}").body == FILES[name]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--origin", "hf=hf://org/model"], "must be just hf://"),
        (["--origin", "hf=hf://", "--origin-mirror", "http://127.0.0.1:1"], "has no mirrors"),
        (["--origin", "hf=hf://", "--origin-hf-token-file", "/absent"], "/absent"),
    ],
)
def test_bad_settings_are_named(arguments, words):
    done = nearshard("check-config", *arguments, status=None)
    assert done.returncode != 0 and words in done.stderr
