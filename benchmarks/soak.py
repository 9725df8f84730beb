"""python -m benchmarks.soak: long runs that look for leaks, and exit 1 on one. It needs Linux's /proc.

A scenario is a generator that yields after each equal round of work. Memory is flat if its peak in the
last third of the rounds is no higher than in the first third, give or take the allocator's noise.
"""

import argparse
import gc
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeAlias

from natsgame import (
    BucketConfig,
    Callback,
    ConsumerConfig,
    Result,
    Settings,
    StreamConfig,
    StreamMessage,
    Subsystem,
)
from natsgame.devtools import LocalServer

# After each round, a scenario yields a sentence about all that it has done so far.
Rounds: TypeAlias = Generator[str, None, None]

_ROUNDS = 25
_MB = 1024 * 1024
_NOISE_BYTES = 4 * _MB
_NOISE_BLOCKS = 2000
_SMALL, _LARGE = bytes(64), bytes(1_000_000)
_IN_FLIGHT = 250
_PATIENCE = 60


class SoakError(Exception):
    """Something was left behind, or a scenario did not do the work that it claims."""


def _flood_without_ticks(settings: Settings, *, payload: bytes, per_round: int, burst: int) -> Rounds:
    with _connected(settings) as game, _connected(settings) as peer:
        subscription = game.subscribe("flood", lambda message: None)
        game.wait(game.flush())
        sent = 0
        while True:
            for _ in range(per_round // burst):
                for _ in range(burst):
                    peer.publish("flood", payload)
                sent += burst
                # Waiting for each burst keeps the server from cutting off a reader on a busy machine.
                _until(peer, lambda sent=sent: subscription.pending + subscription.dropped == sent)
            yield f"{sent:,} sent, {subscription.pending:,} waiting, {subscription.dropped:,} dropped"


def _feeds_without_ticks(settings: Settings) -> Rounds:
    with _connected(settings) as game, _connected(settings) as peer:
        consumers = game.jetstream.consumers
        feeds = [
            consumers.replay("EVENTS", lambda message: None),
            consumers.consume("EVENTS", "workers", StreamMessage.ack),
            game.jetstream.kv.bucket("STATE").watch(">", lambda entry: None),
        ]
        bucket = peer.jetstream.kv.bucket("STATE")
        for done in count(1):
            for _ in range(20):
                peer.wait(peer.jetstream.publisher.publish("events.large", _LARGE))
                peer.wait(bucket.put("large", _LARGE))
            yield f"{done * 40:,} of 1 MB stored; waiting for a replay, a consumer and a watch: " + ", ".join(
                str(feed.pending) for feed in feeds
            )


def _messages(settings: Settings) -> Rounds:
    with _connected(settings) as nats:
        sent = received = 0

        def on_message(_: object) -> None:
            nonlocal received
            received += 1

        nats.subscribe("moves.*", on_message)
        while True:
            for _ in range(20):
                # A subject is never used again after its burst, which would show a cache with no bound.
                for subject in [f"moves.{sent + n}" for n in range(200)] * 100:
                    nats.publish(subject, _SMALL)
                sent += 20_000
                _until(nats, lambda sent=sent: received == sent)
            yield f"{received:,} published and handled, on {sent // 100:,} subjects"


def _requests(settings: Settings) -> Rounds:
    with _connected(settings) as nats:
        nats.subscribe("echo", lambda message: message.respond(message.data))
        nats.subscribe("silence", lambda message: None)
        for done in count(1):
            _repeat(nats, 12_000, lambda _, then: nats.request("echo", _SMALL, then))
            _repeat(nats, 2000, lambda _, then: nats.request("nobody", _SMALL, then), fails=True)
            _repeat(nats, 2000, lambda _, then: nats.request("silence", then, timeout=0.01), fails=True)
            yield f"{done * 12_000:,} answered, {done * 2000:,} with no responder, {done * 2000:,} timed out"


def _key_value(settings: Settings) -> Rounds:
    with _connected(settings) as nats:
        bucket = nats.jetstream.kv.bucket("STATE")
        view = bucket.view()
        for done in count(1):
            key = f"round{done}.{{}}".format
            _repeat(nats, 4000, lambda n, then, key=key: bucket.put(key(n), _SMALL, then))
            _repeat(nats, 4000, lambda n, then, key=key: bucket.get(key(n), then))
            _repeat(nats, 1000, lambda n, then, key=key: bucket.modify(key(n), lambda _: b"changed", then))
            _repeat(nats, 4000, lambda n, then, key=key: bucket.delete(key(n), then))
            _until(nats, lambda: not view)
            yield f"{done * 13_000:,} puts, gets, modifies and deletes on {done * 4000:,} keys, under a view"


def _consumed(settings: Settings) -> Rounds:
    with _connected(settings) as nats:
        js = nats.jetstream
        consumed = replayed = 0

        def on_consumed(message: StreamMessage) -> None:
            nonlocal consumed
            consumed = max(consumed, message.sequence)
            message.ack()

        def on_replayed(_: object) -> None:
            nonlocal replayed
            replayed += 1

        js.consumers.consume("EVENTS", "workers", on_consumed)
        js.consumers.replay("EVENTS", on_replayed)
        for stored in count(12_000, 12_000):
            _repeat(nats, 12_000, lambda _, then: js.publisher.publish("events.small", _SMALL, then))
            _until(nats, lambda stored=stored: consumed == replayed == stored)
            yield f"{stored:,} stored, consumed and replayed"


def _cycles(settings: Settings) -> Rounds:
    with _connected(settings) as observer:
        js = observer.jetstream
        observer.wait(js.publisher.publish("events.first", _SMALL))
        observer.wait(js.kv.bucket("STATE").put("first", _SMALL))
        before = _resources()
        for cycle in count(1):
            # Every other one closes while its consumers are still being created.
            _connect_and_close(settings, await_delivery=cycle % 2 == 0)
            # Asked each time, as the server would clear up a forgotten one by itself within seconds.
            names = [
                name for each in ("EVENTS", "KV_STATE") for name in observer.wait(js.consumers.list(each))
            ]
            if names != ["workers"]:
                raise SoakError(f"cycle {cycle} left consumers on the server: {names}")
            if cycle % 40 == 0:
                if (after := _resources()) != before:
                    raise SoakError(f"{cycle} cycles turned {before} into {after}")
                yield f"{cycle:,} cycles, and no consumer left; before and after: {after}"


def _connect_and_close(settings: Settings, *, await_delivery: bool) -> None:
    with _connected(settings) as nats:
        delivered: list[object] = []
        nats.subscribe("hello", delivered.append)
        nats.jetstream.kv.bucket("STATE").watch(">", delivered.append)
        nats.jetstream.consumers.replay("EVENTS", delivered.append)
        nats.publish("hello")
        _until(nats, lambda: len(delivered) >= (3 if await_delivery else 1))


def _resources() -> dict[str, int]:
    gc.collect()
    return {
        "threads": threading.active_count(),
        "sockets and files": len(os.listdir("/proc/self/fd")),
        "subsystems": sum(isinstance(each, Subsystem) for each in gc.get_objects()),
    }


SCENARIOS: dict[str, Callable[[Settings], Rounds]] = {
    "flood-small": partial(_flood_without_ticks, payload=_SMALL, per_round=120_000, burst=20_000),
    "flood-large": partial(_flood_without_ticks, payload=_LARGE, per_round=80, burst=10),
    "flood-stored": _feeds_without_ticks,
    "messages": _messages,
    "requests": _requests,
    "kv": _key_value,
    "consume": _consumed,
    "cycles": _cycles,
}


def _connected(settings: Settings) -> Subsystem:
    nats = Subsystem(settings)
    nats.wait(nats.connect())
    return nats


def _until(nats: Subsystem, condition: Callable[[], bool]) -> None:
    if not nats.run(condition, _PATIENCE):
        raise SoakError(f"it made no progress for {_PATIENCE} s: {nats.stats}")


def _repeat(
    nats: Subsystem, times: int, start: Callable[[int, Callback[Any]], object], *, fails: bool = False
) -> None:
    """Run `start(n, callback)` for each `n`, many at a time. All must succeed, or with `fails` none."""
    results: list[Result[Any]] = []
    numbers = iter(range(times))

    def start_next() -> None:
        if (n := next(numbers, None)) is not None:
            start(n, ended)

    def ended(result: Result[Any]) -> None:
        results.append(result)
        start_next()

    for _ in range(_IN_FLIGHT):
        start_next()
    _until(nats, lambda: len(results) == times)
    if unexpected := [result for result in results if result.is_success == fails]:
        raise SoakError(f"{len(unexpected):,} operations ended otherwise than meant: {unexpected[0]!r}")


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _soak(name: str, url: str) -> bool:
    """Run one scenario and print its figures. Returns whether it passed."""
    logging.getLogger("natsgame").setLevel(logging.ERROR)  # The floods are meant to overflow.
    settings = Settings(
        servers=url,
        request_timeout=_PATIENCE,
        streams=[StreamConfig(name="EVENTS", subjects=["events.>"], max_bytes="64MB")],
        buckets=[BucketConfig(name="STATE")],
        consumers=[("EVENTS", ConsumerConfig(name="workers"))],
    )
    began, at_start = time.monotonic(), _resident_bytes()
    rounds, resident, blocks = SCENARIOS[name](settings), [], []
    try:
        for _ in range(_ROUNDS):
            done = next(rounds)
            gc.collect()
            resident.append(_resident_bytes())
            blocks.append(sys.getallocatedblocks())
    except SoakError as error:
        print(f"{name}: FAILED, as {error}", flush=True)
        return False
    rounds.close()
    third = _ROUNDS // 3
    early, late = max(resident[:third]), max(resident[-third:])
    more_blocks = max(blocks[-third:]) - max(blocks[:third])
    # The heap settles a little above what is in use, and more so with large messages.
    is_flat = late - early <= _NOISE_BYTES + (early - at_start) / 4 and more_blocks <= _NOISE_BLOCKS
    print(
        f"{name}: {'flat' if is_flat else 'LEAK'}, in {time.monotonic() - began:.0f} s\n  {done}\n"
        f"  resident: {at_start / _MB:.1f} MB before, {early / _MB:.1f} MB in the first third, "
        f"{late / _MB:.1f} MB in the last; Python blocks: {more_blocks:+,}",
        flush=True,
    )
    return is_flat


def main() -> int:
    """Run the scenarios, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    passed = True
    for name in parser.parse_args().only:
        # A process for each, or the memory that one has freed would hide the next one's growth.
        with LocalServer() as server, ProcessPoolExecutor(1, get_context("spawn")) as process:
            passed &= process.submit(_soak, name, server.url).result()
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
