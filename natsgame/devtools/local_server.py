"""A real nats-server on this machine, for development and tests."""

import atexit
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import IO, Self

from natsgame.devtools.binary import OLDEST_SUPPORTED, Version, check_server, find_server, server_version
from natsgame.devtools.ports import ReservedPort, check_port, listen, local_url
from natsgame.devtools.process import ChildProcess, lock
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError

# Generous, because a server with large streams checks them before it listens.
_START_TIMEOUT = 120


class LocalServer:
    """A nats-server process, which never outlives this one. `with` starts it and cleans up after it.

    `port` defaults to a free one, and `data_dir` to a temporary folder; both last through restarts.
    `config` is extra text in the server's configuration language, or `config_file` a whole file of it.
    The address, port and data folder given here win over either. `binary` defaults to
    `find_server(min_version)`.

    Failures raise `NatsError`, whose `details["cause"]` is "port_in_use", "data_in_use", "address",
    "data", "binary" or "other".
    """

    def __init__(
        self,
        *,
        port: int | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        host: str = "127.0.0.1",
        config: str = "",
        config_file: str | os.PathLike[str] | None = None,
        jetstream: bool = True,
        binary: str | os.PathLike[str] | None = None,
        min_version: Version = OLDEST_SUPPORTED,
    ) -> None:
        if config and config_file:
            raise InvalidParameterError("Give config or config_file, not both: put the text in the file.")
        if not host:
            raise InvalidParameterError('The host is empty. For this machine alone, use "127.0.0.1".')
        self.binary = check_server(binary, min_version) if binary else find_server(min_version)
        self.host = host
        self.config = config
        self.config_file = config_file
        self.jetstream = jetstream

        self._reserved = ReservedPort(host) if port is None else None
        self.port = self._reserved.number if self._reserved else check_port(port)

        self._scratch = Path(tempfile.mkdtemp(prefix="natsgame-server-"))
        self.data_dir = Path(data_dir).expanduser().absolute() if data_dir else self._scratch / "data"
        self.log_file = self._scratch / "server.log"
        self.log_file.touch()
        self._process: ChildProcess | None = None
        self._data_lock: IO[bytes] | None = None
        _unclosed[self] = os.getpid()

    @property
    def url(self) -> str:
        """Where clients connect. It is known before `start()`."""
        return local_url(self.host, self.port)

    @property
    def version(self) -> Version:
        """The server's version, such as `(2, 10, 27)`."""
        return server_version(self.binary)

    @property
    def is_running(self) -> bool:
        """Whether the process is there, frozen or not."""
        return self._process is not None and self._process.is_running

    @property
    def pid(self) -> int:
        """The running server's process id."""
        return self._running().pid

    def start(self) -> Self:
        """Start the server, unless it is running, and return once it accepts clients."""
        if self.is_running:
            return self
        if self not in _unclosed:
            raise InvalidParameterError("This LocalServer is closed. To start one again later, use stop().")
        self.kill()  # It may have exited by itself.
        self._data_lock = claim_data(self.data_dir)
        try:
            with self.log_file.open("ab") as output, self.log_file.open("rb") as log:
                log.seek(0, os.SEEK_END)
                self._process = ChildProcess(self._command(), stdout=output, stderr=output)
                self._wait_until_ready(log)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        """Shut the server down in good order. Its port and data are kept for the next `start()`."""
        if self._process is not None:
            self._process.stop()
        self.kill()

    def kill(self) -> None:
        """End the server without warning, as a crash would. Its port and data are kept."""
        if self._process is not None:
            self._process.kill()
        if self._data_lock is not None:
            self._data_lock.close()
        self._process = self._data_lock = None

    def restart(self) -> None:
        """Stop the server if it is running, and start it with the same port and data."""
        self.stop()
        self.start()

    def freeze(self) -> None:
        """Suspend the server: its connections stay open, and it answers nothing."""
        self._running().freeze()

    def thaw(self) -> None:
        """Let a frozen server carry on."""
        self._running().thaw()

    def log(self) -> str:
        """Return all that the server has logged, through every restart."""
        return self.log_file.read_text(encoding="utf-8", errors="replace")

    def close(self) -> None:
        """Stop for good, and delete the log and any temporary data."""
        if self.data_dir.is_relative_to(self._scratch):
            self.kill()  # Nothing is left that a shutdown could save.
        self.stop()
        if self._reserved is not None:
            self._reserved.release()
        shutil.rmtree(self._scratch, ignore_errors=True)
        _unclosed.pop(self, None)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<LocalServer {self.url} {'running' if self.is_running else 'stopped'}>"

    def _running(self) -> ChildProcess:
        if self._process is None:
            raise InvalidParameterError("The server is not running. Call start() first.")
        return self._process

    def _command(self) -> list[str]:
        config_file = self.config_file
        if self.config:
            config_file = self._scratch / "server.conf"
            config_file.write_text(self.config + "\n", encoding="utf-8")
        command = [self.binary, "--addr", self.host, "--port", self.port, "--log", self.log_file]
        if config_file:
            command += ["--config", config_file]
        if self.jetstream:
            command += ["--jetstream", "--store_dir", self.data_dir]
        return [str(word) for word in command]

    def _wait_until_ready(self, log: IO[bytes]) -> None:
        # The log is asked and not the port, where somebody else's server might answer.
        deadline = time.monotonic() + _START_TIMEOUT
        logged = b""
        while True:
            exited = not self.is_running
            logged += log.read()
            if b"Server is ready" in logged:
                return
            if exited or time.monotonic() > deadline:
                raise self._failure(logged.decode(errors="replace"))
            time.sleep(0.002)

    def _failure(self, logged: str) -> NatsError:
        if "Error listening on port" in logged:
            # The server gives the reason in the system's language. Trying it ourselves gives a code.
            listen(self.host, self.port).close()
        last_words = [line for line in logged.splitlines() if "[INF]" not in line] or logged.splitlines()
        return NatsError(
            ErrorCode.SERVER_ERROR,
            "\n".join(["nats-server did not start. Correct what it reports:", *last_words[-10:]]),
            details={"cause": "other"},
        )


def claim_data(data_dir: Path) -> IO[bytes]:
    """Lock a data folder. nats-server does not, and two servers would corrupt each other's streams."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = (data_dir / "server.lock").open("ab")
    except OSError as error:
        raise NatsError(
            ErrorCode.SERVER_ERROR,
            f"Cannot keep data in {data_dir}: {error.strerror}. Choose a folder that you can write to.",
            details={"cause": "data"},
        ) from None
    try:
        lock(file)
    except OSError:
        file.close()
        raise NatsError(
            ErrorCode.SERVER_ERROR,
            f"Another server is using the data in {data_dir}. Stop it, or give this one another folder.",
            details={"cause": "data_in_use"},
        ) from None
    return file


# Each with the id of the process that made it, so that a forked copy of us leaves them alone.
_unclosed: dict[LocalServer, int] = {}


@atexit.register
def _close_all() -> None:
    for server, owner in list(_unclosed.items()):
        if owner == os.getpid():
            server.close()
