"""Core messaging through nats-core, which needs Python 3.13."""

import asyncio
import itertools

import nats.client

from benchmarks.speed.with_nats_py import PATIENCE, keep_in_flight


def run(case, url, ca, meter):
    async def main():
        async with await nats.client.connect(url) as client:
            return await globals()[case.work](client, case, meter)

    return asyncio.run(main())


async def receive(client, case, meter):
    received = 0
    subscription = await client.subscribe("data.*", max_pending_messages=None, max_pending_bytes=None)
    await client.flush()
    with meter.running():
        await client.publish("go", b"")
        async with asyncio.timeout(PATIENCE):
            async for _ in subscription:
                received += 1
                if received == case.count:
                    break
    return received


async def publish(client, case, meter):
    data = case.payload
    with meter.running():
        for subject in itertools.islice(itertools.cycle(case.subject_names), case.count):
            await client.publish(subject, data)
        await client.flush()
    return case.count


async def request(client, case, meter):
    data = case.payload
    return await keep_in_flight(case, meter, lambda: client.request("echo", data, timeout=PATIENCE))
