"""A scripted origin, for delays, faults and exact counts."""

import contextlib
import gzip
import itertools
import re
import socket
import ssl
import struct
import threading
import time
import traceback
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from .content import KIB
from .process import reserve_port
from .waiting import Gate

PIECE = 256 * KIB
LONG_AGO = 1_700_000_000


@dataclass
class Stored:
    data: object  # bytes or Generated
    etag: str
    modified: str
    headers: dict


class Exchange:
    """A request and the reply planned for it. A hook may wait, or change the plan.

    The request: method, target (as sent), name (decoded, without slash and query), headers.
    The plan: status, reply_headers, and body[start:stop]. sent counts the bytes that went out.
    """

    def __init__(self, origin, handler):
        self.origin = origin
        self.method, self.target, self.headers = handler.command, handler.path, handler.headers
        self.name = unquote(self.target.partition("?")[0][1:], errors="surrogateescape")
        self.time = time.monotonic()
        self.sent = 0
        self.dropped = False
        self.cut_after = None  # Close the connection after this many body bytes.
        self.resets = False  # A drop or a cut is a TCP reset, and not an orderly close.
        self.raw = None  # Sent in place of a reply, before the connection is closed.
        self.chunked = origin.chunked
        self.rate = origin.rate
        self._pause = None
        self.plan()

    def __repr__(self):
        return f"<{self.method} {self.target} {self.headers['Range']}: {self.status}, {self.sent}>"

    def respond(self, status, headers=None, body=b""):
        self.status, self.reply_headers = status, dict(headers or {})
        self.body, self.start, self.stop = body, 0, len(body)

    def redirect(self, location, status=302):
        self.respond(status, {"Location": location})

    def drop(self):
        """Closes the connection with no reply."""
        self.dropped = True

    def pause(self, after, gate):
        """Waits at the gate after this many body bytes."""
        self._pause = (after, gate)

    def plan(self):
        """Plans the regular reply, from the object as it is now."""
        origin = self.origin
        stored = origin.objects.get(self.name)
        if origin.redirect_to:
            return self.redirect(f"{origin.redirect_to}{self.target}")
        if self.method == "HEAD" and not origin.allow_head:
            return self.respond(405, {"Allow": "GET"})
        if stored is None:
            return self.respond(404, body=b"no such object")
        headers = {**origin.validators_of(stored), **stored.headers}
        if status := self._precondition_status(headers):
            return self.respond(status, headers)
        if origin.compress:
            headers["Content-Encoding"] = "gzip"
            return self.respond(200, headers, gzip.compress(stored.data[:], 1, mtime=0))
        self.respond(200, headers, stored.data)
        if origin.ranges:
            self.reply_headers["Accept-Ranges"] = "bytes"
            self._select_range()
        return None

    def _precondition_status(self, headers):
        etag, modified = headers.get("ETag"), headers.get("Last-Modified")
        if wanted := self.headers["If-Match"]:
            if wanted != etag or wanted.startswith("W/"):
                return 412
        elif modified and self.headers["If-Unmodified-Since"] not in (None, modified):
            return 412
        if held := self.headers["If-None-Match"]:
            return 304 if etag and held.removeprefix("W/") == etag.removeprefix("W/") else None
        return 304 if modified and self.headers["If-Modified-Since"] == modified else None

    def _select_range(self):
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        current = (None, self.reply_headers.get("ETag"), self.reply_headers.get("Last-Modified"))
        condition = self.headers["If-Range"]
        if not asked or condition not in current or (condition or "").startswith("W/"):
            return
        first, last, size = asked[1], asked[2], len(self.body)
        self.start = int(first) if first else max(size - int(last), 0)
        self.stop = min(int(last) + 1, size) if first and last else size
        if self.start >= size:
            self.respond(416, {**self.reply_headers, "Content-Range": f"bytes */{size}"})
        else:
            self.status = 206
            self.reply_headers["Content-Range"] = f"bytes {self.start}-{self.stop - 1}/{size}"

    def pieces(self):
        """The body, with the planned pause, pace and cut."""
        total = self.stop - self.start
        end = total if self.cut_after is None else min(self.cut_after, total)
        pause_at, gate = self._pause or (None, None)
        while self.sent < end:
            if self.sent == pause_at:
                gate.wait()
            limit = min(pause_at, end) if gate and self.sent < pause_at else end
            size = min(limit - self.sent, self.rate // 20 if self.rate else PIECE)
            if self.rate:
                time.sleep(size / self.rate)
            self.sent += size  # Before it is sent, so that no client is ahead of the count.
            yield self.body[self.start + self.sent - size : self.start + self.sent]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        origin = self.server
        exchange = Exchange(origin, self)
        origin.requests.append(exchange)
        if origin.hook:
            origin.hook(exchange)
        if exchange.dropped or exchange.cut_after is not None:
            self.close_connection = True
        if exchange.resets:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if exchange.raw is not None:
            self.close_connection = True
            self.wfile.write(exchange.raw)
        elif not exchange.dropped:
            self._send(exchange, exchange.chunked)

    do_GET = do_HEAD = answer

    def _send(self, exchange, chunked):
        length = exchange.stop - exchange.start
        framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": length}
        has_body = exchange.status not in (204, 304)
        headers = {"Date": formatdate(usegmt=True), **(framing if has_body else {})}
        self.send_response_only(exchange.status)
        for name, value in (headers | exchange.reply_headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD" or not has_body:
            return
        for piece in exchange.pieces():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if chunked else piece)
        if chunked and exchange.sent == length:
            self.wfile.write(b"0\r\n\r\n")


class Origin:
    """An HTTP/1.1 server with a thread per connection. Its modes can be changed at any time.

    validators is "strong" (ETag and Last-Modified), "etag", "date", "weak" or "none".
    hook(exchange) runs before each reply. rate is in bytes a second for each request.
    """

    def __init__(self, tls=None, host="127.0.0.1", **modes):
        self.ranges = self.allow_head = True
        self.compress = self.chunked = False
        self.validators = "strong"
        self.hook = self.rate = self.redirect_to = None
        assert set(modes) <= set(vars(self)), f"unknown mode among {modes}"
        vars(self).update(modes)

        self.objects = {}
        self.requests = []
        self.peak_connections = 0
        self.host, self.port = host, reserve_port()
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}"
        self._tls = tls and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if tls:
            self._tls.load_cert_chain(tls.cert, tls.key)
        self._listener = self._acceptor = None
        self._sockets, self._gates, self._faults = set(), [], []
        self._serial = itertools.count(1)

    def __str__(self):
        return self.url

    def put(self, name, data, headers=None, etag=None, age=None):
        """Stores or replaces an object and returns data.

        Each call makes a new ETag and a later date, long ago unless age gives it in seconds.
        """
        serial = next(self._serial)
        date = LONG_AGO + serial if age is None else time.time() - age
        modified = formatdate(date, usegmt=True)
        self.objects[name] = Stored(data, etag or f'"v{serial}"', modified, dict(headers or {}))
        return data

    def delete(self, name):
        del self.objects[name]

    def validators_of(self, stored):
        return {
            "strong": {"ETag": stored.etag, "Last-Modified": stored.modified},
            "etag": {"ETag": stored.etag},
            "date": {"Last-Modified": stored.modified},
            "weak": {"ETag": "W/" + stored.etag},
            "none": {},
        }[self.validators]

    def gate(self):
        """A gate that is opened at the end of the test at the latest."""
        self._gates.append(Gate())
        return self._gates[-1]

    def hold(self, when=lambda _: True, after=None):
        """Holds the chosen replies, at once or after so many body bytes, until the gate opens."""
        gate = self.gate()

        def hook(exchange):
            if when(exchange):
                gate.wait() if after is None else exchange.pause(after, gate)

        self.hook = hook
        return gate

    @property
    def body_bytes(self):
        return sum(exchange.sent for exchange in list(self.requests))

    @property
    def connections(self):
        return len(self._sockets)

    def reset_counts(self):
        self.requests = []
        self.peak_connections = self.connections

    def start(self):
        self._listener = socket.create_server((self.host, self.port), backlog=512)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def stop(self):
        """Refuses new connections and breaks the open ones, until start()."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def open_gates(self):
        for gate in self._gates:
            gate.open()

    def close(self):
        self.open_gates()
        self.stop()
        assert not self._faults, self._faults[0]

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, address = self._listener.accept()
                self._sockets.add(connection)
                self.peak_connections = max(self.peak_connections, self.connections)
                arguments = (connection, address)
                threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, connection, address):
        try:
            if self._tls:  # On a duplicate, so that stop() can still break the connection.
                with self._tls.wrap_socket(connection.dup(), server_side=True) as secured:
                    _Handler(secured, address, self)
            else:
                _Handler(connection, address, self)
        except OSError:
            pass  # Clients may leave at any time.
        except Exception:
            self._faults.append(traceback.format_exc())
        finally:
            self._sockets.discard(connection)
            connection.close()
