"""The JSON Web Tokens of NATS auth callout (ADR-26)."""

import base64
import time
from typing import Any

import msgspec
import nkeys
from msgspec import Struct
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey

_HEADER = {"typ": "JWT", "alg": "ed25519-nkey"}


class _Server(Struct):
    id: str


class _Client(Struct):
    host: str = ""
    nonce: str = ""


class _Offered(Struct):
    nkey: str = ""
    sig: str = ""
    user: str = ""
    password: str = msgspec.field(default="", name="pass")

    def __repr__(self) -> str:
        return "<credentials>"


class LoginRequest(Struct):
    """What the server asks about a client."""

    server_id: _Server
    user_nkey: str
    client_info: _Client
    connect_opts: _Offered

    def has_valid_signature(self) -> bool:
        """Whether the client signed the server's challenge with the NKey that it names."""
        try:
            key = base64.b32decode(self.connect_opts.nkey)[1:-2]  # Between a prefix and a checksum.
            VerifyKey(key).verify(self.client_info.nonce.encode(), _from_base64(self.connect_opts.sig))
        except (CryptoError, ValueError):
            return False
        return bool(self.client_info.nonce)


class _Claims(Struct):
    nats: LoginRequest


def read_request(token: bytes) -> LoginRequest:
    """The server's request. Nobody else can publish on its subject, so its signature needs no check."""
    return msgspec.json.decode(_from_base64(token.decode().split(".")[1]), type=_Claims).nats


class Signer:
    """Answers logins with the key that the server's configuration names as issuer."""

    def __init__(self, seed: str, account: str) -> None:
        self._key = nkeys.from_seed(seed.encode())
        self._account = account

    def admit(
        self, request: LoginRequest, name: str, publish: list[str], subscribe: list[str], seconds: int = 0
    ) -> str:
        """Let a client in with these rights, and for ever unless `seconds` is given."""
        rights = {"type": "user", "version": 2, "pub": _only(publish), "sub": _only(subscribe)}
        no_limits = {"subs": -1, "data": -1, "payload": -1}  # The account's limits apply.
        expiry = {"exp": int(time.time()) + seconds} if seconds else {}
        user = self._sign(request, self._account, name=name, nats=rights | no_limits, **expiry)
        return self._answer(request, jwt=user)

    def refuse(self, request: LoginRequest, reason: str) -> str:
        """Close a client's connection. It cannot tell this from a service that is down, and tries again."""
        return self._answer(request, error=reason)

    def _answer(self, request: LoginRequest, **outcome: str) -> str:
        nats = {"type": "authorization_response", "version": 2, **outcome}
        return self._sign(request, request.server_id.id, nats=nats)

    def _sign(self, request: LoginRequest, audience: str, **claims: Any) -> str:
        claims |= {"iss": self._key.public_key.decode(), "sub": request.user_nkey, "aud": audience}
        signed = b".".join(_to_base64(msgspec.json.encode(part)) for part in (_HEADER, claims))
        return b".".join([signed, _to_base64(self._key.sign(signed))]).decode()


def _only(allowed: list[str]) -> dict[str, list[str]]:
    # To the server, an empty list allows everything.
    return {"allow": allowed} if allowed else {"deny": [">"]}


def _to_base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def _from_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")
