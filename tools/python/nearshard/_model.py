"""An open model and its list of tensors."""

import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypedDict

from ._library import allocated, library, run_interruptibly
from ._options import Location, c_string, set_options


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
    inward_redirects: bool | None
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


class Model:
    def __init__(self, location: Location, options: SourceOptions) -> None:
        self.handle = allocated(library.nearshard_model_new())
        self.close = weakref.finalize(self, library.nearshard_model_free, self.handle)
        self.close.atexit = False  # A daemon thread may still be loading then.
        set_options(library.nearshard_model_set, self.handle, options, SourceOptions)
        name = c_string(location)
        run_interruptibly(
            lambda: library.nearshard_model_open(self.handle, name),
            lambda: library.nearshard_model_cancel(self.handle),
        )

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
