"""Loads model weights in parallel from local files, HTTP servers and nearshard clusters,
looks up rows of embedding tables, and packs such tables.

tensors = nearshard.load_file("http://127.0.0.1:8470/models/gpt2/", framework="pt")

for name, tensor in nearshard.iter_tensors(url, rank=1, world_size=4, split={"*.mlp.*": 0}):
    ...

nearshard.pack("users.parquet", "tables/users.safetensors")
vectors = nearshard.Table("http://127.0.0.1:8470/tables/users.safetensors").lookup(["ann", "bo"])
"""

from ._errors import (
    ChangedError,
    DamagedError,
    Error,
    ForbiddenError,
    InvalidError,
    MissingKeyError,
    NotFoundError,
    OutOfRangeError,
    OverloadedError,
    TimedOutError,
    TransferError,
)
from ._library import library
from ._load import Progress, iter_tensors, list_tensors, load_file
from ._lookup import Lookup
from ._model import TensorInfo
from ._pack import Packed, pack
from ._table import Reply, Table, Tables

__version__: str = library.nearshard_version().decode()

__all__ = [
    "ChangedError",
    "DamagedError",
    "Error",
    "ForbiddenError",
    "InvalidError",
    "Lookup",
    "MissingKeyError",
    "NotFoundError",
    "OutOfRangeError",
    "OverloadedError",
    "Packed",
    "Progress",
    "Reply",
    "Table",
    "Tables",
    "TensorInfo",
    "TimedOutError",
    "TransferError",
    "iter_tensors",
    "list_tensors",
    "load_file",
    "pack",
]
