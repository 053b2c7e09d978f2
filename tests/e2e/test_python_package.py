"""The Python package with NumPy, and through it slices and clusters."""

import io
import json
import os
import re
import signal
import subprocess
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save

from support import BLOCK, GIB, MIB, PATIENCE, SANITIZED, wait_until, write_file
from support.loading import (
    IN_PROCESS,
    assert_same_tensors,
    import_package,
    package_environment,
    rerun_with_sanitizer,
    sharded,
    tensor,
    write_files,
)

TENSORS = {
    "embed.weight": tensor((3001, 512), 1),
    "h.0.up.weight": tensor((1024, 1030), 2),
    "h.0.down.weight": tensor((1500, 1027), 3),
    "h.0.experts": tensor((6, 130, 257), 4, "<i2"),
    "h.0.norm[0] +&é": tensor((50, 1024), 5, "<i8"),
    "step": tensor((), 6),
    "nothing": tensor((0, 8), 7),
}
SPLIT = {"embed.*": 0, "*.down.weight": 1, re.compile("up|norm"): -1, "*.experts": 1, "nothing": 1}
DIMS = dict(zip(TENSORS, [0, 1, 1, 1, 1, None, 1], strict=True))
WIDE = {"wide": tensor((1024, 8 * 1024), 8)}


def share_of(rank, ranks=4):
    return {
        name: array if DIMS[name] is None else np.array_split(array, ranks, DIMS[name])[rank]
        for name, array in TENSORS.items()
    }


def size_of(tensors):
    return sum(array.nbytes for array in tensors.values())


def load_as_four_ranks(ns, url):
    """Checks each rank's slices, and returns the bytes that they received together."""
    received = 0
    for rank in range(4):
        seen = []
        loaded = ns.load_file(url, rank=rank, world_size=4, split=SPLIT, progress=seen.append)
        assert_same_tensors(loaded, share_of(rank))
        assert seen[-1].done == seen[-1].total == size_of(loaded)
        received += seen[-1].received
    return received


