"""One attempt to connect. nats-py dials, upgrades to TLS and logs in; then the socket becomes ours.

This is the only module that knows nats-py, and its private names: `_transport` with its streams,
`_process_connect_init`, and the three background loops. It runs on the I/O thread.
"""

import asyncio
import json
import socket
import ssl
import time
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from nats.aio.client import Client
from nats.aio.transport import WebSocketTransport
from nats.errors import SecureConnWantedError

from natsgame.errors import ErrorCode, NatsError
from natsgame.settings import Settings, login_in, public_url
from natsgame.transport.io_thread import IoThread
from natsgame.transport.link import Link, TcpLink, TlsLink, TlsSession, WebSocketLink
from natsgame.transport.login import login_options

# A server says the same when nothing is there to judge a login, and a function's is seldom a typing mistake.
_SERVICE_IS_DOWN = " The service that checks logins, such as the lobby's, may be down."


@dataclass(frozen=True)
class Address:
    """Where a server is. A discovered one is a bare IP, so it carries the name its certificate must have."""

    url: str
    tls_name: str | None = None


@dataclass
class Greeting:
    """A fresh link, and what the server said on the way to it."""

    link: Link
    url: str
    info: dict[str, Any]
    encrypted: bool
    rtt: float
    unread: bytes


async def shake_hands(io: IoThread, address: Address, settings: Settings) -> Greeting:
    """Connect within `connect_timeout`, or raise a `NatsError` with the real cause and no socket open."""
    client = _Handshaker()
    options = await _prepare_login(address, settings)
    try:
        async with asyncio.timeout(settings.connect_timeout):
            return await client.greet(io, address, settings, options)
    except BaseException as error:
        await client.abandon()
        if not isinstance(error, Exception):
            raise
        url = public_url(address.url)
        cause, problem = _explain(error, client, address.url.startswith("ws"))
        if cause == "refused" and url.startswith(("nats://127.", "nats://localhost")):
            problem += " Start a server with `natsgame server`."  # Advice for the developer, not for players.
        if cause == "login":
            problem += _SERVICE_IS_DOWN if callable(settings.credentials) else " Check the credentials."
        code = ErrorCode.AUTHENTICATION_FAILED if cause == "login" else ErrorCode.NOT_CONNECTED
        details = {"cause": cause, "url": url}
        raise NatsError(code, f"Cannot connect to {url}: {problem}", details=details) from None


async def _prepare_login(address: Address, settings: Settings) -> dict[str, Any]:
    login = settings.credentials or login_in(address.url)
    if not (login or settings.tls):
        return {}
    try:
        async with asyncio.timeout(settings.connect_timeout):
            return await asyncio.to_thread(login_options, login, settings.tls)
    except TimeoutError:
        what = "The credentials function" if callable(login) else "Reading the login and TLS files"
        problem = f"{what} took longer than connect_timeout."
        raise NatsError(ErrorCode.NOT_CONNECTED, problem, details={"cause": "timeout"}) from None


