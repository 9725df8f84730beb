"""`natsgame doctor`: check each step from the settings to the streams, and say what to fix.

It publishes nothing but questions to the server and the lobby service, and changes nothing.
"""

import argparse
import socket
from contextlib import ExitStack, suppress
from typing import Literal
from urllib.parse import urlsplit

from natsgame import Discard, ErrorCode, NatsError, Settings, Subsystem, settings_file
from natsgame.cli.client import (
    FINDING_THE_BACKEND,
    USING_THE_BACKEND,
    add_settings_option,
    connected,
    lacks_login,
    printable,
)
from natsgame.cli.drift import Drift, declares_anything, survey
from natsgame.cli.guest import Guest
from natsgame.jetstream.config.options import covers
from natsgame.lobby import LobbyError, LobbySettings, Refusal, load_settings
from natsgame.lobby.client.identity import has_login
from natsgame.lobby.subjects import overlap
from natsgame.settings import public_url

Verdict = Literal["ok", "note", "FAIL"]
Rules = dict[str, list[str]]
"""The subjects that a login's permissions `allow` and `deny`."""

_DENIED = ErrorCode.PERMISSION_DENIED
_TLS_ALERT = b"\x15"
_CHECK_THAT_FAILED = {"tls": "TLS", "login": "Login", "file": "Settings"}
_UNREACHABLE = ("refused", "dns", "timeout")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_settings_option(parser)


def run(args: argparse.Namespace) -> int:
    """Print a line for each check. The status is 1 if any failed."""
    report = _Report()
    try:
        settings = Settings.load(args.settings)
        LobbySettings.read(settings)
    except NatsError as error:
        report("FAIL", "Settings", error.message)
    else:
        _describe_settings(report, settings)
        _examine(report, settings)
    print(f"\n{report.failures} to fix." if report.failures else "\nNothing to fix.")
    return 1 if report.failures else 0


class _Report:
    def __init__(self) -> None:
        self.failures = 0

    def __call__(self, verdict: Verdict, check: str, finding: str) -> None:
        self.failures += verdict == "FAIL"
        print(f"{verdict:<6}{check:<13}{printable(finding)}")


def _describe_settings(report: _Report, settings: Settings) -> None:
    if settings.path is None:
        report("note", "Settings", "There is no settings.toml here, so the defaults apply. See --settings.")
    else:
        report("ok", "Settings", str(settings.path))
    if overrides := settings_file.overrides(settings.path):
        report("note", "Settings", f"Overridden by {', '.join(overrides)}.")


def _examine(report: _Report, player: Settings) -> None:
    settings, guest = _find_login(report, player), Guest()
    with ExitStack() as cleanup:
        each_alone = [settings.replace(servers=url) for url in settings.servers]
        attempts = [_connect(report, alone, guest, cleanup) for alone in each_alone]
        nats = next((attempt for attempt in attempts if attempt is not None), None)
        if nats is None:
            return
        if guest.is_on(nats):
            advice = f"To check JetStream as the backend, {FINDING_THE_BACKEND}."
            report("note", "Login", f"This is a --public server, so a guest's login is used. {advice}")
        elif _check_subscribing(report, nats, settings):
            _check_jetstream(report, nats, settings, _check_publishing(report, nats, settings))
        is_needed = bool(player.lobby) or settings != player or guest.is_on(nats)
        # A login that is not meant for the lobby would only fill the server's log with violations.
        if is_needed or not has_login(player):
            _check_lobby(report, guest, player, settings, is_needed)


def _find_login(report: _Report, player: Settings) -> Settings:
    try:
        backend = load_settings("backend", player)
    except NatsError as error:
        report("note", "Login", f"The backend's login cannot be used. {error.message}")
        return player
    if backend != player:
        report("note", "Login", USING_THE_BACKEND)
    return backend


def _log_in(settings: Settings, guest: Guest, cleanup: ExitStack) -> Subsystem:
    """Connect as the settings say, or else as a guest, as the players of a public server do."""
    try:
        return cleanup.enter_context(connected(settings))
    except NatsError as error:
        if lacks_login(error, settings):
            with suppress(NatsError):
                return cleanup.enter_context(connected(guest.settings(settings)))
        raise


