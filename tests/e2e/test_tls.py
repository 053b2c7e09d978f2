"""The TLS listener."""

import ssl
import subprocess

import pytest

from support import (
    BLOCK,
    KIB,
    PATIENCE,
    Certificates,
    content,
    nearshard,
    need_tool,
    wait_until,
    write_file,
)
from support.wire import Http1, Http2, connect, ids_of, request, table_file

DATA = content(2 * BLOCK + 7)


@pytest.fixture
def secure(start_node, tmp_path, certificates):
    write_file(tmp_path / "files/large", DATA)
    write_file(tmp_path / "files/small", b"small")
    write_file(tmp_path / "files/table.npy", table_file())
    return start_node(tmp_path / "files", tls=certificates)


def test_alpn_chooses_the_protocol(secure, certificates):
    for offered, chosen in [(["http/1.1", "h2"], "h2"), (["http/1.1"], "http/1.1"), (None, None)]:
        with connect(secure.tls_url, certificates.ca, offered) as client:
            assert client.selected_alpn_protocol() == chosen
    with pytest.raises(ssl.SSLError):
        connect(secure.tls_url, certificates.ca, ["smtp"])


def test_real_clients_download_over_each_version(secure, certificates):
    curl = [need_tool("curl"), "-sSf", "--noproxy", "*", "--cacert", certificates.ca]
    variants = [["--http2"], ["--http1.1"], ["--http1.0"], ["--http2", "--tls-max", "1.2"]]
    for command in [[need_tool("nghttp")], *(curl + variant for variant in variants)]:
        command.append(f"{secure.tls_url}/m/large")
        done = subprocess.run(command, capture_output=True, check=True, timeout=PATIENCE)
        assert done.stdout == DATA
    wait_until(lambda: secure.metric("requests_total", protocol="http2") == 3)


def test_a_slow_pipelining_client_gets_all_and_a_proper_close(secure, certificates):
    rows = content(60_000)
    headers = ["Content-Type: application/octet-stream", f"Content-Length: {8 * len(rows)}"]
    with Http1(secure.tls_url, ca=certificates.ca, receive_buffer=32 * KIB) as client:
        client.send(request("/v1/rows/m/table.npy", *headers, method="POST") + ids_of(rows))
        client.send(request("/m/small") * 200 + request("/m/large", "Connection: close"))
        assert client.reply().body == rows
        assert [client.reply().body for _ in range(200)] == [b"small"] * 200
        assert client.reply().body == DATA
        assert client.rest() == b""


def test_streams_share_records(secure, certificates):
    with Http2(secure.tls_url, ca=certificates.ca, frame_size=100_000) as client:
        streams = [client.start(f"/m/{name}") for name in ["large", *["small"] * 50, "large"]]
        assert [client.finish(s).body for s in streams] == [DATA, *[b"small"] * 50, DATA]


def test_wrong_openings_are_answered_and_counted(secure):
    plain_url = secure.tls_url.replace("https", "http")
    with Http1(plain_url) as client:
        reply = client.get("/m/small")
        assert (reply.status, "https://" in reply.text) == (400, True)
    with Http1(plain_url) as client:
        client.send(b"\x16\x03\x01\x00\x04\x09\x00\x00\x00")
        assert client.file.read(1) == b"\x15", "an alert"
    wait_until(lambda: secure.metric("protocol_errors_total") == 2)


def test_a_bad_certificate_or_key_is_named_before_serving(tmp_path, certificates):
    other = Certificates(tmp_path / "other")
    locked = tmp_path / "locked.pem"
    encrypt = ["pkey", "-in", certificates.key, "-aes128", "-passout", "pass:word", "-out", locked]
    subprocess.run([need_tool("openssl"), *encrypt], check=True)
    for cert, key, expected in [
        (certificates.cert, other.key, "does not match"),
        (certificates.cert, locked, "without a passphrase"),
        (certificates.key, certificates.key, "certificate chain"),
        (tmp_path / "absent.pem", certificates.key, "absent.pem"),
    ]:
        flags = ["--tls-listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key]
        flags += ["--origin", f"m={tmp_path}", "--disk", "none"]
        assert expected in nearshard("check-config", *flags, status=2).stderr
