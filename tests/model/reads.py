"""Random reads over both protocols, and the judging of each reply against the history."""

import contextlib
import http.client
import json
import re
from dataclasses import dataclass, field

from history import ROWS, now

from support import BLOCK, KIB, MIB, Client
from support.wire import Http2

VISIBLE_ERRORS = (500, 502, 503, 504)
CANCEL = 8


@dataclass
class Read:
    """A request, and then its outcome. It is of a subject, or of a file of a release or alias."""

    kind: str
    subject: object
    release: str | None = None
    route: str = ""
    query: str = ""
    asked: dict = field(default_factory=dict)
    upload: bytes | None = field(default=None, repr=False)
    spans: list = field(default_factory=list)
    numbers: list = field(default_factory=list, repr=False)
    leave_after: float = float("inf")

    began: float = field(default_factory=now)
    ended: float = 0
    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray, repr=False)
    is_whole: bool = False

    @property
    def file(self):
        return self.subject.name.rpartition("/")[2]

    @property
    def target(self):
        name = f"releases/{self.release}/{self.file}" if self.release else self.subject.path
        return f"{self.route}/{name}{self.query}"

    @property
    def method(self):
        return "GET" if self.upload is None else "POST"

    def __str__(self):
        said = bytes(self.body[:300]) if (self.status or 0) >= 400 else self.headers.get("etag")
        return (
            f"{self.kind} from {self.began:.3f}: {self.target} {self.asked}: {self.status} {said}, "
            f"{len(self.body)} bytes{'' if self.is_whole else ', cut short'}, "
            f"{self.headers.get('cache-status')}"
        )


