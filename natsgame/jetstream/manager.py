"""What the managers have in common."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from natsgame.core.operation import Callback, Operation
from natsgame.jetstream.api import Api, Json
from natsgame.jetstream.calls import Lines
from natsgame.jetstream.resources import Resource
from natsgame.units import Duration

T = TypeVar("T")


class Manager:
    """Starts jobs on streams, buckets and consumers, each in its turn."""

    def __init__(self, api: Api, lines: Lines) -> None:
        self._api = api
        self._lines = lines

    def _look_up(
        self,
        resource: Resource,
        parse: Callable[[Json], T],
        callback: Callback[T] | None,
        timeout: Duration | None,
    ) -> Operation[T]:
        turns = self._lines.to_read(resource.stream)
        return self._api.start(
            f"Looking up {resource}", _parsed(resource.info, parse), turns, callback, timeout
        )

    def _change(
        self,
        doing: str,
        resource: Resource,
        step: Callable[[], Coroutine[Any, Any, Any]],
        parse: Callable[[Json], T],
        callback: Callback[T] | None,
        timeout: Duration | None,
    ) -> Operation[T]:
        turns = self._lines.to_change(resource.stream)
        return self._api.start(f"{doing} {resource}", _parsed(step, parse), turns, callback, timeout)

    def _delete(
        self, resource: Resource, callback: Callback[None] | None, timeout: Duration | None
    ) -> Operation[None]:
        return self._change("Deleting", resource, resource.delete, lambda _: None, callback, timeout)


async def _parsed(step: Callable[[], Coroutine[Any, Any, Json]], parse: Callable[[Json], T]) -> T:
    return parse(await step())
