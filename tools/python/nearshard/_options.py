"""From keyword arguments to the library's options."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._errors import InvalidError
from ._library import check

Location = str | os.PathLike[str]


def c_string(text: Location) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InvalidError("a location or an option holds a NUL character")
    return encoded


def milliseconds(seconds: float) -> str:
    return str(math.ceil(seconds * 1000) if math.isfinite(seconds) else seconds)


def _spelled(name: str, value: Any) -> Iterator[tuple[str, Location]]:
    if name == "headers":
        yield from (("header", f"{field}: {text}") for field, text in value.items())
    elif name == "nodes":
        yield from (("node", url) for url in ([value] if isinstance(value, str) else value))
    elif name in ("timeout", "failover"):
        yield f"{name}_ms", milliseconds(value)
    elif isinstance(value, os.PathLike):
        yield name, value
    else:
        yield name, str(int(value) if isinstance(value, bool) else value)


def set_options(
    setter: Callable[..., int], handle: int | None, options: Mapping[str, Any], known: type
) -> None:
    """`known` is the TypedDict that lists them. None leaves one at its default."""
    for name, value in options.items():
        if name not in known.__annotations__:
            raise TypeError(f"unexpected keyword argument {name!r}")
        for option, text in () if value is None else _spelled(name, value):
            check(setter(handle, option.encode(), c_string(text)))
