"""Frames on their way out: held while offline, joined into few writes while online.

`put` and the fast path of `Subsystem.publish` append without the I/O thread's lock, which guards the rest.
"""

import sys
from collections import deque
from collections.abc import Callable
from functools import partial

from natsgame.core.frames import PING, Frame, Perishable, describe_publish, publish_frame
from natsgame.core.headers import HeadersLike, header_block, header_lines
from natsgame.core.payload import Payload, encode_payload
from natsgame.core.runtime import Runtime
from natsgame.core.subjects import is_publishable, quoted
from natsgame.errors import ErrorCode, NatsError
from natsgame.transport.io_thread import do_nothing
from natsgame.transport.link import Link

# After this many bytes, a burst is written out and a PING is slipped in. The PONGs show that a slow link
# is alive, which a PING at the far end of a long upload could not.
_STRETCH = 128 * 1024
_AWAKE_FOR = 0.002
_HAS_FINE_TIMERS = sys.platform != "win32"  # There, 2 ms would be 16.
_LARGEST_WRITE = 4 * 1024 * 1024


class Outbox:
    """The queue between every thread that sends and the link."""

    def __init__(self, runtime: Runtime, capacity: int) -> None:
        self.frames: list[Frame] = []
        self.size = 0
        self.unchecked_until = 0
        """While `size` stays within this, a frame may be appended with no further check."""
        self.is_awake = False
        """Whether a flush is on its way. Whoever appends calls `wake` if not."""
        self.may_write_directly = True
        """Set once a tick, so that a lone message leaves at once and a burst still shares one write."""
        self.link: Link | None = None
        self.pongs: deque[Callable[[], object]] = deque()
        """What to call for each PONG that is due, in order."""
        self.sent_messages = self.sent_bytes = self.dropped = 0
        self._runtime = runtime
        self._leaving: Link | None = None
        self._capacity = capacity
        self._max_payload = capacity
        self._stretch_left = _STRETCH
        self._control_frames = 0
        self._refusal = ""
        self._has_complained = self._is_opening = False
        self._allow_more()
        runtime.io.after_steps = self.flush  # Or `stay_awake` would hold up each step of our own coroutines.

    @property
    def unsent(self) -> int:
        """How many messages are waiting."""
        return len(self.frames) - self._control_frames

    def put(self, frame: Frame) -> NatsError | None:
        """From any thread: queue a `publish_frame`, or return why not."""
        length = len(frame)
        if self.size + length <= self.unchecked_until:
            self.size += length
            self.frames.append(frame)
            if not self.is_awake:
                self.wake()
            return None
        with self._runtime.lock:
            if (error := self._check(frame)) is not None:
                return error
            self.size += length
            self.frames.append(frame)
            if self.link is not None and self.size >= self._stretch_left:
                self._stretch_left = self.size + _STRETCH
                self.ping(do_nothing)
                self.flush()
            self._allow_more()
            if self.frames:
                self.wake()
            return None

    def publish(self, frame: Frame) -> bool:
        """From any thread: `put` a message that has no result of its own to carry a refusal."""
        if (error := self.put(frame)) is not None:
            self.count_refused(error)
        return error is None

    def count_refused(self, error: NatsError) -> None:
        with self._runtime.lock:
            self.dropped += 1
            # A full or closed outbox refuses thousands in a row, and one event says it all.
            if "max_payload" in error.details or not self._has_complained:
                self._has_complained = "max_payload" not in error.details
                self._runtime.report(error)

    def respond(self, reply: str | None, data: Payload, headers: HeadersLike | None) -> bool:
        payload = data if type(data) is bytes else encode_payload(data)
        block = b"" if headers is None else header_block(header_lines(headers))
        # A bad reply subject is the peer's mistake, so it must not raise in our game.
        return (
            reply is not None
            and is_publishable(reply)
            and self.publish(publish_frame(reply.encode(), block, payload))
        )

    def control(self, frame: bytes) -> None:
        """Queue a protocol line for the present connection, if there is one."""
        if self.link is not None:
            self._control_frames += 1
            self.frames.append(Perishable(frame))
            self.wake()

    def ping(self, on_pong: Callable[[], object]) -> None:
        """While online: call `on_pong` once the server has processed all that is queued."""
        self.pongs.append(on_pong)
        self.control(PING)

    def wake(self) -> None:
        """From any thread: see to it that what has been appended gets written."""
        with self._runtime.lock:
            if self.is_awake:
                return
            io, link = self._runtime.io, self.link
            if link is not None and self.may_write_directly and not io.is_current and link.is_writable:
                self.may_write_directly = False
                self.flush()
            else:
                self.is_awake = True
                io.post(self._woken)

    def stay_awake(self) -> None:
        """On the I/O thread, in heavy traffic: flush shortly by ourselves, so that nobody has to wake us.

        Ticks write what their handlers send, which leaves the wake-ups with nothing to do.
        """
        if _HAS_FINE_TIMERS and not self.is_awake and self.link is not None and self.link.is_shared:
            self.is_awake = True
            self._runtime.io.call_later(_AWAKE_FOR, self._woken)

    def flush(self) -> None:
        """Write what is queued, as far as the link takes it from this thread."""
        frames, link = self.frames, self.link
        while frames and link is not None and link.is_writable:
            count = len(frames)
            if self.size > _LARGEST_WRITE:
                count = max(1, count * _LARGEST_WRITE // self.size)
            link.write(self._take(count))

    def open(self, link: Link, max_payload: int) -> list[bytes]:
        """Go online, and hand back the held frames, for the caller to queue behind its own.

        Until it calls `opened`, other threads wait for the lock, or they would overtake both.
        """
        self._is_opening = True
        self._allow_more()
        held = self._take_lasting()
        self.link = link
        self.is_awake = False
        self.limit_payload(max_payload)
        return held

    def opened(self) -> None:
        self._is_opening = False
        self._allow_more()

    def finish(self) -> None:
        """Hand everything to the link now, and hold what comes later for the next one."""
        link = self._leaving = self.link
        self.link = None
        if link is not None:
            self._runtime.io.post(partial(link.write, self._take(len(self.frames))))

    def put_even_if_leaving(self, frame: Frame) -> None:
        """`put` a frame that is worth trying on a link that is about to close."""
        if self.put(frame) is not None and (link := self._leaving) is not None:
            self._runtime.io.post(partial(link.write, bytes(frame)))

    def close(self) -> None:
        """Go offline, keeping the messages that have not been written."""
        self.link = self._leaving = None
        self.pongs.clear()
        lasting = self._take_lasting()
        self.frames[:0] = lasting
        self.size += sum(map(len, lasting))

    def refuse(self, why: str) -> None:
        """Take no more messages, because of `why`; or take them again, if it is empty."""
        self._refusal = why
        self._has_complained = False
        self._allow_more()

    def limit_payload(self, max_payload: int) -> None:
        self._max_payload = max_payload if max_payload > 0 else self._capacity
        self._allow_more()

    def _woken(self) -> None:
        # Offline or congested, it stays awake: `open` or the link's `on_writable` will flush.
        if self.link is not None:
            self.is_awake = False
            self.flush()

    def _take(self, count: int) -> bytes:
        batch = self.frames[:count]
        del self.frames[:count]
        data = b"".join(batch)
        controls = self._control_frames
        if controls and self.frames:
            controls = sum(not frame.startswith((b"PUB", b"HPUB")) for frame in batch)
        self._control_frames -= controls
        self.sent_messages += count - controls
        self.sent_bytes += len(data)
        left = max(self.size - len(data), 0) if self.frames else 0
        self._stretch_left = max(self._stretch_left - (self.size - left), 0)
        self.size = left
        self._has_complained = False
        self._allow_more()
        return data

    def _take_lasting(self) -> list[bytes]:
        taken = self.frames[:]
        del self.frames[: len(taken)]
        self.size = self._control_frames = 0
        self._stretch_left = _STRETCH
        self._allow_more()
        return [frame for frame in taken if type(frame) is bytes]

    def _allow_more(self) -> None:
        stretch_end = self._stretch_left if self.link is not None else self._capacity
        limit = min(stretch_end, self.size + self._max_payload, self._capacity)
        self.unchecked_until = -1 if self._refusal or self._is_opening else limit

    def _check(self, frame: Frame) -> NatsError | None:
        raw_subject, size = describe_publish(frame)
        code, details = ErrorCode.LIMIT_EXCEEDED, dict[str, object]()
        if self._refusal:
            code, why = ErrorCode.NOT_CONNECTED, self._refusal
        elif size > self._max_payload:
            details["max_payload"] = self._max_payload
            why = f"it is {size:,} bytes with its headers, and the limit is {self._max_payload:,}."
        elif self.size + len(frame) > self._capacity:
            why = f"{self.size:,} bytes are waiting to be sent already, which fills max_buffer."
        else:
            return None
        subject = details["subject"] = raw_subject.decode(errors="replace")
        return NatsError(code, f"The message to {quoted(subject)} was not sent: {why}", details=details)
