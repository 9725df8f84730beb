"""What JetStream's error numbers mean for a game."""

import msgspec

from natsgame.errors import ErrorCode, NatsError

_MEANINGS = {
    ErrorCode.STREAM_NOT_FOUND: (10059, 10096),
    ErrorCode.CONSUMER_NOT_FOUND: (10014, 10149),
    ErrorCode.MESSAGE_NOT_FOUND: (10037,),
    ErrorCode.STREAM_ALREADY_EXISTS: (10058,),
    ErrorCode.CONSUMER_ALREADY_EXISTS: (10013, 10105, 10148),
    ErrorCode.CONFLICT: (10060, 10070, 10071, 10164),
    ErrorCode.LIMIT_EXCEEDED: (10002, 10023, 10026, 10027, 10028, 10047, 10054, 10097),
    ErrorCode.JETSTREAM_UNAVAILABLE: (10039, 10076),
    ErrorCode.UNSUPPORTED: (10074,),
    ErrorCode.INVALID_PARAMETER: (10052, 10065, 10093, 10098, 10099, 10100, 10101),
}
_CODES = {number: code for code, numbers in _MEANINGS.items() for number in numbers}
_STORE_FAILED = 10077
# No leader just now, a stream or a consumer on a node that is down, a duplicate that is still in flight.
_PASSING = frozenset({10008, 10009, 10118, 10119, 10158})

_ADVICE = {
    10059: "Create it, or declare it in settings.toml.",
    10014: "Create it, or declare it in settings.toml.",
    10054: "Headers count too, and those of a conditional write take about 80 bytes.",
    10065: "Only one stream may store a subject: narrow the subjects, or delete the other stream.",
    10074: "Use replicas=1, or a cluster.",
}


class Refusal(msgspec.Struct):
    """The `error` in a reply from JetStream."""

    code: int = 0
    err_code: int = 0
    description: str = ""

    @property
    def is_passing(self) -> bool:
        """Whether the request had no effect, and is worth making again."""
        return self.err_code in _PASSING or (self.code == 503 and not self.err_code)

    def to_error(self, action: str, stream: str = "") -> NatsError:
        """The error for `action`, such as "Deleting the stream 'A'", on `stream` if that is known."""
        code = _CODES.get(self.err_code, ErrorCode.SERVER_ERROR)
        description = self.description
        if self.err_code == _STORE_FAILED and ("maximum" in description or "large" in description):
            code = ErrorCode.LIMIT_EXCEEDED
        if code is ErrorCode.STREAM_NOT_FOUND and stream.startswith("KV_"):
            code, description = ErrorCode.BUCKET_NOT_FOUND, "bucket not found"
        message = f"{action} failed: {description}. {_ADVICE.get(self.err_code, '')}".rstrip()
        return NatsError(code, message, server_code=self.err_code or None)


class _Reply(msgspec.Struct):
    error: Refusal | None = None


def refusal_in(reply: bytes) -> Refusal | None:
    """The refusal in a reply, if it is JSON and holds one."""
    try:
        return msgspec.json.decode(reply, type=_Reply).error
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
