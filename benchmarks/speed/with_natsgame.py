"""Each piece of work through natsgame's public API, with default settings. Each returns how many it did."""

import contextlib
import itertools
import time
from dataclasses import asdict

from benchmarks.speed.cases import HEADERS, KEYS, MOVE, Move
from natsgame import Settings, Subsystem, TlsSettings

PATIENCE = 60


def run(case, url, ca, meter):
    with Subsystem(
        Settings(servers=url, tls=ca and TlsSettings(ca_file=ca), request_timeout=PATIENCE)
    ) as nats:
        nats.wait(nats.connect())
        return globals()[case.work](nats, case, meter)


def receive(nats, case, meter):
    received, done = 0, []

    def count(message):
        nonlocal received
        received += 1

    def read_header(message):
        nonlocal received
        received += message.headers["Kind"] == "move"

    def read_dict(message):
        nonlocal received
        received += message.unpack()["heading"] == 270

    def read_dataclass(message):
        nonlocal received
        received += message.unpack(Move).heading == 270

    handler = (
        read_header
        if case.headers
        else {"dict": read_dict, "dataclass": read_dataclass}.get(case.codec, count)
    )
    subscriptions = [nats.subscribe(each, handler, latest_only=case.latest_only) for each in case.patterns]
    nats.subscribe("done", done.append)
    with meter.running():
        nats.publish("go")
        while case.per_frame and not done:
            nats.tick()
            time.sleep(1 / 60)
        nats.run(lambda: done and not nats.stats.queued, PATIENCE)
    return received + sum(each.superseded for each in subscriptions)


def subscribe(nats, case, meter):
    with meter.running():
        made = [nats.subscribe(f"data.{index}", lambda message: None) for index in range(case.count)]
        nats.wait(nats.flush())
    return len(made)


def publish(nats, case, meter):
    data = {"bytes": case.payload, "dict": asdict(MOVE), "dataclass": MOVE}[case.codec]
    subjects = itertools.cycle(case.subject_names)
    burst = case.per_frame or min(case.count, 2**24 // (case.size + 32))
    with meter.running():
        for start in range(0, case.count, burst):
            batch = itertools.islice(subjects, min(burst, case.count - start))
            if case.headers:
                for subject in batch:
                    nats.publish(subject, data, headers=HEADERS)
            else:
                for subject in batch:
                    nats.publish(subject, data)
            if case.per_frame:
                nats.tick()
                time.sleep(1 / 60)
            else:
                nats.wait(nats.flush())
        nats.wait(nats.flush())
    return case.count


def request(nats, case, meter):
    data = case.payload
    return _keep_in_flight(nats, case, meter, lambda callback: nats.request("echo", data, callback))


def store(nats, case, meter):
    data, publisher = case.payload, nats.jetstream.publisher
    return _keep_in_flight(nats, case, meter, lambda callback: publisher.publish("stored", data, callback))


def put(nats, case, meter):
    data, bucket, keys = case.payload, nats.jetstream.kv.bucket("BENCH"), itertools.cycle(KEYS)
    return _keep_in_flight(nats, case, meter, lambda callback: bucket.put(next(keys), data, callback))


def get(nats, case, meter):
    bucket, keys = nats.jetstream.kv.bucket("BENCH"), itertools.cycle(KEYS)
    return _keep_in_flight(nats, case, meter, lambda callback: bucket.get(next(keys), callback))


def modify(nats, case, meter):
    bucket, keys = nats.jetstream.kv.bucket("BENCH"), itertools.cycle(KEYS)
    return _keep_in_flight(
        nats, case, meter, lambda callback: bucket.modify(next(keys), lambda entry: entry.data, callback)
    )


def consume(nats, case, meter):
    received = 0

    def handle(message):
        nonlocal received
        received += 1
        message.ack()

    with meter.running():
        nats.jetstream.consumers.consume("BENCH", "pulled", handle)
        nats.run(lambda: received >= case.count, PATIENCE)
        nats.wait(nats.flush())
    return received


def replay(nats, case, meter):
    received = 0

    def count(message):
        nonlocal received
        received += 1

    with meter.running():
        nats.jetstream.consumers.replay("BENCH", count)
        nats.run(lambda: received >= case.count, PATIENCE)
    return received


def keys(nats, case, meter):
    bucket = nats.jetstream.kv.bucket("BENCH")
    with meter.running():
        return sum(len(nats.wait(bucket.keys())) for _ in range(case.count // case.stored))


def watch(nats, case, meter):
    seen = []
    with meter.running():
        for turn in range(1, case.count // case.stored + 1):
            watcher = nats.jetstream.kv.bucket("BENCH").watch(">", seen.append)
            nats.run(lambda turn=turn: len(seen) >= turn * case.stored, PATIENCE)
            watcher.cancel()
    return len(seen)


def view(nats, case, meter):
    seen = 0
    with meter.running():
        for _ in range(case.count // case.stored):
            mapping = nats.jetstream.kv.bucket("BENCH").view()
            nats.run(lambda mapping=mapping: mapping.is_ready, PATIENCE)
            mapping.cancel()
            seen += len(mapping)
    return seen


def connect(nats, case, meter):
    connected = 0
    with meter.running():
        for _ in range(case.count):
            with Subsystem(nats.settings) as other:
                other.wait(other.connect())
                connected += other.is_connected
    return connected


def crowd(nats, case, meter):
    with contextlib.ExitStack() as stack:
        members = [stack.enter_context(Subsystem(nats.settings)) for _ in range(100)]
        for member in members:
            member.wait(member.connect())
        with meter.running():
            turns = itertools.islice(itertools.cycle(members), case.count)
            return sum(len(member.wait(member.request("echo", case.payload)).data) > 0 for member in turns)


def _keep_in_flight(nats, case, meter, start):
    started = finished = 0
    total = case.count

    def on_result(result):
        nonlocal started, finished
        result.value  # noqa: B018 (raises on a failure, as the other clients do)
        finished += 1
        if started < total:
            started += 1
            start(on_result)

    async def worker():
        nonlocal started, finished
        while started < total:
            started += 1
            await start(None)
            finished += 1

    with meter.running():
        if case.style == "wait":
            for _ in range(total):
                nats.wait(start(None))
                finished += 1
        for _ in range(case.in_flight * (case.style != "wait")):
            if case.style == "await":
                nats.spawn(worker())
            else:
                started += 1
                start(on_result)
        nats.run(lambda: finished >= total, PATIENCE)
    return finished
