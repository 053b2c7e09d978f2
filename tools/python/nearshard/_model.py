"""An open model and its list of tensors."""

import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from ._errors import InvalidError
from ._library import allocated, check, library

Location = str | os.PathLike[str]


class SourceOptions(TypedDict, total=False):
    """How to read. docs/loader.md gives the defaults."""

    threads: int | None
    connections: int | None
    retries: int | None
    timeout: float | None  # Seconds.
    headers: Mapping[str, str] | None
    token: str | None
    token_file: Location | None
    client_cert: Location | None
    client_key: Location | None
    ca_file: Location | None
    direct_io: Literal["auto", "always", "never"] | None
    unversioned: bool | None
    s3_endpoint: str | None
    s3_region: str | None
    s3_addressing: Literal["auto", "path", "virtual"] | None
    s3_profile: str | None
    s3_anonymous: bool | None
    s3_instance_metadata: bool | None


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: str  # As safetensors names it, or as ggml does if it is quantised.
    shape: tuple[int, ...]  # In elements, outermost first.
    size: int  # In bytes.
    file: str


def _c_string(text: Location) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidError("a location or an option holds a NUL character")
    return encoded


def _c_options(options: Mapping[str, Any]) -> Iterator[tuple[str, Location]]:
    for name, value in options.items():
        if name not in SourceOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name == "headers":
            yield from (("header", f"{field}: {text}") for field, text in value.items())
        elif name == "timeout":
            yield "timeout_ms", str(round(value * 1000))
        elif isinstance(value, os.PathLike):
            yield name, value
        else:
            yield name, str(int(value) if isinstance(value, bool) else value)


class Model:
    def __init__(self, location: Location, options: SourceOptions) -> None:
        self.handle = allocated(library.nearshard_model_new())
        self.close = weakref.finalize(self, library.nearshard_model_free, self.handle)
        self.close.atexit = False  # A daemon thread may still be loading then.
        for name, value in _c_options(options):
            check(library.nearshard_model_set(self.handle, name.encode(), _c_string(value)))
        if threading.current_thread() is threading.main_thread():
            self._open_interruptibly(_c_string(location))
        else:
            self._open(_c_string(location))

    def _open_interruptibly(self, location: bytes) -> None:
        """Python handles Ctrl-C only between calls, so this long call goes to another thread."""
        with ThreadPoolExecutor(1) as helper:
            try:
                helper.submit(self._open, location).result()
            except BaseException:
                library.nearshard_model_cancel(self.handle)
                raise

    def _open(self, location: bytes) -> None:
        check(library.nearshard_model_open(self.handle, location))

    def tensors(self) -> Iterator[tuple[int, TensorInfo]]:
        """Each tensor's handle and description."""
        for index in range(library.nearshard_model_count(self.handle)):
            tensor = library.nearshard_model_tensor(self.handle, index)
            shape = library.nearshard_tensor_shape(tensor)
            info = TensorInfo(
                name=library.nearshard_tensor_name(tensor).decode(),
                dtype=library.nearshard_tensor_dtype(tensor).decode(),
                shape=tuple(shape[: library.nearshard_tensor_ndim(tensor)]),
                size=library.nearshard_tensor_size(tensor),
                file=os.fsdecode(library.nearshard_tensor_file(tensor)),
            )
            yield tensor, info
