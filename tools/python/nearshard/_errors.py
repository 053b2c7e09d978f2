"""What can go wrong. Each is also the built-in exception that a caller would expect."""

from collections.abc import Sequence


class Error(Exception):
    """Any failure of this package."""


class InvalidError(Error, ValueError):
    """An argument is wrong."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file, model or tensor."""


class MissingKeyError(Error, KeyError):
    """A table lacks a key. `keys` lists all that it lacks."""

    def __init__(self, message: str, keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.keys = keys

    __str__ = Exception.__str__  # KeyError's would quote the message.


class OutOfRangeError(InvalidError, IndexError):
    """A table has no row at that position."""


class ForbiddenError(Error, PermissionError):
    """Access was refused."""


class DamagedError(Error, ValueError):
    """A file or a reply is malformed, or over a limit."""


class ChangedError(Error, OSError):
    """A file changed during the load. Another load gets the new version."""


class TransferError(Error, OSError):
    """A disk or a server failed or stalled, and retries did not help."""


class TimedOutError(TransferError, TimeoutError):
    """A server stalled, or a look-up's deadline passed."""


class OverloadedError(TransferError):
    """The nodes asked for a longer wait than the look-up had left."""
