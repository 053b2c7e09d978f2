"""The image's files, made by the Dockerfile's steps and run with nothing else in their root."""

import stat

import yaml

from support import MIB, ROOT, content, fetch, nearshard, wait_until
from support.certificates import Certificates


def test_it_is_small_and_says_what_it_holds(image):
    files = [path for path in image.root.rglob("*") if not path.is_symlink()]
    assert sum(path.stat().st_size for path in files if path.is_file()) < 30 * MIB
    for path in files:
        mode = path.stat().st_mode
        assert mode & stat.S_IROTH and not mode & (stat.S_ISUID | stat.S_ISGID | stat.S_IWOTH), path
    for package in "libc6", "libssl3", "libcurl4", "libkeyutils1", "busybox", "ca-certificates":
        assert "\nVersion: " in (image.root / "var/lib/dpkg/status.d" / package).read_text()
        assert (image.root / "usr/share/doc" / package / "copyright").stat().st_size > 0


def test_every_file_names_the_version_that_is_built():
    version = nearshard("--version").stdout.split()[1]
    chart = yaml.safe_load((ROOT / "deploy/helm/nearshard/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    for path in "compose/compose.yaml", "kubernetes/load-release.yaml", "../docs/deploy.md":
        text = (ROOT / "deploy" / path).read_text()
        assert text.count("nearshard:0.") == text.count(f"nearshard:{version}") > 0, path


def test_it_serves_an_https_origin_as_process_1(start_engine, image, start_node, tmp_path):
    if not (engine := start_engine(1)):
        return
    engine.dns.publish_records([("store.example", engine.address)])
    tls = Certificates(tmp_path / "tls", "DNS:store.example")
    files, cache = engine.folder(), engine.folder()
    (files / "weights").write_bytes(content(MIB))
    start_node(files, tls=tls, tls_listen=f"{engine.address}:8443")

    trusted = "/etc/ssl/certs/ca-certificates.crt"
    assert b"BEGIN CERTIFICATE" in (image.root / trusted[1:]).read_bytes()
    mounts = [(cache, "/var/cache/nearshard", True), (tls.ca, trusted, False)]
    env = {"NEARSHARD_ORIGIN": "models=https://store.example:8443/m"}
    host = engine.free_hosts[0]
    node = engine.run(image, host, "3f2a", [*image.entrypoint, *image.command], env, mounts)
    node.await_start(lambda: "ready\n" in node.log)

    assert fetch(f"http://{host.address}:8470/models/weights").body == content(MIB)
    status = node.execute("cat", "/proc/1/status")
    assert "Name:\tnearshard" in status and "Uid:\t10001" in status
    assert "CapEff:\t0000000000000000" in status
    assert "Read-only" in node.execute("rm", "/etc/passwd", status=1)
    node.execute("kill", "-HUP", "1")
    wait_until(lambda: " reloaded" in node.log)
    node.terminate()
    assert node.wait() == 0 and "not reloaded" not in node.log
    assert any(cache.iterdir())
