"""Look-ups by key, pooling, conversion, and several tables in one request."""

import io
import json
import socket

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from tensor_files import array, as_npy, as_safetensors, assert_array, assert_problem, put_gguf

from support import MIB, in_parallel, nearshard, wait_until
from support.releases import operate
from support.warming import refusal, warm

KINDS = gguf.GGMLQuantizationType
TARGETS = {"F32": np.dtype("f4"), "F16": np.dtype("f2"), "BF16": np.dtype(ml_dtypes.bfloat16)}
WIDE = 2**64 - 1
KEYS = ["007", "7", "-7", str(WIDE), "a b&c", "é", "x" * 700] + [f"k{n}" for n in range(5000)]
VALUES = np.random.default_rng(1).normal(size=(len(KEYS), 100)).astype("f4")
KEYED = "/v1/rows/m/keyed.safetensors"
PLAIN = "/v1/rows/m/plain.npy"


def pack(folder, keys, values):
    np.save(folder / "values.npy", values)
    (folder / "keys.txt").write_text("".join(f"{key}\n" for key in keys))
    table = folder / "packed.safetensors"
    nearshard("pack", folder / "values.npy", "--keys", folder / "keys.txt", "-o", table)
    return table.read_bytes()


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("packed"), KEYS, VALUES)


@pytest.fixture
def origin(origin, packed):
    origin.put("keyed.safetensors", packed)
    origin.put("plain.npy", as_npy(VALUES))
    return origin


def pooled(rows, offsets, mode, weights=None):
    """In F32 and in order, as the docs promise."""
    terms = rows if weights is None else rows * np.array(weights, "f4")[:, None]
    bags = np.zeros((len(offsets), *rows.shape[1:]), "f4")
    for bag, part in zip(bags, np.split(terms, offsets[1:]), strict=True):
        for row in part:
            np.add(bag, row, out=bag)
        np.divide(bag, np.float32(max(len(part), 1) if mode == "mean" else 1), out=bag)
    return bags


def assert_numbers(reply, expected):
    """Bit for bit, but any NaN is as good as another."""
    assert reply.status == 200, reply
    assert reply.headers["Nearshard-Shape"] == ",".join(map(str, expected.shape))
    got = np.frombuffer(reply.body, expected.dtype).reshape(expected.shape)
    is_nan = np.isnan(expected.astype("f4"))
    assert np.array_equal(np.isnan(got.astype("f4")), is_nan)
    assert got[~is_nan].tobytes() == expected[~is_nan].tobytes()


def test_keys_in_every_form_and_missing_ones(node):
    assert_array(node.post(KEYED, {"keys": KEYS[::-1]}), VALUES[::-1])
    assert_array(node.post(KEYED, {"keys": [7, "007", -7, WIDE]}), VALUES[[1, 0, 2, 3]])
    assert_array(node.get(f"{KEYED}?key=a+b%26c&tensor=embeddings&key=7"), VALUES[[4, 1]])
    assert_array(node.post(f"{KEYED}?by=key", np.array([WIDE, 7], "<u8").tobytes()), VALUES[[3, 1]])
    assert_array(node.post(f"{KEYED}?by=key", b"\xff" * 8), VALUES[[3]])
    assert_array(node.post(KEYED, {"keys": []}), VALUES[:0])
    found = node.get(f"{KEYED}?key=7")
    assert (found.tier, found.headers["Nearshard-Missing"]) == ("ram", "0")

    body = {"keys": ["07", "7", "", "k1", "x" * 699 + "y", "x" * 2000]}
    expected = np.zeros((6, 100), "f4")
    expected[[1, 3]] = VALUES[[1, 8]]
    assert_problem(node.post(KEYED, body), 404, "no key '07' (keys[0]; 4 of 6")
    path = f"{KEYED}?missing=zero&format="
    reply = node.post(path + "raw", body)
    assert_array(reply, expected)
    assert reply.headers["Nearshard-Missing"] == "4"
    assert np.array_equal(np.load(io.BytesIO(node.post(path + "npy", body).body)), expected)
    for got in [
        safetensors.numpy.load(node.post(path + "safetensors", body).body),
        node.post(path + "json", body).json(),
    ]:
        assert list(got["missing"]) == [0, 2, 4, 5]
        assert np.array_equal(np.array(got.get("rows", got.get("embeddings")), "f4"), expected)
    assert_array(node.post(path + "raw&pool=mean", body), pooled(expected, [0], "mean"))
    assert node.metric("keys_total", result="missing") == 24


