"""The addresses of servers, which may hold a login."""

import re
from collections.abc import Iterable
from itertools import pairwise
from urllib.parse import quote, unquote, urlsplit

from natsgame import fields
from natsgame.core.subjects import quoted
from natsgame.credentials import Credentials
from natsgame.errors import InvalidParameterError

DEFAULT_PORT = 4222
SCHEMES = ("nats", "tls", "ws", "wss")

# The login runs to the last @, whatever it holds, so that no part of a password is taken for a host.
_ADDRESS = re.compile(r"(?:(?P<scheme>[a-zA-Z+]+)://)?(?:(?P<login>.*)@)?(?P<place>.*)", re.DOTALL)
_HOST = re.compile(r"[\w-]+(\.[\w-]+)*\.?|[0-9a-f:.]+(%\w+)?")


def parse_servers(value: str | Iterable[str]) -> tuple[str, ...]:
    """Full URLs from one address, a list of them, or text with commas between them.

    The scheme is `nats` unless it is `tls`, `ws` or `wss`, and the port of the first two is 4222 unless
    given. `user:password@` or `token@` may stand before the host.
    """
    urls = []
    for item in fields.items(value, "servers"):
        addresses = [part.strip() for part in fields.text(item, "A server's address").split(",")]
        for before, after in pairwise(addresses):
            if "@" not in before and "@" in after and "://" not in after:
                raise InvalidParameterError("servers has a login with a comma in it. Write that as %2C.")
        urls += [_full_url(address) for address in addresses if address]
    if not urls:
        raise InvalidParameterError('servers needs at least one address, such as "nats://127.0.0.1:4222".')
    return fields.FrozenList(dict.fromkeys(urls))


def public_url(url: str) -> str:
    """`url` as it may be shown: without its login or its query."""
    scheme, _, place = _split(url)
    return (f"{scheme}://" if scheme else "") + place.partition("?")[0]


def login_in(url: str) -> Credentials | None:
    """The login inside `url`, if it has one, with its %XX escapes undone."""
    _, login, _ = _split(url)
    user, colon, password = login.partition(":")
    if colon:
        return Credentials(user=unquote(user), password=unquote(password))
    return Credentials(token=unquote(login)) if login else None


def have_logins(servers: str | Iterable[str]) -> bool:
    """Whether every address holds a login. Bad addresses do not, and are refused elsewhere."""
    try:
        return all(map(login_in, parse_servers(servers)))
    except InvalidParameterError:
        return False


def _split(url: str) -> tuple[str, str, str]:
    found = _ADDRESS.fullmatch(url)
    assert found  # Every part is optional.
    return found["scheme"] or "", found["login"] or "", found["place"]


def _full_url(address: str) -> str:
    scheme, login, place = _split(address)
    scheme = scheme.lower() or "nats"
    if scheme not in SCHEMES:
        raise InvalidParameterError(
            f"servers has {quoted(public_url(address))}, but an address starts with nats://, tls://, ws:// "
            "or wss://."
        )
    is_websocket = scheme.startswith("ws")
    try:
        parts = urlsplit(f"//{place}")
        host, port = parts.hostname or "", parts.port
        rest = place.removeprefix(parts.netloc)
        is_valid = _HOST.fullmatch(host) and port != 0 and (is_websocket or rest in ("", "/"))
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", place):
        # With its @host forgotten, `user:password` looks like a host with a bad port.
        shown = re.sub(r":(?!//|[0-9]+$).+", ":...", public_url(address))
        raise InvalidParameterError(
            f"servers has {quoted(shown)}, which is not a host with a port from 1 to 65535. Write it like "
            '"nats://example.com:4222" or "nats://[::1]:4222".'
        )
    with fields.located("servers"):
        login_in(address)
    login = quote(login, safe="%:!$&'()*+;=") + "@" if login else ""
    host = f"[{host}]" if ":" in host else host
    if is_websocket:
        return f"{scheme}://{login}{host}{f':{port}' if port else ''}{rest}"
    return f"{scheme}://{login}{host}:{port or DEFAULT_PORT}"
