"""Feeds on the ordered reader."""

from collections.abc import Callable
from functools import partial
from typing import Any

from natsgame.core.runtime import check_handler
from natsgame.jetstream.api import Json
from natsgame.jetstream.feed import ErrorHandler, Feed
from natsgame.jetstream.message import StreamMessage
from natsgame.jetstream.reader import Reader
from natsgame.jetstream.resources import Resource

_FIRST_BATCH = 256


class ReaderFeed(Feed):
    """A feed of what a `Reader` passes on, which says once when it has caught up."""

    _reader: Reader

    def __init__(
        self,
        stream: Resource,
        doing: str,
        handler: Callable[[Any], object],
        on_caught_up: Callable[[], object] | None,
        on_error: ErrorHandler | None,
    ) -> None:
        if on_caught_up is not None:
            check_handler(on_caught_up, "on_caught_up")
        super().__init__(stream.api, f"{doing} {stream}", handler, on_error, batch=_FIRST_BATCH)
        self._tell_caught_up = on_caught_up

    async def _fetch(self) -> None:
        await self._reader.read()

    def _on_reading(self, stream: Json, consumer: Json) -> None:
        self._established()

    def _on_caught_up(self) -> bool:
        if self._tell_caught_up is not None:
            self._offer(partial(self._tell_caught_up))
            self._announce()
            self._tell_caught_up = None
        return True


class Replaying(ReaderFeed):
    """A running `replay`."""

    def __init__(
        self,
        stream: Resource,
        subject: str | None,
        start_sequence: int,
        handler: Callable[[StreamMessage], object],
        on_caught_up: Callable[[], object] | None,
        on_error: ErrorHandler | None,
    ) -> None:
        super().__init__(stream, "Replaying", handler, on_caught_up, on_error)
        self._reader = Reader(stream, subject, self, position=start_sequence - 1)

    def _on_stored(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        # A busy stream may never run dry, so the first message that is new counts as having caught up.
        if self._tell_caught_up is not None and self._reader.position > (self._reader.began_at or 0):
            self._on_caught_up()
        self._offer(
            StreamMessage(
                payload, subject.decode("utf-8", "replace"), None, headers, None, self._api.ref, reply
            )
        )
