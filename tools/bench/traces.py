"""Access traces, and S3-FIFO as its paper gives it, to hold a real cache against."""

import lzma
import sys
from array import array
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tools.rig.processes import RigError


def numbered(keys: Iterable[int]) -> list[int]:
    """Replaces keys by numbers from 0, in the order of their first use."""
    numbers: dict[int, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def read_trace(path: Path) -> list[int]:
    """A trace is a series of big-endian 32-bit keys, compressed if its name ends in .xz."""
    try:
        data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    except lzma.LZMAError as error:
        raise RigError(f"{path} is not an xz file: {error}") from None
    if not data or len(data) % 4:
        raise RigError(f"{path} does not hold a series of 32-bit keys")
    keys = array("I", data)
    if sys.byteorder == "little":
        keys.byteswap()
    return numbered(keys)


def distinct_batches(ids: Sequence[int], most: int) -> Iterator[Sequence[int]]:
    """A batch ends before an id that it has already, which in the trace could have been a hit."""
    first, seen = 0, set[int]()
    for at, row in enumerate(ids):
        if row in seen or len(seen) == most:
            yield ids[first:at]
            first, seen = at, set()
        seen.add(row)
    yield ids[first:]


def s3fifo_hit_ratio(ids: Sequence[int], capacity: int) -> float:
    """From a cold start. A tenth is the small queue, and the rest is also the ghosts' number."""
    uses: dict[int, int] = {}
    small, main, ghosts = deque[int](), deque[int](), OrderedDict[int, None]()
    hits = 0
    for row in ids:
        if row in uses:
            uses[row] = min(uses[row] + 1, 3)
            hits += 1
            continue
        while len(uses) == capacity:
            queue = small if len(small) * 10 >= capacity or not main else main
            oldest = queue.popleft()
            if uses[oldest] > 0:
                uses[oldest] = uses[oldest] - 1 if queue is main else 0
                main.append(oldest)
                continue
            del uses[oldest]
            if queue is small:
                ghosts[oldest] = None
                if len(ghosts) > capacity * 9 // 10:
                    ghosts.popitem(last=False)
        (main if row in ghosts else small).append(row)
        ghosts.pop(row, None)
        uses[row] = 0
    return hits / len(ids)
