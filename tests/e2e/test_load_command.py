"""`nearshard load`, and through it how the loader treats servers."""

import json
import os
import re
import resource
import signal
import struct
import subprocess

import pytest
from safetensors.numpy import save

from support import (
    BINARY,
    BLOCK,
    KIB,
    MIB,
    PATIENCE,
    ROOT,
    content,
    nearshard,
    reserve_port,
    wait_until,
    write_file,
)
from support.loading import sharded, tensor, write_files
from support.node import environment
from support.origin_faults import PASSING_FAULTS

SIZE = 3 * BLOCK + 12345
PROBE = 16 * KIB


def files_in(folder):
    """Hidden ones too."""
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def load(url, out, *flags, **options):
    return nearshard("load", url, "-o", out, *flags, **options)


def report(url, *flags):
    return json.loads(nearshard("load", url, "--json", *flags).stdout)


def past_probe(exchange):
    return exchange.start > 0


def once(action, when=past_probe):
    """A hook that acts on the first such request."""
    turns = iter([action])
    return lambda exchange: when(exchange) and next(turns, lambda _: None)(exchange)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out" / "deep"


@pytest.fixture
def blob(origin):
    return origin.put("a.bin", content(SIZE))


@pytest.fixture
def model():
    return sharded({f"t{n}": tensor((700, 500), n) for n in range(6)}, 3)


