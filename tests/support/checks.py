"""Questions that many tests ask of a node."""

import contextlib
import http.client

from .content import MIB


def assert_download(node, path, data):
    """Downloads path and compares it with data piece by piece, so that any size is cheap."""
    with node.client() as client, client.open("GET", path) as response:
        assert response.status == 200, response.read()
        offset = 0
        while piece := response.read(MIB):
            same = piece == data[offset : offset + len(piece)]
            assert same, f"{path} is wrong within {len(piece)} bytes of {offset}"
            offset += len(piece)
        assert offset == len(data), f"{path} was cut short"


def outcome(node, path):
    """The bytes of the object that arrived, and whether the reply looked whole to the client."""
    received = bytearray()
    with node.client() as client, contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        response = client.open("GET", path)
        if response.status == 200:
            while piece := response.read1(MIB):
                received += piece
            return bytes(received), not response.length
    return bytes(received), False


def files_under(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def disk_usage(folder):
    """The bytes that the files take on disk, holes not counted."""
    total = 0
    for path in files_under(folder):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total