def _connect(report: _Report, settings: Settings, guest: Guest, cleanup: ExitStack) -> Subsystem | None:
    (url,) = settings.servers
    try:
        nats = _log_in(settings, guest, cleanup)
    except NatsError as error:
        report("FAIL", *_diagnose(error, settings))
        return None
    server, rtt = nats.server_info, nats.stats.rtt
    assert server is not None
    facts = [f"nats-server {server.version}", "encrypted" if server.tls else "not encrypted"]
    facts += [f"round trip {rtt * 1000:.1f} ms"] if rtt else []
    report("ok", "Connection", f"{public_url(url)}: {', '.join(facts)}.")
    if not server.at_least(2, 9):
        report("FAIL", "Connection", "This server is too old. Use nats-server 2.9 or later.")
    return nats


def _diagnose(error: NatsError, settings: Settings) -> tuple[str, str]:
    """Which check a failed connect belongs to, and what to say."""
    (url,) = settings.servers
    cause = error.details.get("cause", "")
    if lacks_login(error, settings):
        advice = "A guest was refused too, which on a --public server means that `natsgame lobby` is down."
        return "Login", f"{error.message} {advice}"
    # A NATS server speaks first. What a silent one says when spoken to shows what it is.
    answer = _prod(url, settings.connect_timeout) if cause == "timeout" and not url.startswith("ws") else None
    if answer is None or answer.startswith(b"INFO"):
        return _CHECK_THAT_FAILED.get(cause, "Connection"), error.message
    if answer[:1] in (b"", _TLS_ALERT):
        advice = "Set handshake_first = true under [nats.tls], or use wss:// for a WebSocket port."
        return "TLS", f"{public_url(url)} seems to want TLS before it says anything. {advice}"
    advice = "Check the port: clients use 4222, not the monitoring port, and a WebSocket port needs ws://."
    return "Connection", f"{public_url(url)} is not a NATS server; it said {answer!r}. {advice}"


def _prod(url: str, timeout: float) -> bytes | None:
    """The start of the answer to a line of plain text: empty if it hangs up, and None if nothing happens."""
    address = urlsplit(url)
    try:
        with socket.create_connection((address.hostname, address.port or 0), min(timeout, 2)) as connection:
            connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            return connection.recv(40).partition(b"\r")[0]
    except ConnectionResetError:
        return b""
    except OSError:
        return None


def _check_subscribing(report: _Report, nats: Subsystem, settings: Settings) -> bool:
    """Try what the game will subscribe to. Returns whether replies can arrive, as the later checks need."""
    inbox = f"{settings.inbox_prefix}.doctor.*"
    errors: list[NatsError] = []
    nats.push_handlers(on_error=lambda error: errors.append(error))
    for subject in (inbox, *settings.auto_subscribe):
        nats.subscribe(subject, lambda message: None, max_pending=1)
    try:
        nats.wait(nats.flush())
    except NatsError as error:
        report("FAIL", "Connection", error.message)
        return False
    denials = {error.details.get("subject"): error for error in errors if error.code is _DENIED}
    for subject in filter(denials.__contains__, settings.auto_subscribe):
        report("FAIL", "Permissions", denials[subject].message)
    if inbox in denials:
        advice = f"Let it subscribe to {settings.inbox_prefix}.> on the server, or change inbox_prefix."
        report("FAIL", "Permissions", f"This login cannot receive replies. {advice}")
    return inbox not in denials


def _check_publishing(report: _Report, nats: Subsystem, settings: Settings) -> Rules:
    """A trial publish would reach the players, so ask the server for the rules. It tells from 2.10 on."""
    try:
        answer = nats.wait(nats.request("$SYS.REQ.USER.INFO", timeout=1)).json()
    except NatsError:
        return {}
    rules: Rules = answer.get("data", {}).get("permissions", {}).get("publish") or {}
    for subject in _stored_subjects(settings):
        if _is_forbidden(subject, rules):
            report(
                "note", "Permissions", f"This login may not publish to {subject}, which the settings store."
            )
    return rules


def _stored_subjects(settings: Settings) -> list[str]:
    configs = (*settings.streams, *settings.buckets)
    return [subject for config in configs for subject in config.for_creation()["subjects"]]


