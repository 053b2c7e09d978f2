"""Views of the library's memory as NumPy arrays and PyTorch tensors. Nothing is copied."""

import contextlib
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError
from ._library import Handle
from ._model import TensorInfo

# NumPy, ml_dtypes and PyTorch agree on these names. Other types are packed: they come as bytes.
_NUMPY_TYPES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}
_EXTRA_TYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}
_BY_NUMPY_NAME = {name: ours for ours, name in (_NUMPY_TYPES | _EXTRA_TYPES).items()}

Bytes = NDArray[np.uint8]
View = Callable[[Bytes], Any]


def type_name_of(dtype: Any) -> str:
    """safetensors' name for a NumPy or PyTorch type, or for either's name."""
    if isinstance(dtype, str) and dtype.upper() in _BY_NUMPY_NAME.values():
        return dtype.upper()
    name = str(dtype).removeprefix("torch.")
    if name not in _BY_NUMPY_NAME:
        with contextlib.suppress(TypeError):
            name = np.dtype(dtype).name
    if name not in _BY_NUMPY_NAME:
        raise InvalidError(f"there is no type {dtype!r}; use 'F32', 'F16' or 'BF16'")
    return _BY_NUMPY_NAME[name]


class Memory:
    """Bytes within an object of the library. An array made from them keeps that alive."""

    def __init__(self, owner: Handle, address: int, size: int) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, False),
        }


def _packed_shape(info: TensorInfo, shape: tuple[int, ...]) -> tuple[int, ...]:
    """With the last dimension in bytes, as the gguf library has it; flat if rows share bytes."""
    elements = math.prod(info.shape)
    row, rest = divmod(info.size * shape[-1], elements) if elements else (0, 0)
    return (-1,) if rest else (*shape[:-1], row)


class Framework:
    """Works out each view before the load starts, so that a missing type fails at once."""

    def __init__(self, name: str, device: object) -> None:
        self._device = device
        self._torch: Any = None
        if name in ("pt", "torch", "pytorch"):
            self._torch = importlib.import_module("torch")
        elif name not in ("np", "numpy"):
            raise InvalidError(f"framework must be 'np' or 'pt', not {name!r}")
        elif device != "cpu":
            raise InvalidError(f"device {device!r} needs framework='pt'")

    def import_all_types(self) -> None:
        """Otherwise the first view that needs ml_dtypes imports it, which can outlast a load."""
        if not self._torch:
            with contextlib.suppress(ImportError):
                importlib.import_module("ml_dtypes")

    def view_for(self, info: TensorInfo, shape: tuple[int, ...]) -> View:
        type_name = _NUMPY_TYPES.get(info.dtype) or _EXTRA_TYPES.get(info.dtype)
        if type_name is None:
            shape = _packed_shape(info, shape)
            type_name = "float4_e2m1fn_x2" if self._torch and info.dtype == "F4" else "uint8"
        if self._torch:
            return self._torch_view(info, type_name, shape)
        dtype = self._extra_type(info, type_name) if info.dtype in _EXTRA_TYPES else type_name
        return lambda data: data.view(dtype).reshape(shape)

    def _torch_view(self, info: TensorInfo, type_name: str, shape: tuple[int, ...]) -> View:
        torch, device = self._torch, self._device
        dtype = getattr(torch, type_name, None)
        if dtype is None:
            raise InvalidError(f"tensor {info.name!r} is {info.dtype}, which needs a newer PyTorch")

        def view(data: Bytes) -> Any:
            if data.size == 0:
                return torch.empty(shape, dtype=dtype, device=device)
            return torch.from_numpy(data).view(dtype).reshape(shape).to(device)

        return view

    @staticmethod
    def _extra_type(info: TensorInfo, type_name: str) -> Any:
        try:
            return getattr(importlib.import_module("ml_dtypes"), type_name)
        except (ImportError, AttributeError):
            raise InvalidError(
                f"tensor {info.name!r} is {info.dtype}, which NumPy lacks; "
                "run 'pip install --upgrade ml_dtypes', or use framework='pt'"
            ) from None
