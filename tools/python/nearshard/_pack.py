"""Writes keyed tables from NumPy and Arrow batches."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _arrow
from ._errors import InvalidError
from ._frameworks import type_name_of
from ._keys import TextKeys, as_array, plain_array
from ._library import allocated, check, library, run_interruptibly
from ._options import Location, c_string, set_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

SLICE_NUMBERS = 1 << 21  # An array is taken in slices, so a mapped one is never copied whole.
SLICE_ROWS = 1 << 15
FLOATS = ("float64", "float32", "float16", "bfloat16")
FLAGS = {
    "--duplicates first or last": "duplicates='first' or 'last'",
    "--allow-nonfinite": "allow_nonfinite=True",
}


class PackOptions(TypedDict, total=False):
    """docs/embeddings.md gives the defaults."""

    tensor: str | None
    dtype: Any
    duplicates: Literal["error", "first", "last"] | None
    allow_nonfinite: bool | None
    memory: int | None
    scratch: Location | None


class Packed(NamedTuple):
    rows: int
    width: int
    dropped: int  # Rows that shared a key with one that was kept.


class _Packing:
    def __init__(
        self,
        packer: int | None,
        columns: tuple[str | None, str | None],
        progress: Callable[[int], object] | None,
    ) -> None:
        self._packer, self._columns, self._progress = packer, columns, progress
        self.rows = 0
        self.width: int | None = None

    def add(self, source: Any) -> None:
        if isinstance(source, str | os.PathLike):
            self._add_parquet(Path(source))
        elif _arrow.is_arrow(source):
            for batch in _arrow.batches_of(source):
                self._add_arrow(batch)
        elif isinstance(source, tuple) and len(source) == 2:
            self._add_arrays(*source)
        elif isinstance(source, Iterable) and not (
            isinstance(source, bytes | Mapping) or hasattr(source, "__array__")
        ):
            for part in source:
                self.add(part)
        else:
            raise InvalidError(
                f"cannot pack {type(source).__name__!r}; give (keys, vectors), Arrow data, the "
                "path of Parquet, or an iterable of those"
            )

    def _add_parquet(self, path: Path) -> None:
        for note, batch in _arrow.parquet_batches(path, *self._columns):
            try:
                self._add_arrow(batch)
            except InvalidError as error:
                raise InvalidError(f"{error}{note}") from None

    def _add_arrow(self, batch: Any) -> None:
        if batch.num_rows:
            self._write(*_arrow.convert(batch, *self._columns, self.rows, self.width))

    def _add_arrays(self, keys: Any, vectors: Any) -> None:
        keys = as_array(keys, f"the keys from row {self.rows} on")
        vectors = plain_array(vectors, f"the vectors from row {self.rows} on")
        if keys.size == vectors.size == 0:
            return
        if keys.ndim != 1 or vectors.ndim != 2 or len(keys) != len(vectors):
            raise InvalidError(
                f"a batch is N keys and N x D vectors, but that at row {self.rows} has the shapes "
                f"{keys.shape} and {vectors.shape}"
            )
        step = min(SLICE_NUMBERS // max(vectors.shape[1], 1) + 1, SLICE_ROWS)
        for at in range(0, len(keys), step):
            self._write(TextKeys.of(keys[at : at + step], self.rows), vectors[at : at + step])

    def _write(self, keys: TextKeys, vectors: NDArray[Any]) -> None:
        if vectors.dtype.name not in FLOATS and vectors.dtype.kind not in "iu":
            raise InvalidError(f"row {self.rows}: vectors are numbers, not {vectors.dtype}")
        name = vectors.dtype.name if vectors.dtype.name in FLOATS else "float64"
        vectors = np.require(vectors, name, ["C", "A"])
        self.width = vectors.shape[1]
        data = vectors.ctypes.data, type_name_of(name).encode(), self.width
        check(library.nearshard_packer_add(self._packer, *keys.arguments(), *data))
        self.rows += len(vectors)
        if self._progress:
            self._progress(self.rows)

    def finish(self) -> Packed:
        run_interruptibly(
            lambda: library.nearshard_packer_finish(self._packer),
            lambda: library.nearshard_packer_cancel(self._packer),
        )
        rows, dropped = ctypes.c_uint64(), ctypes.c_uint64()
        library.nearshard_packer_counts(self._packer, rows, dropped)
        return Packed(rows.value, self.width or 0, dropped.value)


def pack(
    source: Any,
    path: Location,
    *,
    key: str | None = None,
    vector: str | None = None,
    progress: Callable[[int], object] | None = None,
    **options: Unpack[PackOptions],
) -> Packed:
    """Writes a keyed table, in bounded memory. Whatever is at `path` stays until it is whole.

    source: a tuple (keys, vectors) of N strings or integers and N x D numbers; an Arrow table,
        batch or reader; the path of a Parquet file or of a folder of them; or an iterable of those.
    key, vector: the columns of Arrow and Parquet. Either may be left out if only one would fit.
    progress: called with the number of rows so far. If it raises, packing is abandoned.
    """
    if options.get("dtype") is not None:
        options["dtype"] = type_name_of(options["dtype"])
    packer = allocated(library.nearshard_packer_new())
    try:
        set_options(library.nearshard_packer_set, packer, options, PackOptions)
        check(library.nearshard_packer_open(packer, c_string(path)))
        packing = _Packing(packer, (key, vector), progress)
        packing.add(source)
        return packing.finish()
    except InvalidError as error:
        # The library words its advice for the command.
        for flag, argument in FLAGS.items():
            error.args = (str(error).replace(flag, argument),)
        raise
    finally:
        library.nearshard_packer_free(packer)
