"""A private certificate authority, for a server that has no certificate of its own."""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from natsgame import ErrorCode, NatsError
from natsgame.lobby import files

# Shipped games trust the authority, and cannot be given another.
_LIFETIME = timedelta(days=25 * 365)
_USES = (
    "digital_signature",
    "content_commitment",
    "key_encipherment",
    "data_encipherment",
    "key_agreement",
    "key_cert_sign",
    "crl_sign",
    "encipher_only",
    "decipher_only",
)


def issue(authority_file: Path, server_file: Path, names: Iterable[str]) -> str:
    """Write a new key and certificate for the server, and return the authority's certificate.

    The authority is made once. Each file holds a key and its certificate, so neither is ever alone.
    """
    if not authority_file.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        request = _begin("natsgame private authority", key, is_authority=True)
        _write(
            authority_file,
            key,
            request.issuer_name(_name("natsgame private authority")).sign(key, hashes.SHA256()),
        )
    authority_key, authority = _read(authority_file)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _begin("natsgame server", key, is_authority=False)
        .issuer_name(authority.subject)
        .add_extension(
            x509.SubjectAlternativeName(map(_alternative_name, dict.fromkeys(names))), critical=False
        )
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()), critical=False
        )
        # The servers of a cluster are also each other's clients.
        .add_extension(
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
            critical=False,
        )
        .sign(authority_key, hashes.SHA256())
    )
    _write(server_file, key, certificate)
    return authority.public_bytes(serialization.Encoding.PEM).decode()


def _begin(name: str, key: ec.EllipticCurvePrivateKey, *, is_authority: bool) -> x509.CertificateBuilder:
    # From 3.13, Python insists on the key usage and the key identifiers.
    use = "key_cert_sign" if is_authority else "digital_signature"
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=365))  # A player's clock may be wrong.
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(**{each: each == use for each in _USES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _write(path: Path, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    files.write_private(path, certificate.public_bytes(pem) + secret)


def _read(path: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    content = files.read_file(path)
    try:
        key = serialization.load_pem_private_key(content, password=None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key, x509.load_pem_x509_certificate(content)
    except (ValueError, TypeError):
        pass
    raise NatsError(
        ErrorCode.SERIALIZATION_ERROR,
        f"{path} is damaged. Restore it: with a new one, games that you have shipped cannot connect.",
    )
