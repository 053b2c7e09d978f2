"""/v1/rows and `nearshard rows`."""

import io
import json
import random
import socket

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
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

from support import KIB, MIB, in_parallel, nearshard, wait_until

TABLE = array((1000, 24))
BINARY = {"Content-Type": "application/octet-stream"}
ROWS = "/v1/rows/m/t.safetensors"


def packed(ids):
    return np.array(ids, "<u8").tobytes()


@pytest.fixture
def node(origin, start_node):
    tensors = {"table": TABLE, "bias": array((24,), seed=1), "step": np.array(7)}
    origin.put("t.safetensors", as_safetensors(tensors), {"Cache-Control": "max-age=600"})
    return start_node(origin)


def test_every_way_to_give_ids(node):
    ids = [999, 0, 34, 999]
    text = json.dumps({"ids": ids}, indent=1).encode()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for reply in [
        node.get(f"{ROWS}?tensor=table&ids=999,0,34,999"),
        node.get(f"{ROWS}?ids=999%2C+0,034,999&"),
        node.post(f"{ROWS}?ids=999,0,34,999", b""),
        node.post(ROWS, packed(ids), BINARY),
        node.post(ROWS, packed(ids), form),
        node.post(ROWS, {"ids": ids}),
        node.post(ROWS, text, form),
        node.post(
            ROWS, b"\xef\xbb\xbf" + text, {"Content-Type": "Application/JSON; charset=utf-8"}
        ),
    ]:
        assert_array(reply, TABLE[ids])
        assert reply.headers["Nearshard-Dtype"] == "F32"
        assert reply.headers["Cache-Control"] == "max-age=600"
    assert reply.tier == "ram"
    many = random.Random(1).choices(range(1000), k=20000)
    assert_array(node.post(ROWS, {"ids": many}), TABLE[many])
    for reply in [
        node.get(f"{ROWS}?ids="),
        node.post(ROWS, {"ids": []}),
        node.post(ROWS, b"", BINARY),
    ]:
        assert_array(reply, TABLE[:0])
    head = node.head(f"{ROWS}?ids=1,2")
    assert (head.headers["Content-Length"], head.headers["Nearshard-Shape"]) == ("192", "2,24")


def test_formats_hold_every_dtype_and_rank(node, origin):
    kinds = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
    tensors = {kind: array((300, 20), kind) for kind in kinds} | {
        "flags": array((300, 3), "u1") > 127,
        "flat": array((300,)),
        'a "cube" é': array((300, 2, 3)),
        "hollow": array((300, 0)),
        "edges": np.array([[-0.0, np.inf, -np.inf, 1e-45, 16777216]] * 300, "f4"),
    }
    origin.put("all.safetensors", as_safetensors(tensors))
    for name, values in tensors.items():
        encoded = "".join(f"%{byte:02x}" for byte in name.encode())
        path = f"/v1/rows/m/all.safetensors?tensor={encoded}&format="
        for ids in [[7, 2], list(range(300)), []]:
            expected = values[ids]
            assert_array(node.post(path + "raw", {"ids": ids}), expected)
            for got in [
                np.load(io.BytesIO(node.post(path + "npy", {"ids": ids}).body)),
                safetensors.numpy.load(node.post(path + "safetensors", {"ids": ids}).body)[name],
            ]:
                assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
                assert got.tobytes() == expected.tobytes()
            document = node.post(path + "json", {"ids": ids}).json()
            got = np.array(document["rows"], object).astype(values.dtype).reshape(document["shape"])
            np.testing.assert_array_equal(got, expected, strict=True)
            numbers = expected == expected
            assert got[numbers].tobytes() == expected[numbers].tobytes()


def test_bfloat16(node, origin):
    values = np.linspace(-3, 3, 40).reshape(10, 4).astype(ml_dtypes.bfloat16)
    origin.put("b.safetensors", as_safetensors({"w": values}))
    path = "/v1/rows/m/b.safetensors?ids=9,1&format="
    document = node.get(path + "json").json()
    assert document["dtype"] == "BF16"
    assert np.array_equal(np.array(document["rows"], "f4"), values[[9, 1]].astype("f4"))
    assert_problem(node.get(path + "npy"), 400, "cannot hold BF16")


