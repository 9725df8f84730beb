"""Keys and JWTs for a server that trusts an operator, as nsc would make them."""

import base64
import json
import os
import time

import nkeys


class Key:
    def __init__(self, prefix=nkeys.PREFIX_BYTE_USER):
        self.seed = nkeys.encode_seed(os.urandom(32), prefix).decode()
        self._pair = nkeys.from_seed(self.seed.encode())
        self.public = self._pair.public_key.decode()

    def issue(self, subject, kind, *, expires=0, **claims):
        """A JWT about the key `subject`."""
        body = {
            "iss": self.public,
            "sub": subject.public,
            "name": kind,
            "iat": int(time.time()),
            "exp": expires,
        }
        body["nats"] = {"type": kind, "version": 2, **claims}
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body]
        signed = ".".join(_base64(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_base64(self._pair.sign(signed.encode()))}"


class Operator:
    """An operator with one account. `config` is for a server without JetStream."""

    def __init__(self):
        key, self._account = Key(nkeys.PREFIX_BYTE_OPERATOR), Key(nkeys.PREFIX_BYTE_ACCOUNT)
        limits = dict.fromkeys(["subs", "data", "payload", "conn"], -1)
        account = key.issue(self._account, "account", limits=limits)
        self.config = (
            f'operator: "{key.issue(key, "operator")}"\nresolver: MEMORY\n'
            f'resolver_preload {{ {self._account.public}: "{account}" }}\n'
        )

    def user(self, **claims):
        """The JWT and the seed of a new user."""
        key = Key()
        return self._account.issue(key, "user", subs=-1, data=-1, payload=-1, **claims), key.seed


def creds_text(jwt, seed):
    return (
        f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
    )


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
