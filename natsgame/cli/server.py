"""`natsgame server`: a nats-server with JetStream, until Ctrl-C."""

import argparse
import ipaddress
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import platformdirs

from natsgame.cli import public
from natsgame.devtools.binary import OLDEST_SUPPORTED, dotted, find_server
from natsgame.devtools.local_server import LocalServer, claim_data
from natsgame.devtools.ports import check_port, listen, local_url
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.units import parse_duration

LOOPBACK = "127.0.0.1"
_OPTION_FOR_CAUSE = {"port_in_use": "--port", "data_in_use": "--data", "data": "--data"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    add = parser.add_argument
    add("--port", type=_port, default=4222, metavar="N", help="the port to listen on (default: 4222)")
    add("--data", type=Path, metavar="DIR", help="where streams are kept (default: in your user data folder)")
    add("--host", metavar="H", help="the address to listen on (default: 127.0.0.1; with --public, all)")
    add("--lag", type=_duration, default=0, metavar="TIME", help="add this to each round trip, as in 120ms")
    add("--jitter", type=_duration, default=0, metavar="TIME", help="add up to this much more, at random")
    add("--public", action="store_true", help="let other machines in, with TLS and a login for each player")
    public.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    """Run the server until we are told to stop, or it stops by itself."""
    # A service manager's SIGTERM, like Ctrl-C, leaves through the `with` block. SIGINT is set too,
    # because a shell starts background jobs with it ignored.
    with suppress(KeyboardInterrupt), ExitStack() as running:
        for number in (signal.SIGINT, signal.SIGTERM):
            previous = signal.signal(number, signal.default_int_handler)
            running.callback(signal.signal, number, previous)
        try:
            server = _start(args, running)
        except NatsError as error:
            if option := _OPTION_FOR_CAUSE.get(error.details.get("cause", "")):
                raise NatsError(error.code, f"{error.message} The option for that is {option}.") from None
            raise
        _watch(server)
    return 0


def _start(args: argparse.Namespace, running: ExitStack) -> LocalServer:
    host = _choose_host(args)
    _check_public_options(args)
    data_dir = args.data or platformdirs.user_data_path("natsgame", appauthor=False) / "server"
    data_dir = data_dir.expanduser().absolute()
    binary = find_server(public.OLDEST if args.public else OLDEST_SUPPORTED)
    config_file, instructions = None, ""
    # Both are tried first, so that a second command cannot rewrite the files of one that is running.
    listen(host, args.port).close()
    with claim_data(data_dir):
        if args.public:
            config_file, instructions = public.prepare(args, data_dir, host, args.port)

    lagging = bool(args.lag or args.jitter)
    server = LocalServer(
        host=LOOPBACK if lagging else host,
        port=None if lagging else args.port,
        data_dir=data_dir,
        config_file=config_file,
        binary=binary,
    )
    running.enter_context(server)
    if lagging:
        _add_lag(args, server, host, running)

    url = local_url(host, args.port, "tls" if args.public else "nats")
    print(f"nats-server {dotted(server.version)} is running at {url}")
    print(f"Its data is in {data_dir}")
    if lagging:
        print(f"Each round trip takes {args.lag * 1000:g} to {(args.lag + args.jitter) * 1000:g} ms longer.")
    if instructions:
        print(f"\n{instructions.strip()}\n")
    print("Press Ctrl-C to stop.")
    return server


def _add_lag(args: argparse.Namespace, server: LocalServer, host: str, running: ExitStack) -> None:
    # Both are slow to import.
    from natsgame.devtools.bad_network import BadNetwork
    from natsgame.lobby.service.storage import BANS_BUCKET

    # A real lobby service stands next to its server, and makes a dozen round trips for one join. It is the
    # only client that looks up this bucket, which it does first.
    service = f"PUB $JS.API.STREAM.INFO.KV_{BANS_BUCKET} ".encode()
    each_way = {"delay": args.lag / 2, "jitter": args.jitter / 2}
    running.enter_context(BadNetwork(server.url, host=host, port=args.port, exempt=service, **each_way))


def _watch(server: LocalServer) -> None:
    """Pass on the server's warnings and errors for as long as it runs."""
    with server.log_file.open(encoding="utf-8", errors="replace") as log:
        while True:
            exited = not server.is_running
            for line in log.readlines():
                if "[INF]" not in line:
                    # Clients choose some of the words, such as their names.
                    print("".join(filter(str.isprintable, line)))
            if exited:
                raise NatsError(
                    ErrorCode.SERVER_ERROR, "nats-server stopped. Its data is kept: start it again."
                )
            time.sleep(0.2)


def _choose_host(args: argparse.Namespace) -> str:
    host: str | None = args.host
    if host is None:
        return "0.0.0.0" if args.public else LOOPBACK
    host = LOOPBACK if host.lower() == "localhost" else host.removeprefix("[").removesuffix("]")
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    if not args.public:
        raise InvalidParameterError(
            f"--host {host!r} is not a loopback address, and anyone who reached this server could read and "
            "delete everything. Add --public, which sets up TLS and logins, or leave --host out."
        )
    return host


def _check_public_options(args: argparse.Namespace) -> None:
    """Refuse an option such as --tls-cert without --public, where it would protect nothing."""
    parser = argparse.ArgumentParser()
    public.add_arguments(parser)
    for name, default in vars(parser.parse_args([])).items():
        if not args.public and getattr(args, name) != default:
            raise InvalidParameterError(
                f"--{name.replace('_', '-')} has no effect without --public. Add that."
            )


def _port(text: str) -> int:
    try:
        return check_port(int(text) if text.isdecimal() else text)
    except InvalidParameterError as error:
        raise argparse.ArgumentTypeError(error.message) from None


def _duration(text: str) -> float:
    try:
        seconds = parse_duration(text, "It")
    except InvalidParameterError as error:
        raise argparse.ArgumentTypeError(error.message) from None
    # Elsewhere a plain number is seconds, but people think of lag in milliseconds.
    if seconds and not text.strip()[-1].isalpha():
        raise argparse.ArgumentTypeError(f"It needs a unit, as in {text.strip()}ms.")
    return seconds
