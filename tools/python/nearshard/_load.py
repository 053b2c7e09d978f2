"""The package's functions."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._errors import InvalidError
from ._frameworks import Framework, Memory, View
from ._library import END, OK, Handle, allocated, check, library
from ._model import Model, SourceOptions, TensorInfo
from ._options import Location
from ._selection import Pattern, Selection

if TYPE_CHECKING:
    from typing_extensions import Unpack

POLL_SECONDS = 0.1  # How soon Ctrl-C is noticed, and how often progress is reported.
STREAMING_LIMIT = 1 << 30


class Progress(NamedTuple):
    """In bytes. `received` also counts what had to be read between the runs of a slice."""

    done: int
    total: int
    received: int


class _Load:
    def __init__(self, model: Model) -> None:
        self._free = library.nearshard_load_free
        self._handle: int | None = None
        self._handle = allocated(library.nearshard_load_new(model.handle))
        self._model = model
        self.views: list[tuple[str, View]] = []

    def close(self) -> None:
        handle, self._handle = self._handle, None
        self._free(handle)

    __del__ = close

    def add(self, selection: Selection, framework: Framework) -> None:
        tensors = list(self._model.tensors())
        cuts = selection.choose([info for _, info in tensors])
        for tensor, info in tensors:
            if info.name not in cuts:
                continue
            shape = list(info.shape)
            if cut := cuts[info.name]:
                shape[cut.dim] = cut.stop - cut.start
                check(library.nearshard_load_add_slice(self._handle, tensor, *cut, None, 0))
            else:
                check(library.nearshard_load_add(self._handle, tensor, None, 0))
            self.views.append((info.name, framework.view_for(info, tuple(shape))))

    def _progress(self) -> Progress:
        counts = [ctypes.c_uint64() for _ in Progress._fields]
        library.nearshard_load_progress(self._handle, *counts)
        return Progress(*(count.value for count in counts))

    def _take(self, result: int) -> tuple[str, Any]:
        owner = Handle(result, library.nearshard_result_free)
        data, size = library.nearshard_result_data(result), library.nearshard_result_size(result)
        name, view = self.views[library.nearshard_result_index(result)]
        return name, view(np.asarray(Memory(owner, data, size)))

    def run(
        self, memory_limit: int, progress: Callable[[Progress], object] | None
    ) -> Generator[tuple[str, Any], None, None]:
        result = ctypes.c_void_p()
        status, report_at = OK, 0.0
        try:
            check(library.nearshard_load_start(self._handle, memory_limit))
            while status != END:
                wait_ms = round(POLL_SECONDS * 1000)
                status = check(library.nearshard_load_next(self._handle, wait_ms, result))
                if result.value:
                    yield self._take(result.value)
                if progress and (status == END or time.monotonic() >= report_at):
                    report_at = time.monotonic() + POLL_SECONDS
                    progress(self._progress())
        finally:
            self.close()


def _prepare(
    location: Location, selection: Selection, framework: Framework, options: SourceOptions
) -> _Load:
    model = Model(location, options)
    load = _Load(model)
    try:
        load.add(selection, framework)
    finally:
        model.close()  # The library keeps it for as long as the load needs it.
    return load


def list_tensors(url: Location, **options: Unpack[SourceOptions]) -> list[TensorInfo]:
    """Describes a model's tensors, reading only its headers."""
    model = Model(url, options)
    return [info for _, info in model.tensors()]


def load_file(
    url: Location,
    framework: str = "np",
    device: object = "cpu",
    *,
    names: Pattern | Iterable[Pattern] | None = None,
    rank: int = 0,
    world_size: int = 1,
    split: Mapping[Any, int | None] | None = None,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[SourceOptions],
) -> dict[str, Any]:
    """Loads a model's tensors, and returns them by name in the order of its files.

    url: a path or a URL (http, https, s3, hf) of a .safetensors, index, .gguf or .npy file, or of
        a folder.
    framework: "np" for NumPy arrays or "pt" for PyTorch tensors. Neither is a copy.
    device: for PyTorch; each tensor is moved there as it arrives.
    names: load only these. A string is a shell pattern for the whole name, and a compiled
        regular expression may match any part of it.
    split: such patterns, each with the dimension along which to keep only this rank's part, as
        numpy.array_split divides it. The first match decides; None or no match loads it whole.
    progress: called on this thread about ten times a second, and at the end. If it raises, the
        load is cancelled.
    """
    selection = Selection(names, rank, world_size, split)
    load = _prepare(url, selection, Framework(framework, device), options)
    # Tensors that move on to a device need not all be in host memory at once.
    tensors = dict(load.run(0 if str(device) == "cpu" else STREAMING_LIMIT, progress))
    return {name: tensors[name] for name, _ in load.views}


def iter_tensors(
    url: Location,
    framework: str = "np",
    device: object = "cpu",
    *,
    names: Pattern | Iterable[Pattern] | None = None,
    rank: int = 0,
    world_size: int = 1,
    split: Mapping[Any, int | None] | None = None,
    memory_limit: int | None = STREAMING_LIMIT,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[SourceOptions],
) -> Generator[tuple[str, Any], None, None]:
    """Yields (name, tensor) as each becomes whole. The arguments are those of load_file().

    A tensor stays valid for as long as it is kept. Closing the iterator cancels the rest.

    memory_limit: bytes for the tensors being read or waiting, and the one last yielded; None for
        no limit. A tensor that does not fit is read alone.
    """
    if memory_limit is not None and not 0 < memory_limit < 1 << 63:
        raise InvalidError(f"memory_limit must be a number of bytes or None, not {memory_limit}")
    selection = Selection(names, rank, world_size, split)
    load = _prepare(url, selection, Framework(framework, device), options)
    return load.run(int(memory_limit or 0), progress)
