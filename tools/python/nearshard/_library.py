"""libnearshard through ctypes, which releases the GIL for every call."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from . import _errors

OK, PENDING, END = 0, 1, 2

_EXCEPTIONS: dict[int, type[Exception]] = {
    -1: _errors.InvalidError,
    -2: _errors.NotFoundError,
    -3: _errors.ForbiddenError,
    -4: _errors.DamagedError,
    -5: _errors.ChangedError,
    -6: _errors.TransferError,
    -7: _errors.TransferError,
    -8: MemoryError,
}

# The result's type, then those of the arguments, as in nearshard.h.
_SIGNATURES: dict[str, list[Any]] = {
    "version": [c_char_p],
    "error": [c_char_p],
    "model_new": [c_void_p],
    "model_set": [c_int, c_void_p, c_char_p, c_char_p],
    "model_open": [c_int, c_void_p, c_char_p],
    "model_cancel": [None, c_void_p],
    "model_free": [None, c_void_p],
    "model_count": [c_size_t, c_void_p],
    "model_tensor": [c_void_p, c_void_p, c_size_t],
    "tensor_name": [c_char_p, c_void_p],
    "tensor_dtype": [c_char_p, c_void_p],
    "tensor_ndim": [c_size_t, c_void_p],
    "tensor_shape": [POINTER(c_uint64), c_void_p],
    "tensor_size": [c_uint64, c_void_p],
    "tensor_file": [c_char_p, c_void_p],
    "load_new": [c_void_p, c_void_p],
    "load_add": [c_int, c_void_p, c_void_p, c_void_p, c_size_t],
    "load_add_slice": [c_int, c_void_p, c_void_p, c_int, c_uint64, c_uint64, c_void_p, c_size_t],
    "load_start": [c_int, c_void_p, c_uint64],
    "load_next": [c_int, c_void_p, c_int, POINTER(c_void_p)],
    "load_progress": [None, c_void_p, POINTER(c_uint64), POINTER(c_uint64), POINTER(c_uint64)],
    "load_free": [None, c_void_p],
    "result_index": [c_size_t, c_void_p],
    "result_data": [c_void_p, c_void_p],
    "result_size": [c_uint64, c_void_p],
    "result_free": [None, c_void_p],
}


def _open_library() -> ctypes.CDLL:
    path = os.environ.get("NEARSHARD_LIBRARY") or str(Path(__file__).with_name("libnearshard.so"))
    try:
        opened = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"nearshard cannot load its C library: {error}. It needs libcurl, OpenSSL, expat, "
            "jansson and xxHash (on Debian: libcurl4, libssl3, libexpat1, libjansson4 and "
            "libxxhash0). In a checkout, run make and set NEARSHARD_LIBRARY to "
            "build/libnearshard.so."
        ) from None
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(opened, f"nearshard_{name}")
        function.restype, function.argtypes = result, arguments
    return opened


library = _open_library()


def check(status: int) -> int:
    """Raises for a failure. It must run on the thread that made the call."""
    if status < 0:
        message = library.nearshard_error().decode(errors="backslashreplace")
        raise _EXCEPTIONS.get(status, _errors.Error)(message)
    return status


def allocated(handle: int | None) -> int:
    if not handle:
        raise MemoryError(library.nearshard_error().decode())
    return handle
