"""`nearshard pack` as a command. tests/unit/test_import.c has the many forms of input."""

import io
import itertools
import json
import signal
import struct
import subprocess

import ml_dtypes
import numpy as np
import pytest
import xxhash
from safetensors import safe_open
from safetensors.numpy import load_file

from support.node import BINARY, nearshard
from support.process import need_namespaces

KEYS = ["apple", "007", "7", "Zoë", "18446744073709551615", "k" * 1024, *map(str, range(100, 700))]
VECTORS = np.random.default_rng(7).normal(size=(len(KEYS), 5)).astype(np.float32)


def as_text(row_form, between=",", mark="."):
    return "".join(
        row_form % (key, between.join(str(value).replace(".", mark) for value in vector))
        for key, vector in zip(KEYS, VECTORS, strict=True)
    )


def as_npy(array):
    out = io.BytesIO()
    np.save(out, array)
    return out.getvalue()


CLEAN = as_text("%s,%s\n").encode()


@pytest.fixture
def table(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/table.safetensors"


def pack(data, table, *flags, status=0):
    return nearshard("pack", "-", "-o", table, *flags, input=data, text=False, status=status)


def keys_of(tensors):
    text, starts = tensors["nearshard.keys.text"].tobytes(), tensors["nearshard.keys.starts"]
    return [text[a:b].decode() for a, b in itertools.pairwise(starts)]


def entries_of(bucket, text):
    at = 5
    while at < len(bucket) and bucket[at]:
        kind, row = struct.unpack_from("<BI", bucket, at)
        if kind == 255:
            length, _, _, start = struct.unpack_from("<HIIQ", bucket, at + 5)
            yield text[start : start + length], row
        else:
            yield bucket[at + 5 : at + 5 + kind], row
        at += 23 if kind == 255 else 5 + kind


def look_up(key, tensors, metadata):
    """By the description in docs/pack.md alone."""
    seed, homes = (int(metadata[f"nearshard.keys.{name}"]) for name in ("seed", "homes"))
    number = xxhash.xxh3_64_intdigest(key, seed) * homes >> 64
    while True:
        bucket = tensors["nearshard.keys.buckets"][number].tobytes()
        salt = (seed + homes + (len(tensors["embeddings"]) << 32) + number) * 0x9E3779B97F4A7C15
        check = (xxhash.xxh3_64_intdigest(bucket[4:]) ^ salt >> 32) % 2**32
        assert int.from_bytes(bucket[:4], "little") == check
        rows = dict(entries_of(bucket, tensors["nearshard.keys.text"].tobytes()))
        if key in rows or not bucket[4]:
            return rows.get(key)
        number += 1


def test_the_table_is_ordinary_safetensors_in_the_documented_format(table):
    report = json.loads(pack(b"id,a,b,c,d,e\n" + CLEAN, table, "--json").stdout)
    assert (report["rows"], report["width"], report["dtype"]) == (len(KEYS), 5, "F32")
    assert report["bytes"] == table.stat().st_size
    assert report["notes"] == ["line 1 is taken as the header: id,a,b,c,d,e"]
    tensors = load_file(table)
    with safe_open(table, "np") as file:
        metadata = file.metadata()
    assert metadata["nearshard.keys.version"] == "1"
    assert tensors["embeddings"].tobytes() == VECTORS.tobytes()
    assert keys_of(tensors) == KEYS
    assert [look_up(key.encode(), tensors, metadata) for key in KEYS] == list(range(len(KEYS)))
    assert look_up(b"07", tensors, metadata) is None


def test_every_form_gives_the_same_bytes(table, tmp_path):
    pack(CLEAN, table)
    expected = table.read_bytes()
    key_list = tmp_path / "keys.txt"
    key_list.write_text("id\r\n" + "\r\n".join(KEYS), encoding="utf-8-sig")
    listed = ["--keys", key_list, "--keys-header"]
    forms = {
        "excel": [("Vectors;;\r\n\r\n" + as_text('"%s";%s\r\n', ";", ",")).encode("utf-8-sig")],
        "unicode text": [as_text("%s\t%s\r\n", "\t").encode("utf-16")],
        "windows": [as_text("%s,%s\n").encode("cp1252"), "--encoding", "windows-1252"],
        "one cell": [("id,embedding\n" + as_text('%s,"[%s]"\n', ", ")).encode()],
        "jsonl": [as_text('{"id": "%s", "vector": [%s]}\n').encode()],
        "word2vec": [(f"{len(KEYS)} 5\n" + as_text("%s %s \n", " ")).encode()],
        "repeated": [CLEAN + CLEAN, "--duplicates", "last", "--memory", "64K"],
        "npy": [as_npy(VECTORS), *listed],
        "npy of doubles": [as_npy(VECTORS.astype(np.float64)), *listed],
    }
    for name, (data, *flags) in forms.items():
        table.unlink()
        (tmp_path / "input").write_bytes(data)
        nearshard("pack", tmp_path / "input", "-o", table, *flags)
        assert table.read_bytes() == expected, name


@pytest.mark.parametrize(("name", "dtype"), [("F16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_conversion_and_integer_keys(table, tmp_path, name, dtype):
    ids = np.uint64(2**64 - 1) - np.arange(len(KEYS), dtype=np.uint64)
    np.save(tmp_path / "ids.npy", ids)
    pack(as_npy(VECTORS), table, "--keys", tmp_path / "ids.npy", "--dtype", name, "--tensor", "v")
    tensors = load_file(table)
    assert tensors["v"].tobytes() == VECTORS.astype(dtype).tobytes()
    assert keys_of(tensors) == [str(number) for number in ids.tolist()]


def test_a_failure_names_the_cause_and_leaves_the_old_table(table, tmp_path):
    table.write_bytes(b"old")
    (tmp_path / "keys").write_text("\n".join(KEYS))
    listed = ["--keys", tmp_path / "keys"]
    cases = {
        "line 4: the key '007' is also on line 2": [b"a,1\n007,2\n\n007,3\n7,4\n"],
        "line 607: the row has 3 cells, but line 1 has 6": [CLEAN + b"z,1,2\n"],
        "line 1: value 2 is too large for F16": [b"a,1,7e4\n", "--dtype", "F16"],
        "line 2: value 1 is NaN": [b"a,1\nb,nan\n"],
        "line 1: the key is not UTF-8": [b"caf\xe9,1\n"],
        "no rows": [b""],
        "cut short, after 605 of 606 rows": [as_npy(VECTORS)[:-1], *listed],
        "more follows the array": [as_npy(VECTORS) * 2, *listed],
        "606 keys for 600 rows": [as_npy(VECTORS[:600]), *listed],
        "Fortran order": [as_npy(np.asfortranarray(VECTORS)), *listed],
        "two dimensions": [as_npy(VECTORS[:, 0]), *listed],
        "I32 cannot be packed": [as_npy(VECTORS.astype(np.int32)), *listed],
        "No such file": [CLEAN, "--scratch", tmp_path / "absent"],
    }
    for words, (data, *flags) in cases.items():
        assert words in pack(data, table, *flags, status=1).stderr.decode()
    for flags in (["--dtype", "I8"], ["--header", "1"], ["--keys", "-"], ["-o", table.parent]):
        pack(b"", table, *flags, status=2)
    assert list(table.parent.iterdir()) == [table]
    assert table.read_bytes() == b"old"
    pack(b"a,nan,-inf\n", table, "--allow-nonfinite")
    np.testing.assert_array_equal(load_file(table)["embeddings"], [[np.nan, -np.inf]])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(table, number):
    command = [BINARY, "pack", "-", "-o", table]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # More than the sample and a pipe hold, so rows have been written by the time this returns.
        process.stdin.write(b"".join(b"%0999d,1\n" % row for row in range(6000)))
        process.stdin.flush()
        process.send_signal(number)
        _, message = process.communicate()
    assert process.returncode == (1 if number == signal.SIGINT else -number)
    assert (b"interrupted" in message) == (number == signal.SIGINT)
    assert not list(table.parent.iterdir())


def test_a_full_disk_leaves_nothing_behind(table):
    script = """mount -t tmpfs -o size=32k none "$1" || exit
        "$0" pack - -o "$1/table.safetensors"; echo "status $?"; ls -A "$1" """
    command = [*need_namespaces("--mount"), "sh", "-c", script, BINARY, table.parent]
    done = subprocess.run(command, input=CLEAN, capture_output=True, check=True)
    assert done.stdout == b"status 1\n"
    assert b"No space left on device" in done.stderr


def test_inspect_says_that_a_table_has_keys(table, start_node):
    report = json.loads(pack(CLEAN, table, "--json").stdout)
    listing = nearshard("inspect", f"{start_node(table.parent).url}/m/{table.name}").stdout
    assert f"[{len(KEYS)},5]" in listing.replace(" ", "")
    assert f"looked up by key. Its key index takes {report['index_bytes']} bytes" in listing
