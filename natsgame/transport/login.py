"""Turns credentials and TLS settings into nats-py's options. It reads files, so it runs off the loop."""

import base64
import binascii
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nkeys

from natsgame.credentials import Credentials, TlsSettings
from natsgame.errors import ErrorCode, NatsError
from natsgame.settings import Login

_JWT = re.compile(r"^\s*(eyJ[\w-]+\.[\w-]+\.[\w-]+)\s*$", re.MULTILINE)
_SEED = re.compile(r"^\s*(SU[A-Z2-7]{56})\s*$", re.MULTILINE)


def login_options(login: Login | None, tls: TlsSettings | None) -> dict[str, Any]:
    """The options for one attempt. Files are read anew each time, as they may have been renewed."""
    options: dict[str, Any] = {}
    if tls is not None:
        options.update(tls=_tls_context(tls), tls_handshake_first=tls.handshake_first)
    if login is not None:
        options.update(_credential_options(_ask(login) if callable(login) else login))
    return options


def _ask(function: Callable[[], Credentials]) -> Credentials:
    try:
        credentials: object = function()
    except Exception as error:
        # The exception's text may quote a secret, so only its type is repeated.
        problem = f"The credentials function raised {type(error).__name__}."
        raise NatsError(ErrorCode.AUTHENTICATION_FAILED, problem, details={"cause": "login"}) from error
    if not isinstance(credentials, Credentials):
        raise _unusable(f"The credentials function returned {type(credentials).__name__}, not Credentials.")
    return credentials


def _credential_options(credentials: Credentials) -> dict[str, Any]:
    options: dict[str, Any] = {"token": credentials.token}
    if credentials.user is not None:
        options.update(user=credentials.user, password=credentials.password or "")
    jwt, seed = credentials.jwt, credentials.nkey_seed
    if credentials.creds_file is not None:
        jwt = _find(_JWT, "user JWT", credentials.creds_file)
    if (seed_file := credentials.creds_file or credentials.nkey_file) is not None:
        seed = _find(_SEED, "user NKey seed", seed_file)
    if seed is not None and not _is_seed(seed):
        raise _unusable(
            f"{seed_file or 'nkey_seed'} does not hold a user's NKey seed, which is 58 characters that start "
            "with SU and end in a checksum. Copy it again."
        )
    if jwt is not None:
        options.update(user_jwt_cb=jwt.strip().encode, signature_cb=lambda nonce: _sign(nonce, seed))
    elif seed is not None:
        options.update(nkeys_seed_str=seed)
    return options


def _is_seed(text: str) -> bool:
    if not _SEED.fullmatch(text):
        return False
    raw = base64.b32decode(text + "======")
    return binascii.crc_hqx(raw[:-2], 0) == int.from_bytes(raw[-2:], "little")


def _sign(nonce: str, seed: str | None) -> bytes:
    if seed is None:  # A bearer JWT needs no signature.
        return b""
    return base64.b64encode(nkeys.from_seed(seed.strip().encode()).sign(nonce.encode()))


def _find(pattern: re.Pattern[str], what: str, file: str | Path) -> str:
    try:
        found = pattern.search(Path(file).read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise _unusable(f"Cannot read {file}: {error.strerror}.") from None
    if found is None:
        raise _unusable(f"{file} holds no {what}.")
    return found[1]


def _tls_context(tls: TlsSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca_file, cadata=tls.ca_pem)
    except (OSError, TypeError, ValueError) as error:  # The last two are for text that is not ASCII.
        why = getattr(error, "strerror", None) or error
        raise _unusable(f"Cannot load the CA certificate from {tls.ca_file or 'ca_pem'}: {why}.") from None
    if tls.cert_file is not None:
        try:
            # The empty password stops OpenSSL from asking for one on the terminal.
            context.load_cert_chain(tls.cert_file, tls.key_file, password="")
        except OSError as error:
            files = f"{tls.cert_file} with the key {tls.key_file or tls.cert_file}"
            raise _unusable(f"Cannot load the client certificate {files}: {error.strerror}.") from None
    return context


def _unusable(message: str) -> NatsError:
    return NatsError(ErrorCode.INVALID_PARAMETER, message, details={"cause": "file"})