def test_pooling_across_waves(node):
    random = np.random.default_rng(2)
    for count, offsets in [(5, [0, 0, 2, 2, 5]), (0, [0, 0]), (25000, [0, 3, 10485, 24000])]:
        ids, weights = random.integers(len(KEYS), size=count), random.normal(size=count)
        keys, rows = [KEYS[i] for i in ids], VALUES[ids]
        for gone in range(1, count, 97):
            keys[gone], rows[gone] = "gone", 0
        body = {"keys": keys, "missing": "zero"}
        assert_array(node.post(f"{KEYED}?dtype=F16", body), rows.astype("f2"))
        body["offsets"] = offsets
        assert_array(node.post(f"{KEYED}?pool=mean", body), pooled(rows, offsets, "mean"))
        body = {"ids": ids.tolist(), "offsets": offsets, "weights": weights.tolist()}
        expected = pooled(VALUES[ids], offsets, "sum", weights)
        assert_array(node.post(f"{PLAIN}?pool=sum", body), expected)
        assert_array(node.post(f"{PLAIN}?pool=sum&dtype=F16", body), expected.astype("f2"))
    reply = node.get(f"{PLAIN}?ids=3,1,2&pool=sum&offsets=0,2&weights=0.5,-2,1e1")
    assert_array(reply, pooled(VALUES[[3, 1, 2]], [0, 2], "sum", [0.5, -2, 10]))

    forms = ["", "&dtype=F16", "&dtype=BF16", "&pool=sum", "&pool=mean", "&dtype=F32"]
    etags = [node.get(f"{PLAIN}?ids=1{form}").headers["ETag"] for form in forms]
    assert (len(set(etags)), etags[-1]) == (5, etags[0])

    body = json.dumps({"ids": [1, 2] * 20000}).encode()
    head = f"POST {PLAIN}?pool=sum HTTP/1.1\r\nHost: n\r\nContent-Length: {len(body)}\r\n\r\n"
    for _ in range(4):
        with socket.create_connection(("127.0.0.1", node.port)) as leaver:
            leaver.sendall(head.encode() + body)
    assert node.post(f"{PLAIN}?pool=sum", body).status == 200
    wait_until(lambda: node.metric("ram_bytes", use="replies") == 0)


