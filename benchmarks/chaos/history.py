"""What happened in one run, as plain data. Times are seconds on `time.monotonic`."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple


class Kind(StrEnum):
    """What a write does."""

    PUBLISH = auto()
    PUBLISH_WITH_ID = auto()
    INCREMENT = auto()
    PUT = auto()
    DELETE = auto()


@dataclass(frozen=True)
class Ending:
    """One call of an operation's callback. `place` is the sequence or the revision that it was given."""

    at: float
    error: str | None = None
    maybe_applied: bool = False
    place: int | None = None
    message: str = ""


@dataclass
class Write:
    """One operation. Its `token` is unique in the run, and is what it stores."""

    token: str
    kind: Kind
    started: float
    timeout: float
    key: str = ""
    endings: list[Ending] = field(default_factory=list)

    @property
    def is_acknowledged(self) -> bool:
        """Whether the game was told that it succeeded."""
        return bool(self.endings) and self.endings[0].error is None

    @property
    def is_refused(self) -> bool:
        """Whether the game was told that it surely had no effect."""
        return bool(self.endings) and not self.is_acknowledged and not self.endings[0].maybe_applied


class Record(NamedTuple):
    """A token at a sequence of the stream, or at a revision of the bucket."""

    place: int
    token: str


@dataclass
class Diary:
    """What one player did and saw, each list in order."""

    name: str
    writes: list[Write] = field(default_factory=list)
    replayed: list[Record] = field(default_factory=list)
    consumed: list[Record] = field(default_factory=list)
    view: dict[str, Record] = field(default_factory=dict)
    view_changes: list[tuple[str, int]] = field(default_factory=list)
    """The key and the revision of each value that entered the view."""
    pauses: list[tuple[float, float]] = field(default_factory=list)
    """From when to when it did not tick, whether by design or because the machine was busy."""
    errors: list[str] = field(default_factory=list)
    """What reached `on_error`."""


@dataclass
class Counter:
    """A counter's value. It names its increments, so that a lost one cannot hide behind a doubled one."""

    count: int = 0
    tokens: list[str] = field(default_factory=list)


@dataclass
class Stored:
    """What the server holds at the end."""

    messages: list[Record] = field(default_factory=list)
    counters: dict[str, Counter] = field(default_factory=dict)
    slots: dict[str, Record] = field(default_factory=dict)


@dataclass
class Fault:
    """One fault. `recovery` is how long after its end everything had moved again, except what is `stuck`."""

    description: str
    began: float
    ended: float
    recovery: float = 0.0
    stuck: list[str] = field(default_factory=list)


@dataclass
class History:
    """All that the checker needs. `crashes` are the errors that the library logged."""

    diaries: list[Diary]
    stored: Stored
    faults: list[Fault] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)
    nodes: int = 1

    def writes(self, *kinds: Kind) -> list[Write]:
        """Every player's writes of these kinds, or of all."""
        return [write for diary in self.diaries for write in diary.writes if write.kind in (kinds or Kind)]
