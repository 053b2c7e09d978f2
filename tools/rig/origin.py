"""HTTP origins, each in a process of its own."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tools.rig.files import MIB
from tools.rig.processes import HOST, Command, Rig, RigError, http_get, is_listening


@dataclass(frozen=True)
class Link:
    delay_seconds: float  # Before the first byte of every reply.
    bytes_per_second: int  # On each connection; 0 is unlimited.


NEAR = Link(0, 0)
FAR = Link(0.040, 50 * MIB)

# Its log takes the body bytes of each reply.
NGINX_CONFIG = Template("""
daemon off;
master_process off;
pid nginx.pid;
events { worker_connections 1024; }
http {
    log_format sizes $$body_bytes_sent;
    access_log sizes.log sizes;
    keepalive_requests 1000000000;
    open_file_cache max=900;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {
        listen $host:$port;
        root ../origin;
        rewrite ^/$copy[0-9]+(/.*) $$1 break;
        location = /-/barrier { return 200; }
    }
}
""")


class Origin:
    """Serves the files that are put in `root`. All origins of one rig share that folder."""

    def __init__(self, rig: Rig, link: Link = NEAR) -> None:
        self.root = rig.folder("origin")
        self.port = rig.free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.process = rig.start(self._command(rig, link))
        self.process.wait_until("listening", lambda: is_listening(self.port))

    def _command(self, rig: Rig, link: Link) -> Command:
        script = Path(__file__).with_name("origin_server.py")
        pace = [f"--delay={link.delay_seconds}", f"--rate={link.bytes_per_second}"]
        return [sys.executable, script, self.root, f"--port={self.port}", *pace]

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


class QuickOrigin(Origin):
    """nginx, for a million requests. It also has every file under copy-N/, for any number N."""

    COPY = "copy-"

    def __init__(self, rig: Rig) -> None:
        super().__init__(rig, NEAR)

    def _command(self, rig: Rig, link: Link) -> Command:
        self._folder = rig.folder(f"nginx-{self.port}")
        config = NGINX_CONFIG.substitute(host=HOST, port=self.port, copy=self.COPY)
        (self._folder / "nginx.conf").write_text(config)
        return ["nginx", "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"]

    def sent_bytes(self) -> int:
        # It has one thread, so by this reply it has logged those that it ended before.
        http_get(self.port, "/-/barrier")
        return sum(map(int, (self._folder / "sizes.log").read_bytes().split()))
