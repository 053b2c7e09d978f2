"""nearshard nodes, alone or as a static cluster."""

import secrets
import shutil
from functools import partial
from pathlib import Path

from tools.rig.files import drop_page_cache
from tools.rig.origin import Origin
from tools.rig.processes import HOST, RUN_SECONDS, Command, Rig, http_get

ORIGIN_NAME = "models"


class Node:
    """Starts empty and is ready on return. The origin's files are under `url`.

    Flags may set anything but the origin, the plain listeners, the disk and the TTL.
    """

    def __init__(
        self,
        rig: Rig,
        origin: Origin,
        flags: Command = (),
        *,
        core: int | None = None,
        disk_size: str = "8GiB",
        port: int | None = None,
    ) -> None:
        self.port = port or rig.free_port()
        self.admin_port = rig.free_port()
        self.address = f"http://{HOST}:{self.port}"
        self.url = f"{self.address}/{ORIGIN_NAME}"
        self._disk = rig.folder(f"cache-{self.port}")
        self._start = partial(
            rig.start,
            [
                *("nearshard", "serve", "--origin", f"{ORIGIN_NAME}={origin.url}"),
                *("--listen", f"{HOST}:{self.port}", "--admin-listen", f"{HOST}:{self.admin_port}"),
                *("--disk", f"{self._disk.name}:{disk_size}", "--ttl", "1h", *flags),
            ],
            core,
        )
        self.start()
        self.wait_ready()

    def start(self) -> None:
        """Also after its process was stopped: it has the same ports and disk. Does not wait."""
        self.process = self._start()

    def wait_ready(self) -> None:
        self.process.wait_until("ready", lambda: http_get(self.admin_port, "/readyz") is not None)

    def metric(self, name: str) -> float:
        """The name is as /metrics prints it, labels included, after `nearshard_`."""
        lines = http_get(self.admin_port, "/metrics").decode().splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines if line.startswith("nearshard_"))
        return float(values[f"nearshard_{name}"])

    def wait_for(self, name: str, value: float) -> None:
        what = f"at {name} {value}"
        self.process.wait_until(what, lambda: self.metric(name) == value, RUN_SECONDS)

    def settle(self) -> None:
        """Waits for background work to end."""
        self.wait_for("fills", 0)
        self.wait_for("disk_writes_pending", 0)

    def segments(self) -> list[Path]:
        """The files that hold the data on its disk."""
        return sorted(self._disk.glob("segments/*/*.[0-9]*"))

    def drop_page_cache(self) -> None:
        drop_page_cache(self.segments())

    def remove(self) -> None:
        """Frees its memory and disk before the rig ends."""
        self.process.stop()
        shutil.rmtree(self._disk)


def start_cluster(
    rig: Rig, origin: Origin, size: int, flags: Command = (), *, core: int | None = None
) -> list[Node]:
    """Returns once every node sees all the others. Their ids are node-1, node-2 and so on."""
    secret = rig.scratch / "cluster.secret"
    secret.touch(0o600)
    secret.write_text(secrets.token_hex(32))
    ports = {f"node-{number + 1}": rig.free_port() for number in range(size)}
    shared = [*flags, "--cluster-secret-file", secret.name]
    for name, port in ports.items():
        shared += ["--peer", f"{name}=http://{HOST}:{port}"]
    nodes = [
        Node(rig, origin, ["--node-id", name, *shared], core=core, port=port)
        for name, port in ports.items()
    ]
    for node in nodes:
        node.wait_for('cluster_members{state="up"}', size)
    return nodes
