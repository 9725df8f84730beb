"""The lobby's streams and buckets, and the records in them. Each record starts with its version."""

import re
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from natsgame import (
    Bucket,
    BucketConfig,
    BucketInfo,
    Entry,
    ErrorCode,
    NatsError,
    StreamConfig,
    StreamInfo,
    Subsystem,
)
from natsgame.lobby import protocol, subjects
from natsgame.lobby.protocol import Versioned
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import RoomState, Stamp

VERSION = 1
BANS_BUCKET = "LOBBY_BANS"
ROOMS_BUCKET = "LOBBY_ROOMS"
CHAT_STREAM = "LOBBY_CHAT"

DAY = 24 * 3600
# Every key in the rooms bucket expires, so nothing piles up. A room that lasts is written again in time.
ROOMS_MAX_AGE = DAY
LINES_KEPT_PER_CHANNEL = 1000
LINES_KEPT = 500_000
LINES_MAX_AGE = 7 * DAY

_DESCRIPTION = re.compile(r"natsgame lobby, version ([0-9]+)(?:, epoch (\w+))?")

Info = BucketInfo | StreamInfo
Config = TypeVar("Config", BucketConfig, StreamConfig)
R = TypeVar("R", bound=Versioned)


class Ban(Versioned, frozen=True):
    """The key `ban.<player or address>`."""


class StoredRoom(Versioned, frozen=True):
    """The key `room.<code>`."""

    room: RoomState


class LastMove(Versioned, frozen=True):
    """The key `player.<id>`: the player's latest command to take or give up a seat."""

    stamp: Stamp


class Filling(Versioned, frozen=True):
    """The key `quick.<digest>`: the room that quick match fills next for one set of properties."""

    code: str


class StoredLine(Versioned, frozen=True):
    """A message on `lobby.chat.<channel>`."""

    sender: str
    name: str
    text: str


async def prepare(nats: Subsystem, limits: LobbySettings) -> str:
    """Create whatever is missing. Returns the epoch, which changes if the rooms or the chat are ever lost."""
    kv, streams = nats.jetstream.kv, nats.jetstream.streams
    common: dict[str, Any] = {
        "description": f"natsgame lobby, version {VERSION}, epoch {secrets.token_hex(4)}",
        "replicas": limits.replicas,
    }
    bans = BucketConfig(name=BANS_BUCKET, **common)
    # With a history of one, a watcher that lags would skip a revision whose key has changed again.
    rooms = BucketConfig(name=ROOMS_BUCKET, history=8, max_age=ROOMS_MAX_AGE, **common)
    chat = StreamConfig(
        name=CHAT_STREAM,
        subjects=[f"{subjects.STORED_CHAT}.>"],
        max_msgs_per_subject=LINES_KEPT_PER_CHANNEL,
        max_msgs=LINES_KEPT,
        max_age=LINES_MAX_AGE,
        **common,
    )
    await _ensure(bans, kv.create_bucket, kv.bucket_info, kv.update_bucket)
    rooms_epoch = await _ensure(rooms, kv.create_bucket, kv.bucket_info, kv.update_bucket)
    return rooms_epoch + await _ensure(chat, streams.create, streams.info, streams.update)


async def _ensure(
    config: Config,
    create: Callable[[Config], Awaitable[Info]],
    describe: Callable[[str], Awaitable[Info]],
    update: Callable[[Config], Awaitable[Info]],
) -> str:
    """Of services that start together one creates it, and all read the epoch from its description."""
    try:
        existing = (await create(config)).config
    except NatsError as error:
        if error.code is not ErrorCode.STREAM_ALREADY_EXISTS:
            raise
        existing = (await describe(config.name)).config
    found = _DESCRIPTION.match(existing.description or "")
    if found is None:
        raise NatsError(
            ErrorCode.STREAM_ALREADY_EXISTS, f"{config.label} is not the lobby's, which needs that name."
        )
    _check_version(int(found[1]), config.label)
    if (existing.replicas or 1) < (config.replicas or 1):
        await update(type(config)(name=config.name, replicas=config.replicas))
    return found[2]


def _check_version(version: int, where: str) -> None:
    if version > VERSION:
        raise NatsError(
            ErrorCode.UNSUPPORTED, f"{where} was written by a newer natsgame. Upgrade this service."
        )


def read(data: bytes, kind: type[R], where: str) -> R:
    """A stored record. One that cannot be read is refused, and so never overwritten."""
    record = protocol.decode(data, kind)
    if versioned := record or protocol.decode(data, Versioned):
        _check_version(versioned.version, where)
    if record is None:
        raise NatsError(ErrorCode.SERIALIZATION_ERROR, f"{where} holds something that is not the lobby's.")
    return record


async def find(bucket: Bucket, key: str) -> Entry | None:
    """A key's entry, if it has one."""
    try:
        return await bucket.get(key)
    except NatsError as error:
        if error.code is not ErrorCode.KEY_NOT_FOUND:
            raise
    return None


async def write(bucket: Bucket, key: str, record: Versioned, *, over: Entry | None) -> int | None:
    """Compare and set: the new revision, or `None` if the key has changed since it was read."""
    data = protocol.encode(record)
    try:
        return await (bucket.update(key, data, revision=over.revision) if over else bucket.create(key, data))
    except NatsError as error:
        if error.code is not ErrorCode.CONFLICT:
            raise
    return None
