"""What the commands that connect share: reading the settings, connecting, and printing safely."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from natsgame import NatsError, Settings, Subsystem
from natsgame.lobby import load_settings
from natsgame.lobby.client.identity import has_login

USING_THE_BACKEND = "This is a --public server, so the backend's login is used."
FINDING_THE_BACKEND = "run this on the server's machine, or set NATSGAME_LOGINS"


def add_settings_option(parser: argparse.ArgumentParser) -> None:
    """Add `--settings FILE`."""
    parser.add_argument("--settings", metavar="FILE", help="the settings file (default: ./settings.toml)")


def with_backend_login(settings: Settings) -> Settings:
    """`settings`, with the backend's login if they name a public server whose keys are at hand."""
    backend = load_settings("backend", settings)
    if backend != settings:
        print(USING_THE_BACKEND, file=sys.stderr)
    return backend


def lacks_login(error: NatsError, settings: Settings) -> bool:
    """Whether a connect failed because the server wants a login and the settings have none."""
    return error.details.get("cause") == "login" and not has_login(settings)


def connect(nats: Subsystem) -> None:
    """Connect, or raise why not. Without `auto_reconnect`, each server has the time to fail once."""
    settings = nats.settings
    patience = len(settings.servers) * settings.connect_timeout + settings.request_timeout
    nats.wait(nats.connect(timeout=patience))


@contextmanager
def connected(settings: Settings, *, reconnect: bool = False) -> Iterator[Subsystem]:
    """A connected subsystem that has created and subscribed to nothing. Raises why there is none."""
    # The commands print each failure themselves, in its place.
    logging.getLogger("natsgame").setLevel(logging.CRITICAL)
    passive = settings.replace(auto_create=False, auto_subscribe=(), auto_reconnect=reconnect)
    with Subsystem(passive) as nats:
        try:
            connect(nats)
        except NatsError as error:
            if not lacks_login(error, settings):
                raise
            advice = (
                "The settings have none: add [nats.credentials] to settings.local.toml. "
                f"For a --public server, {FINDING_THE_BACKEND}."
            )
            raise NatsError(error.code, f"{error.message} {advice}", details=error.details) from None
        yield nats


def printable(text: str) -> str:
    """`text` on one line, with an escape for each character that could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
