"""An HTTP origin in a process of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.rig.files import MIB
from tools.rig.processes import HOST, Rig, RigError, http_get, is_listening


@dataclass(frozen=True)
class Link:
    delay_seconds: float  # Before the first byte of every reply.
    bytes_per_second: int  # On each connection; 0 is unlimited.


NEAR = Link(0, 0)
FAR = Link(0.040, 50 * MIB)


class Origin:
    """Serves the files that are put in `root`. All origins of one rig share that folder."""

    def __init__(self, rig: Rig, link: Link = NEAR) -> None:
        self.root = rig.folder("origin")
        self.port = rig.free_port()
        self.url = f"http://{HOST}:{self.port}"
        script = Path(__file__).with_name("origin_server.py")
        pace = [f"--delay={link.delay_seconds}", f"--rate={link.bytes_per_second}"]
        self.process = rig.start([sys.executable, script, self.root, f"--port={self.port}", *pace])
        self.process.wait_until("listening", lambda: is_listening(self.port))

    def sent_bytes(self) -> int:
        """Body bytes since the start."""
        return int(http_get(self.port, "/-/sent"))

    @contextmanager
    def unused(self) -> Iterator[None]:
        """Fails if the origin sends any bytes meanwhile: the proof that a cache is warm."""
        before = self.sent_bytes()
        yield
        if extra := self.sent_bytes() - before:
            raise RigError(f"a cache that should be warm took {extra} more bytes from the origin")
