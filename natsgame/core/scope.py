"""Things that end together, as when a scene does. A scope belongs to the game's thread."""

from functools import partial
from typing import Protocol, Self, TypeVar

from natsgame.core.operation import Operation
from natsgame.core.subjects import quoted
from natsgame.core.task import Unfinished, stop_handlers
from natsgame.errors import InvalidParameterError


class Handle(Protocol):
    """Anything with `cancel()`: a subscription, a consumer, a watch, a view, a timer, an operation."""

    def cancel(self) -> None:
        """Stop. None of its handlers runs afterwards."""


AnyHandle = TypeVar("AnyHandle", bound=Handle)


class Scope:
    """Cancels what was added to it when it closes. It is also a context manager."""

    def __init__(self) -> None:
        self._handles: list[Handle] = []
        self._callbacks: Unfinished = {}
        self._prune_at = 64
        self._is_closed = False

    def add(self, handle: AnyHandle) -> AnyHandle:
        """Return `handle`, which now ends with the scope; at once, if that has closed."""
        if not callable(getattr(handle, "cancel", None)):
            raise InvalidParameterError(f"A scope takes what has a cancel(), not {quoted(handle)}.")
        if len(self._handles) >= self._prune_at:
            self._handles = [
                each for each in self._handles if not (isinstance(each, Operation) and each.done)
            ]
            self._prune_at = 2 * len(self._handles) + 64
        self._handles.append(handle)
        if isinstance(handle, Operation):
            runtime = handle._runtime
            with runtime.lock:
                if (callback := handle._callback) is not None:
                    handle._callback = partial(runtime.call, "A callback", callback, among=self._callbacks)
        if self._is_closed:
            self.close()
        return handle

    def close(self) -> None:
        """Cancel every handle, and stop every coroutine, `async` handlers and callbacks included.

        An operation only loses its callback, and so does the one that a coroutine is awaiting: a save
        still lands.
        """
        self._is_closed = True
        while self._handles:
            handle = self._handles.pop()
            if isinstance(handle, Operation):
                with handle._runtime.lock:
                    handle._disown()
            else:
                handle.cancel()
        stop_handlers(self._callbacks)

    def cancel(self) -> None:
        """The same as `close`, so that scopes nest."""
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