class _Handshaker(Client):
    """nats-py's client, stopped short after the handshake."""

    _transport: Any

    def __init__(self) -> None:
        super().__init__()
        self.heard: bytes | None = None
        """All that the server has sent, or `None` before it accepted the connection."""
        self.session: TlsSession | None = None

    @property
    def ssl_context(self) -> ssl.SSLContext:
        context = super().ssl_context

        def wrap(incoming: ssl.MemoryBIO, outgoing: ssl.MemoryBIO, **options: Any) -> ssl.SSLObject:
            # nats-py does not pass `tls_hostname` on to aiohttp, so the context itself insists on the name.
            name = self.options.get("tls_hostname") or options["server_hostname"]
            cipher = ssl.SSLContext.wrap_bio(context, incoming, outgoing, server_hostname=name)
            self.session = TlsSession(cipher, incoming, outgoing)
            return cipher

        vars(context)["wrap_bio"] = wrap
        return context

    async def greet(
        self, io: IoThread, address: Address, settings: Settings, options: dict[str, Any]
    ) -> Greeting:
        url = urlsplit(address.url)
        await self.connect(
            url._replace(netloc=url.netloc.rpartition("@")[2]).geturl(),  # The login is in `options`.
            name=settings.name,
            no_echo=not settings.echo,
            tls_hostname=(settings.tls and settings.tls.server_name) or address.tls_name,
            error_cb=_give_up,
            connect_timeout=int(settings.connect_timeout) + 1,
            allow_reconnect=False,
            **options,
        )
        # An account's own payload limit follows the first PONG, so wait for a second one.
        asked = time.perf_counter()
        self._transport.write(b"PING\r\n")
        while self.lines().count(b"PONG") < 2:
            if not await self._transport.readline():
                raise ConnectionResetError
        rtt = time.perf_counter() - asked

        unread = b"PING\r\n" * self.lines().count(b"PING") + (self.heard or b"").rpartition(b"PONG\r\n")[2]
        link: Link
        if isinstance(self._transport, WebSocketTransport):
            link = WebSocketLink(io, self._transport._client, self._transport._ws)
        else:
            self._transport._io_reader.feed_eof()
            unread += await self._transport._io_reader.read()
            bare = self._transport._bare_io_writer.transport
            if self.session is None:
                link = TcpLink(io, bare, owner=self._transport)
            else:
                link = TlsLink(io, bare, self.session, owner=self._transport)
        return Greeting(link, public_url(address.url), self.info(), self.session is not None, rtt, unread)

    def lines(self) -> list[bytes]:
        return (self.heard or b"").split(b"\r\n")[:-1]

    def info(self) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for line in self.lines():
            if line.startswith(b"INFO {"):
                merged.update(json.loads(line.removeprefix(b"INFO ")))
        return merged

    async def abandon(self) -> None:
        if isinstance(self._transport, WebSocketTransport):
            await self._transport._client.close()
        elif self._transport:
            self._transport._io_writer.transport.abort()

    async def _process_connect_init(self) -> None:
        # nats-py drops what follows a line in the same WebSocket frame, and blurs the cause of a failure.
        self.heard = b""
        transport, unwritten = self._transport, bytearray()
        read_line, write, connect_tls = transport.readline, transport.write, transport.connect_tls

        async def converse() -> bytes:
            # CONNECT and PING leave as one. A second write to a server that has hung up would fail, and
            # take with it the server's reason.
            if unwritten:
                write(bytes(unwritten))
                unwritten.clear()
                await transport.drain()
            line: bytes = await read_line()
            self.heard = (self.heard or b"") + line
            return line

        async def upgrade(*args: object) -> None:
            await connect_tls(*args)
            # Unless the new protocol is told so, asyncio logs a warning whenever the server hangs up.
            transport._io_writer.transport.get_protocol()._over_ssl = True

        transport.readline, transport.write, transport.connect_tls = converse, unwritten.extend, upgrade
        await super()._process_connect_init()

    async def _idle(self) -> None:
        pass

    _read_loop = _ping_interval = _flusher = _idle


async def _give_up(error: Exception) -> None:
    raise error  # Left to itself, nats-py would dial again, and then raise an error that hides this one.


def _explain(error: BaseException, client: _Handshaker, is_websocket: bool) -> tuple[str, str]:
    """The kind of a failure, and a sentence on what to do about it."""
    error = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)  # aiohttp's wraps
    heard = client.heard
    refusals = [line[5:].decode(errors="replace") for line in client.lines() if line.startswith(b"-ERR ")]
    if refusals and "auth" in refusals[0].lower() and "timeout" not in refusals[0].lower():
        return "login", f"the server refused the login ({refusals[0]})."
    if refusals:
        return "other", f"the server said {refusals[0]}."
    if heard and not heard.startswith(b"INFO {"):
        return "not_nats", f"that is not a NATS server; it said {heard[:40]!r}. Check the port."
    if status := getattr(error, "status", None):  # aiohttp's, for an answer that is no WebSocket upgrade.
        return "not_nats", (
            f"that is not a NATS WebSocket port (HTTP {status}). Check the port, and try nats:// or wss://."
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return "tls", (
            f"its TLS certificate was not accepted ({error.verify_message}). "
            "Check the host name, and ca_file under [nats.tls]."
        )
    if isinstance(error, SecureConnWantedError):
        return "tls", "the settings ask for TLS (tls://, or [nats.tls]), but the server does not offer it."
    if heard and b'"tls_verify":true' in heard and not isinstance(error, TimeoutError):
        return "tls", "TLS failed. The server wants a client certificate that it trusts: see cert_file."
    if isinstance(error, ssl.SSLError) and is_websocket:
        return "tls", (
            f"TLS failed ({error.reason}). For a WebSocket port without TLS, use ws:// and no [nats.tls]. "
            "For a port that is not WebSocket, use tls://."
        )
    if isinstance(error, ssl.SSLError):
        return "tls", f"TLS failed ({error.reason}). Check [nats.tls], and handshake_first there."
    if isinstance(error, socket.gaierror):
        return "dns", "the host name is unknown. Check its spelling, and the network."
    if isinstance(error, ImportError):
        return "file", "WebSocket needs aiohttp. Install natsgame with its [websocket] extra."
    if isinstance(error, TimeoutError) and heard == b"":
        return "timeout", (
            "it accepted the connection but sent no NATS greeting in time. It is frozen, or not a NATS "
            "server, or it wants ws://, or handshake_first under [nats.tls]."
        )
    if isinstance(error, TimeoutError):
        return "timeout", "no answer in time. Check the address, the network and any firewall."
    # For a name with several addresses, asyncio joins their errors into the text of one.
    if isinstance(error, ConnectionRefusedError) or "Connect call failed" in str(error):
        return "refused", "nothing is listening there."
    if heard is not None:
        return "other", "it closed the connection during the handshake."
    return "other", f"{type(error).__name__}: {getattr(error, 'message', None) or error}"
