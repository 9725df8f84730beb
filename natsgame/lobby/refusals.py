"""The ways in which the lobby says no."""

from enum import StrEnum, auto

from natsgame import ErrorCode, NatsError


class Refusal(StrEnum):
    """Why the lobby refused. `docs/lobby.md` says when each one arises."""

    ROOM_FULL = auto()
    LOCKED = auto()
    NOT_FOUND = auto()
    NOT_HOST = auto()
    TOO_FAST = auto()
    NOT_READY = auto()
    WRONG_PHASE = auto()
    CHANGED = auto()
    NOT_IN_ROOM = auto()
    KICKED = auto()
    TOO_LARGE = auto()
    INVALID = auto()
    LOBBY_FULL = auto()
    BANNED = auto()
    LOGIN_REFUSED = auto()
    UNSUPPORTED = auto()
    UNAVAILABLE = auto()


_USUAL = {
    Refusal.ROOM_FULL: (ErrorCode.LIMIT_EXCEEDED, "That room is full."),
    Refusal.LOCKED: (ErrorCode.PERMISSION_DENIED, "That room is locked."),
    Refusal.NOT_FOUND: (ErrorCode.INVALID_PARAMETER, "There is no such room. Check the code."),
    Refusal.NOT_HOST: (ErrorCode.PERMISSION_DENIED, "Only the host can do that."),
    Refusal.TOO_FAST: (ErrorCode.LIMIT_EXCEEDED, "Too fast. Wait a moment and try again."),
    Refusal.NOT_READY: (ErrorCode.CONFLICT, "Not everyone is ready."),
    Refusal.WRONG_PHASE: (ErrorCode.CONFLICT, "A match is being played in that room."),
    Refusal.CHANGED: (ErrorCode.CONFLICT, "The room changed before that arrived."),
    Refusal.NOT_IN_ROOM: (ErrorCode.PERMISSION_DENIED, "You are not in that room."),
    Refusal.KICKED: (ErrorCode.PERMISSION_DENIED, "The host has removed you from that room."),
    Refusal.TOO_LARGE: (ErrorCode.LIMIT_EXCEEDED, "That is too large to send."),
    Refusal.INVALID: (ErrorCode.INVALID_PARAMETER, "The lobby did not understand that."),
    Refusal.LOBBY_FULL: (ErrorCode.LIMIT_EXCEEDED, "The lobby is full. Try again later."),
    Refusal.BANNED: (ErrorCode.AUTHENTICATION_FAILED, "You are banned from this lobby."),
    Refusal.LOGIN_REFUSED: (ErrorCode.AUTHENTICATION_FAILED, "The lobby did not accept your login."),
    Refusal.UNSUPPORTED: (ErrorCode.UNSUPPORTED, "The game and its lobby are different versions. Update."),
    Refusal.UNAVAILABLE: (ErrorCode.TIMEOUT, "The lobby did not answer in time. Try again."),
}


class LobbyError(NatsError):
    """A refusal. `refusal` tells the kinds apart, and `message` is fit to show to the player."""

    def __init__(
        self,
        refusal: Refusal,
        message: str = "",
        *,
        code: ErrorCode | None = None,
        maybe_applied: bool = False,
    ) -> None:
        usual_code, usual_message = _USUAL[refusal]
        super().__init__(
            code or usual_code,
            message or usual_message,
            details={"refusal": refusal},
            maybe_applied=maybe_applied,
        )
        self.refusal = refusal
