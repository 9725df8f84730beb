"""A private certificate authority, and certificates signed by it."""

import json
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=True,
    key_cert_sign=True,
    crl_sign=True,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Certificates:
    """PEM files in `directory`: `ca`, `server_cert`, `server_key`, `client_cert` and `client_key`.

    The server's certificate is for localhost and 127.0.0.1. Another instance is an unrelated authority.
    """

    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = "natsgame test CA"
        # Python 3.13 refuses an authority without key usage, and a certificate without key identifiers.
        authority = (
            self._draft(self._name, self._key, expired=False)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(SIGNS_CERTIFICATES, critical=True)
        )
        self.ca = self._sign(authority, "ca")
        self.server_cert, self.server_key = self.issue("server")
        self.client_cert, self.client_key = self.issue("client")

    def issue(self, name, *, hosts=("localhost", "127.0.0.1"), expired=False):
        """Return the paths of a new certificate and its key, good for a server or a client."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        draft = (
            self._draft(name, key, expired=expired)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
        )
        key_file = self._directory / f"{name}-key.pem"
        key_file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        return self._sign(draft, name), key_file

    def server_config(self, *, verify=False, handshake_first=False, issued=None):
        """A `tls` block for `LocalServer(config=...)`, or for a `websocket` or `cluster` block in it.

        `verify` asks clients for a certificate. `issued` is a pair from `issue`, to present instead.
        """
        cert, key = issued or (self.server_cert, self.server_key)
        options = {"cert_file": str(cert), "key_file": str(key), "ca_file": str(self.ca), "timeout": 10}
        if verify:
            options["verify"] = True
        if handshake_first:
            options["handshake_first"] = True
        return f"tls: {json.dumps(options, ensure_ascii=False, indent=2)}\n"

    def _draft(self, name, key, *, expired):
        now = datetime.now(UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, self._name)]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=2))
            .not_valid_after(now + timedelta(days=-1 if expired else 2))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(issuer, critical=False)
        )

    def _sign(self, draft, name):
        path = self._directory / f"{name}.pem"
        path.write_bytes(draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return path
