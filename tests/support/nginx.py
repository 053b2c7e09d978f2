"""The distribution's nginx as an origin."""

import signal

from .content import write_file
from .process import Daemon, accepts_connections, need_tool, reserve_port

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 1024; }}
http {{
    log_format sizes '$status $body_bytes_sent $request_uri';
    access_log access.log sizes;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    default_type application/octet-stream;
    sendfile on;
    {outer}
    server {{
        listen 127.0.0.1:{port};
        root "{root}";
        {directives}
    }}
}}
"""


class Nginx(Daemon):
    """Serves root, by default a new folder. directives go into the server block, and outer
    beside it."""

    def __init__(self, folder, root=None, directives="", outer=""):
        super().__init__(folder)
        self.root = root or folder / "root"
        self.root.mkdir(exist_ok=True)
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        text = CONFIGURATION.format(
            port=self.port, root=self.root, directives=directives, outer=outer
        )
        (folder / "nginx.conf").write_text(text)

    def __str__(self):
        return self.url

    def start(self):
        self.spawn([need_tool("nginx"), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"])
        self.await_start(lambda: accepts_connections(self.port))
        return self

    def stop(self):
        self.end(signal.SIGTERM)

    def put(self, name, data, age=3600):
        write_file(self.root / name, data, age)
        return data

    @property
    def requests(self):
        """(status, body bytes, target) of each finished request."""
        lines = (self.folder / "access.log").read_text().splitlines()
        return [(int(a), int(b), c) for a, b, c in (line.split(" ", 2) for line in lines)]

    @property
    def body_bytes(self):
        return sum(size for _, size, _ in self.requests)
