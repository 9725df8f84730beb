"""The one tree of errors."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any


class ErrorCode(StrEnum):
    """What kind of thing went wrong. `docs/errors.md` gives the fix for each."""

    NOT_CONNECTED = auto()
    JETSTREAM_UNAVAILABLE = auto()
    INVALID_PARAMETER = auto()
    STREAM_NOT_FOUND = auto()
    CONSUMER_NOT_FOUND = auto()
    STREAM_ALREADY_EXISTS = auto()
    CONSUMER_ALREADY_EXISTS = auto()
    BUCKET_NOT_FOUND = auto()
    KEY_NOT_FOUND = auto()
    TIMEOUT = auto()
    PERMISSION_DENIED = auto()
    SERVER_ERROR = auto()
    SERIALIZATION_ERROR = auto()
    UNKNOWN = auto()
    AUTHENTICATION_FAILED = auto()
    NO_RESPONDERS = auto()
    CONFLICT = auto()
    MESSAGE_NOT_FOUND = auto()
    LIMIT_EXCEEDED = auto()
    SLOW_CONSUMER = auto()
    UNSUPPORTED = auto()
    HANDLER_FAILED = auto()
    CANCELLED = auto()


class NatsError(Exception):
    """A failure: raised, carried by a `Result`, or given to `on_error`.

    `message` says what happened and what to do. `details` holds the same facts for code to read, such
    as `subject`. `server_code` is JetStream's own error number, if it gave one. `maybe_applied` means
    that the request left and its outcome is unknown.
    """

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        details: Mapping[str, Any] | None = None,
        server_code: int | None = None,
        maybe_applied: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details: Mapping[str, Any] = details or {}
        self.server_code = server_code
        self.maybe_applied = maybe_applied

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.code.name}, {self.message!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # Exception's own recipe calls the class with `args`, which lack the code.
        return Exception.__new__, (type(self), *self.args), vars(self)


class InvalidParameterError(NatsError, ValueError):
    """A mistake in the calling code or the settings. It is raised at once."""

    def __init__(self, message: str, *, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(ErrorCode.INVALID_PARAMETER, message, details=details)
