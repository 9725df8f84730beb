"""The config of a consumer, and its builder."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from natsgame import fields
from natsgame.core.subjects import check_name, check_subject, check_word
from natsgame.errors import InvalidParameterError
from natsgame.fields import Field
from natsgame.jetstream.config.base import Builder, Config, Difference
from natsgame.jetstream.config.options import NO_LIMIT, Choice, Filter, Limit, Moment, Option, Span, tightened
from natsgame.jetstream.config.policies import AckPolicy, DeliverPolicy, ReplayPolicy
from natsgame.units import Duration

# The server's own five seconds would not outlast a loading screen.
UNNAMED_INACTIVE_THRESHOLD = 600

_START_POLICIES = {
    "start_sequence": DeliverPolicy.BY_START_SEQUENCE,
    "start_time": DeliverPolicy.BY_START_TIME,
}
_FIXED_FIELDS = {"deliver_policy", "ack_policy", "replay_policy", *_START_POLICIES}


@dataclass(frozen=True, kw_only=True, repr=False)
class ConsumerConfig(Config):
    """What a consumer should be like. An invalid value raises `InvalidParameterError`.

    With a `name` it is durable. Without one, the server deletes it after ten minutes without use, or
    after `inactive_threshold`. With a `deliver_subject` it is a push consumer.

    A field that is left out is unset, and reads as None. A new consumer takes the default for it, and in
    one that exists it is neither compared nor changed. By default it delivers all messages at once, up to
    1,000 unacknowledged, and each again every 30 s until it is acknowledged. A `start_sequence` or a
    `start_time` implies its `deliver_policy`. The policies and the start cannot be changed later.
    """

    name: Field[str | None, str | None] = Field(lambda value, _: check_name(value, "consumer name"))
    filter_subject: Filter = Filter()
    deliver_policy: Choice[DeliverPolicy] = Choice(DeliverPolicy.ALL)
    start_sequence: Option[int, int] = Option(fields.whole_number(1), key="opt_start_seq")
    start_time: Moment = Moment(key="opt_start_time")
    ack_policy: Choice[AckPolicy] = Choice(AckPolicy.NONE)
    ack_wait: Span = Span(0.001)
    max_deliver: Limit[int] = Limit(discards=tightened)
    max_ack_pending: Limit[int] = Limit()
    replay_policy: Choice[ReplayPolicy] = Choice(ReplayPolicy.INSTANT)
    deliver_subject: Option[str, str] = Option(lambda value, what: check_subject(value, what=what))
    deliver_group: Option[str, str] = Option(check_word)
    inactive_threshold: Span = Span(0.001, zero="never", discards=tightened)

    def __post_init__(self) -> None:
        if self.start_sequence and self.start_time:
            raise InvalidParameterError("Give start_sequence or start_time, not both.")
        for start, policy in _START_POLICIES.items():
            if self.deliver_policy == policy and not getattr(self, start):
                raise InvalidParameterError(f'deliver_policy "{policy}" needs a {start}.')
            if self.deliver_policy not in (None, policy) and getattr(self, start):
                raise InvalidParameterError(
                    f'{start} goes with deliver_policy "{policy}", not "{self.deliver_policy}".'
                )
        if self.deliver_group and not self.deliver_subject:
            raise InvalidParameterError(
                "deliver_group needs a deliver_subject. Workers share a pull consumer without either."
            )
        if self.ack_policy == AckPolicy.NONE and (self.max_ack_pending or 0) > 0:
            raise InvalidParameterError('max_ack_pending has no effect with ack_policy "none". Leave it out.')
        if self.name is None and self.inactive_threshold == 0:
            raise InvalidParameterError(
                "inactive_threshold cannot be 0 without a name: only a named consumer is kept for good."
            )

    @staticmethod
    def _name_in(existing: Mapping[str, Any]) -> str | None:
        return existing.get("durable_name") or None

    def _defaults(self) -> dict[str, Any]:
        implied = (str(policy) for start, policy in _START_POLICIES.items() if getattr(self, start))
        json: dict[str, Any] = {
            "deliver_policy": next(implied, "all"),
            "ack_policy": "explicit",
            "max_deliver": NO_LIMIT,
            "replay_policy": "instant",
        }
        if self.deliver_policy == DeliverPolicy.LAST_PER_SUBJECT:
            json["filter_subject"] = ">"  # The server insists on a filter here.
        if self.name:
            return json | {"name": self.name, "durable_name": self.name}
        return json | {"inactive_threshold": UNNAMED_INACTIVE_THRESHOLD * 10**9}

    def _is_fixed(self, field: str, wanted: Any, found: Any) -> bool:
        return field in _FIXED_FIELDS or (field == "deliver_subject" and found is None)

    def _problem_before_2_10(self, changes: Mapping[str, Difference]) -> str | None:
        change = changes.get("filter_subject")
        if change and _has_wildcard(change.wanted) and not _has_wildcard(change.found or ""):
            return (
                "stops delivering when filter_subject is changed to hold a wildcard. Delete the consumer "
                "and create it again"
            )
        return None


def _has_wildcard(subject: str) -> bool:
    return "*" in subject or ">" in subject


class ConsumerConfigBuilder(Builder[ConsumerConfig]):
    """Builds a `ConsumerConfig` step by step."""

    _builds = ConsumerConfig

    def with_name(self, name: str) -> Self:
        """Name the consumer, which makes it durable."""
        return self._with(name=name)

    def with_filter_subject(self, filter_subject: str) -> Self:
        """Deliver only the messages that match this subject, which may hold wildcards."""
        return self._with(filter_subject=filter_subject)

    def with_deliver_policy(self, deliver_policy: DeliverPolicy | str) -> Self:
        """Choose where in the stream to start. The default is its first message."""
        return self._with(deliver_policy=deliver_policy)

    def with_start_sequence(self, start_sequence: int) -> Self:
        """Start at this sequence number."""
        return self._with(start_sequence=start_sequence)

    def with_start_time(self, start_time: datetime | str) -> Self:
        """Start at the first message stored at this time or later."""
        return self._with(start_time=start_time)

    def with_ack_policy(self, ack_policy: AckPolicy | str) -> Self:
        """Choose how messages are acknowledged. The default is one by one."""
        return self._with(ack_policy=ack_policy)

    def with_ack_wait(self, ack_wait: Duration | str) -> Self:
        """Deliver a message again if it is not acknowledged within this time. The default is 30 s."""
        return self._with(ack_wait=ack_wait)

    def with_max_deliver(self, max_deliver: int) -> Self:
        """Give up on a message after this many deliveries."""
        return self._with(max_deliver=max_deliver)

    def with_max_ack_pending(self, max_ack_pending: int) -> Self:
        """Pause while this many messages are unacknowledged. The default is 1,000."""
        return self._with(max_ack_pending=max_ack_pending)

    def with_replay_policy(self, replay_policy: ReplayPolicy | str) -> Self:
        """Deliver stored messages at once (the default) or at their original pace."""
        return self._with(replay_policy=replay_policy)

    def with_deliver_subject(self, deliver_subject: str) -> Self:
        """Push messages to this subject, instead of waiting to be pulled."""
        return self._with(deliver_subject=deliver_subject)

    def with_deliver_group(self, deliver_group: str) -> Self:
        """Share the pushed messages among the members of this queue group."""
        return self._with(deliver_group=deliver_group)

    def with_inactive_threshold(self, inactive_threshold: Duration | str) -> Self:
        """Have the server delete the consumer after this long without use."""
        return self._with(inactive_threshold=inactive_threshold)
