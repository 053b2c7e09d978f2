"""Origins that need a client certificate, read by real curl."""

import socket
import ssl
import subprocess

import pytest

from support import PATIENCE, Certificates, nearshard, need_tool, write_file
from support.node import as_flags
from support.wire import request, table_file

TOKEN = "0123456789abcdef0123"
NAMES = ["trainer", "gpu.example", "spiffe://example/serving"]


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("theirs"))


@pytest.fixture
def secure(start_node, tmp_path, certificates, ours, theirs):
    write_file(tmp_path / "files/table.npy", table_file())
    write_file(tmp_path / "token", TOKEN.encode())
    return start_node(
        dict.fromkeys(["m", "named", "other", "either", "open"], tmp_path / "files"),
        tls=certificates,
        origin_client_ca_file={
            "m": ours.ca,
            "named": ours.ca,
            "other": theirs.ca,
            "either": ours.ca,
        },
        origin_client_name=[f"named={name}" for name in NAMES],
        origin_client_token_file={"either": tmp_path / "token"},
    )


@pytest.fixture
def curl(secure, certificates):
    """Reads the table of each origin in turn, on one connection, and gives the statuses."""

    def run(origins, identity=None, *options):
        command = [
            need_tool("curl"),
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            certificates.ca,
            *options,
        ]
        command += ["-w", "%{http_code} %{num_connects} %header{cache-control}\n"]
        command += ["--cert", identity[0], "--key", identity[1]] if identity else []
        for name in origins.split():
            command += ["-o", "/dev/null", f"{secure.tls_url}/{name}/table.npy"]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE)
        lines = [line.split() for line in done.stdout.splitlines()]
        assert sum(int(line[1]) for line in lines) == 1
        assert [line[2:] for line in lines] == [
            [] if name == "open" else ["private"] for name in origins.split()
        ]
        return [int(line[0]) for line in lines]

    return run


def test_a_certificate_counts_for_its_own_origins(secure, curl, ours, theirs):
    client, stranger = ours.client("someone"), theirs.client("trainer")
    origins = "m other named either open m"
    for options in [["--http1.1"], ["--http2"], ["--http2", "--tls-max", "1.2"]]:
        assert curl(origins, client, *options) == [200, 403, 403, 200, 200, 200]
        assert curl(origins, stranger, *options) == [403, 200, 403, 401, 200, 403]
        assert curl(origins, None, *options) == [403, 403, 403, 401, 200, 403]
    assert curl("either m", stranger, "--oauth2-bearer", TOKEN) == [200, 403]
    assert secure.metric("requests_total", protocol="http2") >= 36
    for path in ["/m/table.npy", "/v1/tensors/m/table.npy", "/v1/ring/m/table.npy"]:
        reply = secure.get(path)
        assert reply.status == 403 and "https" in reply.text


def test_names(curl, ours):
    admitted = {
        ("trainer",): True,
        ("x", "subjectAltName=DNS:other.example,DNS:GPU.example"): True,
        ("x", "subjectAltName=URI:spiffe://example/serving"): True,
        ("trainer2",): False,
        ("x/O=trainer",): False,
        ("x", "subjectAltName=DNS:*.example,URI:spiffe://example/serving/more"): False,
    }
    for subject, passes in admitted.items():
        assert curl("named m", ours.client(*subject)) == [200 if passes else 403, 200], subject


def test_flawed_certificates_are_refused(curl, ours, tmp_path):
    for_servers = ours.client("trainer", "extendedKeyUsage=serverAuth")
    issued_by_a_client = ours.client("trainer", issuer=ours.client("someone"))
    _, key = ours.client("trainer")
    openssl, expired = need_tool("openssl"), tmp_path / "expired.pem"
    asked = subprocess.check_output([openssl, "req", "-new", "-key", key, "-subj", "/CN=trainer"])
    sign = [openssl, "x509", "-req", "-CA", ours.ca, "-CAkey", ours.ca_key, "-days", "-1"]
    subprocess.run([*sign, "-out", expired], input=asked, check=True, capture_output=True)
    for identity in [for_servers, issued_by_a_client, (expired, key)]:
        assert curl("m open", identity) == [403, 200]


def test_an_intermediate_can_be_trusted_without_its_siblings(secure, curl, ours):
    first, second = ours.intermediate("first"), ours.intermediate("second")
    secure.restart(origin_client_ca_file={"m": ours.ca, "named": first[0]})
    assert curl("m named", ours.client("trainer", issuer=first)) == [200, 200]
    assert curl("m named", ours.client("trainer", issuer=second)) == [200, 403]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_only_sessions_without_a_certificate_are_resumed(secure, certificates, ours, version):
    address = ("127.0.0.1", int(secure.tls_url.rpartition(":")[2]))

    def visit(context, session):
        with socket.create_connection(address, PATIENCE) as plain:
            client = context.wrap_socket(plain, server_hostname="localhost", session=session)
        with client:
            client.sendall(request("/m/table.npy", method="HEAD"))
            return int(client.recv(4096).split()[1]), client.session_reused, client.session

    chained = ours.client("trainer", issuer=ours.intermediate("site"))
    for identity, again in [(None, (403, True)), (chained, (200, False))]:
        context = ssl.create_default_context(cafile=certificates.ca)
        context.maximum_version = version
        if identity:
            context.load_cert_chain(*identity)
        status, _, session = visit(context, None)
        assert status == again[0]
        assert visit(context, session)[:2] == again


def test_commands_show_a_certificate(secure, certificates, ours, tmp_path):
    cert, key = ours.client("trainer")
    write_file(tmp_path / "both.pem", cert.read_bytes() + key.read_bytes())
    variables = {"NEARSHARD_CA_FILE": str(certificates.ca)}
    for command in (["inspect"], ["rows", "--ids", "1"]):
        command.append(f"{secure.tls_url}/named/table.npy")
        assert "needs a client certificate" in nearshard(*command, env=variables, status=1).stderr
        nearshard(
            *command, "--ca-file", certificates.ca, "--client-cert", cert, "--client-key", key
        )
        nearshard(*command, env=variables | {"NEARSHARD_CLIENT_CERT": str(tmp_path / "both.pem")})


def test_a_file_that_is_no_authority_is_refused(make_node, certificates, ours, tmp_path):
    for path, complaint in [(ours.key, "PEM certificates"), (tmp_path / "absent", "No such file")]:
        node = make_node(tmp_path, tls=certificates, origin_client_ca_file=path)
        assert complaint in nearshard("serve", *as_flags(node.settings), status=2).stderr


def test_a_cluster_shares_a_protected_origin_over_tls(start_cluster, origin, certificates, ours):
    data = origin.put("model", bytes(range(256)) * 65536)
    settings = {"tls": certificates, "peer_ca_file": certificates.ca}
    cluster = start_cluster(origin, 2, origin_client_ca_file=ours.ca, **settings)
    cert, key = ours.client("trainer")
    command = [need_tool("curl"), "-sSf", "--noproxy", "*", "--cacert", certificates.ca]
    for node in cluster:
        shown = [*command, "--cert", cert, "--key", key, f"{node.tls_url}/m/model"]
        assert subprocess.run(shown, capture_output=True, check=True).stdout == data
        assert node.get("/m/model").status == 403
    assert cluster.metric("read_bytes_total", tier="peer") > 0
