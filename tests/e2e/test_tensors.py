"""/v1/tensors and `nearshard inspect`."""

import http.client
import json
import socket

import gguf
import numpy as np
import pytest
from tensor_files import (
    HugeTable,
    array,
    as_npy,
    as_safetensors,
    assert_array,
    assert_problem,
    put_gguf,
    put_sharded,
)

from support import KIB, MIB, in_parallel, nearshard, wait_until, write_file

TENSORS = {
    "cube": array((7, 10, 6), "f2"),
    "empty": array((3, 0)),
    "scalar": np.array(2.5),
    "vector": array((9,), "i8"),
}
FILE = "/v1/tensors/m/t.safetensors"
Q8_0 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture
def node(origin, start_node):
    origin.put("t.safetensors", as_safetensors(TENSORS, {"note": 'a "b"\n\x1b[2J'}))
    return start_node(origin)


def assert_listed(origin, listing, tensors, folder=""):
    assert sorted(entry["name"] for entry in listing["tensors"]) == sorted(tensors)
    for entry in listing["tensors"]:
        values, data = tensors[entry["name"]], origin.objects[folder + entry["file"]].data
        assert entry["shape"] == list(values.shape)
        assert data[entry["offset"] :][: entry["size"]] == values.tobytes()


def test_listing(node, origin):
    reply = node.get(FILE)
    assert_listed(origin, reply.json(), TENSORS)
    assert {entry["dtype"] for entry in reply.json()["tensors"]} == {"F16", "F32", "F64", "I64"}
    assert reply.json()["metadata"] == {"note": 'a "b"\n\x1b[2J'}
    assert node.head(FILE).headers["Content-Length"] == str(len(reply.body))
    assert node.get(FILE, {"If-None-Match": reply.headers["ETag"]}).status == 304
    origin.put("none.safetensors", as_safetensors({}))
    assert node.get("/v1/tensors/m/none.safetensors").json() == {"tensors": [], "metadata": {}}


def test_npy_versions_from_a_directory(start_node, tmp_path):
    values = array((5, 4), "u2")
    for version in [1, 2, 3]:
        write_file(tmp_path / f"files/v{version}.npy", as_npy(values, version=(version, 0)))
    node = start_node(tmp_path / "files")
    for version in [1, 2, 3]:
        path = f"/v1/tensors/m/v{version}.npy"
        assert node.get(path).json()["tensors"][0]["name"] == f"v{version}"
        assert_array(node.get(f"{path}?dim=1&start=1"), values[:, 1:])


def test_slices_equal_numpys(node):
    for name, values in TENSORS.items():
        path = f"{FILE}?tensor={name}"
        assert_array(node.get(path), values)
        for dim in range(-values.ndim, values.ndim):
            for part, expected in enumerate(np.array_split(values, 4, dim)):
                assert_array(node.get(f"{path}&dim={dim}&part={part}&parts=4"), expected)
    cube = TENSORS["cube"]
    assert_array(node.get(f"{FILE}?tensor=cube&start=2&stop=5"), cube[2:5])
    assert_array(node.get(f"{FILE}?tensor=cube&dim=2&stop=1"), cube[:, :, :1])
    assert_array(node.get(f"{FILE}?tensor=cube&dim=1&start=10"), cube[:, 10:])
    assert node.head(f"{FILE}?tensor=cube&dim=2&stop=1").headers["Content-Length"] == "140"


def test_bad_slices_name_the_cause(node):
    for query, cause in [
        ("dim=3", "dimensions are 0 to 2"),
        ("stop=8", "at most 7"),
        ("start=3&stop=2", "in order"),
        ("start=-1", "whole number from 0"),
        ("dim=", "whole number"),
        ("part=1", "go together"),
        ("part=2&parts=2", "less than parts"),
        ("part=0&parts=0", "less than parts"),
        ("part=0&parts=2&stop=1", "not both"),
        ("axis=1", "the options are tensor, dtype, dim"),
    ]:
        assert_problem(node.get(f"{FILE}?tensor=cube&{query}"), 400, cause)
    assert_problem(node.get(f"{FILE}?tensor=scalar&dim=0"), 400, "scalar")
    assert_problem(node.get(f"{FILE}?tensor=absent"), 404, "no tensor 'absent'")


