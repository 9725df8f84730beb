"""Each piece of work through nats-py on plain asyncio, in the fastest way that we found for it."""

import asyncio
import contextlib
import itertools
import ssl
from dataclasses import asdict

import msgpack
import nats

from benchmarks.speed.cases import HEADERS, KEYS, MOVE, Move

PATIENCE = 60


def run(case, url, ca, meter):
    async def main():
        client = await nats.connect(url, tls=ca and ssl.create_default_context(cafile=ca))
        try:
            return await globals()[case.work](client, case, meter)
        finally:
            await client.close()

    return asyncio.run(main())


async def receive(client, case, meter):
    received, newest, done = 0, {}, asyncio.Event()

    async def count(message):
        nonlocal received
        received += 1

    async def keep_newest(message):
        nonlocal received
        newest[message.subject] = message
        received += 1

    async def read_header(message):
        nonlocal received
        received += message.headers["Kind"] == "move"

    async def read_dict(message):
        nonlocal received
        received += msgpack.unpackb(message.data)["heading"] == 270

    async def read_dataclass(message):  # With no check of the fields' types, unlike ours.
        nonlocal received
        received += Move(**msgpack.unpackb(message.data)).heading == 270

    async def finish(message):
        done.set()

    handler = {"dict": read_dict, "dataclass": read_dataclass}.get(case.codec, count)
    handler = read_header if case.headers else keep_newest if case.latest_only else handler
    for pattern in case.patterns:
        await client.subscribe(pattern, cb=handler, pending_bytes_limit=2**30)
    await client.subscribe("done", cb=finish)
    await client.flush()
    with meter.running():
        await client.publish("go")
        async with asyncio.timeout(PATIENCE):
            await done.wait()
            while received < case.count:
                await asyncio.sleep(0.001)
    return received


async def subscribe(client, case, meter):
    async def handler(message):
        pass

    with meter.running():
        made = [await client.subscribe(f"data.{index}", cb=handler) for index in range(case.count)]
        await client.flush()
    return len(made)


async def publish(client, case, meter):
    data, pack, move = case.payload, msgpack.Packer().pack, asdict(MOVE)
    subjects = itertools.cycle(case.subject_names)
    burst = case.per_frame or case.count
    with meter.running():
        for _ in range(0, case.count, burst):
            batch = itertools.islice(subjects, burst)
            if case.headers:
                for subject in batch:
                    await client.publish(subject, data, headers=HEADERS)
            elif case.codec == "bytes":
                for subject in batch:
                    await client.publish(subject, data)
            else:
                for subject in batch:
                    await client.publish(subject, pack(move if case.codec == "dict" else vars(MOVE)))
            if case.per_frame:
                await asyncio.sleep(1 / 60)
        await client.flush()
    return case.count


async def request(client, case, meter):
    data = case.payload
    return await keep_in_flight(case, meter, lambda: client.request("echo", data, timeout=PATIENCE))


async def store(client, case, meter):
    data, js = case.payload, client.jetstream(publish_async_max_pending=case.in_flight)
    if case.in_flight == 1:
        return await keep_in_flight(case, meter, lambda: js.publish("stored", data))
    with meter.running():
        acks = [await js.publish_async("stored", data) for _ in range(case.count)]
        await js.publish_async_completed()
    return sum(ack.result().seq > 0 for ack in acks)


async def put(client, case, meter):
    data, bucket, keys = case.payload, await _bucket(client), itertools.cycle(KEYS)
    return await keep_in_flight(case, meter, lambda: bucket.put(next(keys), data))


async def get(client, case, meter):
    bucket, keys = await _bucket(client), itertools.cycle(KEYS)
    return await keep_in_flight(case, meter, lambda: bucket.get(next(keys)))


async def modify(client, case, meter):
    bucket, keys = await _bucket(client), itertools.cycle(KEYS)

    async def compare_and_set():
        entry = await bucket.get(next(keys))
        await bucket.update(entry.key, entry.value, last=entry.revision)

    return await keep_in_flight(case, meter, compare_and_set)


async def consume(client, case, meter):
    return await _from_stream(client, case, meter, acknowledge=True, durable="pushed", manual_ack=True)


async def replay(client, case, meter):
    return await _from_stream(client, case, meter, acknowledge=False, ordered_consumer=True)


async def keys(client, case, meter):
    bucket, seen = await _bucket(client), 0
    with meter.running():
        for _ in range(case.count // case.stored):
            with contextlib.suppress(nats.js.errors.NoKeysError):  # Now and then, of a full bucket.
                seen += len(await bucket.keys())
    return seen


async def watch(client, case, meter):
    bucket, seen = await _bucket(client), 0
    with meter.running():
        for _ in range(case.count // case.stored):
            entries = {}
            watcher = await bucket.watchall()
            async for entry in watcher:
                if entry is None:
                    break
                entries[entry.key] = entry
            await watcher.stop()
            seen += len(entries)
    return seen


view = watch


async def connect(client, case, meter):
    connected = 0
    with meter.running():
        for _ in range(case.count):
            other = await nats.connect(client.connected_url.geturl())
            connected += other.is_connected
            await other.close()
    return connected


async def crowd(client, case, meter):
    members = [await nats.connect(client.connected_url.geturl()) for _ in range(100)]
    with meter.running():
        turns = itertools.islice(itertools.cycle(members), case.count)
        answered = sum([len((await member.request("echo", case.payload)).data) > 0 for member in turns])
    for member in members:
        await member.close()
    return answered


async def keep_in_flight(case, meter, start):
    started = finished = 0
    total = case.count

    async def worker():
        nonlocal started, finished
        while started < total:
            started += 1
            await start()
            finished += 1

    with meter.running():
        await asyncio.gather(*(worker() for _ in range(case.in_flight)))
    return finished


async def _bucket(client):
    return await client.jetstream(timeout=PATIENCE).key_value("BENCH")


async def _from_stream(client, case, meter, *, acknowledge, **options):
    received, total, done = 0, case.count, asyncio.Event()

    async def handle(message):
        nonlocal received
        received += 1
        if acknowledge:
            await message.ack()
        if received == total:
            done.set()

    with meter.running():
        await client.jetstream().subscribe("stored", cb=handle, **options)
        await asyncio.wait_for(done.wait(), PATIENCE)
        await client.flush()
    return received
