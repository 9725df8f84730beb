"""The suite's own equipment."""

import socket
import ssl

import pytest

from natsgame.devtools import LocalServer
from tests.devtools.helpers import RawClient, posix_only, save_something, saved_count
from tests.support.certificates import Certificates


@posix_only
def test_a_cluster_hands_a_stream_over_from_a_lame_duck(cluster):
    save_something(cluster.nodes[0].port, num_replicas=3)
    first = cluster.stream_leader("SAVES")
    with RawClient(first.port) as client:
        client.request("$JS.API.INFO")
        client.socket.sendall(b"PING\r\n")
        assert b"PONG\r\n" in iter(client.line, b"")
        first.lame_duck()
        assert any(b'"ldm":true' in line for line in iter(client.line, b""))
    second = cluster.stream_leader("SAVES")
    assert second is not first
    assert saved_count(second.port) == 1


def ping_over_tls(server, authority, client):
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_cert_chain(client.client_cert, client.client_key)
    with socket.create_connection(("127.0.0.1", server.port), 10) as plain:
        assert plain.recv(4096).startswith(b"INFO")
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as secure:
            secure.sendall(b'CONNECT {"verbose":false}\r\nPING\r\n')
            return secure.recv(4)


def test_certificates_pass_strict_mutual_checks_only_under_their_own_authority(certificates, tmp_path):
    with LocalServer(config=certificates.server_config(verify=True)) as server:
        assert ping_over_tls(server, certificates.ca, certificates) == b"PONG"
        with pytest.raises(ssl.SSLCertVerificationError):
            ping_over_tls(server, Certificates(tmp_path).ca, certificates)


def test_the_display_is_a_working_screen(display):
    assert display.xdotool("getdisplaygeometry") == "1920 1200"
