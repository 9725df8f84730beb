"""NATS and JetStream for Python games. Start with `get_subsystem()`."""

import importlib

# Not imported from `typing`, which alone would take longer than all of this.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from natsgame.core.connection import ConnectionState
    from natsgame.core.events import EventSource
    from natsgame.core.headers import Headers
    from natsgame.core.message import Message
    from natsgame.core.operation import Callback, Operation, Result
    from natsgame.core.payload import Payload, encode_payload
    from natsgame.core.runtime import check_handler
    from natsgame.core.scope import Handle, Scope
    from natsgame.core.subjects import check_subject, escape_token, unescape_token
    from natsgame.core.subscription import Subscription
    from natsgame.core.timers import Promise
    from natsgame.credentials import Credentials, TlsSettings
    from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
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
    from natsgame.jetstream.consumers import Consumers
    from natsgame.jetstream.context import JetStream
    from natsgame.jetstream.feed import Feed
    from natsgame.jetstream.info import BucketInfo, ConsumerInfo, StreamInfo, StreamState
    from natsgame.jetstream.kv.bucket import Bucket
    from natsgame.jetstream.kv.entry import Entry
    from natsgame.jetstream.kv.manager import KeyValue
    from natsgame.jetstream.kv.view import View
    from natsgame.jetstream.message import StreamMessage
    from natsgame.jetstream.publisher import Publisher
    from natsgame.jetstream.streams import Streams
    from natsgame.jetstream.writes import PubAck
    from natsgame.settings import DeclaredConsumer, Settings
    from natsgame.stats import Stats
    from natsgame.subsystem import Subsystem, get_subsystem
    from natsgame.transport.server_info import ServerInfo
    from natsgame.units import Duration, parse_duration, parse_size

# A name is imported on first use. pytest loads this package in every project that has it installed, and
# the command line before it knows what it will need.
_HOMES = {
    "core.connection": "ConnectionState",
    "core.events": "EventSource",
    "core.headers": "Headers",
    "core.message": "Message",
    "core.operation": "Callback Operation Result",
    "core.payload": "Payload encode_payload",
    "core.runtime": "check_handler",
    "core.scope": "Handle Scope",
    "core.subjects": "check_subject escape_token unescape_token",
    "core.subscription": "Subscription",
    "core.timers": "Promise",
    "credentials": "Credentials TlsSettings",
    "errors": "ErrorCode InvalidParameterError NatsError",
    "jetstream.config.bucket": "BucketConfig BucketConfigBuilder",
    "jetstream.config.consumer": "ConsumerConfig ConsumerConfigBuilder",
    "jetstream.config.policies": "AckPolicy DeliverPolicy Discard ReplayPolicy Retention Storage",
    "jetstream.config.stream": "StreamConfig StreamConfigBuilder",
    "jetstream.consumers": "Consumers",
    "jetstream.context": "JetStream",
    "jetstream.feed": "Feed",
    "jetstream.info": "BucketInfo ConsumerInfo StreamInfo StreamState",
    "jetstream.kv.bucket": "Bucket",
    "jetstream.kv.entry": "Entry",
    "jetstream.kv.manager": "KeyValue",
    "jetstream.kv.view": "View",
    "jetstream.message": "StreamMessage",
    "jetstream.publisher": "Publisher",
    "jetstream.streams": "Streams",
    "jetstream.writes": "PubAck",
    "settings": "DeclaredConsumer Settings",
    "stats": "Stats",
    "subsystem": "Subsystem get_subsystem",
    "transport.server_info": "ServerInfo",
    "units": "Duration parse_duration parse_size",
}

__all__ = [
    "AckPolicy",
    "Bucket",
    "BucketConfig",
    "BucketConfigBuilder",
    "BucketInfo",
    "Callback",
    "ConnectionState",
    "ConsumerConfig",
    "ConsumerConfigBuilder",
    "ConsumerInfo",
    "Consumers",
    "Credentials",
    "DeclaredConsumer",
    "DeliverPolicy",
    "Discard",
    "Duration",
    "Entry",
    "ErrorCode",
    "EventSource",
    "Feed",
    "Handle",
    "Headers",
    "InvalidParameterError",
    "JetStream",
    "KeyValue",
    "Message",
    "NatsError",
    "Operation",
    "Payload",
    "Promise",
    "PubAck",
    "Publisher",
    "ReplayPolicy",
    "Result",
    "Retention",
    "Scope",
    "ServerInfo",
    "Settings",
    "Stats",
    "Storage",
    "StreamConfig",
    "StreamConfigBuilder",
    "StreamInfo",
    "StreamMessage",
    "StreamState",
    "Streams",
    "Subscription",
    "Subsystem",
    "TlsSettings",
    "View",
    "check_handler",
    "check_subject",
    "encode_payload",
    "escape_token",
    "get_subsystem",
    "parse_duration",
    "parse_size",
    "unescape_token",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                value = globals()[name] = getattr(importlib.import_module(f"natsgame.{home}"), name)
                return value
        raise AttributeError(f"module 'natsgame' has no attribute {name!r}", name=name)

    def __dir__() -> list[str]:
        return __all__
