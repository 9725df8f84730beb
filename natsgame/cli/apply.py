"""`natsgame apply`: make the server's streams, buckets and consumers agree with the settings."""

import argparse
import sys

from natsgame import NatsError, Retention, Settings, Subsystem
from natsgame.cli.client import add_settings_option, connected, printable, with_backend_login
from natsgame.cli.drift import Drift, declares_anything, survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_settings_option(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-y", "--yes", action="store_true", help="do not ask before discarding messages")
    mode.add_argument("--dry-run", action="store_true", help="show the differences, and change nothing")


def run(args: argparse.Namespace) -> int:
    """Show the differences, then remove them. The status is 1 if any remain."""
    settings = Settings.load(args.settings)
    if not declares_anything(settings):
        if settings.path is None:
            print("There is no settings.toml here. Name the file with --settings.", file=sys.stderr)
            return 1
        print(f"{settings.path} declares no streams, buckets or consumers.")
        return 0

    with connected(with_backend_login(settings)) as nats:
        assert nats.server_info is not None
        drifts = [drift for drift in survey(nats, settings) if not drift.agrees]
        if not drifts:
            print(f"{nats.server_info.url} already agrees with the settings.")
            return 0
        print(f"{nats.server_info.url} differs from the settings:")
        for drift in drifts:
            _show(drift)
        if args.dry_run:
            return 1
        possible = [drift for drift in drifts if drift.obstacle is None]
        if any(drift.can_discard for drift in possible) and not (args.yes or _confirmed()):
            return 1
        left = len(drifts) - sum(_fix(nats, drift) for drift in sorted(possible, key=_turn))
    if left:
        print(f"{left} of {len(drifts)} could not be applied.", file=sys.stderr)
    return 1 if left else 0


def _show(drift: Drift) -> None:
    print(printable(f"  {drift.label}{' is missing.' if drift.is_missing else ':'}"))
    for difference in drift.differences:
        warning = ": this can discard messages" if difference.can_discard and not drift.obstacle else ""
        print(printable(f"    {difference}{warning}"))
    if drift.obstacle:
        print(printable(f"    Skipped. {drift.obstacle.message}"))


def _confirmed() -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        print("Nothing was changed. To accept that messages can be discarded, add --yes.", file=sys.stderr)
        return False
    print("Messages that are discarded cannot be brought back. Go on? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    print("Nothing was changed.", file=sys.stderr)
    return False


def _turn(drift: Drift) -> int:
    """When to make a change. Among equals the declared order stays, with streams before their consumers."""
    changes = {difference.field: difference for difference in drift.differences}
    if "retention" in changes and changes["retention"].wanted == Retention.INTEREST:
        return 2  # After its new consumers exist, or it would delete the messages that they are to read.
    if "subjects" in changes and changes["subjects"].can_discard:
        return 0  # It gives up subjects that another stream may be about to take.
    return 1


def _fix(nats: Subsystem, drift: Drift) -> bool:
    try:
        nats.wait(drift.fix())
    except NatsError as error:
        print(printable(f"{drift.label} failed. {error.message}"), file=sys.stderr)
        return False
    print(printable(f"{drift.label} was {'created' if drift.is_missing else 'updated'}."))
    return True
