"""Embedding tables on a node or a cluster."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from ._errors import Error, InvalidError, OutOfRangeError
from ._frameworks import Framework
from ._library import Handle, check, library
from ._lookup import Lookup, Pending, add_lookup, describe
from ._model import TensorInfo
from ._options import Location, c_string, milliseconds, set_options

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import Unpack

IDS_MAX = 1 << 24  # The most that a node can be set to take.


class ClientOptions(TypedDict, total=False):
    """How to reach the nodes. docs/embeddings.md gives the defaults."""

    nodes: Sequence[str] | None
    discover: bool | None
    timeout: float | None  # Seconds, for a whole look-up.
    failover: float | None  # Seconds.
    retries: int | None
    headers: Mapping[str, str] | None
    token: str | None
    token_file: Location | None
    client_cert: Location | None
    client_key: Location | None
    ca_file: Location | None


class RowOptions(TypedDict, total=False):
    """As the class Lookup has them."""

    dtype: Any
    pool: Literal["sum", "mean"] | None
    offsets: Any
    weights: Any


class Reply(dict[str, Any]):
    """Each look-up's rows, by its name.

    missing: for each look-up, an array that is True where the table lacks the key.
    release: the release that all the rows are from, or None.
    """

    missing: dict[str, NDArray[np.bool_]]
    release: str | None


class _Client:
    def __init__(
        self, url: str, framework: str, options: Mapping[str, Any], arguments: Mapping[str, Any]
    ) -> None:
        create: Callable[..., object] = type(self)
        self._copy = functools.partial(create, url, framework=framework, **options, **arguments)
        self._framework = Framework(framework, "cpu")
        self._framework.import_all_types()  # Now, so that no fork falls amid the import.
        client = Handle(library.nearshard_client_new(), library.nearshard_client_free)
        set_options(library.nearshard_client_set, client.address, options, ClientOptions)
        check(library.nearshard_client_open(client.address, c_string(url)))
        self._client: Handle | None = client

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a process that was spawned, opens connections of its own."""
        return self._copy, ()

    def close(self) -> None:
        """Closes the connections, once look-ups that are under way have ended."""
        self._client = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, timeout: float | None) -> Handle:
        client = self._client
        if client is None:
            raise InvalidError("the client is closed")
        request = Handle(
            library.nearshard_request_new(client.address), library.nearshard_request_free
        )
        if timeout is not None:
            limit = milliseconds(timeout).encode()
            check(library.nearshard_request_set(request.address, b"timeout_ms", limit))
        return request

    @staticmethod
    def _send(function: Callable[..., int], request: Handle) -> Handle:
        reply = ctypes.c_void_p()
        try:
            check(function(request.address, reply))
        except InvalidError as error:
            raise (
                OutOfRangeError(*error.args) if "is out of range" in str(error) else error
            ) from None
        except KeyboardInterrupt:
            library.nearshard_reply_free(reply)
            raise
        return Handle(reply.value, library.nearshard_reply_free)

    def _fetch(self, wishes: Mapping[str, Lookup], timeout: float | None) -> Reply:
        request = self._request(timeout)
        pending = {name: Pending(request, wish) for name, wish in wishes.items()}
        reply = self._send(library.nearshard_request_fetch, request)
        result = Reply()
        result.missing = {}
        result.release = library.nearshard_reply_release(reply.address).decode() or None
        for index, (name, lookup) in enumerate(pending.items()):
            result.missing[name] = lookup.missing(reply, index, name)
            result[name] = lookup.rows(reply, index, name, self._framework)
        return result


class Tables(_Client):
    """The tables below a URL, such as http://127.0.0.1:8470/releases/prod. Otherwise as Table."""

    def __init__(self, url: str, *, framework: str = "np", **options: Unpack[ClientOptions]):
        super().__init__(url, framework, options, {})

    def lookup(self, lookups: Mapping[str, Lookup], *, timeout: float | None = None) -> Reply:
        """Makes up to 256 look-ups in one request. An alias is resolved once for them all."""
        try:
            return self._fetch(lookups, timeout)
        except Error as error:
            # The node knows the look-ups by their numbers.
            names = {f"look-up '{n}'": f"look-up {name!r}" for n, name in enumerate(lookups)}
            message = re.sub(
                r"look-up '\d+'", lambda at: names.get(at[0], at[0]), str(error), count=1
            )
            error.args = (message,)
            raise


class Table(_Client):
    """One table, such as http://127.0.0.1:8470/tables/users.safetensors. Nothing is sent until the
    first look-up. Threads may share it, and it goes on working after fork() and pickling.

    tensor: its name, where the file has several.
    framework: "np" for NumPy arrays or "pt" for PyTorch tensors. Neither is a copy.
    """

    __iter__ = None  # Otherwise Python would iterate with a request for each row.

    def __init__(
        self,
        url: str,
        tensor: str | None = None,
        *,
        framework: str = "np",
        **options: Unpack[ClientOptions],
    ):
        super().__init__(url, framework, options, {"tensor": tensor})
        self._tensor = tensor
        self._name = url.partition("?")[0].rpartition("/")[2]

    def _describe(self) -> TensorInfo:
        request = self._request(None)
        add_lookup(request, None, tensor=self._tensor)
        return describe(self._send(library.nearshard_request_describe, request), 0, self._name)

    @property
    def shape(self) -> tuple[int, ...]:
        """Asks the node each time, as do dtype, len() and slices: the table may be replaced."""
        return self._describe().shape

    @property
    def dtype(self) -> str:
        """As stored: "F32", "BF16", "Q8_0" and so on."""
        return self._describe().dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, ids: Any) -> Any:
        """The rows at these positions: an integer, a slice, or integers of any shape."""
        if isinstance(ids, tuple):
            raise InvalidError("a table is indexed by rows alone; write table[[1, 2]] for two")
        if isinstance(ids, slice):
            ids = range(len(self))[ids]
            if len(ids) > IDS_MAX:
                raise InvalidError(f"{len(ids)} rows are too many; load_file() reads whole tables")
            ids = np.arange(ids.start, ids.stop, ids.step)
        return self.rows(ids)

    def rows(self, ids: Any, *, timeout: float | None = None, **options: Unpack[RowOptions]) -> Any:
        """As table[ids], with the options of the class Lookup."""
        wish = Lookup(ids=ids, tensor=self._tensor, **options)
        return self._fetch({self._name: wish}, timeout)[self._name]

    def lookup(
        self,
        keys: Any,
        *,
        missing: Literal["error", "zero"] = "error",
        return_missing: bool = False,
        timeout: float | None = None,
        **options: Unpack[RowOptions],
    ) -> Any:
        """The rows of these keys, with the options of the class Lookup.

        return_missing: return a pair, whose second array is True where the table lacks the key.
        """
        wish = Lookup(keys=keys, tensor=self._tensor, missing=missing, **options)
        reply = self._fetch({self._name: wish}, timeout)
        rows = reply[self._name]
        return (rows, reply.missing[self._name]) if return_missing else rows
