"""What a stream, a consumer or a bucket should be like, and how that compares with the server. No I/O."""

from natsgame.jetstream.config.base import Config, Difference
from natsgame.jetstream.config.bucket import BucketConfig, BucketConfigBuilder
from natsgame.jetstream.config.consumer import ConsumerConfig, ConsumerConfigBuilder
from natsgame.jetstream.config.policies import (
    AckPolicy,
    DeliverPolicy,
    Discard,
    ReplayPolicy,
    Retention,
    Storage,
)
from natsgame.jetstream.config.stream import StreamConfig, StreamConfigBuilder

__all__ = [
    "AckPolicy",
    "BucketConfig",
    "BucketConfigBuilder",
    "Config",
    "ConsumerConfig",
    "ConsumerConfigBuilder",
    "DeliverPolicy",
    "Difference",
    "Discard",
    "ReplayPolicy",
    "Retention",
    "Storage",
    "StreamConfig",
    "StreamConfigBuilder",
]