def test_bad_requests_name_the_cause(node, origin):
    origin.put("two.safetensors", as_safetensors({"a": TABLE, "b": TABLE}))
    for target, status, cause in [
        (f"{ROWS}?ids=1,1000", 400, "id 1000 (ids[1]) is out of range: tensor 'table' has 1000"),
        (f"{ROWS}?ids=-1", 400, "ids[0] is '-1'"),
        (f"{ROWS}?ids=1,,2", 400, "ids[1] is ''"),
        (f"{ROWS}?ids=18446744073709551616", 400, "whole numbers"),
        (f"{ROWS}?ids=%ff", 400, "whole numbers"),
        (ROWS, 400, "ids=3,1,3"),
        (f"{ROWS}?ids=1&ids=2", 400, "given twice"),
        (f"{ROWS}?id=1", 400, "the options are tensor, ids, key"),
        (f"{ROWS}?ids=1&format=csv", 400, "raw, npy, safetensors or json"),
        (f"{ROWS}?ids=0&tensor=step", 400, "a scalar has no rows"),
        (f"{ROWS}?ids=1&tensor=tabel", 404, "no tensor 'tabel'"),
        ("/v1/rows/m/two.safetensors?ids=1", 400, "tensor=NAME, such as 'a' or 'b'"),
        ("/v1/rows/m/t.bin?ids=1", 400, "must end in .safetensors"),
        ("/v1/rows/m/absent.npy?ids=1", 404, ""),
        ("/v1/rows/absent/t.npy?ids=1", 404, "origin"),
        ("/v1/rows/m/../t.npy?ids=1", 400, ""),
    ]:
        assert_problem(node.get(target), status, cause)
    for body, cause in [
        ({"ids": [1, 2.5]}, "ids[1]"),
        ({"ids": ["1"]}, "ids[0]"),
        ({"ids": [2**64 - 1]}, "out of range"),
        ({"ids": 1}, "expected an array"),
        ({"keys": ["a"]}, "has no keys"),
        ({"ids": [1], "table": "table"}, '"table" is unknown'),
        ({}, "no ids"),
        (b"", "the body must be like"),
        (b'{"ids": [1', "where it ends"),
        (packed([1])[:7], "8 each"),
    ]:
        assert_problem(node.post(ROWS, body), 400, cause)
    assert_problem(node.post(f"{ROWS}?ids=1", {"ids": [1]}), 400, "not in both")


def test_limits(origin, start_node):
    origin.put("t.npy", as_npy(array((50, 128))))
    node = start_node(origin, max_ids=3, max_reply_size="1KiB")
    path = "/v1/rows/m/t.npy"
    assert len(node.get(f"{path}?ids=1,2").body) == KIB
    for query in ["ids=1,2,3", "ids=1,2&format=npy", "ids=1&format=json"]:
        assert_problem(node.get(f"{path}?{query}"), 413, "--max-reply-size")
    ids = [1, 2, 3, 4]
    for reply in [
        node.get(f"{path}?ids=1,2,3,4"),
        node.post(path, packed(ids), BINARY),
        node.post(path, {"ids": ids}),
    ]:
        assert_problem(reply, 413, "--max-ids")


def test_json_that_would_not_fit_in_ram_is_refused(origin, start_node):
    origin.put("t.npy", as_npy(array((4, 4096), "u1")))
    node = start_node(origin, ram="16MiB")
    reply = node.post("/v1/rows/m/t.npy?format=json", {"ids": [1] * 1000})
    assert_problem(reply, 503, "--ram")
    assert node.post("/v1/rows/m/t.npy?format=json", {"ids": [1] * 10}).status == 200


