"""The configuration of a public nats-server, and the settings that a shipped game needs to reach it."""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec
import nkeys

from natsgame import InvalidParameterError
from natsgame.lobby import files, subjects
from natsgame.lobby.hosting import logins
from natsgame.lobby.service.door import ACCOUNT
from natsgame.lobby.service.patrol import KICK
from natsgame.lobby.settings import MAX_PAYLOAD

# A generated certificate has this name whatever the address, so that the server can move.
_GENERATED_NAME = "natsgame-server"
_SUBSCRIPTIONS_PER_CLIENT = 2000

_TEMPLATE = """\
# Written by `natsgame server --public`, and again each time that it starts. Add to it with --include.

tls {{
  cert_file: {cert_file}
  key_file: {key_file}
  timeout: 5
}}

accounts {{
  # Players and lobby services. Players get their rights from the service as they log in.
  {account} {{
    jetstream: enabled
    users: [{{nkey: {service}}}]
    limits {{max_payload: {max_payload}, max_subscriptions: {max_subscriptions}}}
    exports: [
      {{stream: "{backend_prefix}.>", accounts: [BACKEND]}}
      {{stream: "{results}", accounts: [BACKEND]}}
      {{service: "{inboxes}", accounts: [BACKEND]}}
    ]
    imports: [{{service: {{account: SYS, subject: "{kick}"}}}}]
  }}
  # The game's own services. They hear players only through the lobby service, which vets each message.
  BACKEND {{
    jetstream: enabled
    users: [{{nkey: {backend}}}]
    imports: [
      {{stream: {{account: {account}, subject: "{backend_prefix}.>"}}, to: ">"}}
      {{stream: {{account: {account}, subject: "{results}"}}}}
      {{service: {{account: {account}, subject: "{inboxes}"}}}}
    ]
  }}
  SYS {{
    exports: [{{service: "{kick}", accounts: [{account}]}}]
  }}
}}
system_account: SYS

authorization {{
  # A client that waits longer than two seconds for its answer gives up in confusion.
  timeout: 1
  auth_callout {{
    issuer: {issuer}
    account: {account}
    auth_users: [{service}, {backend}]
  }}
}}
"""


@dataclass(frozen=True)
class OwnCertificate:
    """The operator's certificate chain and key, and its authority if systems do not trust it already."""

    cert_file: Path
    key_file: Path
    ca_file: Path | None = None


def write_configuration(
    folder: Path,
    *,
    name: str,
    local_url: str,
    port: int,
    certificate: OwnCertificate | None = None,
    extra: str = "",
) -> tuple[Path, str]:
    """Fill `folder`, keeping any keys in it. Returns the server's file, and the players' settings as TOML."""
    description_file = folder / logins.DESCRIPTION_FILE
    if description_file.exists():
        files.read_record(description_file, logins.Description)  # Refuses a newer version's folder.
    if certificate is None:
        from natsgame.lobby.hosting import certificates  # cryptography is slow to import.

        certificate = OwnCertificate(folder / "server.pem", folder / "server.pem")
        certified_name = _GENERATED_NAME
        names = [certified_name, name, *logins.LOOPBACK_NAMES]
        ca_pem: str | None = certificates.issue(folder / "authority.pem", certificate.cert_file, names)
        files.write_private(folder / "ca.pem", (ca_pem or "").encode())
    else:
        certified_name, ca_pem = name, _read_authority(certificate.ca_file)
    description = logins.Description(files.FILE_VERSION, name, local_url, certified_name, ca_pem)
    text = _TEMPLATE.format(
        cert_file=_quote(certificate.cert_file),
        key_file=_quote(certificate.key_file),
        account=ACCOUNT,
        service=_lasting_key(logins.key_file(folder, "service"), nkeys.PREFIX_BYTE_USER),
        backend=_lasting_key(logins.key_file(folder, "backend"), nkeys.PREFIX_BYTE_USER),
        issuer=_lasting_key(folder / logins.SIGNING_KEY_FILE, nkeys.PREFIX_BYTE_ACCOUNT),
        max_payload=MAX_PAYLOAD,
        max_subscriptions=_SUBSCRIPTIONS_PER_CLIENT,
        backend_prefix=subjects.BACKEND,
        results=subjects.RESULTS_SUBJECT,
        inboxes=f"{subjects.inbox('*')}.>",
        kick=KICK.format(server="*"),
    )
    player_settings = _player_settings(description, port)
    files.write_private(description_file, msgspec.json.encode(description))
    files.write_private(folder / "player-settings.toml", player_settings.encode())
    files.write_private(folder / "server.conf", f"{text}\n{extra}\n".encode())
    return folder / "server.conf", player_settings


def _lasting_key(path: Path, prefix: int) -> str:
    if not path.exists():
        files.write_private(path, f"{files.new_seed(prefix)}\n".encode())
    return files.public_key(files.read_seed(path))


def _read_authority(path: Path | None) -> str | None:
    """Only the certificates: this text is printed, and shipped."""
    if path is None:
        return None
    text = files.read_file(path).decode(errors="replace")
    found = re.findall(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----", text)
    if not found:
        raise InvalidParameterError(f"{path} holds no certificate in PEM format.")
    return "".join(f"{line}\n" for pem in found for line in pem.splitlines())


def _quote(path: Path) -> str:
    """A path as a string of the server's configuration language."""
    escaped = re.sub(r'["\\\x00-\x1f]', lambda found: f"\\x{ord(found[0]):02x}", str(path.absolute()))
    return f'"{escaped}"'


def _player_settings(server: logins.Description, port: int) -> str:
    host = f"[{server.name}]" if ":" in server.name else server.name
    text = f'[nats]\nservers = ["tls://{host}:{port}"]\n'
    if server.ca_pem:
        text += f'\n[nats.tls]\nserver_name = "{server.certified_name}"\nca_pem = """\n{server.ca_pem}"""\n'
    return text
