"""What the origins have had and what operators were promised, and so what a reply may be."""

import io
import itertools
import json
import math
import time
from dataclasses import dataclass, field

import numpy as np

from support import BLOCK, KIB, MIB, Generated, nearshard

now = time.monotonic

ROWS = 9000  # Every table has at least these, and spans two blocks.
SIZES = {
    "tiny": [0, 1, 1000],
    "chunk": [64 * KIB - 1, 64 * KIB, 64 * KIB + 1],
    "medium": [300 * KIB + 7, 2 * MIB + 1],
    "large": [BLOCK, BLOCK + 1, 2 * BLOCK + 70_001],
}


class TableFile(Generated):
    """Generated rows between a file's head and tail. positions says where each key's row is."""

    def __init__(self, head, count, width, seed, tail=b"", positions=None):
        super().__init__(len(head) + count * width + len(tail), seed)
        self.head, self.tail, self.width, self.positions = head, tail, width, positions

    def __getitem__(self, part):
        start, stop, _ = part.indices(self.size)
        rows_end = self.size - len(self.tail)
        rows = super().__getitem__(slice(max(start, len(self.head)), min(stop, rows_end)))
        tail = self.tail[max(start - rows_end, 0) : max(stop - rows_end, 0)]
        return self.head[start:stop] + rows + tail

    def rows(self, start, stop):
        return self[len(self.head) + start * self.width : len(self.head) + stop * self.width]

    def look_up(self, numbers):
        places = numbers if self.positions is None else self.positions[numbers].tolist()
        return b"".join(self.rows(place, place + 1) for place in places)


def plain_table(rng):
    shape = (ROWS + rng.randrange(2), rng.choice([500, 512]))
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        head, {"descr": "|u1", "fortran_order": False, "shape": shape}
    )
    return TableFile(head.getvalue(), *shape, rng.random())


def keyed_tables(folder):
    """Gives a maker of packed tables. Their keys lie in two orders, so a stale index shows."""
    forms, table = [], folder / "packed.safetensors"
    for seed in range(2):
        keys = np.random.default_rng(seed).permutation(ROWS)
        np.save(folder / "keys.npy", keys)
        np.save(folder / "rows.npy", np.repeat(keys.astype("<f4"), 128).reshape(ROWS, -1))
        nearshard("pack", folder / "rows.npy", "--keys", folder / "keys.npy", "-o", table)
        packed = table.read_bytes()
        data_at = 8 + int.from_bytes(packed[:8], "little")
        offsets = json.loads(packed[8:data_at])["embeddings"]["data_offsets"]
        start, stop = (data_at + offset for offset in offsets)
        stored_keys = np.frombuffer(packed[start:stop], "<f4")[::128]
        forms.append((packed[:start], packed[stop:], np.argsort(stored_keys)))

    def make(rng):
        head, tail, positions = rng.choice(forms)
        return TableFile(head, ROWS, 512, rng.random(), tail, positions)

    return make


def blobs(kind):
    return lambda rng: Generated(rng.choice(SIZES[kind]), rng.random())


@dataclass(eq=False)
class Version:
    data: object  # None while the origin lacks the name.
    etag: str | None
    since: float = field(default_factory=now)
    until: float = math.inf

    def __repr__(self):
        size = "absent" if self.data is None else f"{len(self.data)} bytes"
        return f"<{self.etag}, {size}, {self.since:.3f} to {self.until:.3f}>"


class Subject:
    """One name at one origin."""

    serials = itertools.count(1)

    def __init__(self, origin_name, origin, name, make, headers=None):
        self.origin, self.name, self.make, self.headers = origin, name, make, headers
        self.path = f"{origin_name}/{name}"
        self.versions = []
        self.purges = []  # When each began and when it was complete.
        self.blurs = []  # From a change that kept the ETag, to the end of its purge.
        self.made_up_etags = {}  # The contents that each could still stand for.

    @property
    def current(self):
        return self.versions[-1]

    @property
    def is_never_fresh(self):
        return (self.headers or {}).get("Cache-Control") in ("no-cache", "no-store")

    def offer(self, data, etag=None):
        """Noted before the origin has it, and the last one retired after: never too strict."""
        version = Version(data, etag or f'"v{next(self.serials)}"')
        self.versions.append(version)
        if data is None:
            self.origin.objects.pop(self.name, None)
        else:
            self.origin.put(self.name, data, self.headers, version.etag)
        if len(self.versions) > 1:
            self.versions[-2].until = now()

    def offered(self, since, until):
        return [v for v in list(self.versions) if v.since <= until and v.until >= since]

    def allowed(self, began, ended):
        """What a request may get: all that was offered since the last complete purge began."""
        purged = max((start for start, end in list(self.purges) if end < began), default=0)
        return self.offered(purged, ended)

    def is_blurred(self, began, ended):
        """No cache can tell versions apart while they share their size and validator."""
        return any(start <= ended and began <= end for start, end in list(self.blurs))


class Alias:
    def __init__(self, name):
        self.name = name
        self.switches = []  # The release, when it was asked for, and when every node had it.

    def allowed(self, began, ended):
        switches = [switch for switch in list(self.switches) if switch[1] <= ended]
        settled = [i for i, (_, _, done) in enumerate(switches) if done < began]
        return {release for release, _, _ in switches[max(settled, default=0) :]}


class History:
    """m is a proper origin. s has no ranges and states no length, and w has no validators."""

    def __init__(self, origins, folder, rng):
        keyed = keyed_tables(folder)
        makers = {kind: blobs(kind) for kind in SIZES}
        makers |= {"table.npy": plain_table, "keyed.safetensors": keyed}

        def subjects(origin, prefix, names, headers=None):
            return [
                Subject(origin, origins[origin], prefix + name, makers[name], headers)
                for name in names
            ]

        self.releasable = subjects("m", "model/", makers)
        # Nothing but a purge shows that these have changed.
        self.disguised = subjects("m", "lasting/", makers, {"Cache-Control": "max-age=86400"})
        self.subjects = [
            *self.releasable,
            *self.disguised,
            *subjects("m", "checked/", ["tiny", "medium"], {"Cache-Control": "no-cache"}),
            *subjects("m", "unstored/", ["medium"], {"Cache-Control": "no-store"}),
            *subjects("s", "", ["chunk", "large"]),
            *subjects("w", "", ["tiny", "large"]),
        ]
        for subject in self.subjects:
            subject.offer(subject.make(rng))
        self.releases = {}  # Each one's version by path, also after its drop.
        self.kept = []  # Those that were confirmed, and that nobody has begun to drop.
        self.alias = Alias("prod")
