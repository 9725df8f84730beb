"""What `doctor`, `apply` and `tail` share: reading the settings, connecting, and printing safely."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from natsgame import Settings, Subsystem


def add_settings_option(parser: argparse.ArgumentParser) -> None:
    """Add `--settings FILE`."""
    parser.add_argument("--settings", metavar="FILE", help="the settings file (default: ./settings.toml)")


@contextmanager
def connected(settings: Settings, *, reconnect: bool = False) -> Iterator[Subsystem]:
    """A connected subsystem that has created and subscribed to nothing. Raises why there is none."""
    # The commands print each failure themselves, in its place.
    logging.getLogger("natsgame").setLevel(logging.CRITICAL)
    passive = settings.replace(auto_create=False, auto_subscribe=(), auto_reconnect=reconnect)
    with Subsystem(passive) as nats:
        # Without `reconnect` each server is tried once, and has the time to fail with its own cause.
        patience = len(settings.servers) * settings.connect_timeout + settings.request_timeout
        nats.wait(nats.connect(timeout=patience))
        yield nats


def printable(text: str) -> str:
    """`text` on one line, with an escape for each character that could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
