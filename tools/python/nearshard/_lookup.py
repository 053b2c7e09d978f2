"""One look-up: from its arguments to a part of a request, and from a reply to an array."""

import ctypes
import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError, MissingKeyError, OutOfRangeError
from ._frameworks import Framework, Memory, type_name_of
from ._keys import TextKeys, as_array, encode_key, plain_array
from ._library import Handle, check, library
from ._model import TensorInfo
from ._options import c_string


@dataclass
class Lookup:
    """What to read from one table. Give either `ids` or `keys`, of any shape.

    path: the table's file, below the URL of the Tables.
    ids: positions of rows, from 0.
    keys: strings or integers, for a packed table. 7 is "7", and not "007".
    tensor: its name, where the file has several.
    dtype: "F32", "F16" or "BF16", or such a NumPy type; the node converts or dequantises.
    pool: one row for each bag, in F32 unless `dtype` says otherwise. The last axis is a bag, unless
        `offsets` says where each bag starts in a flat list, as for PyTorch's EmbeddingBag.
    weights: for "sum", one for each id or key.
    missing: "zero" gives zeros for a key that the table lacks, instead of MissingKeyError.
    """

    path: str | None = None
    _: KW_ONLY
    ids: Any = None
    keys: Any = None
    tensor: str | None = None
    dtype: Any = None
    pool: Literal["sum", "mean"] | None = None
    offsets: Any = None
    weights: Any = None
    missing: Literal["error", "zero"] = "error"


def _positions(values: Any, name: str) -> NDArray[Any]:
    convert = plain_array if isinstance(values, int | list | tuple) else as_array
    array = convert(values, f"the {name}")
    if array.dtype == object:
        array = np.array(array.tolist())
    if array.size and array.dtype.kind not in "iu":
        advice = "; look keys up with lookup()" if array.dtype.kind in "SUT" else ""
        raise InvalidError(f"{name} must be 64-bit integers, not {array.dtype}{advice}")
    if array.size and array.min() < 0:
        # Often -1 stands for "none", and must not quietly give the last row.
        raise OutOfRangeError(f"{name} count from 0, and cannot be negative")
    return array


def _words(array: NDArray[Any]) -> tuple[bytes, int]:
    return array.astype(np.uint64, copy=False).tobytes(), array.size


def add_lookup(request: Handle, path: str | None, **options: str | None) -> ctypes.c_void_p:
    lookup = ctypes.c_void_p()
    check(library.nearshard_request_add(request.address, path and c_string(path), lookup))
    for name, value in options.items():
        if value is not None:
            check(library.nearshard_lookup_set(lookup, name.encode(), c_string(value)))
    return lookup


def describe(reply: Handle, index: int, name: str) -> TensorInfo:
    at = reply.address, index
    shape = library.nearshard_reply_shape(*at)[: library.nearshard_reply_ndim(*at)]
    dtype = library.nearshard_reply_dtype(*at).decode()
    return TensorInfo(name, dtype, tuple(shape), library.nearshard_reply_size(*at), name)


class Pending:
    """A look-up that has been added to a request."""

    def __init__(self, request: Handle, wish: Lookup) -> None:
        if (wish.ids is None) == (wish.keys is None):
            raise InvalidError("give a look-up either ids or keys")
        if wish.missing not in ("error", "zero"):
            raise InvalidError(f"missing must be 'error' or 'zero', not {wish.missing!r}")
        self._wish = wish
        self._lookup = add_lookup(
            request,
            wish.path,
            tensor=wish.tensor,
            dtype=None if wish.dtype is None else type_name_of(wish.dtype),
            pool=wish.pool,
            # The node's list of missing keys makes a better exception than its message would.
            missing=None if wish.keys is None else "zero",
        )
        self._asked = self._add_ids() if wish.keys is None else self._add_keys()
        self._leading_shape = self._add_bags() if wish.pool else self._asked.shape
        if not wish.pool and (wish.offsets is not None or wish.weights is not None):
            raise InvalidError("offsets and weights go with pool='sum' or pool='mean'")

    def _add_ids(self) -> NDArray[Any]:
        ids = _positions(self._wish.ids, "ids")
        check(library.nearshard_lookup_ids(self._lookup, *_words(ids)))
        return ids

    def _add_keys(self) -> NDArray[Any]:
        keys = as_array(self._wish.keys)
        if keys.dtype.kind in "iu" and keys.min(initial=0) >= 0:
            check(library.nearshard_lookup_integer_keys(self._lookup, *_words(keys)))
        else:
            texts = TextKeys.of(keys)
            check(library.nearshard_lookup_keys(self._lookup, *texts.arguments()))
        return keys

    def _add_bags(self) -> tuple[int, ...]:
        wish, shape = self._wish, self._asked.shape
        if wish.offsets is None:
            offsets = np.arange(math.prod(shape[:-1])).reshape(shape[:-1]) * math.prod(shape[-1:])
        elif len(shape) == 1:
            offsets = _positions(wish.offsets, "offsets")
        else:
            raise InvalidError(f"offsets go with a flat list, not with one of shape {shape}")
        weights = None if wish.weights is None else plain_array(wish.weights, "the weights", "f4")
        if weights is not None and weights.shape != shape:
            raise InvalidError(f"the weights have the shape {weights.shape} instead of {shape}")
        data = None if weights is None else weights.tobytes()
        check(library.nearshard_lookup_bags(self._lookup, *_words(offsets), data))
        return offsets.shape

    def rows(self, reply: Handle, index: int, name: str, framework: Framework) -> Any:
        info = describe(reply, index, name)
        memory = Memory(reply, library.nearshard_reply_data(reply.address, index), info.size)
        shape = (*self._leading_shape, *info.shape[1:])
        return framework.view_for(info, shape)(np.asarray(memory))

    def missing(self, reply: Handle, index: int, name: str) -> NDArray[np.bool_]:
        """True for each key that the table lacks. Raises, unless the caller allowed those."""
        mask = np.zeros(self._asked.shape, np.bool_)
        listed = ctypes.POINTER(ctypes.c_uint64)()
        count = library.nearshard_reply_missing(reply.address, index, listed)
        if not count:
            return mask
        positions = listed[:count]
        if self._wish.missing == "error":
            keys = [encode_key(self._asked.flat[at], at).decode() for at in positions]
            others = f", nor {count - 1} more of the keys" if count > 1 else ""
            raise MissingKeyError(
                f"{name} has no key {keys[0]!r} (position {positions[0]}){others}; "
                "missing='zero' gives zeros instead",
                keys,
            )
        mask.flat[positions] = True
        return mask