def test_an_etag_pins_the_version_across_batches(node, origin):
    etag = node.get(f"{ROWS}?ids=1").headers["ETag"]
    assert node.get(f"{ROWS}?ids=1&format=npy").headers["ETag"] != etag
    assert_array(node.post(ROWS, {"ids": [900]}, {"If-Match": etag}), TABLE[[900]])
    unchanged = node.get(f"{ROWS}?ids=1", {"If-None-Match": etag})
    assert (unchanged.status, unchanged.headers["ETag"]) == (304, etag)
    # Other ids share the ETag, so a POST must never be told that its reply is unchanged.
    assert node.post(ROWS, {"ids": [900]}, {"If-None-Match": etag}).status == 412

    smaller = array((10, 24), seed="new")
    origin.put("t.safetensors", as_safetensors({"table": smaller}))
    assert_array(node.get(f"{ROWS}?ids=1", {"Cache-Control": "no-cache"}), smaller[[1]])
    assert_problem(node.post(ROWS, {"ids": [900]}, {"If-Match": etag}), 412, "ETag")


def test_a_batch_is_of_one_version_when_the_file_changes(origin, start_node):
    old, new = array((20000, 128), seed="old"), array((20000, 128), seed="new")
    origin.put("t.npy", as_npy(old))
    node = start_node(origin, table_fill_percent=0)
    assert_array(node.get("/v1/rows/m/t.npy?ids=0"), old[[0]])
    node.settle()
    origin.put("t.npy", as_npy(new))
    assert_array(node.get("/v1/rows/m/t.npy?ids=0,19999"), new[[0, 19999]])


def test_a_file_that_never_settles_is_an_error(origin, start_node):
    table = origin.put("t.npy", HugeTable(100000, 512))
    origin.hook = lambda _: origin.put("t.npy", table)
    node = start_node(origin)
    assert_problem(node.get("/v1/rows/m/t.npy?ids=99999"), 502, "changed")


@pytest.mark.parametrize(
    "modes",
    [{"ranges": False}, {"ranges": False, "chunked": True}, {"validators": "none"}],
    ids=["no-ranges", "no-length", "no-validator"],
)
def test_plain_origins(start_origin, start_node, modes):
    origin, values = start_origin(**modes), array((12000, 128))
    origin.put("t.npy", as_npy(values))
    node = start_node(origin)
    for ids in [[11999, 0], [6000]]:
        assert_array(node.post("/v1/rows/m/t.npy", {"ids": ids}), values[ids])


def test_rows_that_may_not_be_stored(node, origin):
    for seed in ["first", "second"]:
        values = array((12000, 128), seed=seed)
        origin.put("t.npy", as_npy(values), {"Cache-Control": "no-store"})
        reply = node.get("/v1/rows/m/t.npy?ids=11999,0")
        assert_array(reply, values[[11999, 0]])
        assert reply.headers["Cache-Control"] == "no-store"


def test_the_index_decides_and_only_one_shard_is_opened(node, origin):
    stale = array((1000, 24), seed="stale")
    index = put_sharded(origin, [{"table": stale, "other": stale}, {"table": TABLE}])
    reply = node.get(f"/v1/rows/{index}?tensor=table&ids=5,4")
    assert_array(reply, TABLE[[5, 4]])
    assert not [request for request in origin.requests if "part 00" in request.name]
    direct = node.get("/v1/rows/m/model/part%2001.safetensors?ids=5,4")
    assert direct.headers["ETag"] == reply.headers["ETag"]


def test_quantised_rows(node, origin, tmp_path):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.linspace(-1, 1, 50 * 64, dtype="f4").reshape(50, 64), kind)
    put_gguf(origin, tmp_path, {"token_embd.weight": (blocks, kind)})
    reply = node.get("/v1/rows/m/model.gguf?ids=49,3")
    assert (reply.headers["Nearshard-Dtype"], reply.headers["Nearshard-Shape"]) == ("Q8_0", "2,64")
    assert reply.body == blocks[[49, 3]].tobytes()
    assert_problem(node.get("/v1/rows/m/model.gguf?ids=1&format=json"), 400, "use format=raw")
    printed = nearshard("rows", f"{node.url}/m/model.gguf", "--ids", "3").stdout
    assert printed == f"3\t{blocks[3].tobytes().hex()}\n"


