from urllib.parse import quote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from natsgame.addresses import login_in, parse_servers, public_url
from natsgame.credentials import Credentials
from natsgame.errors import InvalidParameterError


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("localhost", "nats://localhost:4222"),
        (" 127.0.0.1:5000 ", "nats://127.0.0.1:5000"),
        ("NATS://Example.COM/", "nats://example.com:4222"),
        ("tls://example.com", "tls://example.com:4222"),
        ("[::1]:5000", "nats://[::1]:5000"),
        ("wss://example.com/Play?v=2", "wss://example.com/Play?v=2"),
        ("ws://example.com:8080", "ws://example.com:8080"),
        ("ada:pw@my_host", "nats://ada:pw@my_host:4222"),
    ],
)
def test_addresses_are_completed(typed, url):
    assert parse_servers(typed) == parse_servers([url]) == (url,)


def test_several_addresses_keep_their_order_without_repeats():
    assert parse_servers("b, a,b,") == parse_servers(["b", "a"]) == ("nats://b:4222", "nats://a:4222")


@pytest.mark.parametrize(
    "typed",
    [
        *["", [], [4222], "nats://", "a b", "a:0", "a:70000", "::1", "[::1", "nats://a/path", "nats:/a"],
        *["http://ada:hunter2@a", "nats://ada:hunter2@a:port", "nats://ada:hunter2", "nats://:hunter2@a"],
        *[
            "nats://ada:hunter2,x@a",
            "nats://hunter2,x@a",
            "nats://ada:hunter2,x,y@a",
            "nats://a:hunter2\ud800@a",
        ],
    ],
)
def test_bad_addresses_are_refused_without_showing_secrets(typed):
    with pytest.raises(InvalidParameterError, match="server") as raised:
        parse_servers(typed)
    assert "hunter2" not in raised.value.message


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.text("ab:@/?#[] $é\\", min_size=1), st.booleans())
def test_any_password_survives_and_stays_private(password, escaped):
    (url,) = parse_servers(f"nats://ada:{quote(password, safe='') if escaped else password}@host")
    assert login_in(url) == Credentials(user="ada", password=password)
    assert urlsplit(url).hostname == "host"
    assert public_url(url) == "nats://host:4222"
    assert parse_servers(url) == (url,)


def test_a_login_without_a_colon_is_a_token():
    assert login_in("nats://t0ken@host:4222") == Credentials(token="t0ken")
    assert login_in("nats://host:4222") is None


def test_a_query_is_not_shown():
    assert public_url("wss://host/play?ticket=hunter2") == "wss://host/play"
