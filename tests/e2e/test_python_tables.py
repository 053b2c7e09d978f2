"""nearshard.Table, Tables and pack(), and through them the library's row client and packer."""

import http.server
import pickle
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save

from support import MIB, PATIENCE, SANITIZED, in_parallel, reserve_port, write_file
from support.loading import IN_PROCESS, import_package, package_environment, rerun_with_sanitizer
from support.releases import operate

VECTORS = np.random.default_rng(1).standard_normal((300, 12), np.float32)
KEYS = ["007", "7", "-3", str(2**64 - 1), 'é "q" \\ &+%', "nul\0", "k" * 200]
KEYS += [f"user-{n}" for n in range(len(KEYS), len(VECTORS))]


@pytest.fixture(scope="module")
def ns():
    return import_package()


@pytest.fixture
def root(ns, tmp_path):
    write_file(tmp_path / "root/plain.safetensors", save({"a": VECTORS, "b": VECTORS[:0]}))
    ns.pack((KEYS, VECTORS), tmp_path / "root/keyed é.safetensors")
    return tmp_path / "root"


def assert_same(rows, expected):
    np.testing.assert_array_equal(rows, expected, strict=True)


def assert_close(rows, expected):
    np.testing.assert_allclose(rows, expected, rtol=0, atol=1e-5, strict=True)


