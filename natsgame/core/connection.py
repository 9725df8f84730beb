"""The connection through all its links: dialling, going online, noticing silence, leaving.

Its state is guarded by the I/O thread's lock, and every `on_` method runs on that thread.
"""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum, auto
from functools import partial
from time import perf_counter
from typing import Any

from natsgame.core.framer import Framer, ProtocolError
from natsgame.core.frames import PONG
from natsgame.core.interests import Interest, Interests
from natsgame.core.operation import Operation
from natsgame.core.outbox import Outbox
from natsgame.core.requests import Requests
from natsgame.core.runtime import Runtime
from natsgame.core.server_errors import parse_violation, server_error
from natsgame.core.timers import Signal
from natsgame.errors import ErrorCode, NatsError
from natsgame.settings import Settings
from natsgame.transport.dialer import Dialer
from natsgame.transport.handshake import Greeting
from natsgame.transport.link import Link
from natsgame.transport.server_info import ServerInfo

log = logging.getLogger("natsgame.transport")

_MANY = 64
_SILENT_INTERVALS = 3
_PATIENCE_WHEN_LEAVING = 1.0


class ConnectionState(StrEnum):
    """Where the subsystem stands with the server."""

    DISCONNECTED = auto()
    CONNECTING = auto()
    CONNECTED = auto()
    RECONNECTING = auto()


