"""libnearshard through ctypes."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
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
    -7: _errors.TimedOutError,
    -8: MemoryError,
    -10: _errors.OverloadedError,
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
    "client_new": [c_void_p],
    "client_set": [c_int, c_void_p, c_char_p, c_char_p],
    "client_open": [c_int, c_void_p, c_char_p],
    "client_free": [None, c_void_p],
    "request_fetch": [c_int, c_void_p, POINTER(c_void_p)],
    "request_describe": [c_int, c_void_p, POINTER(c_void_p)],
    "packer_new": [c_void_p],
    "packer_set": [c_int, c_void_p, c_char_p, c_char_p],
    "packer_open": [c_int, c_void_p, c_char_p],
    "packer_add": [c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_char_p, c_uint64],
    "packer_finish": [c_int, c_void_p],
    "packer_counts": [None, c_void_p, POINTER(c_uint64), POINTER(c_uint64)],
    "packer_cancel": [None, c_void_p],
    "packer_free": [None, c_void_p],
}
# Those above release the GIL. These never wait, and winning it back would take longer than they do.
_BRIEF_SIGNATURES: dict[str, list[Any]] = {
    "request_new": [c_void_p, c_void_p],
    "request_set": [c_int, c_void_p, c_char_p, c_char_p],
    "request_add": [c_int, c_void_p, c_char_p, POINTER(c_void_p)],
    "request_free": [None, c_void_p],
    "lookup_set": [c_int, c_void_p, c_char_p, c_char_p],
    "lookup_ids": [c_int, c_void_p, c_char_p, c_size_t],
    "lookup_integer_keys": [c_int, c_void_p, c_char_p, c_size_t],
    "lookup_keys": [c_int, c_void_p, c_void_p, c_void_p, c_size_t],
    "lookup_bags": [c_int, c_void_p, c_char_p, c_size_t, c_char_p],
    "reply_dtype": [c_char_p, c_void_p, c_size_t],
    "reply_ndim": [c_size_t, c_void_p, c_size_t],
    "reply_shape": [POINTER(c_uint64), c_void_p, c_size_t],
    "reply_data": [c_void_p, c_void_p, c_size_t],
    "reply_size": [c_uint64, c_void_p, c_size_t],
    "reply_missing": [c_size_t, c_void_p, c_size_t, POINTER(POINTER(c_uint64))],
    "reply_release": [c_char_p, c_void_p],
    "reply_free": [None, c_void_p],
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
    for source, signatures in (opened, _SIGNATURES), (ctypes.PyDLL(path), _BRIEF_SIGNATURES):
        for name, (result, *arguments) in signatures.items():
            function = getattr(source, f"nearshard_{name}")
            function.restype, function.argtypes = result, arguments
            setattr(opened, f"nearshard_{name}", function)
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


class Handle:
    """Owns an object of the library, and frees it when the last thread has let go."""

    def __init__(self, address: int | None, free: Callable[[int | None], None]) -> None:
        self._free, self.address = free, address
        allocated(address)

    def __del__(self) -> None:
        self._free(self.address)


def run_interruptibly(call: Callable[[], int], cancel: Callable[[], object]) -> None:
    """Python handles Ctrl-C only between calls, so a long one goes to another thread."""
    if threading.current_thread() is not threading.main_thread():
        check(call())
        return
    with ThreadPoolExecutor(1) as helper:
        try:
            helper.submit(lambda: check(call())).result()
        except BaseException:
            cancel()
            raise
