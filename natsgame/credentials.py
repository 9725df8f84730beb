"""How to log in, and whom to trust. Files are only named here: they are read for each attempt to connect."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from natsgame import fields
from natsgame.errors import InvalidParameterError
from natsgame.fields import Field, Record

_Text: TypeAlias = Field[str | None, str | None]
_File: TypeAlias = Field[str | os.PathLike[str] | None, Path | None]

WAYS_TO_LOG_IN = (("user", "password"), ("token",), ("jwt", "nkey_seed", "nkey_file"), ("creds_file",))


def _text(value: object, what: str) -> str | None:
    return fields.text(value, what) or None


def _pasted(value: object, what: str) -> str | None:
    return fields.text(value, what).strip() or None


def _hidden(value: object) -> str:
    return "<hidden>"


def _key_file(value: object, what: str) -> Path | None:
    # An error about a missing file would show the seed. Seeds are 58 characters of base 32.
    if (
        isinstance(value, str)
        and len(value) == 58
        and value[0] == "S"
        and value.isalnum()
        and value.isupper()
    ):
        raise InvalidParameterError(f"{what} must be the path of a file. Give the seed itself as nkey_seed.")
    return fields.file(value, what)


@dataclass(frozen=True, kw_only=True, repr=False)
class Credentials(Record):
    """One way to log in. Mixing ways raises `InvalidParameterError`, and empty text is the same as unset.

    The ways are `user` with `password`; `token`; an NKey, as `nkey_seed` or `nkey_file`, with its `jwt`
    if the server uses them; and `creds_file`, which holds both. Secrets appear in no `repr` or error.
    """

    user: _Text = Field(_text)
    password: _Text = Field(_text, show=_hidden)
    token: _Text = Field(_text, show=_hidden)
    jwt: _Text = Field(_pasted, show=_hidden)
    nkey_seed: _Text = Field(_pasted, show=_hidden)
    nkey_file: _File = Field(_key_file)
    creds_file: _File = Field(_key_file)

    def __post_init__(self) -> None:
        given = [names[0] for way in WAYS_TO_LOG_IN if (names := [n for n in way if getattr(self, n)])]
        if len(given) > 1:
            raise InvalidParameterError(f"{' and '.join(given)} are different ways to log in. Give only one.")
        if self.nkey_seed and self.nkey_file:
            raise InvalidParameterError("Give nkey_seed or nkey_file, not both.")
        if self.password and not self.user:
            raise InvalidParameterError("A password needs a user. A secret that stands alone is a token.")


def _certificate(value: object, what: str) -> str | None:
    pem = _pasted(value, what)
    if pem and ("-----BEGIN CERTIFICATE-----" not in pem or "PRIVATE KEY-----" in pem):
        raise InvalidParameterError(
            f"{what} must be the text of a certificate, from -----BEGIN CERTIFICATE----- on, and hold no "
            "private key. For a path, use ca_file."
        )
    # Indented under its key in a file, it would not be PEM.
    return pem and "".join(f"{line.strip()}\n" for line in pem.splitlines())


@dataclass(frozen=True, kw_only=True, repr=False)
class TlsSettings(Record):
    """How to use TLS. The server's certificate is always verified.

    `ca_file` is the authority to trust in place of the system's, and `ca_pem` the same as text, so that a
    shipped game needs only its settings file. `cert_file` and `key_file` identify this client; the key may
    also be inside `cert_file`. `handshake_first` is for a server that starts TLS before it says anything.
    `server_name` is the name in its certificate, if that is not the host in the address.
    """

    ca_file: _File = Field(fields.file)
    cert_file: _File = Field(fields.file)
    key_file: _File = Field(fields.file)
    ca_pem: _Text = Field(_certificate, show=lambda pem: "<certificate>")
    handshake_first: Field[bool, bool] = Field(fields.flag, False)
    server_name: _Text = Field(_pasted)

    def __post_init__(self) -> None:
        if self.ca_file and self.ca_pem:
            raise InvalidParameterError("Give ca_file or ca_pem, not both.")
        if self.key_file and not self.cert_file:
            raise InvalidParameterError("key_file needs the cert_file that it belongs to.")
