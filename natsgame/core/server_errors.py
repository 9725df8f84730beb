"""Reads the server's `-ERR` lines."""

import ast
import re
from dataclasses import dataclass

from natsgame.core.subjects import quoted
from natsgame.errors import ErrorCode, NatsError

_GO_STRING = r'"(?:[^"\\]|\\.)*"'
_VIOLATION = re.compile(
    rf"Permissions Violation for (Publish|Subscription) (?:to|with Reply of) ({_GO_STRING})"
    rf'(?: using queue ({_GO_STRING}))?(?: \(sid "(\d+)"\))?'
)


@dataclass(frozen=True)
class Violation:
    """A publish or a subscription that the login has no right to."""

    is_publish: bool
    subject: str
    queue: str | None
    sid: bytes | None
    """When a right is taken away, the server names the subscription by its id, and leaves out its queue."""

    @property
    def error(self) -> NatsError:
        action = "publish" if self.is_publish else "subscribe"
        problem = (
            f"This login may not {action} to {quoted(self.subject)}. Check its permissions on the server."
        )
        return NatsError(ErrorCode.PERMISSION_DENIED, problem, details={"subject": self.subject})


def parse_violation(text: str) -> Violation | None:
    """The violation that `text` tells of, if it does."""
    if (found := _VIOLATION.search(text)) is None:
        return None
    # The server quotes as Go does, whose escapes are Python's too.
    queue = found[3] and ast.literal_eval(found[3])
    return Violation(
        found[1] == "Publish", ast.literal_eval(found[2]), queue, found[4].encode() if found[4] else None
    )


def server_error(text: str) -> NatsError:
    """Any other `-ERR`. Most are the server's last words on a connection."""
    lowered = text.lower()
    code = ErrorCode.SERVER_ERROR
    if "authentication" in lowered or "authorization" in lowered:
        code = ErrorCode.AUTHENTICATION_FAILED
    elif "maximum" in lowered:
        code = ErrorCode.LIMIT_EXCEEDED
    elif "slow consumer" in lowered:
        code = ErrorCode.SLOW_CONSUMER
    return NatsError(code, f"The server said {quoted(text)}.")