@pytest.mark.parametrize(
    ("shape", "start", "stop"),
    [
        ((9000, 1001), 0, 1001),
        ((9000, 1001), 3, 500),
        ((40, 300_001), 7, 90),
        ((4, 3 * MIB), 5, 2 * MIB),
    ],
    ids=["contiguous", "dense", "sparse", "long-runs"],
)
def test_large_slices_and_ranges_of_them(node, origin, shape, start, stop):
    values = array(shape, "u1")
    origin.put("big.npy", as_npy(values))
    path = f"/v1/tensors/m/big.npy?dim=1&start={start}&stop={stop}"
    expected = values[:, start:stop].tobytes()
    size = len(expected)
    for first, last in [(size // 3, size - 5), (1, 2), (size - 1, size)]:
        reply = node.get(path, span=(first, last))
        assert reply.status == 206
        assert reply.headers["Content-Range"] == f"bytes {first}-{last - 1}/{size}"
        assert reply.body == expected[first:last]
    assert_array(node.get(path), values[:, start:stop])


def test_ranges_and_preconditions(node):
    path, expected = f"{FILE}?tensor=cube&dim=1&stop=2", TENSORS["cube"][:, :2].tobytes()
    etag = node.head(path).headers["ETag"]
    assert node.get(path, {"Range": "bytes=-5", "If-Range": etag}).body == expected[-5:]
    assert node.get(path, {"Range": "bytes=-5", "If-Range": '"other"'}).body == expected
    assert node.get(path, {"Range": "bytes=0-1,5-6"}).body == expected
    past = node.get(path, {"Range": "bytes=168-"})
    assert_problem(past, 416, "168 bytes")
    assert past.headers["Content-Range"] == "bytes */168"
    assert node.get(path, {"If-Match": '"other"'}).status == 412
    file_etag = node.head("/m/t.safetensors").headers["ETag"]
    pinned = node.get(path, {"Nearshard-If-File-Match": file_etag})
    assert (pinned.body, pinned.headers["Nearshard-File-ETag"]) == (expected, file_etag)
    assert node.get(path, {"Nearshard-If-File-Match": '"other"'}).status == 412


def test_a_sparse_slice_does_not_fetch_its_gaps(node, origin):
    table = origin.put("wide.npy", HugeTable(100, 64 * MIB))
    node.get("/v1/tensors/m/wide.npy")
    node.settle()
    origin.reset_counts()
    reply = node.get("/v1/tensors/m/wide.npy?dim=1&start=5000000&stop=5000100")
    assert reply.body == table.rows(range(100), 5000000, 5000100)
    assert origin.body_bytes <= 100 * 128 * KIB


def test_a_slice_larger_than_the_cache_streams(origin, start_node):
    table = origin.put("t.npy", HugeTable(12000, 8192))
    node = start_node(origin, ram="16MiB", disk="none")
    reply = node.get("/v1/tensors/m/t.npy?dim=1&part=1&parts=2")
    assert reply.body == table.rows(range(12000), 4096)


def test_many_slices_at_once_share_a_small_ram_tier(origin, start_node):
    table = origin.put("t.npy", HugeTable(32, MIB))
    node = start_node(origin, ram="16MiB")
    stops = [MIB - 1, MIB // 4, MIB // 4] * 6
    replies = in_parallel(lambda stop: node.get(f"/v1/tensors/m/t.npy?dim=1&stop={stop}"), stops)
    expected = {stop: table.rows(range(32), 0, stop) for stop in set(stops)}
    for stop, reply in zip(stops, replies, strict=True):
        assert reply.result().body == expected[stop]


def test_a_change_in_mid_slice_aborts_the_reply(origin, start_node):
    origin.put("t.npy", HugeTable(8192, 8192))
    node = start_node(origin, read_ahead=0)
    with node.client() as client:
        response = client.open("GET", "/v1/tensors/m/t.npy?dim=1&start=1")
        assert response.status == 200
        origin.put("t.npy", HugeTable(8192, 8192))
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            response.read()


def test_a_sharded_model_is_opened_in_parallel_within_a_bound(node, origin):
    shards = [{f"layer.{i}": array((3, 4), seed=i), "shared": array((i + 1,))} for i in range(24)]
    tensors = {name: values for shard in shards for name, values in shard.items()}
    path = "/v1/tensors/" + put_sharded(origin, shards)
    gate = origin.hold(lambda exchange: "part" in exchange.name)
    [listing] = in_parallel(node.get, [path])
    gate.await_arrivals(16)
    assert node.get(FILE).status == 200
    assert len({request.name for request in origin.requests if "part" in request.name}) == 16
    gate.open()
    assert_listed(origin, listing.result().json(), tensors, "model/")
    assert listing.result().json()["metadata"] == {"total_size": 1}
    assert_array(node.get(f"{path}?tensor=layer.9&dim=1&start=2"), tensors["layer.9"][:, 2:])

    fresh = {"Cache-Control": "no-cache"}
    origin.put("model/part 05.safetensors", as_safetensors(shards[5]))
    assert node.get(path, fresh).headers["ETag"] != listing.result().headers["ETag"]
    origin.put("model/part 05.safetensors", as_safetensors(shards[6]))
    for query in ["", "?tensor=layer.5"]:
        assert_problem(node.get(path + query, fresh), 422, "part 05.safetensors, which lacks it")
    origin.delete("model/part 05.safetensors")
    assert_problem(node.get(path, fresh), 404, "shard part 05.safetensors")
    assert_array(node.get(f"{path}?tensor=layer.6"), tensors["layer.6"])


def every_ggml_type():
    """Q8_1 is left out: the Python library still has its size from before ggml shrank it."""
    return {
        kind.name: (array((3, 256 // elements * size), "u1", kind.name), kind)
        for kind, (elements, size) in gguf.GGML_QUANT_SIZES.items()
        if kind.name != "Q8_1"
    }


@pytest.mark.parametrize(
    "options", [{}, {"split_max_tensors": 12, "small_first_shard": True}], ids=["one", "split"]
)
def test_gguf_equals_the_librarys_reading(node, origin, tmp_path, options):
    files = put_gguf(origin, tmp_path, every_ggml_type(), **options)
    path = f"/v1/tensors/m/{files[0].name}"
    expected = []
    for file in files:
        for tensor in gguf.GGUFReader(file).tensors:
            assert node.get(f"{path}?tensor={tensor.name}").body == tensor.data.tobytes()
            expected.append(
                {
                    "name": tensor.name,
                    "dtype": tensor.tensor_type.name,
                    "shape": tensor.shape[::-1].tolist(),
                    "file": file.name,
                    "offset": tensor.data_offset,
                    "size": tensor.n_bytes,
                }
            )
    assert node.get(path).json()["tensors"] == expected
    assert_problem(node.get(f"{path}?tensor=absent"), 404, "no tensor")


def test_gguf_metadata_and_blocks(node, origin, tmp_path):
    def describe(writer):
        writer.add_custom_alignment(128)
        writer.add_token_list([f"token {i}" for i in range(100_000)])
        writer.add_float32("epsilon", 1e-5)
        writer.add_int8("negative", -128)
        writer.add_uint64("large", 2**64 - 1)
        writer.add_bool("flag", True)
        writer.add_array("nested", [[1, 2], [3]])

    blocks = array((6, 4 * 34), "u1")
    put_gguf(origin, tmp_path, {"w": (blocks, Q8_0)}, describe)
    path = "/v1/tensors/m/model.gguf"
    assert node.get(path).json()["metadata"] == {
        "general.architecture": "llama",
        "general.alignment": 128,
        "tokenizer.ggml.tokens": {"array_length": 100_000},
        "epsilon": 1e-5,
        "negative": -128,
        "large": 2**64 - 1,
        "flag": True,
        "nested": [[1, 2], [3]],
    }
    half = node.get(f"{path}?tensor=w&dim=1&part=1&parts=2")
    assert (half.body, half.headers["Nearshard-Shape"]) == (blocks[:, 68:].tobytes(), "6,64")
    assert_problem(node.get(f"{path}?tensor=w&dim=1&stop=48"), 400, "split a quantisation block")
    assert "[6,128]" in nearshard("inspect", node.url + path).stdout


def test_damaged_files_are_422_and_still_download(node, origin, tmp_path):
    good, values = as_safetensors(TENSORS), array((4, 3))
    [model] = put_gguf(origin, tmp_path, {"w": (values, None)})
    model = model.read_bytes()
    cases = [
        (".safetensors", b"", "has only 0"),
        (".safetensors", good[:-1], "cut short"),
        (".safetensors", good.replace(b"F16", b"F17"), "tensor 'cube': unknown dtype 'F17'"),
        (".safetensors", b"\xff" * 8 + good[8:], "the header claims"),
        (".safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (".safetensors.index.json", b'{"weight_map": {"w": "../t.safetensors"}}', "plain path"),
        (".safetensors.index.json", b"<!DOCTYPE html>", "web page"),
        (".npy", as_npy(values)[:-1], "cut short"),
        (".npy", as_npy(np.asfortranarray(values)), "ascontiguousarray"),
        (".npy", as_npy(values.astype(">f4")), "big-endian"),
        (".npy", as_npy(np.array([{}])), "pickled"),
        (".npy", as_npy(np.zeros(2, "i4,f4")), "structured"),
        (".gguf", model[:60], "cut short"),
        (".gguf", model[:-20], "cut short"),
        (".gguf", b"GGUF\0\0\0\3" + model[8:], "big-endian"),
        (".gguf", b"GGUF\1\0\0\0" + model[8:], "version 1"),
    ]
    for number, (ending, data, cause) in enumerate(cases):
        name = f"{number}{ending}"
        origin.put(name, data)
        assert_problem(node.get(f"/v1/tensors/m/{name}"), 422, cause)
        assert_problem(node.get(f"/v1/rows/m/{name}?ids=0"), 422, name)
        assert node.get(f"/m/{name}").body == data
    assert node.metric("tensor_headers_total", result="damaged") == len(cases)
    origin.put("0.safetensors", good)
    assert node.get("/v1/tensors/m/0.safetensors", {"Cache-Control": "no-cache"}).status == 200


def put_long_header(origin):
    """The header goes on beyond what a look-up brings."""
    tensors = {f"{i}.{'x' * 900}": np.array([i]) for i in range(6000)} | {"w": array((2, 2))}
    origin.put("long.safetensors", as_safetensors(tensors))
    return tensors


def test_a_header_is_parsed_once_and_outlives_the_client_that_began(node, origin):
    tensors, path = put_long_header(origin), "/v1/tensors/m/long.safetensors"
    gate = origin.hold(lambda exchange: exchange.start > 0)
    with socket.create_connection(("127.0.0.1", node.port)) as first:
        first.sendall(f"GET {path} HTTP/1.1\r\nHost: n\r\n\r\n".encode())
        gate.await_arrivals()
        others = in_parallel(node.get, [f"{path}?tensor=w"] * 8)
        wait_until(lambda: node.metric("lookups_total") >= 9)
        connections = node.metric("connections")
    wait_until(lambda: node.metric("connections") < connections)
    gate.open()
    for other in others:
        assert_array(other.result(), tensors["w"])
    assert len(node.get(path).json()["tensors"]) == len(tensors)
    assert node.metric("tensor_headers_total") == 1


def test_a_failure_to_read_a_header_is_not_kept(origin, start_node):
    tensors, path = put_long_header(origin), "/v1/tensors/m/long.safetensors?tensor=w"
    node = start_node(origin, origin_retries=0)
    origin.hook = lambda exchange: exchange.start > 0 and exchange.respond(500)
    assert [reply.result().status for reply in in_parallel(node.get, [path] * 4)] == [502] * 4
    node.settle()  # The header's other block may still be failing.
    origin.hook = None
    assert_array(node.get(path), tensors["w"])


def test_inspect(node):
    lines = nearshard("inspect", f"{node.url}/m/t.safetensors").stdout.splitlines()
    assert lines[0].split() == ["NAME", "DTYPE", "SHAPE", "BYTES", "FILE"]
    assert "cube    F16    [7,10,6]    840  t.safetensors" in lines
    assert lines[5:] == ["4 tensors, 920 bytes", "", "Metadata:", '  note = a "b"\\x0a\\x1b[2J']
    assert (
        json.loads(nearshard("inspect", node.url + FILE, "--json").stdout) == node.get(FILE).json()
    )
    assert "must end in" in nearshard("inspect", f"{node.url}/m/t.bin", status=1).stderr
    assert "file on a node" in nearshard("inspect", node.url, status=2).stderr