def write_gguf(path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    weights = np.random.default_rng(1).standard_normal((64, 2048), np.float32)
    q8 = gguf.GGMLQuantizationType.Q8_0
    tensors = {"plain": weights, "half": weights.astype("f2"), "q8": gguf.quantize(weights, q8)}
    for name, array in tensors.items():
        writer.add_tensor(name, array, raw_dtype=q8 if name == "q8" else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for file in path.parent.iterdir():
        os.utime(file, (1e9, 1e9))
    return tensors


def python(script, *arguments):
    command = [sys.executable, "-c", f"import sys, nearshard\n{script}", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=package_environment(), **pipes)


@pytest.fixture
def ns():
    return import_package()


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "root" / "my model", sharded(TENSORS, 3))


@pytest.fixture(params=["local", "nginx", "node"])
def serve(request, tmp_path, start_nginx, start_node):
    """serve(path) gives the location of a path under tmp_path/root."""
    root = tmp_path / "root"
    root.mkdir(exist_ok=True)
    base = {
        "local": lambda: root,
        "nginx": lambda: start_nginx(root),
        "node": lambda: f"{start_node(root)}/m",
    }[request.param]()
    return lambda path: f"{base}/{path.relative_to(root)}"


@pytest.fixture
def url(origin):
    origin.put("m.safetensors", save({name: tensor((MIB,), name) for name in "abc"}))
    return f"{origin}/m.safetensors"


class TestUnderSanitizer:
    __test__ = not IN_PROCESS

    @pytest.mark.timeout(600)
    def test_the_package(self, tmp_path):
        rerun_with_sanitizer(__file__, tmp_path)


class TestLoading:
    __test__ = IN_PROCESS

    def test_a_folder_an_index_and_a_file(self, ns, folder, serve):
        single = write_file(folder.parent / "one.safetensors", save(TENSORS))
        for url in (serve(folder), serve(folder) + "/", serve(single)):
            assert_same_tensors(ns.load_file(url), TENSORS)
        index = serve(folder / "model.safetensors.index.json")
        assert_same_tensors(dict(ns.iter_tensors(index, memory_limit=MIB)), TENSORS)

    def test_ranks_get_numpys_slices(self, ns, folder, serve):
        assert load_as_four_ranks(ns, serve(folder)) >= size_of(TENSORS)

    def test_split_gguf(self, ns, tmp_path, serve):
        tensors = write_gguf(tmp_path / "root" / "m.gguf", split_max_tensors=1)
        url = serve(tmp_path / "root" / "m-00001-of-00003.gguf")
        assert_same_tensors(ns.load_file(url), tensors)
        halves = {name: np.split(array, 2, 1)[1] for name, array in tensors.items()}
        assert_same_tensors(ns.load_file(url, rank=1, world_size=2, split={"*": 1}), halves)
        with pytest.raises(ns.InvalidError, match=r"q8.*block"):
            ns.load_file(url, rank=1, world_size=3, split={"*": 1})

    def test_npy(self, ns, tmp_path, serve):
        np.save(file := io.BytesIO(), table := tensor((300, 70), 1, "<f2"))
        url = serve(write_file(tmp_path / "root" / "table.npy", file.getvalue()))
        assert_same_tensors(ns.load_file(url), {"table": table})
        part = ns.load_file(url, rank=0, world_size=2, split={"table": 1})
        assert_same_tensors(part, {"table": table[:, :35]})

    def test_offsets_beyond_4_gib(self, ns, tmp_path, serve):
        size, tail = 5 * GIB, tensor((4, 4096), 1, "u1")
        entries = {
            "hole": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]},
            "tail": {"dtype": "U8", "shape": tail.shape, "data_offsets": [size, size + tail.size]},
        }
        header = json.dumps(entries).encode()
        with (path := tmp_path / "root" / "big.safetensors").open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.seek(size, os.SEEK_CUR)
            file.write(tail.tobytes())
        os.utime(path, (1e9, 1e9))
        part = ns.load_file(serve(path), names="tail", rank=1, world_size=2, split={"tail": 1})
        assert_same_tensors(part, {"tail": tail[:, 2048:]})

    def test_a_local_folder_is_searched(self, ns, tmp_path):
        tensors = write_gguf(tmp_path / "any-name.gguf", split_max_tensors=2)
        assert_same_tensors(ns.load_file(tmp_path), tensors)
        assert_same_tensors(ns.load_file(tmp_path.as_uri()), tensors)

    def test_every_type(self, ns, tmp_path):
        types = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8"]
        types += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
        tensors = {str(kind): np.arange(6).reshape(2, 3).astype(kind) for kind in types}
        path = write_file(tmp_path / "a.safetensors", save(tensors))
        assert_same_tensors(ns.load_file(path), tensors)

    @pytest.mark.parametrize(("kind", "imports"), [("f4", False), (ml_dtypes.bfloat16, True)])
    def test_only_a_load_that_needs_ml_dtypes_imports_it(self, tmp_path, kind, imports):
        path = write_file(tmp_path / "a.safetensors", save({"a": np.ones(2, kind)}))
        child = python("nearshard.load_file(sys.argv[1])\nprint(*sys.modules)", path)
        modules, errors = child.communicate(timeout=PATIENCE)
        assert child.returncode == 0, errors
        assert ("ml_dtypes" in modules.split()) == imports

    def test_arrays_are_writable_views_that_outlive_the_rest(self, ns, folder):
        kept = ns.load_file(folder)["h.0.up.weight"][5:]
        assert not kept.flags.owndata
        kept += 1
        ns.load_file(folder)
        assert np.array_equal(kept, TENSORS["h.0.up.weight"][5:] + 1)

    def test_listing_and_choosing(self, ns, folder):
        listed = {info.name: info for info in ns.list_tensors(folder)}
        assert listed["h.0.experts"] == ns.TensorInfo(
            "h.0.experts", "I16", (6, 130, 257), 400920, "model-00001-of-00003.safetensors"
        )
        assert list(ns.load_file(folder)) == list(listed)
        chosen = ns.load_file(folder, names=["h.*.weight", "h.0.norm[0] +&é", re.compile("^st")])
        assert chosen.keys() == {"h.0.up.weight", "h.0.down.weight", "h.0.norm[0] +&é", "step"}

    @pytest.mark.parametrize(
        ("arguments", "kind", "reason"),
        [
            ({"framework": "tf"}, ValueError, "'np' or 'pt'"),
            ({"rank": 2, "world_size": 2}, ValueError, "rank must be"),
            ({"world_size": 2}, ValueError, "needs split"),
            ({"world_size": 2, "split": {"weight": 0}}, ValueError, "no pattern in split matches"),
            ({"world_size": 2, "split": {"step": 0}}, ValueError, "'step' of shape"),
            ({"names": "absent"}, ValueError, "no tensor matches"),
            ({"threads": 1000}, ValueError, "from 0 to 256"),
            ({"thread": 2}, TypeError, "'thread'"),
            ({"url": "absent.npy"}, FileNotFoundError, "absent.npy"),
            ({"url": "a\0b"}, ValueError, "NUL"),
        ],
    )
    def test_mistakes_fail_at_the_call(self, ns, folder, arguments, kind, reason):
        with pytest.raises(kind, match=reason):
            ns.iter_tensors(**{"url": folder, **arguments})


