"""Loads model weights in parallel from local files, HTTP servers and nearshard clusters.

tensors = nearshard.load_file("http://127.0.0.1:8470/models/gpt2/", framework="pt")

for name, tensor in nearshard.iter_tensors(url, rank=1, world_size=4, split={"*.mlp.*": 0}):
    ...
"""

from ._errors import (
    ChangedError,
    DamagedError,
    Error,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    TransferError,
)
from ._library import library
from ._load import Progress, iter_tensors, list_tensors, load_file
from ._model import TensorInfo

__version__: str = library.nearshard_version().decode()

__all__ = [
    "ChangedError",
    "DamagedError",
    "Error",
    "ForbiddenError",
    "InvalidError",
    "NotFoundError",
    "Progress",
    "TensorInfo",
    "TransferError",
    "iter_tensors",
    "list_tensors",
    "load_file",
]
