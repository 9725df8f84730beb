"""Reads what the server holds. It uses nats-py's JetStream layer, so that natsgame is not its own witness."""

import asyncio

import msgspec
import nats
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from benchmarks.chaos.history import Counter, Record, Stored
from benchmarks.chaos.player import BUCKET, STREAM, Note

_ATTEMPTS = 10


def read_stored(url: str) -> Stored:
    """Every message and every key, from the streams' leaders."""
    return asyncio.run(_read_patiently(url))


async def _read_patiently(url: str) -> Stored:
    async with await nats.connect(url) as client:
        for _ in range(_ATTEMPTS - 1):
            try:
                return await _read(client.jetstream())
            except nats.errors.Error:  # The last fault may have one more election in store.
                await asyncio.sleep(2)
        return await _read(client.jetstream())


async def _read(js: JetStreamContext) -> Stored:
    stored = Stored()
    for sequence in range(1, (await js.stream_info(STREAM)).state.last_seq + 1):
        try:
            message = await js.get_msg(STREAM, sequence)
        except NotFoundError:
            continue
        stored.messages.append(Record(sequence, msgspec.msgpack.decode(message.data or b"", type=Note).token))

    bucket = f"KV_{BUCKET}"
    for subject in (await js.stream_info(bucket, subjects_filter=">")).state.subjects or ():
        message = await js.get_last_msg(bucket, subject)
        key = subject.removeprefix(f"$KV.{BUCKET}.")
        if not message.data:  # It was deleted.
            continue
        if key.startswith("counter."):
            stored.counters[key] = msgspec.msgpack.decode(message.data, type=Counter)
        else:
            stored.slots[key] = Record(
                message.seq or 0, msgspec.msgpack.decode(message.data, type=Note).token
            )
    return stored
