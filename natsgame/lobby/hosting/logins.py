"""How the service and the game's backend find their logins. A player's window never looks."""

import os
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec

from natsgame import Credentials, ErrorCode, InvalidParameterError, NatsError, Settings, TlsSettings
from natsgame.lobby import files
from natsgame.lobby.protocol import Versioned

DESCRIPTION_FILE = "server.json"
SIGNING_KEY_FILE = "signing.nk"
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

Role = Literal["service", "backend"]


class Description(Versioned, frozen=True):
    """`server.json`: how to reach and trust a public server. It holds no secret."""

    name: str
    local_url: str
    certified_name: str
    ca_pem: str | None


class _Pointer(Versioned, frozen=True):
    """Kept under the server's port in the user's data folder, since its keys can be anywhere."""

    folder: str


# Each is held until this process, and with it the server, ends.
_held: dict[Path, files.FileLock] = {}


def key_file(folder: Path, role: Role) -> Path:
    """Where a role's NKey is."""
    return folder / f"{role}.nk"


def reserve(folder: Path) -> None:
    """Refuse to rewrite the files of a server that another process is running."""
    if not _hold(folder.with_suffix(".lock")):
        raise NatsError(
            ErrorCode.SERVER_ERROR,
            f"Another server is using {folder}. Stop it, or give this one another folder with --data.",
        )


def advertise(folder: Path, port: int) -> None:
    """Let this user's other programs find the keys of the server that this process is about to run."""
    pointer = _pointer_file(port)
    if _hold(pointer.with_suffix(".lock")):  # Otherwise the port is taken, as the server will find out.
        files.write_private(pointer, msgspec.json.encode(_Pointer(files.FILE_VERSION, str(folder))))


def explain_missing_login(error: NatsError, settings: Settings) -> NatsError:
    """A service's failure to connect, with advice if it may have met a public server without its login."""
    if settings.credentials or error.details.get("cause") not in ("login", "tls"):
        return error
    advice = (
        "On a --public server the service needs its own login. Once the server has started, `natsgame lobby` "
        'and load_settings("service") find it on that machine; elsewhere, set NATSGAME_LOGINS.'
    )
    return NatsError(error.code, f"{error.message} {advice}", details=error.details)


def load_settings(role: Role, settings: Settings | None = None) -> Settings:
    """The game's settings (by default `Settings.load()`), made fit for the "service" or the "backend".

    If they name a server that `natsgame server --public` runs on this machine, the role's login is added.
    On another machine, `$NATSGAME_LOGINS` names a copy of the folder with the logins.
    """
    if role not in ("service", "backend"):
        raise InvalidParameterError(f'The role must be "service" or "backend", not {role!r}.')
    settings = Settings.load() if settings is None else settings
    if role == "service":
        # The game's own streams and subscriptions are the backend's business, and a service outlasts outages.
        settings = settings.replace(echo=True, auto_reconnect=True, auto_create=False, auto_subscribe=())
    copied = os.environ.get("NATSGAME_LOGINS")
    folder = Path(copied).expanduser() if copied else _folder_on_this_machine(settings)
    if folder is None:
        return settings
    server = files.read_record(folder / DESCRIPTION_FILE, Description)
    files.read_seed(key_file(folder, role))
    signing = {"signing_key_file": str(folder / SIGNING_KEY_FILE)} if role == "service" else {}
    return settings.replace(
        # Many routers do not let a machine reach its own public address.
        servers=settings.servers if copied else [server.local_url],
        credentials=Credentials(nkey_file=key_file(folder, role)),
        tls=TlsSettings(ca_pem=server.ca_pem, server_name=server.certified_name),
        lobby={**settings.lobby, **signing},
    )


def _hold(path: Path) -> bool:
    if path not in _held and (lock := files.FileLock(path)).acquire():
        _held[path] = lock
    return path in _held


def _pointer_file(port: int | None) -> Path:
    return files.data_folder() / "public-servers" / f"{port}.json"


def _folder_on_this_machine(settings: Settings) -> Path | None:
    for address in map(urlsplit, settings.servers):
        pointer = _pointer_file(address.port)
        if settings.credentials or not pointer.exists():
            continue
        folder = Path(files.read_record(pointer, _Pointer).folder)
        # The port may since have gone back to an open server, which a nats:// address then means.
        if (folder / DESCRIPTION_FILE).exists() and (address.scheme == "tls" or _is_running(pointer)):
            server = files.read_record(folder / DESCRIPTION_FILE, Description)
            if address.hostname in (server.name, urlsplit(server.local_url).hostname, *LOOPBACK_NAMES):
                return folder
    return None


def _is_running(pointer: Path) -> bool:
    return files.FileLock(pointer.with_suffix(".lock")).is_held()