def _is_forbidden(subject: str, rules: Rules) -> bool:
    """Whether the rules leave nothing of `subject` to publish to."""
    allowed = rules.get("allow") or [">"]
    is_denied = any(covers(rule, subject) for rule in rules.get("deny") or ())
    return is_denied or not any(overlap(rule, subject) for rule in allowed)


def _check_jetstream(report: _Report, nats: Subsystem, settings: Settings, rules: Rules) -> None:
    may_create = not _is_forbidden("$JS.API.STREAM.CREATE.*", rules)
    try:
        names = nats.wait(nats.jetstream.streams.list())
    except NatsError as error:
        check = "Permissions" if error.code is _DENIED else "JetStream"
        if not settings.auto_create:
            return report("note", check, error.message)
        if not (error.code is _DENIED and declares_anything(settings)):
            advice = "If this client needs no JetStream, set auto_create = false."
            return report("FAIL", check, f"{error.message} {advice}")
        report("note", check, error.message)  # It may yet have the rights to what it declares.
        may_create = may_create and bool(rules)
    else:
        report("ok", "JetStream", f"Available. Streams and buckets: {len(names)}.")
    for drift in survey(nats, settings):
        _report_drift(report, drift, settings, may_create)
    assert nats.server_info is not None
    for stream in () if nats.server_info.at_least(2, 10) else settings.streams:
        if (stream.max_bytes or 0) > 0 and stream.for_creation()["discard"] == Discard.NEW:
            risk = "can lose acknowledged messages at max_bytes on this server. Use max_msgs, or 2.10"
            report("note", "JetStream", f"{stream.label} {risk}.")


def _check_lobby(report: _Report, guest: Guest, player: Settings, working: Settings, is_needed: bool) -> None:
    """Visit with the `player`'s settings. The `working` ones may have another address for the same server."""
    try:
        guest.visit(player)
    except LobbyError as error:
        if error.refusal is Refusal.LOGIN_REFUSED:
            return report("note", "Lobby", "The service answers, but does not let a guest in from here.")
        report("FAIL" if is_needed else "note", "Lobby", error.message)
    except NatsError as error:
        cause = error.details.get("cause")
        if cause in _UNREACHABLE and working.servers != player.servers:
            advice = "Many routers hide a machine's public address from itself, so try from outside too."
            report("note", "Lobby", f"{error.message} {advice}")
            local = working.replace(credentials=None)
            return _check_lobby(report, guest, local, local, is_needed)
        # A public server refuses every guest while no service is there to judge them.
        if cause not in (None, "login"):
            report("FAIL", "Lobby", f"A player cannot connect. {error.message}")
        elif is_needed:
            report("FAIL", "Lobby", "No lobby service answers. Start it with `natsgame lobby`.")
        else:
            report("note", "Lobby", "No lobby service answers. A game with rooms needs `natsgame lobby`.")
    else:
        report("ok", "Lobby", "The service answers a guest.")


def _report_drift(report: _Report, drift: Drift, settings: Settings, may_create: bool) -> None:
    if drift.obstacle is not None:
        check = "Permissions" if drift.obstacle.code is _DENIED else "Drift"
        message = drift.obstacle.message
        report("FAIL", check, message if message.startswith(drift.label) else f"{drift.label}: {message}")
    elif drift.differences:
        differences = ", ".join(map(str, drift.differences))
        report(
            "FAIL", "Drift", f"{drift.label} has {differences}. Run `natsgame apply`, or change the settings."
        )
    elif not drift.is_missing:
        report("ok", "JetStream", f"{drift.label} agrees with the settings.")
    elif not may_create:
        advice = "Run `natsgame apply` with a login that has them."
        report(
            "FAIL",
            "Permissions",
            f"{drift.label} is missing, and this login lacks rights to JetStream. {advice}",
        )
    elif settings.auto_create:
        report(
            "note", "JetStream", f"{drift.label} is missing. Connecting creates it, as does `natsgame apply`."
        )
    else:
        report("FAIL", "Drift", f"{drift.label} is missing, and auto_create is off. Run `natsgame apply`.")