def test_misses_of_a_huge_table_are_fetched_together_and_sparsely(origin, start_node):
    table = origin.put("t.npy", HugeTable(200_000_000, 512))
    node = start_node(origin, disk_size="32MiB")
    assert node.get("/v1/rows/m/t.npy?ids=0").body == table.rows([0])
    node.settle()
    origin.reset_counts()
    ids = random.Random(2).sample(range(200_000_000), 16)
    gate = origin.hold()
    [batch] = in_parallel(lambda _: node.post("/v1/rows/m/t.npy", {"ids": ids + ids}), [0])
    gate.await_arrivals(16)
    gate.open()
    assert batch.result().body == table.rows(ids + ids)
    assert batch.result().tier == "origin"
    node.settle()
    assert origin.body_bytes <= 16 * 128 * KIB

    origin.reset_counts()
    again = node.post("/v1/rows/m/t.npy", {"ids": ids})
    assert (again.body, again.tier, origin.requests) == (table.rows(ids), "ram", [])


def test_a_table_far_larger_than_the_cache(origin, start_node):
    table = origin.put("t.npy", HugeTable(10_000_000, 3000))
    node = start_node(origin, ram="16MiB", disk_size="32MiB")
    for seed, count in enumerate([64, 1000, 64]):
        ids = random.Random(seed).sample(range(10_000_000), count)
        assert node.post("/v1/rows/m/t.npy", {"ids": ids}).body == table.rows(ids)


def test_a_table_that_fits_is_filled_in_the_background(origin, start_node):
    values = array((24000, 128))
    data = origin.put("t.npy", as_npy(values))
    node = start_node(origin)
    for ids in [[1, 9000], [2, 17000], [3, 23000]]:
        assert_array(node.post("/v1/rows/m/t.npy", {"ids": ids}), values[ids])
    wait_until(lambda: origin.body_bytes >= len(data))
    node.settle()
    assert origin.body_bytes <= len(data) + MIB
    origin.stop()
    ids = list(range(0, 24000, 50))
    assert_array(node.post("/v1/rows/m/t.npy", {"ids": ids}), values[ids])


def test_clients_that_leave_during_long_json_work(node):
    body = json.dumps({"ids": [1, 2] * 4000}).encode()
    head = f"POST {ROWS}?format=json HTTP/1.1\r\nHost: n\r\nContent-Length: {len(body)}\r\n\r\n"
    assert_array(node.get(f"{ROWS}?ids=1"), TABLE[[1]])
    for _ in range(4):
        with socket.create_connection(("127.0.0.1", node.port)) as client:
            client.sendall(head.encode() + body)
    assert_array(node.post(ROWS, body), TABLE[[1, 2] * 4000])
    wait_until(lambda: node.metric("ram_bytes", use="replies") == 0)


def test_the_command(node, origin):
    values = np.array([[0.1, -2], [3.5, 1e20]], "f4")
    origin.put("a b+c.safetensors", as_safetensors({"x&y": values, "z": values}))
    lines = "1\t3.5 1e+20\n0\t0.1 -2.0\n"
    host = node.url.removeprefix("http://")
    for url in [
        f"{node.url}/m/a b+c.safetensors",
        f"{node.url}/v1/rows/m/a%20b%2Bc.safetensors",
        f"{host}/v1/tensors/m/a%20b+c.safetensors",
    ]:
        assert nearshard("rows", url, "--tensor", "x&y", "--ids", "1, 0").stdout == lines
    pasted = f"{node.url}/v1/rows/m/a%20b+c.safetensors?tensor=x%26y&ids=1,0"
    assert nearshard("rows", pasted).stdout == lines
    document = json.loads(nearshard("rows", pasted, "--ids", "0", "--json").stdout)
    assert document == {"dtype": "F32", "shape": [1, 2], "rows": [[0.1, -2]]}
    assert "out of range" in nearshard("rows", pasted, "--ids", "2", status=1).stderr
    assert "--ids has 'x'" in nearshard("rows", pasted, "--ids", "1,x", status=2).stderr
    assert "--ids" in nearshard("rows", f"{node.url}/m/t.safetensors", status=2).stderr
    assert "file on a node" in nearshard("rows", "models/a/t.npy", "--ids", "1", status=2).stderr
