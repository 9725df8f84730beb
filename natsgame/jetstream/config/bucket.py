"""The config of a key-value bucket, and its builder. A bucket is a stream laid out as NATS ADR-8 says."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from natsgame import fields
from natsgame.core.subjects import check_bucket_name
from natsgame.fields import REQUIRED, Field
from natsgame.jetstream.config import options, stream
from natsgame.jetstream.config.base import Builder, Config, Difference
from natsgame.jetstream.config.options import NO_LIMIT, Choice, Option, SizeLimit, Span, tightened
from natsgame.jetstream.config.policies import Storage
from natsgame.units import Duration

MAX_HISTORY = 64


@dataclass(frozen=True, kw_only=True, repr=False)
class BucketConfig(Config):
    """What a bucket should be like. An invalid value raises `InvalidParameterError`.

    A field that is left out is unset, and reads as None. A new bucket takes the default for it, and in
    a bucket that exists it is neither compared nor changed. The defaults are a `history` of one value
    per key, no limits, file storage and one replica. `max_bytes` and `replicas` need server 2.10.
    """

    name: Field[str, str] = Field(lambda value, _: check_bucket_name(value), REQUIRED)
    history: Option[int, int] = Option(
        fields.whole_number(1, MAX_HISTORY), key="max_msgs_per_subject", omitted=NO_LIMIT, discards=tightened
    )
    max_age: Span = Span(stream.SHORTEST_AGE, zero="no limit", discards=tightened)
    max_value_size: SizeLimit = SizeLimit(stream.MAX_MESSAGE_SIZE, key="max_msg_size")
    max_bytes: SizeLimit = SizeLimit(discards=tightened)
    storage: Choice[Storage] = Choice(Storage.FILE)
    replicas: Option[int, int] = Option(
        fields.whole_number(1, stream.MAX_REPLICAS), key="num_replicas", omitted=1
    )
    description: Option[str, str] = Option(options.description, omitted="")

    @staticmethod
    def _name_in(existing: Mapping[str, Any]) -> str:
        return str(existing.get("name", "")).removeprefix("KV_")

    def _defaults(self) -> dict[str, Any]:
        return stream.stream_defaults(f"KV_{self.name}") | {
            "subjects": [f"$KV.{self.name}.>"],
            "max_msgs_per_subject": 1,
            "discard": "new",
            "allow_rollup_hdrs": True,
            "allow_direct": True,
            "deny_delete": True,
        }

    def _is_fixed(self, field: str, wanted: Any, found: Any) -> bool:
        return field == "storage"

    def _problem_before_2_10(self, changes: Mapping[str, Difference]) -> str | None:
        if (self.max_bytes or 0) > 0:
            return "deletes other keys when a bucket reaches max_bytes. Leave it out, or use 2.10 or later"
        if (self.replicas or 1) > 1:
            return "lets two writers win one revision of a replicated bucket. Use 2.10 or later"
        return None

    def _adjust(self, merged: dict[str, Any], existing: Mapping[str, Any]) -> None:
        # A window that a short max_age held down is left to the server again, or it would stay short.
        if existing.get("duplicate_window", -1) == existing.get("max_age") != merged.get("max_age"):
            del merged["duplicate_window"]
        stream.fit_duplicate_window(merged)


class BucketConfigBuilder(Builder[BucketConfig]):
    """Builds a `BucketConfig` step by step. It needs a name."""

    _builds = BucketConfig

    def with_name(self, name: str) -> Self:
        """Name the bucket."""
        return self._with(name=name)

    def with_history(self, history: int) -> Self:
        """Keep this many values of each key, from 1 (the default) to 64."""
        return self._with(history=history)

    def with_max_age(self, max_age: Duration | str) -> Self:
        """Let each value expire once it is this old."""
        return self._with(max_age=max_age)

    def with_max_value_size(self, max_value_size: int | str) -> Self:
        """Refuse values that are larger than this."""
        return self._with(max_value_size=max_value_size)

    def with_max_bytes(self, max_bytes: int | str) -> Self:
        """Refuse writes once the bucket holds this many bytes."""
        return self._with(max_bytes=max_bytes)

    def with_storage(self, storage: Storage | str) -> Self:
        """Keep values in a file (the default) or in memory."""
        return self._with(storage=storage)

    def with_replicas(self, replicas: int) -> Self:
        """Keep a copy on this many servers of a cluster."""
        return self._with(replicas=replicas)

    def with_description(self, description: str) -> Self:
        """Say what the bucket is for."""
        return self._with(description=description)