class Scripted(http.server.BaseHTTPRequestHandler):
    """Stands in for a node. Each request takes the next of its server's replies."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.asked_at.append(time.monotonic())
        status, headers, body = self.server.replies.pop(0)
        time.sleep(self.server.delay)
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection = "Content-Length" in headers

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
    server.replies, server.asked_at, server.delay = [], [], 0
    server.url = f"http://127.0.0.1:{server.server_port}/m/plain.safetensors"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def reply(dtype="F32", shape="2,12", body=VECTORS[:2].tobytes(), **more):  # noqa: B008
    return 200, {"Nearshard-Dtype": dtype, "Nearshard-Shape": shape, **more}, body


class TestUnderSanitizer:
    __test__ = not IN_PROCESS

    @pytest.mark.timeout(600)
    def test_the_package(self, tmp_path):
        rerun_with_sanitizer(__file__, tmp_path)


class TestLookups:
    __test__ = IN_PROCESS

    def test_positions_index_as_in_numpy_over_one_connection(self, ns, root, start_node):
        node = start_node(root)
        before = node.metric("connections_accepted_total")
        with ns.Table(f"{node}/v1/rows/m/plain.safetensors?tensor=a") as table:
            cube = np.arange(24, dtype=">i2").reshape(2, 3, 4).T
            slices = [slice(5, 9), slice(-3, None), slice(290, 999), slice(None, None, -7)]
            for ids in [3, np.uint8(9), [3, 1, 3], [], range(4), cube, slice(4, 4), *slices]:
                assert_same(table[ids], VECTORS[ids])
            assert (table.shape, table.dtype, len(table)) == ((300, 12), "F32", 300)
            rows = table.rows([1, 2], dtype=np.float16)
            assert_same(table.rows(5, dtype="BF16"), VECTORS[5].astype(ml_dtypes.bfloat16))
            for ids in [300, [0, -1]]:
                with pytest.raises(IndexError, match=r"out of range|negative"):
                    table[ids]
            for ids in [1.0, [True], (1, 2), "a", 2**64, [[1, 2], [3]], np.ma.array([1], mask=[1])]:
                with pytest.raises(ns.InvalidError):
                    table[ids]
        assert node.metric("connections_accepted_total") - before <= 2  # One is this question's.
        assert_same(rows, VECTORS[1:3].astype(np.float16))
        assert rows.flags.writeable and not rows.flags.owndata
        with pytest.raises(ns.InvalidError, match="closed"):
            table[0]

        assert len(ns.Table(f"{node}/m/plain.safetensors", "b")) == 0
        with pytest.raises(ns.InvalidError, match="several tensors"):
            ns.Table(f"{node}/m/plain.safetensors")[0]
        with pytest.raises(FileNotFoundError):
            ns.Table(f"{node}/m/absent.npy")[0]
        with pytest.raises(ns.InvalidError, match="not a file"):
            ns.Table(f"{node}/m")[0]

    def test_keys_missing_keys_and_pooling(self, ns, root, start_node):
        table = ns.Table(f"{start_node(root)}/m/keyed é.safetensors")
        assert_same(table.lookup(KEYS), VECTORS)
        assert_same(table.lookup([["007", 7], [-3, 2**64 - 1]]), VECTORS[:4].reshape(2, 2, 12))
        assert_same(table.lookup(np.array([2**64 - 1, 7], np.uint64)), VECTORS[[3, 1]])
        assert_same(table.lookup(np.array([7, -3])), VECTORS[1:3])
        assert_same(table.lookup("7"), VECTORS[1])
        assert_same(table.lookup([]), VECTORS[:0])
        assert table.shape == VECTORS.shape

        with pytest.raises(KeyError, match=r"no key '07' \(position 1\)") as caught:
            table.lookup(["7", "07", "nul"])
        assert caught.value.keys == ["07", "nul"]
        rows, missing = table.lookup([["x", "7"]], missing="zero", return_missing=True)
        assert_same(rows, VECTORS[None, [1, 1]] * np.float32([[0], [1]]))
        assert missing.tolist() == [[True, False]]
        for keys, complaint in [([7.0], "7.0"), ([b"\xff"], "UTF-8"), (["a", "\ud800"], "UTF-8")]:
            with pytest.raises(ns.InvalidError, match=complaint):
                table.lookup(keys)
        with pytest.raises(ns.InvalidError, match="keys"):
            table[0]

        bags, rows = np.reshape(KEYS[10:22], (2, 2, 3)), VECTORS[10:22].reshape(2, 2, 3, 12)
        assert_close(table.lookup(bags, pool="mean"), rows.mean(2))
        assert_close(table.lookup(KEYS[:5], pool="sum"), VECTORS[:5].sum(0))
        pooled = table.lookup(KEYS[:3], pool="sum", offsets=[0, 2, 2], weights=[0.1, -2, 3])
        assert_close(pooled, np.float32([[0.1, -2, 0], [0, 0, 0], [0, 0, 3]]) @ VECTORS[:3])
        assert_same(table.lookup(bags[:0], pool="sum"), rows[:0].sum(2))
        with pytest.raises(ns.InvalidError, match="weights"):
            table.lookup(KEYS[:3], pool="sum", weights=[1])

    def test_several_tables_and_hot_keys_follow_an_alias(self, ns, root, start_node):
        node = start_node(root)
        operate(node, "warm", "m/", "--release", "v1")
        ns.pack((KEYS[::-1][:-1], -VECTORS[::-1][:-1]), root / "keyed é.safetensors")
        operate(node, "warm", "m/", "--release", "v2")
        operate(node, "alias", "prod", "v1")
        tables = ns.Tables(f"{node}/releases/prod/")
        lookups = {
            "user": ns.Lookup("keyed é.safetensors", keys=KEYS[:40], missing="zero"),
            "items": ns.Lookup("plain.safetensors", tensor="a", ids=[[1, 2]], pool="sum"),
        }
        found = tables.lookup(lookups)
        assert (found.release, found.missing["user"].any()) == ("v1", False)
        assert_same(found["user"], VECTORS[:40])
        assert_close(found["items"], VECTORS[None, 1:3].sum(1))
        with pytest.raises(IndexError, match="look-up 'far': id 300"):
            tables.lookup(lookups | {"far": ns.Lookup("plain.safetensors", tensor="a", ids=300)})

        assert "39 hot rows" in operate(node, "alias", "prod", "v2").stdout
        misses = node.metric("rows_total", result="miss")
        found = tables.lookup(lookups)
        assert (found.release, found.missing["user"].nonzero()[0].tolist()) == ("v2", [0])
        assert_same(found["user"][1:], -VECTORS[1:40])
        assert node.metric("rows_total", result="miss") == misses


FORKS = """
import os, signal, sys, threading
import nearshard
table = nearshard.Table(sys.argv[1], "a", ca_file=sys.argv[2], retries=0)
imported = set(sys.modules)
expected, done = table[:].copy(), threading.Event()
def check(row):
    assert (table[row] == expected[row]).all()
