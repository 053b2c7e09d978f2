"""A node that runs out of descriptors, or is asked for more names than it can remember."""

import contextlib
import os
import resource
import subprocess
import time
from pathlib import Path

from support import KIB, MIB, SANITIZED, content, need_tool, wait_until, write_file
from support.wire import Http1, request

DATA = content(300 * KIB)


@contextlib.contextmanager
def no_descriptors(node):
    """Those that are open stay usable."""
    limits = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, limits)


def processor_seconds(node):
    fields = Path(f"/proc/{node.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_without_descriptors_nothing_is_missing_or_forgotten(start_node, origin, tmp_path, held):
    folder = write_file(tmp_path / "files/cold", DATA).parent
    for name in ("cold", "on-disk", "in-ram"):
        origin.put(name, DATA)
    node = start_node({"m": origin, "d": folder}, origin_retries=1)
    assert node.get("/m/on-disk").body == DATA
    node.settle()
    node.restart()
    client = held(Http1(node.url))
    assert client.get("/m/in-ram").body == DATA
    node.settle()
    origin.stop()  # Ends the node's connections to it.
    origin.start()
    origin.reset_counts()

    with no_descriptors(node):
        assert client.get("/m/in-ram").body == DATA
        for path in ("/m/cold", "/m/on-disk", "/d/cold", "/d?list-type=2"):
            reply = client.get(path)
            assert (reply.status, b"Too many open files" in reply.body) == (502, True), reply.body
        late = held(Http1(node.url)).send(request("/m/in-ram"))
        wait_until(lambda: "cannot accept connections" in node.log)
        used = processor_seconds(node)
        time.sleep(0.4)
        assert processor_seconds(node) - used < 0.2

    assert late.reply().body == DATA
    assert client.get("/m/on-disk").body == DATA
    assert origin.body_bytes <= 64 * KIB  # A look-up; the disk kept the rest.
    assert client.get("/m/cold").body == client.get("/d/cold").body == DATA
    assert node.metric("checksum_failures_total") == 0


def test_names_without_end_take_bounded_memory_and_add_no_series(start_node, tmp_path):
    count = 3000 if SANITIZED else 7500
    deep = "/".join(["d" * 250] * 7)
    first = write_file(tmp_path / "files" / deep / "first", b"a")
    found = [f"{deep}/{number:0250}" for number in range(count)]
    for path in found:
        os.link(first, tmp_path / "files" / path)
    absent = [f"{number:02000}" for number in range(count)]
    node = start_node(tmp_path / "files", ram="16MiB", disk="none", negative_ttl="1h", ttl="1h")
    series, before = set(node.metrics()), node.peak_memory()

    urls = "".join(f"{node.url}/m/{path}\n" for path in absent + found)
    command = [need_tool("h2load"), "--h1", f"-n{len(absent + found)}", "-m32", "-i", "-"]
    report = subprocess.run(command, input=urls, capture_output=True, text=True, check=True).stdout

    assert f"{count} 2xx, 0 3xx, {count} 4xx, 0 5xx" in report
    assert set(node.metrics()) == series
    wait_until(lambda: node.metric("ram_bytes") <= 16 * MIB)
    assert SANITIZED or node.peak_memory() - before < 32 * MIB  # All the names take 50.
    assert node.get(f"/m/{found[-1]}").body == b"a"
    assert node.metric("lookups_total", result="fresh") == 1