class Connection:
    """Keeps one link open for as long as the game wants one, and speaks the protocol over it."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self.runtime = runtime
        self.settings = settings
        """With the overrides of the last `connect`."""
        self.proven_settings = settings
        """The last ones that led to a connection."""
        self.outbox = Outbox(runtime, settings.max_buffer)
        self.interests = Interests(self.outbox)
        self.requests = Requests(runtime, self.outbox, self.why_offline)
        self.observers: list[Callable[[ConnectionState, str], None]] = []
        """Each hears of every change of state, and its reason."""
        self.state = ConnectionState.DISCONNECTED
        self.server: ServerInfo | None = None
        self.last_error: NatsError | None = None
        self.final_error: NatsError | None = None
        """Why the dialer gave up, until an observer has passed that on."""
        self.changed = Signal(runtime)
        self.was_started = False
        self.rtt: float | None = None
        self.received_messages = self.received_bytes = self.reconnects = 0
        self._dialer: Dialer | None = None
        self._link: Link | None = None
        self._framer = self._new_framer()
        self._inbox_sid = b""
        self._pulse: Operation[None] | None = None
        self._bytes_at_last_pulse = self._silent_intervals = 0
        self._confirmed = 0
        """How many of the messages sent are known to have reached the server, or were given up."""
        self._last_words = ""
        self._complaints: set[str] = set()

    @property
    def is_online(self) -> bool:
        """Whether what is sent now goes out on a link."""
        return self.outbox.link is not None

    @property
    def is_wanted(self) -> bool:
        """Whether it is connected, or trying to be."""
        return self._dialer is not None

    def why_offline(self) -> str:
        """A sentence for the errors of what could not be sent."""
        if not self.was_started:
            return "connect() was never called."
        return self.last_error.message if self.last_error else "The server has not answered yet."

    def start(self, settings: Settings) -> None:
        """Connect with `settings`, and stay connected. A link made with other settings is given up."""
        if self._dialer is not None and settings == self.settings:
            return
        if self._dialer is not None:
            self._dialer.stop()
        self.settings, self.was_started, self.last_error = settings, True, None
        self._complaints.clear()
        self._dialer = Dialer(self.runtime.io, settings, self)
        self.outbox.refuse("")
        self.requests.refuse("")
        if self._link is None:
            self._dial("")
        else:
            self._leave("Connecting with other settings.")

    def stop(self, reason: str, refusal: str) -> None:
        """Send what is queued, leave, and refuse whatever is sent later with the words of `refusal`."""
        if self._dialer is not None:
            self._dialer.stop()
            self._dialer = None
        self.outbox.refuse(refusal)
        self.requests.refuse(refusal)
        if self._link is None:
            self._enter(ConnectionState.DISCONNECTED, reason)
        else:
            self._leave(reason)

    def abort(self, reason: str) -> None:
        """Drop the link now, if there is one."""
        if self._link is not None:
            self._link.close(reason)

    # What the dialer reports

    def on_greeted(self, greeting: Greeting) -> None:
        self.proven_settings = self.settings
        self.reconnects += self.state is ConnectionState.RECONNECTING
        self.server = ServerInfo.parse(greeting.info, url=greeting.url, tls=greeting.encrypted)
        self.rtt, self.last_error = greeting.rtt, None
        self._link, self._framer = greeting.link, self._new_framer()
        self._last_words, self._silent_intervals = "", 0
        self._complaints.clear()
        greeting.link.start(self)

        self.interests.remove(self._inbox_sid)
        inbox = self.requests.new_inbox(self.settings.inbox_prefix)
        interest = Interest(inbox, None, lambda _: self.requests.deny_inbox(), lasts_through_drain=True)
        self._inbox_sid = self.interests.add(interest, self.requests.on_reply)
        held = self.outbox.open(greeting.link, self.server.max_payload)
        self.interests.restore()
        self.requests.resume(held)
        self._pulse = self.runtime.pause(self.settings.ping_interval, self._check_pulse)
        self._enter(ConnectionState.CONNECTED, "")
        self._on_info(greeting.info)
        self.on_data(greeting.unread)

    def on_refused(self, error: NatsError, final: bool) -> None:
        if error.details["cause"] == "refused" and self._uses_default_server():
            error = NatsError(error.code, f"{error.message} {_NO_SETTINGS_FILE}", details=error.details)
        self.last_error = error
        if final:
            self.final_error = error
            self.stop(error.message, f"connect() failed. {error.message}")
        elif error.message not in self._complaints:
            self._complaints.add(error.message)
            if error.code is ErrorCode.NOT_CONNECTED:
                log.warning("%s Trying again.", error.message)
            else:
                self.runtime.report(error)

    # What the link reports

    def on_data(self, chunk: bytes) -> None:
        game = self.runtime.game
        already = len(game.arrivals)
        self.received_bytes += len(chunk)
        try:
            messages = self._framer.feed(chunk)
        except ProtocolError as error:
            self.abort(f"The server sent something that is not NATS: {error}")
        except Exception:  # The rest of the chunk is lost, so the stream cannot be followed further.
            self.abort("natsgame could not read what the server sent.")
            raise
        else:
            self.received_messages += messages
            self.runtime.io.awaits_many_replies = (
                len(self.requests.waiting) - self.requests.long_polls >= _MANY
            )
            if messages >= _MANY // 4:
                self.outbox.stay_awake()
        finally:
            game.arrived(already)

    def on_writable(self) -> None:
        self.outbox.flush()

    def on_closed(self, reason: str) -> None:
        reason = self._last_words or reason
        was_left = not self.is_online
        log.info("Disconnected. %s", reason)
        in_doubt, self._confirmed = self.outbox.sent_messages - self._confirmed, self.outbox.sent_messages
        if was_left and in_doubt > 0:
            log.warning("Left before the server answered: up to %d messages may not have arrived.", in_doubt)
        self._link = self.rtt = None
        if self._pulse is not None:
            self._pulse.cancel()
        self.outbox.close()
        if self._dialer is not None and (self.settings.auto_reconnect or was_left):
            self.last_error = NatsError(ErrorCode.NOT_CONNECTED, reason, details={"cause": "other"})
            self._dial(reason)
        elif self._dialer is not None:
            self.stop(reason, f"the connection was lost, and auto_reconnect is off. {reason}")
        else:
            self._enter(ConnectionState.DISCONNECTED, reason)
        self.requests.lose(reason)

    def _on_control(self, line: bytes) -> None:
        if line == b"PONG":
            if self.outbox.pongs:
                self.outbox.pongs.popleft()()
        elif line == b"PING":
            self.outbox.control(PONG)
        elif line.startswith(b"INFO "):
            self._on_info(json.loads(line[5:]))
        elif line.startswith(b"-ERR "):
            self._on_server_error(line[5:].decode(errors="replace").strip("'"))

    def _on_info(self, info: dict[str, Any]) -> None:
        assert self.server is not None
        self.server = replace(self.server, max_payload=info.get("max_payload", self.server.max_payload))
        self.outbox.limit_payload(self.server.max_payload)
        if self._dialer is None or not self.is_online:
            return
        if not info.get("ldm"):
            self._dialer.discover(info.get("connect_urls") or (), encrypted=self.server.tls)
        elif self._dialer.has_alternative and self.settings.auto_reconnect:
            self._leave("The server is shutting down.", await_replies=True)

    def _on_server_error(self, text: str) -> None:
        violation = parse_violation(text)
        if violation is None:
            error = server_error(text)
            if "subscriptions" not in text.lower():  # The one other error that a connection survives.
                self._last_words = error.message
            self.runtime.report(error)
        elif not violation.is_publish:
            self.interests.deny(violation)
        elif not self.requests.deny(violation.subject.encode()):
            self.runtime.report(violation.error)

    def _check_pulse(self, _: object) -> None:
        # Intervals are counted, not seconds, so that a game that was suspended does not blame the server.
        heard = self.received_bytes != self._bytes_at_last_pulse
        self._bytes_at_last_pulse = self.received_bytes
        self._silent_intervals = 0 if heard else self._silent_intervals + 1
        if self._silent_intervals >= _SILENT_INTERVALS:
            self.abort("The server stopped answering.")
        elif self.is_online:
            asked = perf_counter()
            self._ping(lambda: setattr(self, "rtt", perf_counter() - asked))
            self._framer.forget_if_full()
            self._pulse = self.runtime.pause(self.settings.ping_interval, self._check_pulse)

    def _ping(self, on_pong: Callable[[], None]) -> None:
        ahead = self.outbox.sent_messages + self.outbox.unsent

        def confirm() -> None:
            self._confirmed = ahead
            on_pong()

        self.outbox.ping(confirm)

    def _dial(self, reason: str) -> None:
        assert self._dialer is not None
        self._dialer.dial()
        again = self._dialer.has_connected
        self._enter(ConnectionState.RECONNECTING if again else ConnectionState.CONNECTING, reason)

    def _leave(self, reason: str, *, await_replies: bool = False) -> None:
        """Close the link once the server has everything. Closing sooner can make it discard unread data."""
        link = self._link
        if link is None or not self.is_online:
            return

        def close_when_answered(_: object = None) -> None:
            if await_replies and self.requests.waiting and link is self._link:
                self.runtime.pause(0.01, close_when_answered)
            else:
                link.close(reason)

        def close_unless_progressing(pongs_due: int, _: object = None) -> None:
            if link is self._link and 0 < len(self.outbox.pongs) < pongs_due:
                look_again = partial(close_unless_progressing, len(self.outbox.pongs))
                self.runtime.pause(_PATIENCE_WHEN_LEAVING, look_again)
            else:
                link.close(reason)

        self.interests.withdraw(keep_broadcasts=await_replies)
        self._ping(close_when_answered)
        self.outbox.finish()
        close_unless_progressing(len(self.outbox.pongs) + 1)

    def _enter(self, state: ConnectionState, reason: str) -> None:
        self.state = state
        for observer in self.observers:
            observer(state, reason)
        self.changed.notify()

    def _new_framer(self) -> Framer:
        interests, arrivals = self.interests, self.runtime.game.arrivals
        return Framer(interests.mailboxes, interests.sinks, arrivals, self.outbox, self._on_control)

    def _uses_default_server(self) -> bool:
        return self.settings.path is None and self.settings.servers == Settings().servers


_NO_SETTINGS_FILE = (
    "That is the default address: no settings.toml was read. It belongs beside the main script, or in the "
    "working directory."
)