def as_float8(name, bits):
    header = {"t": {"dtype": name, "shape": bits.shape, "data_offsets": [0, bits.size]}}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bits.tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_conversion_equals_the_libraries(node, origin, tmp_path):
    halves = np.arange(65536, dtype="u2").reshape(-1, 128)
    plain = {
        "f32": array((500, 131)),
        "f16": halves.view("f2"),
        "bf16": halves.view(ml_dtypes.bfloat16),
    }
    origin.put("plain.safetensors", as_safetensors(plain))
    cases = {f"plain.safetensors?tensor={name}": v.astype("f4") for name, v in plain.items()}
    bits = np.arange(256 * 13).astype("u1").reshape(-1, 13)
    for name in ["E4M3", "E5M2", "E4M3FNUZ", "E5M2FNUZ", "E8M0"]:
        kind = {"E4M3": "e4m3fn", "E8M0": "e8m0fnu"}.get(name, name.lower())
        origin.put(f"{name}.safetensors", as_float8(f"F8_{name}", bits))
        decoded = bits.view(getattr(ml_dtypes, f"float8_{kind}")).astype("f4")
        cases[f"{name}.safetensors?tensor=t"] = decoded
    quantised = {}
    for kind in [KINDS.Q8_0, KINDS.Q4_0, KINDS.Q4_K, KINDS.Q6_K]:
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = array((200, 1280 // elements * size), "u1")
        quantised[kind.name] = (blocks, kind)
        cases[f"model.gguf?tensor={kind.name}"] = gguf.dequantize(blocks, kind)
    put_gguf(origin, tmp_path, quantised)

    for table, values in cases.items():
        ids = list(range(len(values)))[::-1]
        for name, dtype in TARGETS.items():
            reply = node.post(f"/v1/rows/m/{table}&dtype={name}", {"ids": ids})
            assert_numbers(reply, values[ids].astype(dtype))
            assert reply.headers["Nearshard-Dtype"] == name
            whole = node.get(f"/v1/tensors/m/{table}&dtype={name}")
            assert_numbers(whole, values.astype(dtype))
        part = node.get(f"/v1/tensors/m/{table}&dtype={name}", {"Range": "bytes=1027-5000"})
        assert (part.status, part.body) == (206, whole.body[1027:5001])
        reply = node.get(f"/v1/rows/m/{table}&ids=9,7,8&pool=mean")
        assert_numbers(reply, pooled(values[[9, 7, 8]], [0], "mean"))

    # Its blocks straddle the cache's.
    blocks = array((5 * MIB // 34, 34), "u1")
    put_gguf(origin, tmp_path, {"long": (blocks, KINDS.Q8_0)})
    reply = node.get("/v1/tensors/m/model.gguf?dtype=F32", {"Cache-Control": "no-cache"})
    assert_numbers(reply, gguf.dequantize(blocks, KINDS.Q8_0))
    doubles = np.array([[1 + 2**-11 + 2**-40, 1e300, 0.1]])
    origin.put("doubles.npy", as_npy(doubles))
    assert_array(node.get("/v1/rows/m/doubles.npy?ids=0&dtype=F16"), doubles.astype("f2"))


def lookup(name, **fields):
    return {"name": name, "path": "plain.npy", "ids": [1]} | fields


def test_bad_look_ups_name_the_cause(origin, start_node, packed):
    origin.put("whole.npy", as_npy(array((3, 3), "i4")))
    buckets = safetensors.numpy.load(packed)["nearshard.keys.buckets"].nbytes
    origin.put("bad.safetensors", packed[:-buckets] + bytes(buckets))
    node = start_node(origin, max_ids=50, max_reply_size="16KiB")
    for target, cause in [
        (f"{KEYED}?ids=1", "packed with keys"),
        (f"{KEYED}?key=7&ids=1", "not both"),
        (f"{KEYED}?key=7&missing=skip", "error or zero"),
        (f"{KEYED}?key=7&by=name", "use by=key"),
        (f"{KEYED}?key=7&tensor=nearshard.keys.text", "name rows of tensor 'embeddings'"),
        (f"{PLAIN}?key=7", "nearshard pack"),
        (f"{PLAIN}?ids=7&by=key", "do not go with by=key"),
        (f"{PLAIN}?ids=1&dtype=I8", "use F32, F16 or BF16"),
        (f"{PLAIN}?ids=1&dtype=BF16&format=npy", "cannot hold BF16"),
        (f"{PLAIN}?ids=1&pool=max", "sum or mean"),
        (f"{PLAIN}?ids=1&offsets=0", "offsets need pool"),
        (f"{PLAIN}?ids=1&pool=sum&offsets=1", "begin with 0"),
        (f"{PLAIN}?ids=1&pool=sum&offsets=0,2", "offsets[1] is 2"),
        (f"{PLAIN}?ids=1&pool=sum&offsets=0,1,0", "offsets[2] is 0"),
        (f"{PLAIN}?ids=1&pool=sum&weights=1,2", "2 weights for 1"),
        (f"{PLAIN}?ids=1&pool=sum&weights=nan", "finite"),
        (f"{PLAIN}?ids=1&pool=mean&weights=1", "need pool=sum"),
        ("/v1/rows/m/whole.npy?ids=1&pool=sum", "I32 cannot be converted"),
        ("/v1/tensors/m/whole.npy?dtype=F32", "I32 cannot be converted"),
        ("/v1/rows/m", "name one file"),
    ]:
        assert_problem(node.get(target), 400, cause)
    assert_problem(node.post(KEYED, np.array([7], "<u8").tobytes()), 400, "by=key")
    assert_problem(node.post(KEYED, {"keys": [7.0]}), 400, "keys[0]: expected a string")
    assert_problem(node.post(f"{KEYED}?pool=sum", {"keys": [], "pool": "sum"}), 400, "not in both")
    assert_problem(node.post(KEYED, {"lookups": []}), 400, "names no file")
    assert_problem(node.get("/v1/rows/m/bad.safetensors?missing=zero&key=7"), 422, "damaged")
    zeros = lookup("a", ids=None, keys=[], missing="zero")
    for lookups, status, cause in [
        ([], 400, "no look-ups"),
        ([lookup("")], 400, '"name"'),
        ([lookup("a", path=None)], 400, '"path"'),
        ([lookup("a", path="../plain.npy")], 400, '".."'),
        ([lookup("a"), lookup("a")], 400, "lookups[1]: the reply would have two tensors"),
        ([zeros, lookup("a.missing")], 400, "two tensors named 'a.missing'"),
        ([lookup("a"), lookup("b", path="absent.npy")], 404, "look-up 'b'"),
        ([lookup(name, ids=[1] * 26) for name in "ab"], 413, "--max-ids"),
        ([lookup(name, ids=[1] * 25) for name in "ab"], 413, "--max-reply-size"),
        ([lookup(name, ids=[1] * 25, pool="sum") for name in "ab"], 413, "rows to pool"),
        ([lookup(str(n), ids=[]) for n in range(257)], 413, "256 look-ups"),
    ]:
        assert_problem(node.post("/v1/rows/m", {"lookups": lookups}), status, cause)


def test_tables_of_one_request_are_fetched_together(node, origin):
    for name in "abc":
        origin.put(f"{name}.npy", as_npy(array((9, 3), seed=name)))
    gate = origin.hold()
    body = {"lookups": [lookup(name, path=f"{name}.npy") for name in "abc"]}
    [call] = in_parallel(lambda _: node.post("/v1/rows/m", body), [0])
    gate.await_arrivals(3)
    gate.open()
    got = safetensors.numpy.load(call.result().body)
    assert all(got[name].tobytes() == array((9, 3), seed=name)[1].tobytes() for name in "abc")


def test_index_and_rows_are_of_one_version(origin, start_node, tmp_path):
    node = start_node(origin, table_fill_percent=0)
    assert_array(node.get(f"{KEYED}?key=7"), VALUES[[1]])
    node.settle()
    origin.put("keyed.safetensors", pack(tmp_path, KEYS[::-1], -VALUES[::-1]))
    assert_array(node.get(f"{KEYED}?key=7&key=k3000"), -VALUES[[1, 3007]])


def test_tables_of_one_release_across_a_cluster(origin, make_cluster, etcd, tmp_path):
    nodes = make_cluster(origin, etcd=etcd).start()
    etags = set()
    body = {
        "lookups": [
            lookup("item", ids=[5], dtype="F16"),
            lookup("user", path="keyed.safetensors", ids=None, keys=[7, "?"], missing="zero"),
            lookup("seen", path="keyed.safetensors", ids=None, keys=KEYS, pool="mean"),
        ]
    }
    for release, values in [("v1", VALUES), ("v2", -VALUES)]:
        origin.put(f"{release}/keyed.safetensors", pack(tmp_path, KEYS, values))
        origin.put(f"{release}/plain.npy", as_npy(values))
        files = [f"m/{release}/{name}" for name in ("keyed.safetensors", "plain.npy")]
        warm(nodes[0], *files, "--release", release, "--copies", "1")
        operate(nodes[0], "alias", "prod", release)
        for node in nodes:
            reply = node.post("/v1/rows/releases/prod", body)
            assert reply.headers["Nearshard-Release"] == release
            assert reply.headers["Nearshard-Missing"] == "1"
            got = safetensors.numpy.load(reply.body)
            assert np.array_equal(got["item"], values[[5]].astype("f2"))
            assert np.array_equal(got["user"], [values[1], np.zeros(100)])
            assert np.array_equal(got["seen"], pooled(values, [0], "mean"))
            assert list(got["user.missing"]) == [1]
            etags.add(reply.headers["ETag"])
    assert len(etags) == 2
    pinned = {"If-Match": reply.headers["ETag"]}
    assert node.post("/v1/rows/releases/v2/", body, pinned).status == 200
    assert_problem(node.post("/v1/rows/releases/v1", body, pinned), 412, "ETag")


def test_warming_by_key_brings_the_index_too(origin, start_node):
    node = start_node(origin, table_fill_percent=0)
    keys = [KEYS[6], "k4000", "gone"]
    done = warm(node, "m/keyed.safetensors", "--keys-file", "-", input="\r\n".join(keys))
    assert "lacks 1 of the 3 keys" in done.stderr
    assert "none of these keys" in refusal(node, "m/keyed.safetensors", "--keys", "gone")
    assert "use --keys" in refusal(node, "m/keyed.safetensors", "--ids", "1")
    origin.stop()
    assert_array(node.restart().post(KEYED, {"keys": keys[:2]}), VALUES[[6, 4007]])


def test_the_command(node, origin, tmp_path):
    origin.put("t.safetensors", pack(tmp_path, ["a b", "7", "c,d"], np.eye(3, dtype="f4") / 10))

    def rows(*words, query="", **options):
        return nearshard("rows", f"{node.url}/m/t.safetensors{query}", *words, **options)

    both = "7\t0.0 0.1 0.0\na b\t0.1 0.0 0.0\n"
    assert rows("--keys", "7, a b").stdout == both
    assert rows(query="?key=%37&key=a+b").stdout == both
    assert rows("--keys-file", "-", input="\ufeff7\r\n\r\na b").stdout == both
    assert rows("--key", "c,d", "--dtype", "F16").stdout.startswith("c,d\t0.0 0.0 0.0999755")
    bags = rows("--keys", "7,7,a b", "--pool", "sum", "--offsets", "0,2", "--weights", "1,4,-1")
    assert bags.stdout == "0\t0.0 0.5 0.0\n1\t-0.1 0.0 0.0\n"
    assert "no key 'x'" in rows("--keys", "x", status=1).stderr
    assert "zeros: 1" in rows("--keys", "x", "--missing", "zero").stderr
    assert "only one of" in rows("--keys", "7", "--ids", "7", status=2).stderr