def work(row):
    while not done.is_set():
        check(row)
threading.excepthook = lambda failure: os._exit(print(failure, flush=True) or 1)
threads = [threading.Thread(target=work, args=(row,)) for row in range(int(sys.argv[3]))]
for thread in threads:
    thread.daemon = True
    thread.start()
for row in range(10, 20):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        if row % 2:
            check(row)
        table.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
check(0)
assert set(sys.modules) == imported, "a fork amid an import would leave the child hanging"
done.set()
for thread in threads:
    thread.join()
"""


class TestFailures:
    __test__ = IN_PROCESS

    def test_threads_forks_and_pickles_share_a_table(self, ns, root, start_node, certificates):
        node = start_node(root, tls=certificates)
        url = f"{node.tls_url}/m/plain.safetensors"
        table = pickle.loads(pickle.dumps(ns.Table(url, "a", ca_file=certificates.ca)))
        for n, rows in enumerate(in_parallel(lambda n: table[[n, 2 * n]], range(16))):
            assert_same(rows.result(), VECTORS[[n, 2 * n]])
        threads = 0 if SANITIZED else 3  # A child can find the sanitizer's own locks held.
        command = [sys.executable, "-c", FORKS, url, certificates.ca, str(threads)]
        subprocess.run(command, env=package_environment(), check=True, timeout=4 * PATIENCE)
        assert node.metric("protocol_errors_total") == 0

    def test_it_fails_over_to_given_and_discovered_nodes(self, ns, root, start_cluster):
        first, second = start_cluster(root, 2, peer_timeout="200ms")
        url, dead = f"{first}/m/plain.safetensors", f"http://127.0.0.1:{reserve_port()}"
        finding = ns.Table(url, "a", failover=0.3)
        given = ns.Table(url, "a", nodes=[dead, str(second)], discover=False)
        alone = ns.Table(url, "a", discover=False, retries=1)
        for table in finding, given, alone:
            assert_same(table[1], VECTORS[1])

        first.freeze()
        try:
            assert_same(finding[2], VECTORS[2])
            with pytest.raises(TimeoutError, match="within 100 ms"):
                alone.rows(2, timeout=0.1)
        finally:
            first.kill()
        assert_same(given[3], VECTORS[3])
        with pytest.raises(ns.TransferError, match=str(first)):
            alone[3]

    def test_retry_after_is_honoured_within_the_deadline(self, ns, scripted):
        table = ns.Table(scripted.url, discover=False, retries=0)
        scripted.replies += [(503, {"Retry-After": wait}, b"") for wait in (1, 3000)]
        scripted.replies.insert(1, reply())
        assert_same(table[[0, 1]], VECTORS[:2])
        assert scripted.asked_at[1] - scripted.asked_at[0] >= 0.99
        with pytest.raises(ns.OverloadedError, match="503"):
            table.rows([0, 1], timeout=2000)

    def test_a_request_that_is_slow_everywhere_does_not_tour_the_nodes(self, ns, scripted):
        names = [f"http://{n}@127.0.0.1:{scripted.server_port}" for n in range(10)]
        table = ns.Table(scripted.url, nodes=names, discover=False, failover=0.04, timeout=600)
        scripted.replies, scripted.delay = [reply()] * 30, 0.25
        assert_same(table[[0, 1]], VECTORS[:2])
        assert len(scripted.asked_at) <= len(names)

    def test_a_wrong_reply_is_never_handed_over(self, ns, scripted):
        table = ns.Table(scripted.url, discover=False, retries=0)
        short = VECTORS[:2].tobytes()[:-4]
        for wrong, complaint in [
            (reply(body=short), "do not fit"),
            (reply(body=short, **{"Content-Length": 96}), "remaining|missing"),
            (reply(shape="1,24"), "1 rows instead of 2"),
            (reply(shape=f"2,{2**63 + 12}"), "do not fit"),
            (reply("F16", "2,24"), "F16 instead of F32"),
            ((200, {}, b"<html>"), "a nearshard node"),
            (reply(**{"Content-Length": 2**40}), "over 2 GiB"),
        ]:
            scripted.replies.append(wrong)
            with pytest.raises((ns.DamagedError, ns.TransferError), match=complaint):
                table.rows([0, 1], dtype="F32")
        for tensors in [{"e": VECTORS[:1]}, {"e": VECTORS[:1], "missing": np.int64([1])}]:
            scripted.replies.append((200, {}, save(tensors)))
            with pytest.raises(ns.DamagedError):
                table.lookup(["a"])

    def test_a_token_is_sent(self, ns, root, start_node, tmp_path):
        (tokens := tmp_path / "tokens").write_text("t" * 20)
        url = f"{start_node(root, origin_client_token_file=tokens)}/m/plain.safetensors"
        assert_same(ns.Table(url, "a", token_file=tokens)[0], VECTORS[0])
        with pytest.raises(PermissionError):
            ns.Table(url, "a")[0]


PEAK = """
import re, sys, nearshard, pyarrow.compute, pyarrow.parquet
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
before = peak()
nearshard.pack(sys.argv[1], sys.argv[2])
print(peak() - before)
"""


def arrow_table(keys=KEYS, vectors=VECTORS, kind=pa.list_(pa.float32()), key_kind=None):  # noqa: B008
    vectors = pa.array([row if row is None else list(row) for row in vectors], kind)
    return pa.table({"score": [0.5] * len(keys), "id": pa.array(keys, key_kind), "v": vectors})


class TestPacking:
    __test__ = IN_PROCESS

    def test_every_form_gives_the_same_file(self, ns, root, tmp_path):
        spark, table = tmp_path / "spark", arrow_table()
        for name in ["_SUCCESS", ".part-00000.parquet.crc", "_temporary/0/part-00009.parquet"]:
            write_file(spark / name, b"not parquet")
        for part, (start, count) in enumerate([(0, 100), (100, 0), (100, 200)]):
            pq.write_table(table.slice(start, count), spark / f"part-{part:05}.snappy.parquet", 64)
        for source in [
            (np.array(KEYS, object), np.asfortranarray(VECTORS.astype(">f8"))),
            ((KEYS[n : n + 7], VECTORS[n : n + 7].tolist()) for n in range(0, 308, 7)),
            table,
            iter(table.to_batches(11)),
            table.to_reader(),
            arrow_table(kind=pa.large_list(pa.float64()), key_kind=pa.large_string()),
            arrow_table(kind=pa.list_(pa.float32(), 12)).to_batches(13),
            table.set_column(1, "id", table["id"].dictionary_encode()),
            spark,
        ]:
            assert ns.pack(source, tmp_path / "t.safetensors") == (300, 12, 0)
            packed = (tmp_path / "t.safetensors").read_bytes()
            assert packed == (root / "keyed é.safetensors").read_bytes()

    def test_no_row_is_lost_or_made_up_silently(self, ns, tmp_path):
        folder, elsewhere, out = tmp_path / "parts", tmp_path / "else", tmp_path / "t.safetensors"
        for place in folder, elsewhere:
            place.mkdir()
            pq.write_table(pa.table({"k": [place.name], "v": [[1.0]]}), place / "0.parquet")
        (folder / "linked").symlink_to(elsewhere)
        assert ns.pack(folder, out).rows == 2
        (folder / "more").symlink_to(tmp_path / "gone")
        with pytest.raises(FileNotFoundError, match="more"):
            ns.pack(folder, out)
        (elsewhere / "loop").symlink_to(folder)
        with pytest.raises(ns.InvalidError, match="read already"):
            ns.pack(folder, out)
        with pytest.raises(ns.InvalidError, match="masked"):
            ns.pack((["a"], np.ma.array([[1.0, 2.0]], mask=[[0, 1]])), out)

    def test_integer_keys_and_options(self, ns, tmp_path):
        numbers, paths = [2**64 - 1, 7, 7], [tmp_path / f"{n}.safetensors" for n in range(3)]
        sources = [
            (list(map(str, numbers)), VECTORS[:3]),
            (np.array(numbers, np.uint64), VECTORS[:3]),
            arrow_table(numbers, VECTORS[:3], key_kind=pa.uint64()),
        ]
        for source, path in zip(sources, paths, strict=True):
            assert (
                ns.pack(source, path, tensor="v", dtype="float16", duplicates="last").dropped == 1
            )
        assert len({path.read_bytes() for path in paths}) == 1
        assert_same(load_file(paths[0])["v"], VECTORS[[0, 2]].astype(np.float16))

    def test_bad_input_names_the_row_and_leaves_the_old_table(self, ns, tmp_path):
        path = write_file(tmp_path / "out/t.safetensors", b"old")
        good, keys = [1.0, 2.0], ["a", "b", "c"]
        pq.write_table(arrow_table(["x"], [good]), write_file(tmp_path / "in/0.parquet", b""))
        pq.write_table(arrow_table(keys, [good, None, good]), tmp_path / "in/1.parquet")
        for source, complaint in [
            (arrow_table(["a", "b", None], [good] * 3).to_batches(2), "row 2: the key is null"),
            (tmp_path / "in", r"row 2: the vector is null \(.*1.parquet begins at row 1\)"),
            (arrow_table(keys, [good, good, [1, None]]), "row 2: a number of the vector is null"),
            (arrow_table(keys, [good, good, [1]]).to_batches(2), "row 2: the vector has 1 numbers"),
            (arrow_table(keys, [good] * 3).append_column("n", [keys]), "choose one with key="),
            ((["a", "b", "a"], [good] * 3), "duplicates='first' or 'last'"),
            ((keys, [good, [np.nan, 1], good]), "row 1.*allow_nonfinite=True"),
            ([(["x"], [good]), ([1.5], [good])], "key 1 is 1.5"),
            ((keys, [good]), r"shapes \(3,\) and \(1, 2\)"),
            (VECTORS, r"give \(keys, vectors\)"),
            (write_file(tmp_path / "t.csv", b"a,1,2\n" * 9), "nearshard pack"),
            ([], "no rows"),
        ]:
            with pytest.raises(ValueError, match=complaint):
                ns.pack(source, path)
        assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]

    def test_one_large_row_group_is_not_held_in_memory(self, tmp_path):
        rows, width = 1 << (12 if SANITIZED else 16), 256
        numbers = np.random.default_rng(2).random(rows * width, np.float32)
        table = pa.table(
            {"id": np.arange(rows), "v": pa.FixedSizeListArray.from_arrays(numbers, width)}
        )
        pq.write_table(table, tmp_path / "t.parquet", compression="none", use_dictionary=False)
        command = [sys.executable, "-c", PEAK, tmp_path / "t.parquet", tmp_path / "t.safetensors"]
        assert int(subprocess.check_output(command, env=package_environment())) < 56 * MIB
        assert (tmp_path / "t.safetensors").stat().st_size > numbers.nbytes
