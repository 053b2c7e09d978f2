"""The command line, settings as users give them, and the life of `serve`."""

import codecs
import http.client
import json
import os
import re
import signal
import socket
import subprocess

import pytest

from support import BINARY, MIB, content, fetch, in_parallel, nearshard, reserve_port, wait_until
from support.node import ROOT, as_flags


def effective(*arguments, **options):
    return json.loads(nearshard("check-config", "--json", *arguments, **options).stdout)


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"(?m)^  ([a-z-]+)  ", nearshard("--help").stdout)
    assert {"serve", "check-config"} <= set(commands)
    for command in commands:
        text = nearshard(command, "--help").stdout
        assert f"nearshard {command}" in text.partition("\nExample")[2]
        assert nearshard("help", command).stdout == text
        assert "did you mean '--help'" in nearshard(command, "--hlep", status=2).stderr


def test_version():
    assert re.fullmatch(r"nearshard \d+\.\d+\.\d+\n", nearshard("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Usage:"),
        (["sevre"], "did you mean 'serve'?"),
        (["serve", "--orign", "m=."], "did you mean '--origin'?"),
        (["serve", "-c", "/no/such.yaml"], "/no/such.yaml: No such file"),
        (["check-config", "-c", "/dev/zero"], "larger than 1MiB"),
        (["check-config", "--ram\x1b[2J"], r"--ram\x1b[2J"),
        (["check-config", "--peer", "a=http://127.0.0.1:1"], "openssl rand"),
        (["inspect"], "needs URL"),
        (["inspect", "a", "b"], "unexpected argument 'b'"),
        (["inspect", "--json=yes"], "takes no value"),
        (["rows", "--ids"], "--ids needs a value"),
    ],
)
def test_wrong_usage_exits_with_2_and_the_cause(arguments, cause):
    done = nearshard(*arguments, status=2)
    assert cause in done.stderr
    assert done.stdout == ""


def test_a_failed_write_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BINARY, "--help"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 1
    assert b"No space left" in done.stderr


def test_the_example_file_is_valid_and_its_report_loads_again(tmp_path):
    report = tmp_path / "report.yaml"
    example = ROOT / "config" / "example.yaml"
    settings = effective("-c", example)
    assert settings["disk"] == [{"path": "/var/cache/nearshard", "size": 100 << 30}]
    for form in ([], ["--json"]):
        report.write_text(nearshard("check-config", "-c", example, *form).stdout)
        assert effective(env={"NEARSHARD_CONFIG": str(report)}) == settings


@pytest.mark.parametrize(
    ("mark", "encoding", "newline"),
    [
        (b"", "utf-8", "\n"),
        (b"", "utf-8", "\r"),
        (codecs.BOM_UTF8, "utf-8", "\r\n"),
        (codecs.BOM_UTF16_LE, "utf-16-le", "\r\n"),
        (codecs.BOM_UTF16_BE, "utf-16-be", "\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, mark, encoding, newline):
    (tmp_path / "mod\u00e8les").mkdir()
    lines = ["ram: 1.5 GB  ", "", "origins:", "  m: mod\u00e8les/ # beside this file"]
    (tmp_path / "n.yaml").write_bytes(mark + newline.join(lines).encode(encoding))
    settings = effective("-c", tmp_path / "n.yaml", cwd="/")
    assert settings["ram"] == 1_500_000_000
    assert {n: o["url"] for n, o in settings["origin"].items()} == {"m": f"{tmp_path}/mod\u00e8les"}


def test_workers_follow_affinity():
    one_core = {min(os.sched_getaffinity(0))}
    assert effective(preexec_fn=lambda: os.sched_setaffinity(0, one_core))["workers"] == 1


def test_check_config_reads_the_certificate(certificates):
    flags = ["--tls-listen", "8443", "--tls-cert", certificates.cert, "--tls-key"]
    assert effective(*flags, certificates.key)["tls_listen"] == ["127.0.0.1:8443"]
    assert "key" in nearshard("check-config", *flags, certificates.cert, status=2).stderr


def test_a_header_secret_reaches_the_origin_and_no_log(start_node, origin):
    origin.put("a", b"data")
    header = "Authorization: Bearer ${TOKEN}"
    node = start_node(origin, origin_header=header, env={"TOKEN": "hunter2"}, log_level="debug")
    assert node.get("/m/a").body == b"data"
    assert origin.requests[0].headers["Authorization"] == "Bearer hunter2"
    assert "hunter2" not in node.log


def test_port_0_is_logged_as_bound(start_node, origin, certificates):
    ports = dict.fromkeys(["listen", "tls_listen", "admin_listen"], "127.0.0.1:0")
    node = start_node(origin, tls=certificates, disk="none", **ports)
    for url in (node.url, node.tls_url, node.admin_url):
        assert fetch(url + "/readyz", ca_file=certificates.ca).status == 200


def test_the_admin_flag_beats_the_variable(node):
    absent = {"NEARSHARD_ADMIN": f"http://127.0.0.1:{reserve_port()}"}
    assert "is a node running there?" in nearshard("ring", env=absent, status=1).stderr
    by_flag = nearshard("ring", "--json", "--admin", node.admin_url, env=absent)
    by_variable = nearshard("ring", "--json", env={"NEARSHARD_ADMIN": node.admin_url + "/"})
    assert json.loads(by_flag.stdout) == json.loads(by_variable.stdout)


def test_a_port_in_use_exits_with_1(make_node, origin):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = as_flags(make_node(origin, admin_listen=address).settings)
        assert address in nearshard("serve", *flags, status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
def test_signals_that_reopen_the_access_log(start_node, origin, tmp_path, number):
    log = tmp_path / "access.log"
    node = start_node(origin, access_log=log)
    log.rename(tmp_path / "access.log.1")
    node.process.send_signal(number)
    wait_until(lambda: node.get("/m/later") and log.exists() and log.read_text(), "a new log")


def stop_during_a_download(node, origin, number):
    data = origin.put("a", content(MIB, 1))
    gate = origin.hold()
    (download,) = in_parallel(node.get, ["/m/a"])
    gate.await_arrivals(1)
    node.process.send_signal(number)
    wait_until(lambda: "stopping" in node.log, "the drain")
    return data, gate, download


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_replies_finish(node, origin, number):
    data, gate, download = stop_during_a_download(node, origin, number)
    assert (node.admin("/readyz").status, node.admin("/healthz").status) == (503, 200)
    gate.open()
    assert download.result().body == data
    assert node.process.wait() == 0


def test_a_second_signal_cuts_replies_off(start_node, origin):
    node = start_node(origin, shutdown_timeout="1h", origin_stall_timeout="1h")
    _, _, download = stop_during_a_download(node, origin, signal.SIGTERM)
    node.stop()
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        download.result()
