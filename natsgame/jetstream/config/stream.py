"""The config of a stream, and its builder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from natsgame import fields
from natsgame.core.subjects import check_name
from natsgame.errors import InvalidParameterError
from natsgame.fields import REQUIRED, Field
from natsgame.jetstream.config import options
from natsgame.jetstream.config.base import Builder, Config, Difference
from natsgame.jetstream.config.options import Choice, Limit, Option, SizeLimit, Span, Subjects, tightened
from natsgame.jetstream.config.policies import Discard, Retention, Storage
from natsgame.units import Duration

# The server's own bounds.
SHORTEST_AGE = 0.1
MAX_REPLICAS = 5
MAX_MESSAGE_SIZE = 2**31 - 1


@dataclass(frozen=True, kw_only=True, repr=False)
class StreamConfig(Config):
    """What a stream should be like. An invalid value raises `InvalidParameterError`.

    A field that is left out is unset, and reads as None. A new stream takes the default for it, and in
    a stream that exists it is neither compared nor changed. The defaults are file storage, `limits`
    retention, no limits, one replica and a `duplicate_window` of two minutes. A full stream discards
    `old` messages, but a full work queue refuses `new` ones.

    -1 is no limit, and for `max_age` 0 is. Lowering a limit deletes the messages beyond it, and changing
    `retention` to `interest` can delete every message.
    """

    name: Field[str, str] = Field(lambda value, _: check_name(value, "stream name"), REQUIRED)
    subjects: Subjects = Subjects()
    storage: Choice[Storage] = Choice(Storage.FILE)
    retention: Choice[Retention] = Choice(
        Retention.LIMITS, discards=lambda wanted, found: wanted != Retention.LIMITS
    )
    discard: Choice[Discard] = Choice(Discard.OLD, discards=lambda wanted, found: wanted == Discard.OLD)
    max_msgs: Limit[int] = Limit(discards=tightened)
    max_bytes: SizeLimit = SizeLimit(discards=tightened)
    max_age: Span = Span(SHORTEST_AGE, zero="no limit", discards=tightened)
    max_msg_size: SizeLimit = SizeLimit(MAX_MESSAGE_SIZE)
    replicas: Option[int, int] = Option(fields.whole_number(1, MAX_REPLICAS), key="num_replicas", omitted=1)
    no_ack: Option[bool, bool] = Option(fields.flag, omitted=False)
    max_msgs_per_subject: Limit[int] = Limit(discards=tightened)
    duplicate_window: Span = Span(SHORTEST_AGE)
    description: Option[str, str] = Option(options.description, omitted="")

    def __post_init__(self) -> None:
        if self.max_age and self.duplicate_window and self.duplicate_window > self.max_age:
            raise InvalidParameterError(
                "duplicate_window cannot be longer than max_age. Leave it out, and it follows max_age."
            )

    def _defaults(self) -> dict[str, Any]:
        if not self.subjects:
            raise InvalidParameterError(
                f'{self.label} has no subjects. A new stream needs at least one, such as "scores.>".'
            )
        # A full work queue that discards old messages acknowledges jobs and then loses them.
        discard = "new" if self.retention == Retention.WORK_QUEUE else "old"
        return stream_defaults(self.name) | {"discard": discard}

    def _is_fixed(self, field: str, wanted: Any, found: Any) -> bool:
        return field == "storage" or (field == "retention" and Retention.WORK_QUEUE in (wanted, found))

    def _problem_before_2_10(self, changes: Mapping[str, Difference]) -> str | None:
        if "retention" in changes and not changes["retention"].is_fixed:
            return "cannot change retention. Delete the stream and create it again"
        # Later servers refuse this themselves.
        if not self.no_ack and any(options.covers(s, "$JS.API.STREAM.INFO.*") for s in self.subjects or ()):
            return "lets these subjects capture JetStream's own requests. Start each with a word of your own"
        return None

    def _adjust(self, merged: dict[str, Any], existing: Mapping[str, Any]) -> None:
        if self.duplicate_window is None:
            fit_duplicate_window(merged)


def stream_defaults(name: str) -> dict[str, Any]:
    """The server's JSON for a plain stream with no limits."""
    no_limits = ["max_consumers", "max_msgs", "max_bytes", "max_msg_size", "max_msgs_per_subject"]
    json = {"name": name, "storage": "file", "retention": "limits", "max_age": 0, "num_replicas": 1}
    return json | dict.fromkeys(no_limits, options.NO_LIMIT)


def fit_duplicate_window(json: dict[str, Any]) -> None:
    """Lower the duplicate window to `max_age`, as the server refuses a longer one."""
    if 0 < json.get("max_age", 0) < json.get("duplicate_window", 0):
        json["duplicate_window"] = json["max_age"]


class StreamConfigBuilder(Builder[StreamConfig]):
    """Builds a `StreamConfig` step by step. It needs a name and a subject."""

    _builds = StreamConfig

    def with_name(self, name: str) -> Self:
        """Name the stream."""
        return self._with(name=name)

    def with_subject(self, subject: str) -> Self:
        """Add a subject to store, which may hold wildcards."""
        return self.with_subjects([subject])

    def with_subjects(self, *subjects: str | Iterable[str]) -> Self:
        """Add several subjects, given as a list or one by one."""
        added = [subject for given in subjects for subject in fields.items(given, "subjects")]
        return self._with(subjects=[*self._values.get("subjects", ()), *added])

    def with_storage(self, storage: Storage | str) -> Self:
        """Keep messages in a file (the default) or in memory."""
        return self._with(storage=storage)

    def with_retention(self, retention: Retention | str) -> Self:
        """Choose whether acknowledged messages stay (`limits`, the default) or go."""
        return self._with(retention=retention)

    def with_discard(self, discard: Discard | str) -> Self:
        """Choose whether a full stream drops old messages or refuses new ones."""
        return self._with(discard=discard)

    def with_max_msgs(self, max_msgs: int) -> Self:
        """Keep at most this many messages."""
        return self._with(max_msgs=max_msgs)

    def with_max_bytes(self, max_bytes: int | str) -> Self:
        """Keep at most this many bytes."""
        return self._with(max_bytes=max_bytes)

    def with_max_age(self, max_age: Duration | str) -> Self:
        """Delete messages once they are this old."""
        return self._with(max_age=max_age)

    def with_max_msg_size(self, max_msg_size: int | str) -> Self:
        """Refuse messages that are larger than this, headers included."""
        return self._with(max_msg_size=max_msg_size)

    def with_replicas(self, replicas: int) -> Self:
        """Keep a copy on this many servers of a cluster."""
        return self._with(replicas=replicas)

    def with_no_ack(self, no_ack: bool = True) -> Self:
        """Store messages without answering their publishers."""
        return self._with(no_ack=no_ack)

    def with_max_msgs_per_subject(self, max_msgs_per_subject: int) -> Self:
        """Keep only this many of the newest messages of each subject."""
        return self._with(max_msgs_per_subject=max_msgs_per_subject)

    def with_duplicate_window(self, duplicate_window: Duration | str) -> Self:
        """Remember each `msg_id` for this long, to store a repeated publish only once."""
        return self._with(duplicate_window=duplicate_window)

    def with_description(self, description: str) -> Self:
        """Say what the stream is for."""
        return self._with(description=description)
