"""pyglet's events, with the rules of a subsystem: checked names, `async` handlers, contained exceptions."""

import difflib
import logging
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol
from weakref import WeakMethod

from pyglet.event import EventDispatcher, EventException

from natsgame.core.runtime import Runtime, check_handler
from natsgame.errors import InvalidParameterError

log = logging.getLogger("natsgame.core")


class UnknownEventError(InvalidParameterError, EventException):
    """A misspelt event name. It is also what pyglet raises for one."""


class Host(Protocol):
    """A subsystem, as far as its event sources need to know it."""

    _runtime: Runtime


class EventSource(EventDispatcher):
    """A pyglet `EventDispatcher` that belongs to a subsystem. Its events are its `on_` methods.

    Attach handlers as in pyglet: `@source.event`, or `source.push_handlers(...)`. As there, a method is
    held weakly, and a handler that returns `True` hides the event from those attached before it.
    """

    _parameters: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __init_subclass__(cls) -> None:
        declared = {
            name: method.__code__.co_varnames[1 : method.__code__.co_argcount]
            for name, method in vars(cls).items()
            if name.startswith("on_") and hasattr(method, "__code__")
        }
        if cls._parameters:  # A subclass may add events, so a new name is not a mistake as such.
            _warn_of_misspellings(cls.__name__, declared, cls._parameters)
        cls._parameters = declared | cls._parameters
        cls.event_types = list(cls._parameters)

    def __init__(self, subsystem: Host) -> None:
        self._runtime = subsystem._runtime

    def __setattr__(self, name: str, value: object) -> None:
        # `nats.on_conected = f` would otherwise be accepted, and never called.
        if name.startswith("on_") and (callable(value) or name in self.event_types):
            self._check(name, value)
        super().__setattr__(name, value)

    def set_handler(self, name: str, handler: Callable[..., Any]) -> None:
        """Attach one handler. An unknown name or the wrong parameters raise `InvalidParameterError`."""
        self._check(name, handler() if isinstance(handler, WeakMethod) else handler)
        super().set_handler(name, handler)

    def push_handlers(self, *args: Any, **kwargs: Any) -> None:
        """As `set_handlers`, on a new level of the stack, which `pop_handlers` takes off again."""
        try:
            super().push_handlers(*args, **kwargs)
        except InvalidParameterError:
            self.pop_handlers()
            raise

    def set_handlers(self, *args: Any, **kwargs: Any) -> None:
        """Attach functions by their names, objects by their methods' names, and keywords."""
        for name in [*kwargs, *(each.__name__ for each in args if hasattr(each, "__code__"))]:
            self._check_name(name)
        for listener in args:
            # An object may serve a window too, so its other `on_` methods are not mistakes as such.
            _warn_of_misspellings(type(listener).__name__, dir(listener), self.event_types)
        super().set_handlers(*args, **kwargs)

    def dispatch_event(self, event_type: str, *args: Any) -> bool | None:
        """In a tick: call the handlers, newest first. What they raise goes to the subsystem's `on_error`."""
        self._check_name(event_type)
        name = f"The {event_type} handler"
        for frame in list(self._event_stack):
            handler = frame.get(event_type)
            if isinstance(handler, WeakMethod):
                handler = handler()
            if handler is not None and self._runtime.call(name, handler, *args):
                return True
        return True if self._runtime.call(name, getattr(self, event_type), *args) else None

    def _check(self, name: str, handler: object) -> None:
        self._check_name(name)
        check_handler(handler, f"The {name} handler", *self._parameters.get(name, ()))

    def _check_name(self, name: str) -> None:
        if name not in self.event_types:
            close = difflib.get_close_matches(name, self.event_types, 1)
            advice = f"Did you mean {close[0]}?" if close else f"It has {', '.join(self.event_types)}."
            raise UnknownEventError(f"{type(self).__name__} has no event {name}. {advice}")


def _warn_of_misspellings(owner: str, members: Iterable[str], events: Iterable[str]) -> None:
    names = {name for name in members if name.startswith("on_")} - {"on_close"}
    missing = set(events) - names
    for name in names - set(events):
        for meant in difflib.get_close_matches(name, missing, 1, cutoff=0.9):
            log.warning("%s.%s is never called. Did you mean %s?", owner, name, meant)
