"""Clients that control every byte and frame, for tests of the protocols themselves."""

import functools
import io
import socket
import ssl
import struct
from dataclasses import dataclass, field
from http.client import parse_headers
from urllib.parse import urlsplit

import h2.config
import h2.connection
import h2.events
import h2.settings
import numpy as np

from .client import Reply
from .waiting import PATIENCE

GOAWAY = 7
LARGEST_WINDOW = 2**31 - 1
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@functools.cache
def tls_context(ca, alpn):
    trust = ssl.create_default_context(cafile=ca)
    trust.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    if alpn:
        trust.set_alpn_protocols(alpn)
    return trust


def connect(url, ca=None, alpn=(), receive_buffer=None, segment=None):
    """A small segment size keeps the server's socket buffer as small as on a real network."""
    parts = urlsplit(url)
    plain = socket.socket(socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET)
    plain.settimeout(PATIENCE)
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if receive_buffer:
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
    if segment:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, segment)
    plain.connect((parts.hostname, parts.port))
    if parts.scheme != "https":
        return plain
    trust = tls_context(ca, tuple(alpn or ()))
    return trust.wrap_socket(plain, server_hostname=parts.hostname, suppress_ragged_eofs=False)


def request(path, *headers, method="GET", version="1.1"):
    return "\r\n".join([f"{method} {path} HTTP/{version}", "Host: test", *headers, "", ""]).encode()


def frame(kind, flags=0, stream=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def table_file():
    """An .npy file whose row i is the byte i, so that a look-up echoes its request's body."""
    saved = io.BytesIO()
    np.save(saved, np.arange(256, dtype="u1").reshape(256, 1))
    return saved.getvalue()


def ids_of(rows):
    return np.frombuffer(rows, "u1").astype("<u8").tobytes()


class Connection:
    def __init__(self, url, **options):
        self.socket = connect(url, **options)
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)
        return self

    def rest(self):
        """All up to an orderly close. A reset raises."""
        return self.file.read()


class Http1(Connection):
    def head(self):
        line = self.file.readline()
        assert line.startswith(b"HTTP/1.1 "), line
        return Reply(int(line.split()[1]), parse_headers(self.file), b"")

    def body(self, headers):
        if headers["Content-Length"]:
            return self.file.read(int(headers["Content-Length"]))
        if not headers["Transfer-Encoding"]:
            return self.rest()
        body = bytearray()
        while size := int(self.file.readline(), 16):
            body += self.file.read(size)
            assert self.file.readline() == b"\r\n"
        assert self.file.readline() == b"\r\n"
        return bytes(body)

    def reply(self):
        reply = self.head()
        reply.body = self.body(reply.headers)
        return reply

    def get(self, path, *headers, **options):
        return self.send(request(path, *headers, **options)).reply()


@dataclass
class Stream:
    id: int
    status: int | None = None
    informed: int | None = None
    headers: dict = field(default_factory=dict)
    data: bytearray = field(default_factory=bytearray, repr=False)
    ended: bool = False
    reset: int | None = None

    @property
    def body(self):
        return bytes(self.data)


class Http2(Connection):
    """The h2 package checks what the server sends. Windows open only when a test opens them."""

    def __init__(self, url, window=LARGEST_WINDOW, frame_size=16384, **options):
        super().__init__(url, alpn=["h2"], **options)
        config = h2.config.H2Configuration(header_encoding="utf-8", validate_outbound_headers=False)
        self.h2 = h2.connection.H2Connection(config)
        self.streams, self.goaways, self.largest_frame = {}, [], 0
        self.pongs = self.acknowledged = 0
        self.h2.initiate_connection()
        codes = h2.settings.SettingCodes
        self.h2.update_settings(
            {codes.INITIAL_WINDOW_SIZE: window, codes.MAX_FRAME_SIZE: frame_size}
        )
        self.h2.increment_flow_control_window(LARGEST_WINDOW - 65535)
        self.until(lambda: self.acknowledged == 2)

    def flush(self):
        if frames := self.h2.data_to_send():
            self.send(frames)

    def start(self, path, headers=None, method="GET", end=True):
        stream = Stream(self.h2.get_next_available_stream_id())
        self.streams[stream.id] = stream
        line = {":method": method, ":path": path, ":scheme": "http", ":authority": "test"}
        self.h2.send_headers(stream.id, [*line.items(), *(headers or {}).items()], end_stream=end)
        return stream

    def upload(self, stream, body, end=True):
        """Stops early if the server has answered."""
        rest = memoryview(body)
        while rest and stream.status is None:
            size = min(self.h2.local_flow_control_window(stream.id), 16384)
            if size == 0:
                assert self.receive()
                continue
            self.h2.send_data(stream.id, bytes(rest[:size]))
            self.flush()
            rest = rest[size:]
        if end and not rest:
            self.h2.end_stream(stream.id)
        return stream

    def receive(self):
        """Handles one frame. False at the end of the connection."""
        self.flush()
        header = self.file.read(9)
        if len(header) < 9:
            return False
        payload = self.file.read(int.from_bytes(header[:3]))
        if header[3] == GOAWAY:  # Kept from h2, which would refuse all that follows.
            self.goaways.append(struct.unpack("!II", payload[:8]))
            return True
        self.largest_frame = max(self.largest_frame, len(payload))
        for event in self.h2.receive_data(header + payload):
            self._note(event, self.streams.get(getattr(event, "stream_id", None)))
        return True

    def _note(self, event, stream):
        match event:
            case h2.events.ResponseReceived():
                stream.headers = dict(event.headers)
                stream.status = int(stream.headers[":status"])
            case h2.events.InformationalResponseReceived():
                stream.informed = int(dict(event.headers)[":status"])
            case h2.events.DataReceived():
                stream.data += event.data
            case h2.events.StreamEnded():
                stream.ended = True
            case h2.events.StreamReset():
                stream.reset = event.error_code
            case h2.events.SettingsAcknowledged():
                self.acknowledged += 1
            case h2.events.PingAckReceived():
                self.pongs += 1

    def until(self, condition):
        while not condition():
            assert self.receive(), f"the connection closed after GOAWAY {self.goaways}"

    def finish(self, stream):
        self.until(lambda: stream.ended or stream.reset is not None)
        return stream

    def get(self, path, headers=None, method="GET"):
        return self.finish(self.start(path, headers, method))

    def ping(self):
        """Returns once the server has handled all that was sent before."""
        earlier = self.pongs
        self.h2.ping(bytes(8))
        self.until(lambda: self.pongs > earlier)

    def until_closed(self):
        while self.receive():
            pass
        return self.goaways
