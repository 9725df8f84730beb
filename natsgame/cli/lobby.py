"""`natsgame lobby`: the lobby service, until Ctrl-C, and the operator's tools."""

import argparse
import logging
import signal
from contextlib import suppress

from natsgame import ErrorCode, NatsError, Subsystem
from natsgame.lobby import LobbyService, load_settings
from natsgame.lobby.hosting.logins import explain_missing_login

_PASSING = (ErrorCode.NOT_CONNECTED, ErrorCode.TIMEOUT, ErrorCode.NO_RESPONDERS)
_LASTING_CAUSES = ("tls", "file", "not_nats")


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
    with Subsystem(load_settings("service")) as nats:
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
            print(f"{args.unban} is not banned.")
        elif args.bans:
            print("\n".join(nats.wait(service.bans())) or "Nobody is banned.")
        else:
            _serve(nats, service)
    return 0


def _serve(nats: Subsystem, service: LobbyService) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _start(nats, service)
        logins = "with a login for each player" if service.limits.signing_key_file else "without logins"
        print(f"The lobby service is running at {nats.server_info and nats.server_info.url}, {logins}.")
        print("Press Ctrl-C to stop.")
        nats.run()
    service.stop()


def _start(nats: Subsystem, service: LobbyService) -> None:
    """The server may well start after the service, as when the machine boots."""
    has_said_so = False
    while True:
        try:
            nats.wait(nats.connect(timeout=1))
            return nats.wait(service.start())
        except NatsError as error:
            if error.code not in _PASSING or error.details.get("cause") in _LASTING_CAUSES:
                raise explain_missing_login(error, nats.settings) from None
            if not has_said_so:
                print(f"Waiting for the server. {error.message}")
            has_said_so = True
