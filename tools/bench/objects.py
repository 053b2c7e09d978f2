"""Load on object routes: checked downloads, and floods of small requests."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.bench.session import Bench, program
from tools.rig.files import KIB, write_random
from tools.rig.origin import Origin
from tools.rig.processes import Process, RigError

FLOOD_CONNECTIONS = 16
FLOOD_STREAMS = 16
CERTIFICATE = "certificate.pem"
# Its own write cache, and splitting what is left into short parts, both slow it down.
ARIA2 = "aria2c --no-conf --quiet --file-allocation=none --disk-cache=0 --min-split-size=16M"


@dataclass(frozen=True)
class Protocol:
    title: str
    fetch_name: str
    h2load_flags: tuple[str, ...]


HTTP1 = Protocol("HTTP/1.1", "http1", ("--h1",))
H2C = Protocol("h2c", "h2c", (f"--max-concurrent-streams={FLOOD_STREAMS}",))
H2_TLS = Protocol("h2 with TLS", "h2", H2C.h2load_flags)


@dataclass(frozen=True)
class Cache:
    """A server in front of an origin, and where it offers the origin's files."""

    process: Process
    urls: dict[Protocol, str]


@dataclass(frozen=True)
class Fetched:
    size: int
    seconds: float
    first_byte_seconds: float


def write_small_objects(origin: Origin, count: int) -> list[Path]:
    sizes = random.Random(0)
    return [
        write_random(origin.root / f"small-{number}.bin", sizes.randint(KIB, 3 * KIB))
        for number in range(count)
    ]


def fetch(
    bench: Bench,
    urls: Sequence[str],
    files: Sequence[Path],
    *,
    protocol: Protocol = HTTP1,
    at_once: int = 1,
    core: int | None = None,
) -> Fetched:
    """Downloads each file from under one of the URLs in turn, and checks every byte."""
    lines = [f"{urls[turn % len(urls)]}/{file.name} {file}\n" for turn, file in enumerate(files)]
    trust = [CERTIFICATE] if protocol is H2_TLS else []
    command = [str(program("fetch")), protocol.fetch_name, str(at_once), *trust]
    return Fetched(**json.loads(bench.rig.run(command, core, "".join(lines))))


def flood(bench: Bench, url: str, files: Sequence[Path], protocol: Protocol, laps: int) -> int:
    """Every h2load connection asks for every file `laps` times. Returns the number of requests."""
    copies = FLOOD_CONNECTIONS * laps
    requests = copies * len(files)
    command = ["h2load", f"-n{requests}", f"-c{FLOOD_CONNECTIONS}", "-i-", *protocol.h2load_flags]
    listing = "".join(f"{url}/{file.name}\n" for file in files)
    report = bench.rig.run(command, bench.load_core, listing)

    size = copies * sum(file.stat().st_size for file in files)
    if f"status codes: {requests} 2xx" not in report or not re.search(rf"\({size}\) data", report):
        raise RigError(f"expected {requests} replies of {size} bytes in all from {url}:\n{report}")
    return requests
