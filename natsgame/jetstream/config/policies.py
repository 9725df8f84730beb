"""The choices in a config. Each is also accepted as its plain string."""

from enum import StrEnum, auto


class Storage(StrEnum):
    """Where messages are kept. Those in `MEMORY` are gone when the server stops."""

    FILE = auto()
    MEMORY = auto()


class Retention(StrEnum):
    """How long a stream keeps a message, within its limits.

    `LIMITS` keeps it until a limit pushes it out, `INTEREST` until every consumer has acknowledged it
    (so with no consumers, not at all), and `WORK_QUEUE` until one has.
    """

    LIMITS = auto()
    INTEREST = auto()
    WORK_QUEUE = auto()


class Discard(StrEnum):
    """What a full stream does: drop its `OLD` messages, or refuse `NEW` ones."""

    OLD = auto()
    NEW = auto()


class DeliverPolicy(StrEnum):
    """Where in its stream a new consumer starts."""

    ALL = auto()
    NEW = auto()
    LAST = auto()
    LAST_PER_SUBJECT = auto()
    BY_START_SEQUENCE = auto()
    BY_START_TIME = auto()


class AckPolicy(StrEnum):
    """What `ack()` covers: that message (`EXPLICIT`), or `ALL` up to it. With `NONE`, sent means done."""

    EXPLICIT = auto()
    ALL = auto()
    NONE = auto()


class ReplayPolicy(StrEnum):
    """Whether stored messages come as fast as they are taken (`INSTANT`), or at their `ORIGINAL` pace."""

    INSTANT = auto()
    ORIGINAL = auto()
