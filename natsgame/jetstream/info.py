"""What the server says of a stream, a consumer or a bucket."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from natsgame.jetstream.config import BucketConfig, ConsumerConfig, StreamConfig


@dataclass(frozen=True, kw_only=True)
class StreamState:
    """What a stream holds."""

    messages: int
    bytes: int
    first_seq: int
    last_seq: int
    num_consumers: int


@dataclass(frozen=True, kw_only=True)
class StreamInfo:
    """A stream. `raw_config` is the server's own JSON, with the fields that `config` does not know."""

    name: str
    config: StreamConfig
    created: datetime
    state: StreamState
    raw_config: Mapping[str, Any] = field(repr=False)

    @classmethod
    def _parse(cls, reply: Mapping[str, Any]) -> Self:
        config, state = reply["config"], reply["state"]
        return cls(
            name=config["name"],
            config=StreamConfig.from_server(config),
            created=datetime.fromisoformat(reply["created"]),
            state=StreamState(
                messages=state["messages"],
                bytes=state["bytes"],
                first_seq=state["first_seq"],
                last_seq=state["last_seq"],
                num_consumers=state["consumer_count"],
            ),
            raw_config=config,
        )


@dataclass(frozen=True, kw_only=True)
class ConsumerInfo:
    """A consumer. `num_pending` messages await delivery, and `num_ack_pending` an acknowledgement."""

    name: str
    stream: str
    config: ConsumerConfig
    num_pending: int
    num_ack_pending: int
    num_redelivered: int
    raw_config: Mapping[str, Any] = field(repr=False)

    @classmethod
    def _parse(cls, reply: Mapping[str, Any]) -> Self:
        return cls(
            name=reply["name"],
            stream=reply["stream_name"],
            config=ConsumerConfig.from_server(reply["config"]),
            num_pending=reply["num_pending"],
            num_ack_pending=reply["num_ack_pending"],
            num_redelivered=reply["num_redelivered"],
            raw_config=reply["config"],
        )


@dataclass(frozen=True, kw_only=True)
class BucketInfo:
    """A bucket. `values` counts all that is stored, with older revisions and the markers of deletions."""

    name: str
    config: BucketConfig
    created: datetime
    values: int
    bytes: int
    raw_config: Mapping[str, Any] = field(repr=False)

    @classmethod
    def _parse(cls, reply: Mapping[str, Any]) -> Self:
        config = BucketConfig.from_server(reply["config"])
        return cls(
            name=config.name,
            config=config,
            created=datetime.fromisoformat(reply["created"]),
            values=reply["state"]["messages"],
            bytes=reply["state"]["bytes"],
            raw_config=reply["config"],
        )
