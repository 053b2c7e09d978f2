"""Servers that several files share, because they take long to fill."""

import io
import shutil
import tarfile
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import BLOCK, GIB, content
from support.minio import Minio

AWKWARD_NAMES = [
    "a b.bin",
    "a+b.bin",
    "a%20b.bin",
    "100%",
    "what?x=1&y=2#z",
    "<tag>&amp;'\".xml",
    "~tilde*(star)!@$,;=:[]{}^`|",
    "mod\u00e8le/\u6a21\u578b \U0001f917.txt",
    "e\u0301",
    "tab\there",
    "line\nbreak",
    "back\\slash",
    " leading and trailing ",
    "dots...",
    "deep/" * 20 + "x" * 200,
]


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), 1_700_000_000
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(scope="session")
def quick_folder(tmp_path_factory):
    """In memory if there is room: a disk takes many seconds to sync and remove 2,500 files."""
    memory = Path("/dev/shm")
    has_room = memory.is_dir() and shutil.disk_usage(memory).free > 2 * GIB
    parent = memory if has_room else tmp_path_factory.getbasetemp()
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def filled_bucket(quick_folder):
    """A MinIO (`server`) in eu-west-1 whose private bucket (`name`) has 2,500 `objects`."""
    server = Minio(quick_folder / "minio", region="eu-west-1")
    odd = {f"odd/{name}": name.encode() for name in AWKWARD_NAMES}
    odd |= {"odd/empty": b"", "odd/large": content(2 * BLOCK + 1)}
    many = {f"many/{n % 7}/{n} +.txt": b"%d" % n for n in range(2500 - len(odd))}
    try:
        client = server.start().client()
        client.create_bucket(Bucket="private")
        for key, data in odd.items():
            client.put_object(Bucket="private", Key=key, Body=data)
        # MinIO unpacks this into keys, much sooner than it takes them one by one.
        unpack = {"snowball-auto-extract": "true"}
        client.put_object(Bucket="private", Key="many.tar", Body=archive(many), Metadata=unpack)
        yield SimpleNamespace(server=server, name="private", objects=odd | many)
    finally:
        server.close()
