"""Which tensors a rank wants, and which part of each. No I/O."""

import fnmatch
import operator
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ._errors import InvalidError
from ._model import TensorInfo

Pattern = str | re.Pattern[str]


class Cut(NamedTuple):
    dim: int
    start: int
    stop: int


def _compile(pattern: Pattern) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(pattern)) if isinstance(pattern, str) else pattern


def _matches(pattern: Pattern, compiled: re.Pattern[str], name: str) -> bool:
    if isinstance(pattern, str):
        return name == pattern or compiled.match(name) is not None
    return compiled.search(name) is not None


class Selection:
    def __init__(
        self,
        names: Pattern | Iterable[Pattern] | None,
        rank: int,
        world_size: int,
        split: Mapping[Pattern, int | None] | None,
    ) -> None:
        self._rank, self._world_size = operator.index(rank), operator.index(world_size)
        if not 0 <= rank < world_size:
            raise InvalidError(f"rank must be from 0 to world_size - 1, not {rank} of {world_size}")
        if world_size > 1 and not split:
            raise InvalidError("world_size needs split: name patterns, each with its dimension")
        self._split = [(pattern, _compile(pattern), dim) for pattern, dim in (split or {}).items()]
        self._names = [names] if isinstance(names, str | re.Pattern) else names

    def choose(self, tensors: list[TensorInfo]) -> dict[str, Cut | None]:
        """The chosen tensors' names, with the part of each that is split."""
        chosen = self._named({info.name for info in tensors})
        if self._split and all(self._dim_of(info.name) is None for info in tensors):
            example = f", such as {tensors[0].name!r}" if tensors else ""
            raise InvalidError(f"no pattern in split matches a whole tensor name{example}")
        return {info.name: self._cut(info) for info in tensors if info.name in chosen}

    def _named(self, available: set[str]) -> set[str]:
        if self._names is None:
            return available
        chosen: set[str] = set()
        for pattern in self._names:
            if pattern in available:
                chosen.add(str(pattern))
                continue
            compiled = _compile(pattern)
            found = {name for name in available if _matches(pattern, compiled, name)}
            if not found:
                raise InvalidError(f"no tensor matches {pattern!r}; list_tensors() gives the names")
            chosen |= found
        return chosen

    def _dim_of(self, name: str) -> int | None:
        for pattern, compiled, dim in self._split:
            if _matches(pattern, compiled, name):
                return dim
        return None

    def _cut(self, info: TensorInfo) -> Cut | None:
        dim = self._dim_of(info.name)
        if dim is None:
            return None
        if not -len(info.shape) <= dim < len(info.shape):
            raise InvalidError(
                f"tensor {info.name!r} of shape {info.shape} has no dimension {dim}; "
                "to load it whole, map its name to None earlier in split"
            )
        # As numpy.array_split divides: the first ranks get one more.
        each, extra = divmod(info.shape[dim], self._world_size)
        start = self._rank * each + min(self._rank, extra)
        return Cut(dim % len(info.shape), start, start + each + (self._rank < extra))
