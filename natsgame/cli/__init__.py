"""The `natsgame` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from natsgame.errors import NatsError

COMMANDS = {
    "demo": "Run a server, the lobby service, bots and the sample game.",
    "server": "Run a nats-server with JetStream on this machine.",
    "lobby": "Run the lobby service.",
    "doctor": "Check the settings, the connection and JetStream, and say what to fix.",
    "apply": "Make the server's streams, buckets and consumers agree with the settings.",
    "tail": "Print the messages on a subject.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 0 on success, 1 on a failure, 2 on wrong usage."""
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Commands run for long, often into a pipe, whose encoding on Windows lacks most of Unicode.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")

    parser = argparse.ArgumentParser(prog="natsgame", description="NATS and JetStream for Python games.")
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # Importing the others would slow every start.
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)

    args = parser.parse_args(words)
    if args.version:
        from importlib.metadata import version

        print(f"natsgame {version('natsgame')}")
        return 0
    if "run" not in args:
        parser.print_help(sys.stderr)
        return 2
    try:
        return int(args.run(args))
    except NatsError as error:
        print(error.message, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 1
