"""Keys and vectors from Arrow batches and Parquet files. pyarrow is imported only when needed."""

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import DamagedError, InvalidError, NotFoundError
from ._keys import TextKeys

BATCH_ROWS = 1024  # So that a batch of the widest embeddings still takes only tens of MiB.
READ_BUFFER = 1 << 20


def _import(name: str = "pyarrow") -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InvalidError("Parquet and Arrow need pyarrow; run 'pip install pyarrow'") from None


def is_arrow(source: object) -> bool:
    """A batch, a table or a reader, or a pandas or Polars frame that can show itself as one."""
    return hasattr(source, "__arrow_c_stream__") or (
        type(source).__module__.startswith("pyarrow") and hasattr(source, "schema")
    )


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view", "binary", "large_binary")


def _is_key(kind: Any) -> bool:
    types = _import().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return _is_text(kind) or bool(types.is_integer(kind))


def _is_vector(kind: Any) -> bool:
    types = _import().types
    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return bool(is_list) and any(
        fits(kind.value_type) for fits in (types.is_floating, types.is_integer)
    )


def _choose(schema: Any, name: str | None, argument: str, fits: Callable[[Any], bool]) -> str:
    found = [field.name for field in schema if fits(field.type) and name in (None, field.name)]
    if len(found) == 1:
        return str(found[0])
    need = "strings or integers" if argument == "key" else "lists of numbers"
    if found:
        problem = f"several columns hold {need}; choose one with {argument}="
    else:
        problem = f"no column {'' if name is None else f'{name!r} '}holds {need}"
    columns = ", ".join(f"{field.name} ({field.type})" for field in schema)
    raise InvalidError(f"{problem}. The columns are {columns}")


def choose_columns(schema: Any, key: str | None, vector: str | None) -> list[str]:
    return [_choose(schema, key, "key", _is_key), _choose(schema, vector, "vector", _is_vector)]


def _files_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """As Spark does, it passes over names such as _SUCCESS, _temporary/ and .part-0.crc.

    Path.rglob() would also pass over linked and unreadable folders, and so lose their rows.
    """
    if folder.resolve() in seen:
        raise InvalidError(f"{folder} leads to a folder that has been read already")
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir()):
        if entry.name[0] not in "._":
            yield from _files_below(entry, seen) if entry.is_dir() else [entry]


def _parquet_files(path: Path) -> list[Path]:
    if not path.exists():
        raise NotFoundError(f"there is no file or folder {path}")
    if not path.is_dir():
        return [path]
    files = list(_files_below(path, set()))
    if not files:
        raise NotFoundError(f"{path} holds no Parquet files")
    return files


def _read_parquet(file: Path, key: str | None, vector: str | None) -> Iterator[Any]:
    parquet = _import("pyarrow.parquet")
    try:
        with parquet.ParquetFile(file, buffer_size=READ_BUFFER, pre_buffer=False) as reader:
            columns = choose_columns(reader.schema_arrow, key, vector)
            yield from reader.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
    except _import().ArrowInvalid as error:
        raise DamagedError(
            f"{file} cannot be read as Parquet: {error} For text files, run 'nearshard pack'."
        ) from None


def parquet_batches(path: Path, key: str | None, vector: str | None) -> Iterator[tuple[str, Any]]:
    """Each with a note for messages, which says where its file begins among all the rows."""
    files, rows = _parquet_files(path), 0
    for file in files:
        note = f" ({file} begins at row {rows})" if len(files) > 1 else ""
        for batch in _read_parquet(file, key, vector):
            rows += batch.num_rows
            yield note, batch


def batches_of(source: Any) -> Iterator[Any]:
    arrow = _import()
    if isinstance(source, arrow.RecordBatch):
        source = [source]
    elif hasattr(source, "to_batches"):
        source = source.to_batches()
    elif not isinstance(source, arrow.RecordBatchReader):
        source = arrow.RecordBatchReader.from_stream(source)
    for batch in source:
        for start in range(0, batch.num_rows, BATCH_ROWS):
            yield batch.slice(start, BATCH_ROWS)


def _refuse_nulls(column: Any, first: int, what: str, per_row: int = 1) -> None:
    if column.null_count:
        position = column.is_null().index(True).as_py()
        raise InvalidError(f"row {first + position // per_row}: {what} is null")


def _keys(column: Any, first: int) -> TextKeys:
    arrow = _import()
    if arrow.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    _refuse_nulls(column, first, "the key")
    if arrow.types.is_integer(column.type):
        column = column.cast(arrow.large_string())
    column = column.cast(arrow.large_binary())
    _, offsets, text = column.buffers()
    bounds = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
    return TextKeys.between(text.address if text else 0, bounds, column)


def _vectors(column: Any, first: int, width: int | None) -> NDArray[Any]:
    _refuse_nulls(column, first, "the vector")
    lengths = _import("pyarrow.compute").list_value_length(column).to_numpy()
    width = int(lengths[0]) if width is None else width
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise InvalidError(
            f"row {first + row}: the vector has {lengths[row]} numbers, but row 0's has {width}"
        )
    numbers = column.flatten()
    _refuse_nulls(numbers, first, "a number of the vector", width)
    vectors: NDArray[Any] = numbers.to_numpy(zero_copy_only=False)
    return vectors.reshape(len(column), width)


def convert(
    batch: Any, key: str | None, vector: str | None, first: int, width: int | None
) -> tuple[TextKeys, NDArray[Any]]:
    """For a batch with rows, of which the first is row `first` of the table."""
    keys, vectors = (batch.column(name) for name in choose_columns(batch.schema, key, vector))
    return _keys(keys, first), _vectors(vectors, first, width)
