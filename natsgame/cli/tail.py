"""`natsgame tail`: print the messages on a subject, one to a line."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from datetime import datetime

from natsgame import ErrorCode, InvalidParameterError, Message, NatsError, Settings, Subsystem
from natsgame.cli.client import add_settings_option, connected, printable, with_backend_login
from natsgame.core.subjects import check_subject
from natsgame.jetstream.config.options import covers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("subject", type=_subject, help='what to listen to; quote a wildcard, as in "game.>"')
    parser.add_argument("-n", "--count", type=_count, metavar="N", help="stop after this many messages")
    parser.add_argument(
        "-x",
        "--exclude",
        type=_subject,
        action="append",
        default=[],
        metavar="SUBJECT",
        help='leave out these messages, as in "lobby.beat.*"; can be repeated',
    )
    add_settings_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print messages until Ctrl-C, `--count`, or the reader of the output goes away."""
    settings = with_backend_login(Settings.load(args.settings))
    with connected(settings):
        pass  # A subsystem that reconnects would not give up on a server that is not there.
    with suppress(KeyboardInterrupt), connected(settings, reconnect=settings.auto_reconnect) as nats:
        _Tail(nats, args.subject, args.exclude, args.count).run()
    return 0


class _Tail:
    def __init__(self, nats: Subsystem, subject: str, excluded: list[str], count: int | None) -> None:
        self._nats = nats
        self._subject = subject
        self._excluded = excluded
        self._left = count
        self._is_interrupted = False
        self._failure: NatsError | None = None
        self._subscription = nats.subscribe(subject, self._print)

    def run(self) -> None:
        nats = self._nats
        signal.signal(signal.SIGINT, self._on_ctrl_c)
        nats.push_handlers(on_error=self._on_error, on_disconnected=self._on_disconnected)
        nats.wait(nats.flush())
        if self._failure is None:
            self._on_connected()
            nats.push_handlers(on_connected=self._on_connected)
            nats.run(lambda: self._left == 0 or self._is_interrupted or self._failure)
        if self._failure is not None:
            raise self._failure

    def _print(self, message: Message) -> None:
        if any(covers(pattern, message.subject) for pattern in self._excluded):
            return
        try:
            print(f"{datetime.now().time().isoformat('milliseconds')}  {describe(message)}")
        except OSError:
            # The reader has gone, as `head` does. Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self._left = 1
        if self._left is not None:
            self._left -= 1
            if self._left == 0:
                self._subscription.cancel()

    def _on_ctrl_c(self, *_: object) -> None:
        # A KeyboardInterrupt is lost if it lands in a finalizer. A second Ctrl-C raises one all the same.
        self._is_interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_connected(self) -> None:
        assert self._nats.server_info is not None
        _say(f"Listening to {self._subject} on {self._nats.server_info.url}. Ctrl-C stops.")

    def _on_disconnected(self, reason: str) -> None:
        if self._nats.is_closed:
            return
        if self._nats.settings.auto_reconnect:
            _say(f"Disconnected. {reason} Trying again.")
        else:
            self._failure = NatsError(ErrorCode.NOT_CONNECTED, f"Disconnected. {reason}")

    def _on_error(self, error: NatsError) -> None:
        if error.code is not ErrorCode.PERMISSION_DENIED:
            _say(error.message)
        elif error.details.get("subject") == self._subject:
            self._failure = error


def describe(message: Message) -> str:
    """The subject, payload, headers and reply subject, as one line that is safe for a terminal."""
    parts = [message.subject, _payload(message)]
    parts += [f"[{name}: {value}]" for name in message.headers for value in message.headers.get_all(name)]
    if message.reply:
        parts.append(f"(reply to {message.reply})")
    return printable("  ".join(parts))


def _payload(message: Message) -> str:
    with suppress(NatsError, RecursionError):
        return repr(message.unpack())
    with suppress(NatsError):
        return message.text or "(empty)"
    return repr(message.data)


def _say(news: str) -> None:
    print(printable(news), file=sys.stderr)


def _subject(text: str) -> str:
    try:
        return check_subject(text, wildcards=True)
    except InvalidParameterError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("it must be a whole number from 1 up")
    return int(text)