def random_span(rng, size):
    edge = rng.choice([1, 4 * KIB, 64 * KIB, BLOCK])
    start = max(rng.randrange(size + 1) // edge * edge - rng.choice([0, 0, 1, 5000]), 0)
    return start, start + rng.choice([1, 100, 5001, 70_000, 70_000, MIB + 1])


def rows_read(rng, subject, release):
    count = rng.choice([1, 8, 100])
    numbers = rng.choices(range(rng.choice([50, ROWS])), k=count)  # Some are hot.
    by = "keys" if subject.name.endswith(".safetensors") else "ids"
    upload = json.dumps({by: numbers}).encode()
    asked = {"content-type": "application/json"}
    return Read(f"rows by {by}", subject, release, "/v1/rows", "", asked, upload, numbers=numbers)


def random_read(rng, history):
    subject, release = rng.choice(history.subjects), None
    if (kept := list(history.kept)) and rng.random() < 0.3:
        name = rng.choice(kept)
        subject = rng.choice(list(history.releases[name]))
        release = rng.choice([name, history.alias.name])
    if "." in subject.name and rng.random() < 0.8:
        if subject.name.endswith(".npy") and rng.random() < 0.2:
            start = rng.randrange(ROWS)
            stop = min(start + rng.choice([1, 300, 3000]), ROWS)
            query = f"?dim=0&start={start}&stop={stop}"
            return Read("slice", subject, release, "/v1/tensors", query, numbers=[start, stop])
        return rows_read(rng, subject, release)
    read = Read(rng.choice(["whole", "range", "range", "ranges", "abandoned"]), subject, release)
    if read.kind == "abandoned":
        read.leave_after = rng.choice([0, 1, 100 * KIB])
    elif read.kind != "whole":
        size = len(subject.current.data or b"")
        read.spans = [random_span(rng, size) for _ in range(1 if read.kind == "range" else 3)]
        read.asked["range"] = "bytes=" + ",".join(f"{a}-{b - 1}" for a, b in read.spans)
    if rng.random() < 0.1:
        read.asked["cache-control"] = "no-cache"
    return read


class Http1Reader:
    """Keeps its connection for as long as replies are whole. A timeout is a failure."""

    def __init__(self, node):
        self.client = Client(str(node))

    def close(self):
        self.client.close()

    def run(self, read):
        with contextlib.suppress(ConnectionError, http.client.IncompleteRead):
            response = self.client.open(read.method, read.target, read.asked, read.upload)
            with response:
                read.status = response.status
                read.headers = {name.lower(): value for name, value in response.getheaders()}
                while len(read.body) < read.leave_after:
                    if not (piece := response.read1(MIB)):
                        read.is_whole = not response.length
                        break
                    read.body += piece
        read.ended = now()
        if not read.is_whole:
            self.close()
        return read


def run_over_http2(node, reads):
    """All at once, on one connection."""
    try:
        connection = Http2(str(node), frame_size=MIB)
    except (ConnectionError, AssertionError):  # The latter if it closed during the handshake.
        return
    streams = []
    with connection, contextlib.suppress(ConnectionError):
        for read in reads:
            streams.append(connection.start(read.target, read.asked, read.method, not read.upload))
            if read.upload:
                connection.h2.send_data(streams[-1].id, read.upload, end_stream=True)
        waiting = list(zip(reads, streams, strict=True))
        while waiting and connection.receive():
            for read, stream in list(waiting):
                if stream.ended or stream.reset is not None:
                    waiting.remove((read, stream))
                elif len(stream.data) >= read.leave_after:
                    connection.h2.reset_stream(stream.id, CANCEL)
                    waiting.remove((read, stream))
    for read, stream in zip(reads, streams, strict=False):
        read.status, read.headers, read.body = stream.status, stream.headers, stream.data
        read.is_whole, read.ended = stream.ended, now()


def expected_parts(read, data):
    """The body of a reply to several ranges. The parts' other headers are taken as they came."""
    boundary = read.headers["content-type"].partition("boundary=")[2].encode()
    kind = re.search(rb"(?i)content-type: [^\r]*\r\n", read.body[:300])
    parts = [
        b"\r\n--%b\r\n%bContent-Range: bytes %d-%d/%d\r\n\r\n%b"
        % (boundary, kind[0] if kind else b"", a, min(b, len(data)) - 1, len(data), data[a:b])
        for a, b in read.spans
        if a < len(data)
    ]
    return b"".join(parts)[2:] + b"\r\n--%b--\r\n" % boundary


def expected_body(read, data):
    """What the reply must hold if it is of this content, or None if its head rules that out."""
    if read.kind == "slice":
        return data.rows(*read.numbers)
    if read.route:
        return data.look_up(read.numbers)
    if read.status == 200:
        if int(read.headers.get("content-length", len(data))) != len(data):
            return None
        return data[:] if read.is_whole else data[: len(read.body)]
    spans = [(start, min(stop, len(data))) for start, stop in read.spans if start < len(data)]
    if len(spans) > 1 and "multipart" in read.headers.get("content-type", ""):
        return expected_parts(read, data)
    if len(spans) != 1:
        return None
    [(start, stop)] = spans
    is_right = read.headers.get("content-range") == f"bytes {start}-{stop - 1}/{len(data)}"
    return data[start:stop] if is_right else None


def is_of(read, version):
    if read.status == 404 or version.data is None:
        return read.status == 404 and version.data is None
    if read.status == 416:
        return all(start >= len(version.data) for start, _ in read.spans)
    expected = expected_body(read, version.data)
    if expected is None:
        return False
    return expected == read.body if read.is_whole else expected.startswith(read.body)


def judge_release(read, history, etag):
    name = read.release
    if name == history.alias.name:
        allowed = history.alias.allowed(read.began, read.ended)
        name = read.headers.get("nearshard-release")
        assert name in allowed, f"the alias led to {name}, and not one of {allowed}"
    assert read.headers.get("nearshard-release") == name
    version, digest = history.releases[name][read.subject]
    assert etag == f'"{digest}"', f"the ETag of {version} is {digest}"
    assert is_of(read, version), f"these are not the bytes of {version}"
    return [version]


def judge_subject(read, etag):
    subject = read.subject
    allowed = subject.allowed(read.began, read.ended)
    if subject.is_never_fresh and read.status != 404:
        allowed = subject.offered(read.began, read.ended)
    is_named = read.status < 400 and subject.origin.validators != "none"
    named = [version for version in allowed if not is_named or version.etag == etag]
    assert named, f"its ETag is none of {allowed[-8:]}; purges: {subject.purges[-3:]}"
    matches = [version for version in named if is_of(read, version)]
    assert matches or subject.is_blurred(read.began, read.ended), (
        f"it is none of {named[-8:]}; purges: {subject.purges[-3:]}"
    )
    if read.status < 400 and not is_named and etag:
        contents = {version.data for version in matches}
        known = subject.made_up_etags.setdefault(etag, contents)
        known &= contents
        assert known, "this ETag came with other bytes before"
    return matches


def judge(read, history):
    """The versions that the reply can be of; none after a visible error. Raises if it is wrong."""
    if read.status is None or read.status in VISIBLE_ERRORS:
        return []
    if read.status == 422 and read.subject.is_blurred(read.began, read.ended):
        return []  # A key index that is of two versions fails its checksums.
    etag = read.headers.get("nearshard-file-etag" if read.route else "etag")
    try:
        assert read.status in (200, 206, 404, 416)
        if not read.release:
            return judge_subject(read, etag)
        # It may have been dropped since, and a node that has just started may not know it yet.
        return judge_release(read, history, etag) if read.status < 400 else []
    except AssertionError as wrong:
        raise AssertionError(f"wrong reply: {read}\n{read.headers}\n{wrong}") from None
