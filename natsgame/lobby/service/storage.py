"""The lobby's streams and buckets, and the records in them. Each record starts with its version."""

import secrets
from typing import Any, TypeVar

from natsgame import Bucket, BucketConfig, Entry, ErrorCode, NatsError, StreamConfig, Subsystem
from natsgame.lobby import protocol, subjects
from natsgame.lobby.protocol import Versioned
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import RoomState, Stamp

VERSION = 1
LASTING_BUCKET = "LOBBY"
ROOMS_BUCKET = "LOBBY_ROOMS"
CHAT_STREAM = "LOBBY_CHAT"

DAY = 24 * 3600
# Every key in the rooms bucket expires, so nothing piles up. A room that lasts is written again in time.
ROOMS_MAX_AGE = DAY
LINES_KEPT_PER_CHANNEL = 1000
LINES_KEPT = 500_000

R = TypeVar("R", bound=Versioned)


class Epoch(Versioned, frozen=True):
    """The key `epoch`: a random name for this set of streams, which shows when they have been lost."""

    name: str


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
    """Create whatever is missing, and return the epoch."""
    kv, replicas = nats.jetstream.kv, limits.replicas
    await kv.create_bucket(BucketConfig(name=LASTING_BUCKET, replicas=replicas))
    lasting = kv.bucket(LASTING_BUCKET)
    while not (entry := await find(lasting, "epoch")):
        await write(lasting, "epoch", Epoch(VERSION, secrets.token_hex(8)), over=None)
    epoch = read(entry.data, Epoch, f"The bucket {LASTING_BUCKET}")
    # With a history of one, a watcher that lags would skip a revision whose key has changed again.
    await kv.create_bucket(
        BucketConfig(name=ROOMS_BUCKET, history=8, max_age=ROOMS_MAX_AGE, replicas=replicas)
    )
    await nats.jetstream.streams.create(
        StreamConfig(
            name=CHAT_STREAM,
            subjects=[f"{subjects.STORED_CHAT}.>"],
            max_msgs_per_subject=LINES_KEPT_PER_CHANNEL,
            max_msgs=LINES_KEPT,
            max_age=7 * DAY,
            replicas=replicas,
        )
    )
    return epoch.name


def read(data: bytes, kind: type[R], where: str) -> R:
    """A stored record. One that cannot be read is refused, and so never overwritten."""
    record = protocol.decode(data, kind)
    versioned = record or protocol.decode(data, Versioned)
    if versioned and versioned.version > VERSION:
        raise NatsError(
            ErrorCode.UNSUPPORTED, f"{where} was written by a newer natsgame. Upgrade this service."
        )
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


async def write(bucket: Bucket, key: str, record: Any, *, over: Entry | None) -> int | None:
    """Compare and set: the new revision, or `None` if the key has changed since it was read."""
    data = protocol.encode(record)
    try:
        return await (bucket.update(key, data, revision=over.revision) if over else bucket.create(key, data))
    except NatsError as error:
        if error.code is not ErrorCode.CONFLICT:
            raise
    return None
