"""What can go wrong. Each is also the built-in exception that a caller would expect."""


class Error(Exception):
    """Any failure of a load."""


class InvalidError(Error, ValueError):
    """An argument is wrong."""


class NotFoundError(Error, FileNotFoundError):
    """There is no such file or model."""


class ForbiddenError(Error, PermissionError):
    """Access was refused."""


class DamagedError(Error, ValueError):
    """A file is malformed, or over a limit."""


class ChangedError(Error, OSError):
    """A file changed during the load. Another load gets the new version."""


class TransferError(Error, OSError):
    """A disk or a server failed or stalled, and retries did not help."""
