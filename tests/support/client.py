"""A small HTTP/1.1 client that sends paths exactly as given."""

import http.client
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

from .waiting import PATIENCE


@dataclass(repr=False)
class Reply:
    status: int
    headers: http.client.HTTPMessage  # Names are case-insensitive; a missing one gives None.
    body: bytes

    def __repr__(self):
        return f"<{self.status} {dict(self.headers)} {len(self.body)} bytes: {self.body[:400]!r}>"

    @property
    def text(self):
        return self.body.decode()

    def json(self):
        return json.loads(self.body)

    @property
    def tier(self):
        """The detail of the last Cache-Status entry: ram, disk, peer or origin."""
        entry = ",".join(self.headers.get_all("Cache-Status", [])).split(",")[-1]
        return entry.partition("detail=")[2].split(";")[0].strip('" ')


class Client:
    """One keep-alive connection. A body that is cut short raises http.client.IncompleteRead."""

    def __init__(self, url, ca_file=None, timeout=PATIENCE):
        parts = urlsplit(url)
        if parts.scheme == "https":
            trust = ssl.create_default_context(cafile=ca_file)
            self.connection = http.client.HTTPSConnection(
                parts.netloc, timeout=timeout, context=trust
            )
        else:
            self.connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.connection.close()

    def open(self, method, path, headers=None, body=None, span=None):
        """Returns the response with its body unread. span=(start, stop) asks for that slice."""
        headers = dict(headers or {})
        if span:
            headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            headers.setdefault("Content-Type", "application/json")
        self.connection.request(method, path, body, headers)
        return self.connection.getresponse()

    def request(self, method, path, headers=None, body=None, span=None):
        with self.open(method, path, headers, body, span) as response:
            return Reply(response.status, response.headers, response.read())

    def get(self, path, headers=None, span=None):
        return self.request("GET", path, headers, span=span)


def fetch(url, method="GET", headers=None, body=None, span=None, ca_file=None):
    """One request on a connection of its own. A dict as body is sent as JSON."""
    with Client(url, ca_file) as client:
        return client.request(method, "/" + "".join(url.split("/", 3)[3:]), headers, body, span)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def in_parallel(function, items):
    """Starts a thread per item and returns the futures at once."""
    items = list(items)
    pool = ThreadPoolExecutor(len(items) or 1)
    futures = [pool.submit(function, item) for item in items]
    pool.shutdown(wait=False)
    return futures
