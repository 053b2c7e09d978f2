"""A generated table that is packed with sparse 64-bit keys."""

import numpy as np

from tools.bench.session import Bench
from tools.bench.tables import Table
from tools.rig.files import backdate
from tools.rig.node import ORIGIN_NAME
from tools.rig.origin import Origin
from tools.rig.processes import BUILD

SPARSE_FACTOR = 0x9E3779B97F4A7C15  # As in programs/row_load.c.


class KeyedTable(Table):
    """Replies are checked against the file from before packing."""

    load_flags = ("--sparse",)

    def __init__(self, bench: Bench, origin: Origin, row_size: int, size: int) -> None:
        super().__init__(bench, origin, row_size, size)
        vectors, keys = self.file.with_suffix(".npy"), self.file.with_suffix(".txt")
        packed = self.file.with_name(f"keyed-{self.file.name}")
        np.save(vectors, np.memmap(self.file, "<f4", "r", self.offset).reshape(self.row_count, -1))
        keys.write_text("".join(f"{self.key(row)}\n" for row in range(self.row_count)))
        bench.rig.run([BUILD / "nearshard", "pack", vectors, "--keys", keys, "-o", packed])
        vectors.unlink()
        backdate(packed)
        self._path = f"/v1/rows/{ORIGIN_NAME}/{packed.name}"
        self.route = f"{self._path}?by=key"

    def key(self, row: int) -> int:
        return row * SPARSE_FACTOR % 2**64

    def row_path(self, row: int) -> str:
        return f"{self._path}?key={self.key(row)}"
