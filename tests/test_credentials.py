from pathlib import Path

import pytest

from natsgame.credentials import Credentials, TlsSettings
from natsgame.errors import InvalidParameterError

SECRET = "hunter2"
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    "login", [{"user": "ada", "password": SECRET}, {"token": SECRET}, {"jwt": SECRET, "nkey_seed": SECRET}]
)
def test_secrets_are_kept_but_not_shown(login):
    credentials = Credentials(**login)
    assert {name: getattr(credentials, name) for name in login} == login
    assert SECRET not in f"{credentials} {credentials!r}"


@pytest.mark.parametrize(
    ("login", "named"),
    [
        ({"user": "ada", "token": SECRET}, "user and token"),
        ({"creds_file": "a.creds", "jwt": SECRET}, "jwt and creds_file"),
        ({"nkey_seed": SECRET, "nkey_file": "a.nk"}, "not both"),
        ({"password": SECRET}, "needs a user"),
        ({"token": SECRET.encode()}, "token must be text"),
        ({"token": SECRET + "\ud800"}, "UTF-8"),
        ({"creds_file": f"-----BEGIN NATS USER JWT-----\n{SECRET}"}, "path of a file"),
        ({"nkey_file": f"SU{SECRET.upper()}".ljust(58, "A")}, "nkey_seed"),
    ],
)
def test_contradictions_are_refused_without_showing_secrets(login, named):
    with pytest.raises(InvalidParameterError, match=named) as raised:
        Credentials(**login)
    assert SECRET not in repr(raised.value).lower()


def test_empty_text_is_unset():
    assert Credentials(user="", password="", token="t", creds_file="") == Credentials(token="t")


def test_a_pasted_seed_loses_its_line_break_but_a_password_keeps_its_spaces():
    assert Credentials(nkey_seed="SUA\r\n").nkey_seed == "SUA"
    assert Credentials(user="ada", password=" p ").password == " p "


def test_files_are_paths():
    assert Credentials(creds_file="~/a.creds").creds_file == Path.home() / "a.creds"


def test_an_indented_certificate_is_tidied():
    assert TlsSettings(ca_pem="\n    " + PEM.replace("\n", "\r\n    ")).ca_pem == PEM


@pytest.mark.parametrize(
    ("tls", "named"),
    [
        ({"ca_pem": "ca.pem"}, "ca_file"),
        ({"ca_pem": PEM + "-----BEGIN PRIVATE KEY-----"}, "private key"),
        ({"ca_pem": PEM, "ca_file": "ca.pem"}, "not both"),
        ({"key_file": "key.pem"}, "cert_file"),
        ({"handshake_first": "false"}, "true or false"),
    ],
)
def test_bad_tls_settings_are_refused(tls, named):
    with pytest.raises(InvalidParameterError, match=named):
        TlsSettings(**tls)