class TestColumnsFromPlainServers:
    __test__ = IN_PROCESS

    @staticmethod
    def check_rank(ns, url, rank):
        loaded = ns.load_file(url, rank=rank, world_size=4, split={"*": 1})
        assert_same_tensors(loaded, {"wide": np.split(WIDE["wide"], 4, 1)[rank]})

    def test_nginx_sends_only_the_runs(self, ns, nginx):
        size = len(nginx.put("m.safetensors", save(WIDE)))
        for rank in range(4):
            self.check_rank(ns, f"{nginx}/m.safetensors", rank)
        nginx.stop()
        assert size <= nginx.body_bytes <= 1.05 * size

    @pytest.mark.parametrize("answer", ["whole", "refusal", "first", "reversed", "one missing"])
    def test_other_answers_to_several_ranges(self, ns, origin, answer):
        data = origin.put("m.safetensors", save(WIDE))

        def hook(exchange):
            ranges = re.findall(r"(\d+)-(\d+)", exchange.headers["Range"])
            if len(ranges) == 1 or answer == "whole":
                return
            parts = [(f"bytes {a}-{b}/{len(data)}", data[int(a) : int(b) + 1]) for a, b in ranges]
            headers = exchange.reply_headers
            if answer == "refusal":
                exchange.respond(416)
            elif answer == "first":
                exchange.respond(206, headers | {"Content-Range": parts[0][0]}, parts[0][1])
            else:
                parts = parts[::-1] if answer == "reversed" else parts[:1] + parts[2:]
                form = b"\r\n--B\r\nContent-Range: %b\r\n\r\n%b"
                body = b"".join(form % (where.encode(), part) for where, part in parts)
                headers["Content-Type"] = "multipart/byteranges; boundary=B"
                exchange.respond(206, headers, body + b"\r\n--B--\r\n")

        origin.hook = hook
        self.check_rank(ns, f"{origin}/m.safetensors", 1)
        assert sum("," in exchange.headers["Range"] for exchange in origin.requests) == 1


class TestStreaming:
    __test__ = IN_PROCESS

    def test_a_tensor_comes_before_the_rest_and_never_half_filled(self, ns, origin, url):
        """The origin is a thread of this process, so it also shows that the GIL is released."""
        gate = origin.gate()

        def fail_the_end(exchange):
            if exchange.stop == len(exchange.body):
                gate.wait()
                exchange.respond(500)

        origin.hook = fail_the_end
        tensors = ns.iter_tensors(url, retries=0)
        assert {next(tensors)[0], next(tensors)[0]} == {"a", "b"}
        gate.open()
        with pytest.raises(ns.TransferError, match=r"m\.safetensors: tensor 'c'"):
            next(tensors)

    def test_credentials_are_sent(self, ns, origin, url, tmp_path):
        token = "t" * 20
        origin.hook = lambda x: x.headers["Authorization"] != f"Bearer {token}" and x.respond(401)
        with pytest.raises(PermissionError):
            ns.list_tensors(url)
        file = write_file(tmp_path / "token", token.encode())
        headers = {"Authorization": f"Bearer {token}"}
        for options in ({"token": token}, {"token_file": file}, {"headers": headers}):
            assert ns.load_file(url, names="a", **options).keys() == {"a"}

    def test_a_change_is_its_own_error(self, ns, origin, url):
        tensors = ns.iter_tensors(url)
        origin.put("m.safetensors", origin.objects["m.safetensors"].data)
        with pytest.raises(ns.ChangedError):
            next(tensors)

    def test_closing_or_raising_ends_the_threads(self, ns, origin, url):
        def workers():
            listing = ["ps", "-L", "-o", "comm=", "-p", str(os.getpid())]
            return subprocess.check_output(listing, text=True).count("nearshard-load")

        origin.hold(lambda exchange: exchange.stop == len(exchange.body))
        tensors = ns.iter_tensors(url)
        next(tensors)
        assert workers() > 0
        tensors.close()
        with pytest.raises(ZeroDivisionError):
            ns.load_file(url, progress=lambda _: 1 / 0)
        wait_until(lambda: workers() == 0)

    @pytest.mark.parametrize("stalled_from", [0, BLOCK])
    def test_ctrl_c_interrupts_opening_and_loading(self, origin, url, stalled_from):
        gate = origin.hold(lambda exchange: exchange.start >= stalled_from)
        script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        child = python(script + "nearshard.load_file(sys.argv[1], timeout=3600)", url)
        try:
            gate.await_arrivals()
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=PATIENCE)[1].endswith("KeyboardInterrupt\n")
        finally:
            child.kill()


