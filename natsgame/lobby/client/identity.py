"""Who this player is: a guest with a key kept on this machine, or one of the game's own accounts."""

import threading
from collections.abc import Callable, Iterator
from itertools import chain, count, takewhile
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from natsgame import (
    Credentials,
    InvalidParameterError,
    NatsError,
    Settings,
    Subsystem,
    check_handler,
    escape_token,
)
from natsgame.lobby import files, subjects
from natsgame.lobby.protocol import Versioned


class _StoredGuest(Versioned, frozen=True):
    seed: str
    name: str = ""


# The identities in use in this process. A closed subsystem has no more need of its own.
_in_use: dict[Path, tuple[files.FileLock, Subsystem]] = {}
_claiming = threading.Lock()


class Guest:
    """An identity of a profile that no other window is using, made on first use.

    The one last used under `name` is preferred, so windows may restart in any order. The key
    signs the server's challenge and never leaves the machine.
    """

    def __init__(self, nats: Subsystem, profile: str, name: str) -> None:
        game = escape_token(nats.settings.name or "game")
        self._path = _claim(files.data_folder() / "players" / game, escape_token(profile), name, nats)
        self._claim = _in_use[self._path]
        try:
            self._stored = _load_or_make(self._path, name)
        except BaseException:
            self.release()
            raise
        self.id = subjects.guest_id(files.public_key(self._stored.seed))

    def credentials(self) -> Credentials:
        """The login for one attempt to connect."""
        return Credentials(nkey_seed=self._stored.seed)

    def remember(self, name: str) -> None:
        """Note the name that this identity plays under."""
        if name != self._stored.name:
            self._stored = _StoredGuest(files.FILE_VERSION, self._stored.seed, name)
            files.write_private(self._path, msgspec.json.encode(self._stored))

    def release(self) -> None:
        """Let another window be this player."""
        with _claiming:
            if _in_use.get(self._path) is self._claim:
                _in_use.pop(self._path)[0].release()


class Account:
    """A player whom the game's `authenticate` knows."""

    def __init__(self, account: str, ticket: str | Callable[[], str]) -> None:
        if callable(ticket):
            check_handler(ticket, "ticket")
        else:
            _check_ticket(ticket)
        self._account = account
        self._ticket = ticket
        self.id = subjects.account_id(account)

    def credentials(self) -> Credentials:
        """The login for one attempt to connect."""
        ticket = _check_ticket(self._ticket()) if callable(self._ticket) else self._ticket
        return Credentials(user=self._account, password=ticket)

    def remember(self, name: str) -> None:
        """An account is the same under any name."""

    def release(self) -> None:
        """An account holds nothing on this machine."""


def has_login(settings: Settings) -> bool:
    """Whether the settings hold a login, in `credentials` or in an address. It then stands for a player's."""
    return bool(settings.credentials) or any("@" in urlsplit(url).netloc for url in settings.servers)


def _check_ticket(ticket: object) -> str:
    if not (isinstance(ticket, str) and ticket):
        raise InvalidParameterError("A ticket must be text, and not empty. For bytes, pass ticket.hex().")
    return ticket


def _claim(folder: Path, profile: str, name: str, nats: Subsystem) -> Path:
    def slots() -> Iterator[Path]:
        return (folder / f"player-{profile}.{slot}.json" for slot in count(1))

    with _claiming:
        for path in [path for path, (_, user) in _in_use.items() if user.is_closed]:
            _in_use.pop(path)[0].release()
        stored = (path for path in takewhile(Path.exists, slots()) if path not in _in_use)
        paths = chain((path for path in stored if _was_named(path, name)), slots())
        while True:
            path = next(path for path in paths if path not in _in_use)
            lock = files.FileLock(path.with_suffix(".lock"))
            if lock.acquire():
                _in_use[path] = lock, nats
                return path


def _was_named(path: Path, name: str) -> bool:
    try:
        return files.read_record(path, _StoredGuest).name == name
    except NatsError:  # It is reported to the window that would use it.
        return False


def _load_or_make(path: Path, name: str) -> _StoredGuest:
    if not path.exists():
        files.write_private(
            path, msgspec.json.encode(_StoredGuest(files.FILE_VERSION, files.new_seed(), name))
        )
    stored = files.read_record(path, _StoredGuest)
    files.check_seed(stored.seed, path)
    return stored
