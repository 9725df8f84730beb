"""`natsgame lobby`: the lobby service, until Ctrl-C, and the operator's tools."""

import argparse
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from natsgame import ErrorCode, NatsError, Settings, Subsystem
from natsgame.cli.client import connect
from natsgame.lobby import LobbyService, LobbySettings, load_settings
from natsgame.lobby.hosting.logins import explain_missing_login

_PASSING = (ErrorCode.NOT_CONNECTED, ErrorCode.TIMEOUT, ErrorCode.NO_RESPONDERS)
_LASTING_CAUSES = ("tls", "file", "not_nats")
_PAUSE = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_mutually_exclusive_group().add_argument
    add("--players", action="store_true", help="list who is in each room, with their ids, and exit")
    add("--ban", metavar="WHO", help="keep out a player's id or an IP address, and exit")
    add("--unban", metavar="WHO", help="lift a ban, and exit")
    add("--bans", action="store_true", help="list the bans, and exit")


def run(args: argparse.Namespace) -> int:
    """Serve, or do the one thing that was asked."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    if not (args.players or args.bans) and args.ban is None and args.unban is None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            _serve_once_possible()
        return 0
    with _connected(load_settings("service")) as nats:
        service = LobbyService(nats)
        if args.players:
            for room, players in nats.wait(service.players()).items():
                for player in players:
                    print(f"{room}  {player.id}  {player.name}{' (away)' if player.away else ''}")
        elif args.ban is not None:
            nats.wait(service.ban(args.ban))
            print(f"Banned {args.ban}.")
        elif args.unban is not None:
            nats.wait(service.unban(args.unban))
            print(f"{args.unban} is no longer banned.")
        else:
            print("\n".join(nats.wait(service.bans())) or "Nobody is banned.")
    return 0


@contextmanager
def _connected(settings: Settings) -> Iterator[Subsystem]:
    """A subsystem that has connected at its one attempt."""
    LobbySettings.read(settings)  # A mistake there is reported with or without a server.
    with Subsystem(settings.replace(auto_reconnect=False)) as nats:
        try:
            connect(nats)
        except NatsError as error:
            raise explain_missing_login(error, settings) from None
        yield nats


def _serve_once_possible() -> None:
    """The server may well start after the service, as when the machine boots."""
    for attempt in count():
        try:
            # Read each time: the login of a public server may be found only once that runs.
            return _serve(load_settings("service"))
        except NatsError as error:
            if error.code not in _PASSING or error.details.get("cause") in _LASTING_CAUSES:
                raise
            if attempt == 0:
                print(f"Waiting for the server. {error.message}")
        time.sleep(_PAUSE)


def _serve(settings: Settings) -> None:
    with _connected(settings):
        pass  # A subsystem that reconnects would go on trying whatever the cause.
    with Subsystem(settings) as nats, ExitStack() as serving:
        service = LobbyService(nats)
        serving.callback(service.stop)
        nats.wait(service.start())
        logins = "with a login for each player" if service.limits.signing_key_file else "without logins"
        print(f"The lobby service is running at {nats.server_info and nats.server_info.url}, {logins}.")
        print("Press Ctrl-C to stop.")
        nats.run()
