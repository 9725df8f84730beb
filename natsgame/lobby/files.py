"""Where identities and keys are kept, and how."""

import os
import secrets
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import nkeys
import platformdirs

from natsgame import ErrorCode, NatsError
from natsgame.lobby.protocol import Versioned

# The version of every file that is read with `read_record`.
FILE_VERSION = 1

R = TypeVar("R", bound=Versioned)


def data_folder() -> Path:
    """`$NATSGAME_DATA_DIR`, or else natsgame's folder among the user's data."""
    chosen = os.environ.get("NATSGAME_DATA_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_data_path("natsgame", appauthor=False)


def new_seed(prefix: int = nkeys.PREFIX_BYTE_USER) -> str:
    """The secret half of a new NKey."""
    return str(nkeys.encode_seed(secrets.token_bytes(32), prefix).decode())


def public_key(seed: str) -> str:
    """The public half of an NKey."""
    return str(nkeys.from_seed(seed.encode()).public_key.decode())


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can read. A crash leaves the old file or the new, never half."""
    with _explained(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def read_file(path: Path) -> bytes:
    """A file's content, or a `NatsError` that names the file."""
    with _explained(path):
        return path.read_bytes()


def read_seed(path: Path) -> str:
    """The NKey seed in a file."""
    seed = read_file(path).decode(errors="replace").strip()
    check_seed(seed, path)
    return seed


def check_seed(seed: str, path: Path) -> None:
    """Refuse a seed that was damaged in `path`, without showing it."""
    with suppress(nkeys.NkeysError, ValueError):
        prefix, secret = nkeys.decode_seed(seed.encode())
        if nkeys.encode_seed(secret, prefix).decode() == seed:  # This compares the checksum.
            return
    raise _damaged(path)


def read_record(path: Path, kind: type[R]) -> R:
    """A JSON file of ours. One from a newer version is refused."""
    content = read_file(path)
    try:
        if msgspec.json.decode(content, type=Versioned).version > FILE_VERSION:
            raise NatsError(
                ErrorCode.UNSUPPORTED, f"{path} was written by a newer natsgame. Upgrade to use it."
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError):
        raise _damaged(path) from None


class FileLock:
    """A lock that the system frees when its process ends, however that happens.

    It is an empty SQLite database, because SQLite locks in the same way on every platform.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None

    def acquire(self) -> bool:
        """Take the lock, or return `False` at once if it is held, in this process or another."""
        with _explained(self._path):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            database = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
            try:
                database.execute("PRAGMA journal_mode = OFF")
                database.execute("BEGIN IMMEDIATE")
            except sqlite3.Error as error:
                database.close()
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    return False
                raise
        self._database = database
        return True

    def is_held(self) -> bool:
        """Whether anybody holds the lock."""
        is_free = self.acquire()
        if is_free:
            self.release()
        return not is_free

    def release(self) -> None:
        """Free the lock, if it is ours."""
        if self._database is not None:
            self._database.close()
            self._database = None


def _damaged(path: Path) -> NatsError:
    return NatsError(
        ErrorCode.SERIALIZATION_ERROR, f"{path} is damaged. Restore it, or delete it to have a new one made."
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise NatsError(
            ErrorCode.INVALID_PARAMETER,
            f"Cannot use {path}: {reason}. Check the path and who may read and write it.",
            details={"path": path},
        ) from None
