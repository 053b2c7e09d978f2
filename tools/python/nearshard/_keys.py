"""Keys as callers have them, and as the library takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ma  # Not on first use: a fork amid an import leaves the child waiting for ever.
from numpy.typing import NDArray

from ._errors import InvalidError


def plain_array(values: Any, what: str, dtype: Any = None) -> NDArray[Any]:
    """np.asarray() alone would take whatever lies under a mask for a value."""
    if type(values) not in (np.ndarray, list) and ma.isMA(values) and ma.is_masked(values):
        raise InvalidError(f"some of {what} are masked; fill them in or leave them out")
    try:
        return np.asarray(values, dtype)
    except ValueError as error:
        raise InvalidError(f"{what} differ in length or kind: {error}") from None


def as_array(values: Any, what: str = "the keys") -> NDArray[Any]:
    """NumPy would turn [1, "a"] into texts, [-1, 2**63] into floats, and drop a final NUL."""
    if hasattr(values, "__array__"):
        return plain_array(values, what)
    if not isinstance(values, str | bytes | list | tuple) and hasattr(values, "__iter__"):
        values = list(values)
    return plain_array(values, what, object)


def encode_key(key: object, position: int) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")  # The library refuses those, and says where.
    if isinstance(key, bytes):
        return key
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return str(key).encode()
    raise InvalidError(f"key {position} is {key!r}, but a key is a string or an integer")


@dataclass
class TextKeys:
    """Each key's address and length, and the memory that they refer to."""

    addresses: NDArray[np.uintp]
    lengths: NDArray[np.uintp]
    memory: object

    @classmethod
    def between(cls, address: int, bounds: NDArray[Any], memory: object) -> "TextKeys":
        """Keys that lie one after another, as Arrow has them."""
        bounds = bounds.astype(np.uintp)
        return cls(bounds[:-1] + np.uintp(address), bounds[1:] - bounds[:-1], memory)

    @classmethod
    def of(cls, keys: NDArray[Any], first: int = 0) -> "TextKeys":
        """Messages count positions from `first`."""
        encoded = [
            key.encode() if type(key) is str and key.isascii() else encode_key(key, position)
            for position, key in enumerate(keys.ravel().tolist(), first)
        ]
        memory = np.frombuffer(b"".join(encoded) + b"\0", np.uint8)
        bounds = np.fromiter([0, *map(len, encoded)], np.uintp).cumsum()
        return cls.between(memory.ctypes.data, bounds, memory)

    def arguments(self) -> tuple[int, int, int]:
        return self.addresses.ctypes.data, self.lengths.ctypes.data, len(self.lengths)
