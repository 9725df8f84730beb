"""Addresses and ports of the servers that we start."""

import errno
import socket
import sys

from natsgame.errors import ErrorCode, InvalidParameterError, NatsError


class ReservedPort:
    """A free port of `host`, for a server that may stop and start on it.

    On Linux it is held until `release()`: nobody who asks for any free port is given it, connections to
    it are refused, and yet a server that names it can listen there.
    """

    def __init__(self, host: str = "127.0.0.1") -> None:
        self._socket = socket.socket(_family_of(host))
        try:
            self._socket.bind((host, 0))
        except OSError as error:
            self._socket.close()
            raise _cannot_listen(host, 0, error) from None
        self.number: int = self._socket.getsockname()[1]
        if sys.platform == "linux":
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        else:
            self.release()

    def release(self) -> None:
        """Give the port up."""
        self._socket.close()


def check_port(port: object) -> int:
    """Return `port` if it is one."""
    if not isinstance(port, int) or not 0 < port < 65536:
        raise InvalidParameterError(f"A port is a whole number from 1 to 65535, not {port!r}.")
    return port


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise a `NatsError` that says what to do."""
    try:
        return socket.create_server((host, port), family=_family_of(host))
    except OSError as error:
        raise _cannot_listen(host, port, error) from None


def local_url(host: str, port: int, scheme: str = "nats") -> str:
    """The URL by which this machine reaches a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _cannot_listen(host: str, port: int, error: OSError) -> NatsError:
    if error.errno == errno.EADDRINUSE:
        cause = "port_in_use"
        message = (
            f"Port {port} on {host} is in use. If that is a NATS server that you started earlier, connect "
            "to it or stop it. Otherwise choose another port."
        )
    else:
        cause = "address"
        message = (
            f"Cannot listen on {host}, port {port}: {error.strerror}. Choose an address of this machine, "
            "and a port above 1023."
        )
    return NatsError(ErrorCode.SERVER_ERROR, message, details={"cause": cause, "host": host, "port": port})
