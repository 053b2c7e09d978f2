"""Serves a folder as a distant object store would: late to answer, and slow on each connection.

Bodies leave by sendfile in large paced steps, so that the origin takes little processor time from
what is being measured. GET /-/sent gives the body bytes sent so far.
"""

import argparse
import os
import re
import threading
import time
from email.utils import formatdate
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

FIRST_STEP = 16 << 10
STEP = 512 << 10
# A connection that fell behind may catch up by this much, as if a buffer on the way had filled.
CATCH_UP_SECONDS = 0.05


def parse_range(header: str, size: int) -> range | None:
    """None where the header is to be ignored; an empty range where it cannot be satisfied."""
    if match := re.fullmatch(r"bytes=(\d+)-(\d*)", header):
        return range(int(match[1]), min(int(match[2] or size) + 1, size))
    if match := re.fullmatch(r"bytes=-(\d+)", header):
        return range(max(size - int(match[1]), 0), size)
    return None


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, root: Path, delay: float, rate: float) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.root = root.resolve()
        self.delay = delay
        self.rate = rate
        self.sent = 0
        self.sent_lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        name = unquote(urlsplit(self.path).path).lstrip("/")
        if name == "-/sent":
            body = b"%d" % self.server.sent
            self.send_head(HTTPStatus.OK, len(body), {})
            self.wfile.write(body)
            return
        time.sleep(self.server.delay)
        path = (self.server.root / name).resolve()
        if path.is_relative_to(self.server.root) and path.is_file():
            with path.open("rb") as file:
                self.send_file(file.fileno())
        else:
            self.send_head(HTTPStatus.NOT_FOUND, 0, {})

    do_HEAD = do_GET

    def send_file(self, descriptor: int) -> None:
        facts = os.fstat(descriptor)
        size = facts.st_size
        etag = f'"{facts.st_mtime_ns:x}-{size:x}"'
        modified = formatdate(facts.st_mtime, usegmt=True)
        headers = {"ETag": etag, "Last-Modified": modified, "Accept-Ranges": "bytes"}
        wanted = None
        if self.command == "GET" and self.headers.get("If-Range", etag) in (etag, modified):
            wanted = parse_range(self.headers.get("Range", ""), size)

        if self.headers.get("If-Match", etag) != etag:
            self.send_head(HTTPStatus.PRECONDITION_FAILED, 0, {})
        elif self.headers.get("If-None-Match") == etag:
            self.send_head(HTTPStatus.NOT_MODIFIED, size, headers)
        elif wanted is None:
            self.send_head(HTTPStatus.OK, size, headers)
            if self.command == "GET":
                self.send_body(descriptor, range(size))
        elif wanted:
            headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{size}"
            self.send_head(HTTPStatus.PARTIAL_CONTENT, len(wanted), headers)
            self.send_body(descriptor, wanted)
        else:
            headers["Content-Range"] = f"bytes */{size}"
            self.send_head(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, 0, headers)

    def send_head(self, status: HTTPStatus, length: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def send_body(self, descriptor: int, wanted: range) -> None:
        """A step leaves when its last byte is due, so no reply ends before its time."""
        offset, step, due = wanted.start, FIRST_STEP, time.monotonic()
        while offset < wanted.stop:
            length = min(step, wanted.stop - offset)
            if self.server.rate:
                now = time.monotonic()
                due = max(due, now - CATCH_UP_SECONDS) + length / self.server.rate
                time.sleep(max(due - now, 0))
            # Counted first, so that a client that has its bytes also finds them in the count.
            with self.server.sent_lock:
                self.server.sent += length
            end = offset + length
            while offset < end:
                sent = os.sendfile(self.connection.fileno(), descriptor, offset, end - offset)
                if sent == 0:
                    raise ConnectionAbortedError("the file shrank")
                offset += sent
            step = STEP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--delay", type=float, default=0, help="seconds before each reply")
    parser.add_argument("--rate", type=float, default=0, help="bytes a second on each connection")
    options = parser.parse_args()
    Server(options.port, options.root, options.delay, options.rate).serve_forever()


if __name__ == "__main__":
    main()
