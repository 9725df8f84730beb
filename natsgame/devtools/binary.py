"""Finding a nats-server program to run."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from natsgame.errors import ErrorCode, NatsError

Version = tuple[int, ...]

OLDEST_SUPPORTED: Version = (2, 9)
PROGRAM = "nats-server.exe" if sys.platform == "win32" else "nats-server"
# Debian installs it here, which is not on an ordinary user's PATH.
_SYSTEM_DIRECTORIES = ("/usr/sbin", "/usr/local/sbin")


def find_server(min_version: Version = OLDEST_SUPPORTED) -> Path:
    """Return a nats-server of at least `min_version`, or raise a `NatsError` that says how to get one.

    That is `$NATS_SERVER_BIN` if it is set. Otherwise it is an installed one, or one from the user's
    cache, which is downloaded on first need with a notice on stderr.
    """
    if chosen := os.environ.get("NATS_SERVER_BIN"):
        try:
            return check_server(chosen, min_version)
        except NatsError as error:
            advice = "$NATS_SERVER_BIN chose it: correct that, or unset it to have a server found or fetched."
            raise NatsError(error.code, f"{error.message} {advice}", details=error.details) from None

    for candidate in _candidates():
        with suppress(NatsError):
            return check_server(candidate, min_version)

    from natsgame.devtools.fetch import fetch_server  # Slow to import, and needed once on a machine.

    return fetch_server(min_version)


def check_server(binary: str | os.PathLike[str], min_version: Version) -> Path:
    """Return the full path of `binary` if it is a working nats-server of at least `min_version`."""
    path = _resolve(binary)
    version = server_version(path)
    if version < min_version:
        raise NatsError(
            ErrorCode.UNSUPPORTED,
            f"{path} is nats-server {dotted(version)}, but this needs {dotted(min_version)} or later.",
            details={"cause": "binary"},
        )
    return path


def server_version(binary: str | os.PathLike[str]) -> Version:
    """Return a nats-server program's version, such as `(2, 10, 27)`. Raises `NatsError` if it is broken."""
    path = _resolve(binary)
    try:
        return _ask_version(path, path.stat().st_mtime_ns)
    except FileNotFoundError:
        problem = "there is no such file"
    except OSError as error:
        problem = f"it cannot be run ({error.strerror})"
    except (ValueError, subprocess.TimeoutExpired):
        problem = "it does not answer --version as nats-server does"
    raise NatsError(
        ErrorCode.SERVER_ERROR,
        f"{path} is not a working nats-server: {problem}.",
        details={"cause": "binary"},
    )


def cache_directory() -> Path:
    """Where downloaded servers are kept, in a folder for each version."""
    import platformdirs

    return platformdirs.user_cache_path("natsgame", appauthor=False) / "servers"


def dotted(version: Version) -> str:
    """Write a version as people do."""
    return ".".join(map(str, version))


def _resolve(binary: str | os.PathLike[str]) -> Path:
    name = os.path.expanduser(binary)
    return Path(shutil.which(name) or name).absolute()


def _candidates() -> Iterator[Path]:
    for directory in (*os.get_exec_path(), *_SYSTEM_DIRECTORIES):
        if os.path.isabs(directory):
            yield Path(directory, PROGRAM)
    cached = cache_directory().glob(f"*/{PROGRAM}")
    yield from sorted(cached, key=lambda path: _numbers(path.parent.name), reverse=True)


def _numbers(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


@cache
def _ask_version(path: Path, _modified: int) -> Version:
    answer = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    match = re.match(rb"nats-server: v(\d+\.\d+\.\d+)", answer.stdout)
    if match is None:
        raise ValueError(answer.stdout)
    return _numbers(match[1].decode())