@pytest.fixture
def start_load():
    started = []

    def start(url, out, *flags):
        command = [BINARY, "load", url, "-o", out, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=environment(), **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("size", [0, 1, PROBE, PROBE + 1, BLOCK, SIZE])
def test_a_file_of_any_size_and_name(nginx, out, size):
    name = "résumé 1+1=2 100%.bin"
    data = nginx.put(name, content(size))
    done = load(f"{nginx}/{name}", out)
    assert files_in(out) == {name: data}
    assert re.fullmatch(rf"{re.escape(name)}\nLoaded 1 file, .* in .* s \(.*/s\)\n", done.stdout)


@pytest.mark.parametrize("suffix", ["gpt/", "gpt"])
def test_a_servers_folder_gives_weights_and_usual_files(nginx, out, model, suffix):
    wanted = model | {"config.json": b"{}", "tokenizer.json": content(MIB)}
    write_files(nginx.root / "gpt", wanted | {"notes.txt": b"cannot be guessed"})
    summary = report(f"{nginx}/{suffix}", "-o", out)
    assert files_in(out) == wanted
    assert {file["name"]: file["size"] for file in summary["files"]} == {
        name: len(data) for name, data in wanted.items()
    }


def test_every_file_that_the_manual_lists_is_fetched(nginx, out, model):
    [row] = re.findall(r"(?m)^\| A server's folder .*", (ROOT / "docs/loader.md").read_text())
    files = model | dict.fromkeys(re.findall(r"`(.*?)`", row), b"x")
    assert "spiece.model" in files
    write_files(nginx.root, files)
    load(nginx, out)
    assert files_in(out) == files


@pytest.mark.parametrize("size", [0, 1, 100])
def test_a_server_that_will_not_shorten_a_range(origin, out, size):
    data = origin.put("a.bin", content(size))
    origin.hook = lambda x: int(x.headers["Range"].split("-")[1]) >= size and x.respond(416)
    load(f"{origin}/a.bin", out)
    assert files_in(out) == {"a.bin": data}


def test_an_absurd_size_is_refused(origin, out):
    headers = {"ETag": '"1"', "Content-Range": f"bytes 0-0/{2**64 - 1}"}
    origin.hook = lambda exchange: exchange.respond(206, headers, b"x")
    assert "64 TiB" in load(f"{origin}/a.bin", out, status=1).stderr


def test_a_redirect_may_have_a_long_body(start_origin, origin, blob, out):
    front = start_origin(
        hook=lambda x: x.respond(302, {"Location": f"{origin}/a.bin"}, b"x" * 50000)
    )
    load(f"{front}/a.bin", out)
    assert files_in(out) == {"a.bin": blob}


def test_an_index_brings_its_shards(nginx, out, model):
    write_files(nginx.root, model | {"config.json": b"{}"})
    load(f"{nginx}/model.safetensors.index.json", out)
    assert files_in(out) == model


@pytest.mark.parametrize("name", ["config.json", "a.index.json", "a.safetensors", "a.gguf", "a"])
def test_a_file_is_copied_whatever_it_holds(nginx, out, name):
    data = nginx.put(name, b'{"a": 1}')
    load(f"{nginx}/{name}", out)
    assert files_in(out) == {name: data}


def test_measuring_takes_any_file(tmp_path):
    assert report(write_file(tmp_path / "config.json", b"{}"), "--measure")["bytes"] == 2


def test_a_missing_shard_is_named(nginx, out, model):
    del model["model-00002-of-00003.safetensors"]
    write_files(nginx.root, model)
    assert "model-00002-of-00003.safetensors: " in load(nginx, out, status=1).stderr


def test_a_local_folder_is_copied_whole(tmp_path, out, model):
    files = model | {"sub/dir/x": content(SIZE), "damaged.safetensors": b"?", "n" * 255: b""}
    source = write_files(tmp_path / "source", files | {".git/HEAD": b"hidden"})
    load(source, out)
    assert files_in(out) == files


def test_measuring_reports_the_tensors(tmp_path, model):
    summary = report(write_files(tmp_path, model), "--measure")
    assert (summary["tensors"], summary["bytes"]) == (6, 6 * 700 * 500 * 4)
    assert summary["received_bytes"] == summary["bytes"]
    assert summary["bytes_per_second"] == pytest.approx(summary["bytes"] / summary["seconds"])


def test_small_tensors_share_requests(origin):
    origin.put("m.safetensors", save({f"t{n}": tensor((64,), n) for n in range(3000)}))
    assert report(f"{origin}/m.safetensors", "--measure")["tensors"] == 3000
    assert len(origin.requests) < 10


@pytest.mark.parametrize("flag", ["--connections", "--threads"])
def test_ranges_are_in_flight_together_within_the_limit(origin, blob, out, start_load, flag):
    gate = origin.hold(past_probe)
    process = start_load(f"{origin}/a.bin", out, flag, "3")
    gate.await_arrivals(3)
    gate.open()
    assert process.wait(PATIENCE) == 0
    assert origin.peak_connections == 3
    assert origin.body_bytes == SIZE + 1  # One more confirms the version.
    assert files_in(out) == {"a.bin": blob}


def test_a_cold_local_file_bypasses_the_page_cache(tmp_path):
    path = write_file(tmp_path / "a.bin", content(8 * BLOCK))

    def cached_after_loading(*flags):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        nearshard("load", path, "--measure", *flags)
        return int(subprocess.check_output(["fincore", "-bnro", "RES", path]))

    assert cached_after_loading("--direct-io", "never") == 8 * BLOCK
    if subprocess.check_output(["stat", "-fc", "%T", path]).strip() in (b"ext2/ext3", b"xfs"):
        assert cached_after_loading() < BLOCK


def shift_range(exchange):
    exchange.start, exchange.stop = exchange.start - 1, exchange.stop - 1
    exchange.reply_headers["Content-Range"] = f"bytes {exchange.start}-{exchange.stop - 1}/{SIZE}"


def shorten_range(exchange):
    exchange.stop -= 1000
    exchange.reply_headers["Content-Range"] = f"bytes {exchange.start}-{exchange.stop - 1}/{SIZE}"


FAULTS = {
    "dropped": lambda exchange: exchange.drop(),
    "cut": lambda exchange: setattr(exchange, "cut_after", 70000),
    "overloaded": lambda exchange: exchange.respond(503, body=b"x" * 5000),
    "another range": shift_range,
    "a shorter range": shorten_range,
    "a wrong length": lambda exchange: setattr(exchange, "start", exchange.start + 1),
    "no Content-Range": lambda exchange: exchange.reply_headers.pop("Content-Range"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_range_is_retried_from_where_it_stopped(origin, blob, out, fault):
    origin.hook = once(FAULTS[fault])
    assert report(f"{origin}/a.bin", "-o", out)["received_bytes"] == SIZE
    assert files_in(out) == {"a.bin": blob}


def test_a_reply_that_ends_within_its_headers_is_no_empty_file(origin, blob, out):
    cuts = [PASSING_FAULTS["cut in the headers"]]
    origin.hook = lambda exchange: cuts and cuts.pop()(exchange)
    nearshard("load", f"{origin}/a.bin", "-o", out)
    assert files_in(out) == {"a.bin": blob}


def test_a_stalled_range_is_retried(origin, blob, out):
    gate = origin.gate()
    origin.hook = once(lambda exchange: exchange.pause(1000, gate))
    load(f"{origin}/a.bin", out, "--timeout", "1s")
    assert gate.arrivals == 1
    assert files_in(out) == {"a.bin": blob}


def test_retry_after_is_honoured(origin, blob, out):
    origin.hook = once(lambda exchange: exchange.respond(429, {"Retry-After": "1"}), lambda _: True)
    load(f"{origin}/a.bin", out)
    assert origin.requests[1].time - origin.requests[0].time >= 0.99


def test_a_reply_longer_than_its_range_is_fatal(start_origin, out):
    origin = start_origin(chunked=True)
    origin.put("a.bin", content(SIZE))
    origin.hook = once(lambda exchange: setattr(exchange, "start", exchange.start - 9))
    assert "more than the range" in load(f"{origin}/a.bin", out, status=1).stderr
    assert not (out / "a.bin").exists()


def test_a_lasting_failure_names_the_file_and_tensor(origin):
    data = origin.put("m.safetensors", save({"a": tensor((MIB,), 1), "b": tensor((MIB,), 2)}))
    origin.hook = lambda exchange: exchange.stop == len(data) and exchange.respond(500)
    url = f"http://user:secret@127.0.0.1:{origin.port}/m.safetensors?token=secret"
    message = nearshard("load", url, "--measure", "--retries", 2, status=1).stderr
    assert f"{origin}/m.safetensors: tensor 'b': gave up after 3 tries" in message
    assert "500" in message
    assert "secret" not in message


@pytest.mark.parametrize("validators", ["strong", "etag", "date", "weak"])
def test_a_change_of_version_fails_the_load(start_origin, out, validators):
    origin = start_origin(validators=validators)
    origin.put("a.bin", content(SIZE))
    origin.hook = once(lambda _: origin.put("a.bin", content(SIZE, "new")))
    if validators == "weak":
        assert "neither a strong ETag" in load(f"{origin}/a.bin", out, status=1).stderr
    flags = ["--unversioned"] * (validators == "weak")
    assert "changed" in load(f"{origin}/a.bin", out, *flags, status=1).stderr
    assert not (out / "a.bin").exists()
    load(f"{origin}/a.bin", out, *flags)
    assert files_in(out) == {"a.bin": content(SIZE, "new")}


def test_a_change_under_the_last_reply_is_noticed(origin, out):
    origin.put("a.bin", content(100 * KIB))
    origin.hook = once(lambda _: origin.put("a.bin", content(100 * KIB, "new")))
    assert "changed" in load(f"{origin}/a.bin", out, status=1).stderr
    assert files_in(out) == {}


def test_a_date_of_this_very_second_is_waited_out(origin, out):
    """Two versions share that date, so bytes from before the second ended must not be kept."""
    origin.validators = "date"
    origin.put("a.bin", content(SIZE))

    def replace_within_the_second(exchange):
        exchange.reply_headers["Date"] = exchange.reply_headers["Last-Modified"]
        origin.objects["a.bin"].data = content(SIZE, "new")

    origin.hook = once(replace_within_the_second, lambda _: True)
    load(f"{origin}/a.bin", out)
    assert files_in(out) == {"a.bin": content(SIZE, "new")}


@pytest.mark.parametrize(
    ("modes", "reason"),
    [
        ({"ranges": False}, "ignores Range requests"),
        ({"ranges": False, "chunked": True}, "ignores Range requests"),
        ({"compress": True}, "turn its compression off"),
        ({"validators": "none"}, "unversioned"),
    ],
)
def test_an_unfit_server_is_explained(start_origin, out, modes, reason):
    origin = start_origin(**modes)
    origin.put("a.bin", content(MIB))
    assert reason in load(f"{origin}/a.bin", out, status=1).stderr
    assert len(origin.requests) == 1


def test_headers_do_not_follow_a_redirect_to_another_server(start_origin, origin, blob, out):
    front = start_origin(redirect_to=origin.url)
    load(f"{front}/a.bin", out, "-H", "X-Token: secret")
    assert files_in(out) == {"a.bin": blob}
    assert [exchange.headers["X-Token"] for exchange in front.requests] == ["secret"]
    assert not any(exchange.headers["X-Token"] for exchange in origin.requests)


@pytest.mark.parametrize("given_by", ["flag", "NEARSHARD_TOKEN_FILE", "NEARSHARD_TOKEN", "header"])
def test_a_token_goes_only_to_the_named_server(start_origin, origin, blob, out, tmp_path, given_by):
    token = "t" * 20
    front = start_origin(redirect_to=origin.url)
    front.hook = lambda x: (
        x.headers.get_all("Authorization") != [f"Bearer {token}"] and x.respond(401)
    )
    wrong = {"NEARSHARD_TOKEN": "w" * 20}
    message = load(f"{front}/a.bin", out, env=wrong, status=1).stderr
    assert "--token-file" in message
    assert "www" not in message

    file = write_file(tmp_path / "token", f"\ufeff{token}\r\n".encode())
    flags = {"flag": ["--token-file", file], "header": ["-H", f"authorization: Bearer {token}"]}
    variables = {"NEARSHARD_TOKEN_FILE": str(file), "NEARSHARD_TOKEN": token}
    env = wrong | {name: value for name, value in variables.items() if name == given_by}
    load(f"{front}/a.bin", out, *flags.get(given_by, []), env=env)
    assert files_in(out) == {"a.bin": blob}
    assert not any(exchange.headers["Authorization"] for exchange in origin.requests)


def test_an_expired_redirect_is_asked_for_again(start_origin, origin, blob, out):
    front = start_origin()
    front.hook = lambda exchange: exchange.redirect(f"{origin}/a.bin?n={len(front.requests)}")
    origin.hook = lambda x: past_probe(x) and x.target.endswith("n=1") and x.respond(403)
    load(f"{front}/a.bin", out)
    assert files_in(out) == {"a.bin": blob}


@pytest.mark.parametrize(("ring_from", "tried"), [("the node", 3), ("a redirect", 0)])
def test_unreachable_or_untrusted_nodes_are_left_alone(start_origin, origin, out, ring_from, tried):
    others = start_origin(hook=lambda exchange: exchange.drop())
    member = {"zone": None, "weight": 100, "self": False, "placed": True, "health": "up"}
    members = [member | {"id": f"n{n}", "url": f"{others}/{n}"} for n in range(30)]
    ring = {"placement_version": 1, "block_size": BLOCK, "replicas": 1, "members": members}
    origin.put("v1/ring", json.dumps(ring).encode())
    if ring_from == "a redirect":
        stranger = start_origin()
        stranger.objects = origin.objects
        origin.hook = lambda x: x.name == "v1/ring" and x.redirect(f"{stranger}/v1/ring")
    data = origin.put("m/a.bin", content(SIZE), headers={"Server": "nearshard"})
    load(f"{origin}/m/a.bin", out, "--connections", 1)
    assert files_in(out) == {"a.bin": data}
    assert len(others.requests) == tried


@pytest.mark.parametrize("prefix", ["releases/", "proxy/releases/", "renamed/"])
def test_an_alias_that_switches_gives_one_release(origin, out, model, prefix):
    releases = {"v1": model, "v2": sharded({f"t{n}": tensor((9,), n) for n in range(6)}, 3)}

    def publish(name, release):
        for file, data in releases[release].items():
            headers = {"Nearshard-Release": release}
            origin.put(f"{prefix}{name}/m/{file}", data, headers, etag=f'"{release}"')

    publish("v1", "v1")
    publish("prod", "v1")
    origin.hook = once(lambda _: publish("prod", "v2"), lambda _: True)
    if prefix == "renamed/":
        assert "of release v2" in load(f"{origin}/{prefix}prod/m/", out, status=1).stderr
    else:
        load(f"{origin}/{prefix}prod/m/", out)
        assert files_in(out) == model


def test_a_redirect_loop_ends(origin, out):
    origin.redirect_to = origin.url
    assert "over 10 redirects" in load(f"{origin}/a.bin", out, status=1).stderr


def test_tls_is_verified(start_origin, origin, certificates, out):
    secure = start_origin(tls=certificates)
    data = secure.put("a.bin", content(SIZE))
    assert "CA file" in load(f"{secure}/a.bin", out, status=1).stderr
    load(f"{secure}/a.bin", out, "--ca-file", certificates.ca)
    assert files_in(out) == {"a.bin": data}
    secure.redirect_to = origin.url
    trust = {"SSL_CERT_FILE": str(certificates.ca)}
    assert "https to plain http" in load(f"{secure}/a.bin", out, env=trust, status=1).stderr


def test_a_client_certificate_is_shown(start_nginx, start_origin, certificates, tmp_path, out):
    cert, key, port = tmp_path / "client.pem", tmp_path / "client.key", reserve_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=client"
    subprocess.run([*make.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    nginx = start_nginx(
        directives=f"""listen 127.0.0.1:{port} ssl; ssl_certificate {certificates.cert};
        ssl_certificate_key {certificates.key}; ssl_client_certificate {cert};
        ssl_verify_client optional; if ($ssl_client_verify != SUCCESS) {{ return 403; }}"""
    )
    data = nginx.put("a.bin", content(SIZE))
    url = f"https://127.0.0.1:{port}/a.bin"
    env = {"NEARSHARD_CA_FILE": str(certificates.ca)}
    assert "client certificate" in load(url, out, env=env, status=1).stderr
    identity = ["--client-cert", cert, "--client-key", key]
    load(url, out, *identity, env=env)
    assert files_in(out) == {"a.bin": data}

    front = start_origin(redirect_to=f"https://127.0.0.1:{port}")
    assert "403" in load(f"{front}/a.bin", out, *identity, env=env, status=1).stderr


def recorded_chunks(out):
    records = [path.read_bytes() for path in out.glob(".nearshard-*.resume")]
    return sum(any(data[at : at + 8]) for data in records for at in range(32, len(data), 8))


@pytest.fixture
def half_loaded(origin, blob, out, start_load):
    """A running load that has stored two chunks of a.bin, and waits for the rest."""
    gate = origin.hold(lambda exchange: exchange.start >= 2 * BLOCK)
    process = start_load(f"{origin}/a.bin", out)
    gate.await_arrivals(2)
    wait_until(lambda: recorded_chunks(out) == 2)
    origin.hook = None
    return process


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_load_resumes(origin, blob, out, half_loaded, how):
    half_loaded.send_signal(how)
    assert half_loaded.wait(PATIENCE) == (1 if how == signal.SIGINT else -how)
    assert not (out / "a.bin").exists()
    [record] = out.glob("*.resume")
    assert struct.unpack_from("<8sIIQ", record.read_bytes()) == (b"NSRESUME", 1, BLOCK, SIZE)
    summary = report(f"{origin}/a.bin", "-o", out)
    assert (summary["resumed_bytes"], summary["received_bytes"]) == (2 * BLOCK, SIZE - 2 * BLOCK)
    assert files_in(out) == {"a.bin": blob}


@pytest.mark.parametrize(
    ("mishap", "resumed"),
    [("garbled", BLOCK), ("data lost", 0), ("newer record", 0), ("new version", 0)],
)
def test_resuming_trusts_only_what_it_can_check(origin, blob, out, half_loaded, mishap, resumed):
    half_loaded.kill()
    half_loaded.wait()
    [part], [record] = out.glob("*.part"), out.glob("*.resume")
    if mishap == "new version":
        blob = origin.put("a.bin", content(SIZE, "new"))
    elif mishap == "data lost":
        part.unlink()
    else:
        with (part if mishap == "garbled" else record).open("r+b") as file:
            file.seek(8)
            file.write(b"\x02\0\0\0")
    assert report(f"{origin}/a.bin", "-o", out)["resumed_bytes"] == resumed
    assert files_in(out) == {"a.bin": blob}


def test_a_write_that_fails_leaves_nothing_behind(origin, blob, out):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (BLOCK, BLOCK))

    done = load(f"{origin}/a.bin", out, status=1, preexec_fn=limit_files, restore_signals=False)
    assert "cannot write a.bin: File too large" in done.stderr
    assert files_in(out) == {}


def test_a_second_load_of_the_same_file_is_refused(origin, out, half_loaded):
    assert "another process" in load(f"{origin}/a.bin", out, status=1).stderr
    origin.open_gates()
    assert half_loaded.wait(PATIENCE) == 0


def test_finished_files_are_not_fetched_again(origin, model, out, start_load):
    for name, data in model.items():
        origin.put(name, data)
    last = "model-00003-of-00003.safetensors"
    origin.hold(lambda exchange: exchange.name == last and past_probe(exchange))
    process = start_load(origin.url, out)
    wait_until(lambda: {path.name for path in out.glob("model*")} == model.keys() - {last})
    process.kill()
    process.wait()
    origin.hook = None
    assert report(origin, "-o", out)["received_bytes"] == len(model[last])
    assert files_in(out) == model


@pytest.mark.parametrize(
    ("arguments", "status", "reason"),
    [
        (["x"], 2, "either -o DIR or --measure"),
        (["x", "--measure", "-o", "y"], 2, "either -o DIR or --measure"),
        (["x", "--measure", "--threads", "0"], 2, "--threads"),
        (["x", "--measure", "-H", "no colon"], 2, "'Name: value'"),
        (["absent.npy", "--measure"], 1, "absent.npy: cannot open it: No such file"),
        (["ftp://x/y", "--measure"], 1, "give a path, an http(s) URL"),
        (["127.0.0.1:1/m/a", "--measure"], 1, "a URL starts with http://"),
        (["empty", "--measure"], 1, "holds no .safetensors"),
        (["two", "--measure"], 1, "both a.safetensors and b.safetensors"),
        (["two/a.safetensors", "--measure"], 1, "two/a.safetensors: "),
        (["two", "-o", "two/a.safetensors"], 1, "as the output folder"),
    ],
)
def test_mistakes_are_explained(tmp_path, arguments, status, reason):
    (tmp_path / "empty").mkdir()
    write_files(tmp_path / "two", {"a.safetensors": b"damaged", "b.safetensors": b""})
    assert reason in nearshard("load", *arguments, status=status, cwd=tmp_path).stderr
