"""Odd names, extreme sizes, and paths that must stay inside their origin."""

import os
from urllib.parse import quote

import pytest

from support import BLOCK, GIB, KIB, MIB, Generated, content, write_file

NAMES = [
    "with space.bin",
    "with+space.bin",
    "with%20space.bin",
    "100%",
    "%2e%2e",
    "a%2Fb",
    "a/b",
    "modèle/重み/🙂.safetensors",
    "what?x=1#y",
    "semi;colon,&=@:~!$'()*[]",
    '<b>"quoted"',
    "two..dots",
    "..leading",
    "...",
    "trailing./.hidden.",
    " padded ",
    "Case",
    "case",
    "line\r\nX-Injected: 1",
    "/".join(["d" * 200] * 8),
]

ESCAPES = [
    "../secret",
    "sub/../../secret",
    "%2e%2e/secret",
    "%2E%2E%2Fsecret",
    ".%2e/secret",
    "..%2fsecret",
    "sub%2f..%2f..%2fsecret",
    "%252e%252e/secret",
    "..%252fsecret",
    "..\\secret",
    "..%5csecret",
    "%c0%ae%c0%ae/secret",
    "..%00/secret",
    "../public-not/secret",
    "..",
    "/secret",
]


@pytest.fixture(params=["directory", "nginx"])
def served(request, tmp_path, start_nginx, start_node):
    """A folder, and a node that serves it from inside a larger tree."""
    public = tmp_path / "tree/public"
    public.mkdir(parents=True)
    if request.param == "directory":
        return public, start_node(public)
    return public, start_node(f"{start_nginx(public.parent)}/public")


def test_odd_names_reach_their_own_object(served):
    folder, node = served
    for name in NAMES:
        write_file(folder / name, content(100, name))

    for _ in ("cold", "restarted"):
        for name in NAMES:
            reply = node.get("/m/" + quote(name))
            assert (reply.status, reply.body) == (200, content(100, name)), name
            assert "X-Injected" not in reply.headers
        assert node.get("/m/with+space.bin").body == content(100, "with+space.bin")
        node.restart()


def test_spellings_of_one_name_share_an_entry(origin, node):
    origin.put("a+é", b"x")

    for spelling in ("a+%C3%A9", "a%2B%c3%a9", "%61%2b%C3%A9", "a+%C3%A9?download=true"):
        assert node.get("/m/" + spelling).body == b"x"
    assert len(origin.requests) == 1
    assert "+" not in origin.requests[0].target, "S3 would read it as a space"


def test_no_path_leaves_the_origin(served):
    folder, node = served
    write_file(folder / "sub/inside", b"inside")
    write_file(folder.parent / "secret", b"hidden bytes")
    write_file(folder.parent / "public-not/secret", b"hidden bytes")
    absolute = str(folder.parent / "secret")

    assert node.get("/m/sub/inside").body == b"inside"
    for path in [*ESCAPES, absolute, quote(absolute, safe="")]:
        reply = node.get("/m/" + path)
        assert reply.status in (400, 403, 404), path
        assert b"hidden bytes" not in reply.body


def test_symlinks_work_only_inside_the_root(tmp_path, start_node):
    root = tmp_path / "public"
    write_file(root / "blobs/abc", b"inside")
    write_file(tmp_path / "public-not/secret", b"hidden bytes")
    (root / "snapshot").mkdir()
    inside = {
        "snapshot/relative": "../blobs/abc",
        "absolute": root / "blobs/abc",
        "chained": "snapshot/relative",
    }
    outside = {
        "up": "../public-not/secret",
        "rooted": tmp_path / "public-not/secret",
        "indirect": "up",
        "loop": "loop",
        "dangling": "nothing",
    }
    folders = {"near": "blobs", "far": "../public-not"}
    for name, target in (inside | outside | folders).items():
        (root / name).symlink_to(target)
    (tmp_path / "link-to-root").symlink_to(root)
    node = start_node(tmp_path / "link-to-root")

    for name in [*inside, "near/abc"]:
        assert node.get("/m/" + name).body == b"inside", name
    for name in [*outside, "far/secret"]:
        assert node.get("/m/" + name).status in (403, 404), name


def test_a_file_that_becomes_an_outward_symlink_leaks_nothing(tmp_path, start_node):
    path = write_file(tmp_path / "public/a", content(3 * BLOCK))
    secret = write_file(tmp_path / "secret", content(3 * BLOCK, "secret"))
    node = start_node(path.parent, read_ahead=0, ttl="1h")
    assert node.get("/m/a", span=(0, 10)).status == 206

    path.unlink()
    path.symlink_to(secret)
    reply = node.get("/m/a", span=(2 * BLOCK, 2 * BLOCK + 100))

    assert reply.status >= 400 or reply.body == content(3 * BLOCK)[2 * BLOCK :][:100]


def test_only_regular_files_are_objects(tmp_path, start_node):
    root = write_file(tmp_path / "public/folder/file", b"x").parent.parent
    os.mkfifo(root / "pipe")
    node = start_node(root)

    for path in ("folder", "pipe", "folder/file/below", "n" * 300):
        assert node.get("/m/" + path).status in (400, 403, 404), path


def test_sizes_around_every_boundary(served):
    folder, node = served
    edges = (4 * KIB, 64 * KIB, BLOCK)
    sizes = [0, 1, *(edge + step for edge in edges for step in (-1, 0, 1)), 2 * BLOCK]
    for size in sizes:
        write_file(folder / str(size), content(size, size))

    for state in ("cold", "warm", "restarted"):
        if state == "restarted":
            node.restart()
        for size in sizes:
            reply = node.get(f"/m/{size}")
            assert (reply.status, reply.headers["Content-Length"]) == (200, str(size)), state
            assert reply.body == content(size, size), (state, size)


def test_an_empty_object_whose_origin_answers_416_is_cached(origin, node):
    origin.put("empty", b"")
    first = node.get("/m/empty")
    origin.reset_counts()

    assert (first.status, first.body) == (200, b"")
    assert node.head("/m/empty").headers["Content-Length"] == "0"
    assert node.get("/m/empty", span=(0, 1)).status in (200, 416)
    assert node.restart().get("/m/empty").status == 200
    assert origin.requests == []


def far_spans(size):
    return [(edge - 70 * KIB, edge + 70 * KIB) for edge in (2 * GIB, 4 * GIB)] + [(size - 9, size)]


def test_an_object_over_4_gib(origin, node):
    data = origin.put("huge", Generated(5 * GIB + 3))

    for _ in ("cold", "restarted"):
        origin.reset_counts()
        assert node.head("/m/huge").headers["Content-Length"] == str(len(data))
        for start, stop in [(0, 70 * KIB), *far_spans(len(data))]:
            reply = node.get("/m/huge", span=(start, stop))
            assert reply.headers["Content-Range"] == f"bytes {start}-{stop - 1}/{len(data)}"
            assert reply.body == data[start:stop]
        assert origin.body_bytes <= 8 * BLOCK
        node.settle()
        node.restart()
    assert origin.requests == []


def test_a_sparse_file_over_4_gib(served):
    folder, node = served
    size = 4 * GIB + MIB
    with (folder / "huge").open("wb") as file:
        for start, stop in far_spans(size):
            file.seek(start)
            file.write(content(stop - start, start))
    os.utime(folder / "huge", (1e9, 1e9))

    for start, stop in far_spans(size):
        assert node.get("/m/huge", span=(start, stop)).body == content(stop - start, start)
    with node.client() as client:
        assert client.open("GET", "/m/huge").length == size
    (folder / "huge").unlink()
