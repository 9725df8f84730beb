"""A game that writes and reads all the time, through the public API, and keeps a diary of it.

It has a thread of its own, so that it goes on ticking while a server is being restarted.
"""

import random
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.chaos.history import Counter, Diary, Ending, Kind, Record, Write
from natsgame import Entry, NatsError, Result, Settings, StreamMessage, Subsystem

STREAM, CONSUMER, BUCKET = "EVENTS", "workers", "STATE"
TIMEOUTS = (0.3, 2.0, 5.0, 5.0, 10.0)

_BEAT = 0.08
_PAUSE = 0.2
_CONNECT_TIMEOUT = 60
_SLOTS = 8
# All players fight over one counter, and move on to the next before its list of tokens grows long.
_SECONDS_PER_COUNTER = 10
_ACTIVITIES = (*Kind, "replay", "consume", "view")


@dataclass
class Note:
    """The payload of a message or a slot."""

    token: str
    written: float


class Player:
    """One subsystem and its workload. `with` connects it and runs its loop."""

    def __init__(self, name: str, settings: Settings, seed: int) -> None:
        self.diary = Diary(name)
        self.is_writing = self.wants_connection = True
        self._random = random.Random(f"{seed} {name}")
        self._nats = Subsystem(settings)
        self._bucket = self._nats.jetstream.kv.bucket(BUCKET)
        self._progress = dict.fromkeys(_ACTIVITIES, 0.0)
        """For each activity, when the newest write that it has got through was started."""
        self._awake = threading.Event()
        self._is_over = False
        self._thread = threading.Thread(target=self._play, name=name, daemon=True)

    def __enter__(self) -> "Player":
        nats, consumers = self._nats, self._nats.jetstream.consumers
        nats.push_handlers(on_error=self._on_error)
        nats.wait(nats.connect(timeout=_CONNECT_TIMEOUT))
        consumers.replay(STREAM, partial(self._on_message, "replay", self.diary.replayed))
        consumers.consume(STREAM, CONSUMER, partial(self._on_message, "consume", self.diary.consumed))
        self._view = self._bucket.view("slot.>", on_change=self._on_change)
        nats.call_every(_BEAT, self._write_some)
        self.wake()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self.wake()
        self._thread.join()
        self._nats.close()

    def stall(self) -> None:
        """Stop ticking until `wake`, as when a level loads."""
        self._awake.clear()

    def wake(self) -> None:
        """Tick again."""
        self._awake.set()

    def idle_since(self, moment: float) -> list[str]:
        """The activities that have got nothing through that was written after `moment`."""
        return [f"{self.diary.name} {name}" for name, newest in self._progress.items() if newest < moment]

    def _play(self) -> None:
        last, has_left = time.monotonic(), False
        while not self._is_over:
            self._awake.wait()
            if self.wants_connection == has_left:
                has_left = not has_left
                if has_left:
                    self._nats.disconnect()
                else:
                    self._nats.connect(timeout=_CONNECT_TIMEOUT)
            self._nats.run(timeout=_PAUSE / 4)
            now = time.monotonic()
            if now - last > _PAUSE:
                self.diary.pauses.append((last, now))
            last = now

    def _write_some(self) -> None:
        if self.is_writing:
            for kind in self._random.choices(list(Kind), weights=(3, 3, 2, 2, 1), k=3):
                self._write(kind)

    def _write(self, kind: Kind) -> None:
        diary, timeout = self.diary, self._random.choice(TIMEOUTS)
        write = Write(f"{diary.name}-{len(diary.writes)}", kind, time.monotonic(), timeout)
        diary.writes.append(write)
        note, ended = Note(write.token, write.started), partial(self._on_ended, write)
        if kind is Kind.INCREMENT:
            write.key = f"counter.{int(write.started / _SECONDS_PER_COUNTER)}"
            self._bucket.modify(write.key, partial(_increment, write.token), ended, timeout=timeout)
        elif kind in (Kind.PUT, Kind.DELETE):
            write.key = self._slot(write.started)
            if kind is Kind.PUT:
                self._bucket.put(write.key, note, ended, timeout=timeout)
            else:
                self._bucket.delete(write.key, ended, timeout=timeout)
        else:
            msg_id = write.token if kind is Kind.PUBLISH_WITH_ID else None
            publisher = self._nats.jetstream.publisher
            publisher.publish(f"events.{diary.name}", note, ended, msg_id=msg_id, timeout=timeout)

    def _slot(self, now: float) -> str:
        # The keys in use slide with time, so that later writes do not paper over what a fault did.
        return f"slot.{self.diary.name}.{int(now) + self._random.randrange(_SLOTS)}"

    def _on_ended(self, write: Write, result: Result[Any]) -> None:
        now = time.monotonic()
        if (error := result.error) is not None:
            write.endings.append(Ending(now, error.code.name, error.maybe_applied, message=error.message))
            return
        value = result.value
        place = getattr(value, "sequence", None) or getattr(value, "revision", value)
        write.endings.append(Ending(now, place=place))
        self._advance(write.kind, write.started)

    def _on_message(self, activity: str, records: list[Record], message: StreamMessage) -> None:
        note = message.unpack(Note)
        records.append(Record(message.sequence, note.token))
        self._advance(activity, note.written)
        message.ack()

    def _on_change(self, entry: Entry) -> None:
        if (shown := self._view.get(entry.key)) is None:
            del self.diary.view[entry.key]
            return
        note = shown.unpack(Note)
        self.diary.view[entry.key] = Record(shown.revision, note.token)
        self.diary.view_changes.append((entry.key, shown.revision))
        self._advance("view", note.written)

    def _on_error(self, error: NatsError) -> None:
        self.diary.errors.append(f"{error.code.name}: {error.message}")

    def _advance(self, activity: str, written: float) -> None:
        self._progress[activity] = max(self._progress[activity], written)


def _increment(token: str, entry: Entry | None) -> Counter:
    counter = Counter() if entry is None else entry.unpack(Counter)
    return Counter(counter.count + 1, [*counter.tokens, token])
