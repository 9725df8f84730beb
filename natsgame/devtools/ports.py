"""Addresses and ports of the servers that we start."""

import socket
import sys

from natsgame.errors import ErrorCode, InvalidParameterError, NatsError


class ReservedPort:
    """A free port of `host`, for a server that may stop and start on it.

    On Linux it is held until `release()`: nobody who asks for any free port is given it, connections to
    it are refused, and yet a server that names it can listen there.
    """

    def __init__(self, host: str = "127.0.0.1") -> None:
        self._socket = socket.socket(family_of(host))
        try:
            self._socket.bind((host, 0))
        except OSError as error:
            self._socket.close()
            raise cannot_listen(host, 0, str(error)) from None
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


def family_of(host: str) -> socket.AddressFamily:
    """The kind of socket that can listen on `host`."""
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def local_url(host: str, port: int, scheme: str = "nats") -> str:
    """The URL by which this machine reaches a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def cannot_listen(host: str, port: int, reason: str) -> NatsError:
    """The error for a failure to listen, given the system's own words for it."""
    if "already in use" in reason or "Only one usage" in reason:
        cause = "port_in_use"
        message = (
            f"Port {port} on {host} is in use. If that is a NATS server that you started earlier, connect "
            "to it or stop it. Otherwise choose another port."
        )
    else:
        cause = "address"
        message = (
            f"Cannot listen on {host}, port {port}: {reason}. Choose an address of this machine, and a port "
            "above 1023."
        )
    return NatsError(ErrorCode.SERVER_ERROR, message, details={"cause": cause, "host": host, "port": port})