class TestWholeProcess:
    __test__ = not SANITIZED  # Sanitizers add memory of their own, and do not survive a fork.

    def test_a_forked_child_neither_hangs_nor_disturbs(self, url):
        script = """
import os
unstarted = nearshard.iter_tensors(sys.argv[1])
started = nearshard.iter_tensors(sys.argv[1], memory_limit=1)
next(started)
if os.fork() == 0:
    try:
        next(started)
    except nearshard.InvalidError:
        print("child", len(list(unstarted)), flush=True)
    os._exit(0)
os.wait()
print("parent", len(list(unstarted)), len(list(started)))"""
        assert python(script, url).communicate(timeout=PATIENCE)[0] == "child 3\nparent 3 2\n"

    def test_memory_stays_within_the_limit(self, tmp_path):
        block = tensor((MIB,), 1)
        path = write_file(tmp_path / "m.safetensors", save({f"t{n}": block for n in range(48)}))
        script = """
def peak(): return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) << 10
before = peak()
tensors = nearshard.iter_tensors(sys.argv[1], memory_limit=64 << 20)
count = sum(int(tensor.any()) for _, tensor in tensors)
print(count, peak() - before)"""
        count, growth = map(int, python(script, path).communicate(timeout=PATIENCE)[0].split())
        assert count == 48
        assert growth <= 64 * MIB


class TestCluster:
    __test__ = IN_PROCESS

    @staticmethod
    def publish(origin, files):
        for name, data in files.items():
            origin.put(name, data)

    @pytest.mark.parametrize("nodes", [1, 3])
    def test_four_ranks_receive_the_bytes_once(self, ns, origin, start_node, start_cluster, nodes):
        self.publish(origin, sharded(TENSORS, 3))
        node = start_node(origin) if nodes == 1 else start_cluster(origin, nodes)[0]
        assert load_as_four_ranks(ns, f"{node}/m/?ignored=1") <= 1.05 * size_of(TENSORS)

    def test_a_token_reaches_every_node(self, ns, origin, start_cluster, tmp_path):
        self.publish(origin, {"model.safetensors": save(WIDE)})
        file = write_file(tmp_path / "token", b"t" * 20)
        cluster = start_cluster(origin, origin_client_token_file={"m": file})
        with pytest.raises(PermissionError, match="NEARSHARD_TOKEN"):
            ns.load_file(f"{cluster[0]}/m/")
        part = ns.load_file(f"{cluster[0]}/m/", world_size=2, split={"*": 1}, token_file=file)
        assert_same_tensors(part, {"wide": WIDE["wide"][:, :4096]})
        wait_until(lambda: all(node.metric("sent_bytes_total") >= MIB for node in cluster))

    def test_each_block_is_read_from_its_owner(self, ns, origin, start_cluster):
        self.publish(origin, {"ü 1/model.safetensors": save(WIDE)})
        cluster = start_cluster(origin)
        assert_same_tensors(ns.load_file(f"{cluster[0]}/m/ü 1/"), WIDE)
        assert cluster.metric("peer_bytes_total") <= BLOCK  # The header goes through the entry.
        wait_until(lambda: all(node.metric("sent_bytes_total") >= BLOCK for node in cluster))

    @pytest.mark.parametrize("mishap", ["kill", "freeze"])
    @pytest.mark.parametrize("victim", [0, 1])
    def test_a_failed_node_is_passed_over(self, ns, origin, start_cluster, mishap, victim):
        self.publish(origin, {"model.safetensors": save(WIDE)})
        cluster = start_cluster(origin, replicas=2, peer_timeout="2s")
        url = f"{cluster[0]}/m/model.safetensors"
        whole = ns.iter_tensors(url, timeout=1)
        part = ns.iter_tensors(url, timeout=1, rank=1, world_size=2, split={"*": 1})
        getattr(cluster[victim], mishap)()
        try:
            assert_same_tensors(dict(whole), WIDE)
            assert_same_tensors(dict(part), {"wide": WIDE["wide"][:, 4096:]})
        finally:
            if mishap == "freeze":
                cluster[victim].thaw()

    @pytest.mark.parametrize("split", [None, {"*": 1}])
    def test_a_new_version_is_not_mixed_in(self, ns, origin, start_node, split):
        origin.put("model.safetensors", save(WIDE), headers={"Cache-Control": "no-cache"})
        node = start_node(origin)
        tensors = ns.iter_tensors(f"{node}/m/", world_size=2 if split else 1, split=split)
        origin.put("model.safetensors", save({"wide": WIDE["wide"] + 1}))
        with pytest.raises(ns.ChangedError, match="tensor 'wide'"):
            next(tensors)
