"""The commands against a --public server, with the settings that it printed for players."""

import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from natsgame import Settings, Subsystem
from natsgame.lobby import LobbyService, load_settings
from tests.cli.command import finish, start
from tests.lobby.public import public_server

SCORES = '[[nats.streams]]\nname = "SCORES"\nsubjects = "scores.>"\n'


@pytest.fixture
def settings(tmp_path):
    with public_server(tmp_path / "server"):
        printed = (tmp_path / "server" / "public" / "player-settings.toml").read_text("utf-8")
        (tmp_path / "settings.toml").write_text(printed + SCORES, "utf-8")
        yield Settings.load(tmp_path / "settings.toml")


@pytest.fixture
def start_service(settings, pump):
    with pump.add(Subsystem(load_settings("service", settings))) as nats:
        yield lambda **options: nats.wait(LobbyService(nats, **options).start())


@pytest.fixture
def natsgame(tmp_path, pump):
    def run(*words):
        process = start(tmp_path, *words)
        pump(lambda: process.poll() is not None, 60)
        return finish(process)

    return run


def test_on_its_machine_they_use_the_backends_login(settings, start_service, natsgame, tmp_path):
    start_service()
    status, output = natsgame("apply")
    assert (status, "backend's login is used" in output) == (0, True), output
    status, output = natsgame("doctor")
    assert (status, "backend's login is used" in output) == (0, True), output
    assert 'Stream "SCORES" agrees' in output
    assert "ok    Lobby" in output

    with Subsystem(load_settings("backend", settings)) as backend:
        backend.wait(backend.connect())
        backend.publish_every(0.01, "news", "hello")
        status, output = natsgame("tail", "news", "--count", "1")
    assert (status, "backend's login is used" in output, "news  hello" in output) == (0, True, True)


def test_elsewhere_doctor_is_a_guest_who_leaves_no_key(start_service, natsgame, tmp_path, monkeypatch):
    start_service()
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "elsewhere"))
    status, output = natsgame("doctor")
    assert (status, "guest's login" in output, "ok    Lobby" in output) == (0, True, True), output
    assert not (tmp_path / "elsewhere").exists()
    status, output = natsgame("apply")
    assert (status, "NATSGAME_LOGINS" in output) == (1, True)


@pytest.mark.slow
def test_doctor_misses_the_service_from_both_places(settings, natsgame, tmp_path, monkeypatch):
    status, output = natsgame("doctor")
    assert (status, "FAIL  Lobby        No lobby service" in output) == (1, True), output
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "elsewhere"))
    status, output = natsgame("doctor")
    assert (status, "FAIL  Login" in output, "`natsgame lobby`" in output) == (1, True, True), output


@pytest.mark.slow
def test_a_lobby_that_admits_no_guests_is_healthy(start_service, natsgame):
    start_service(authenticate=lambda login: False)
    status, output = natsgame("doctor")
    assert (status, "does not let a guest in" in output) == (0, True), output


@pytest.mark.slow
def test_the_backends_login_does_not_hide_a_fault_in_the_players_settings(start_service, natsgame, tmp_path):
    start_service()
    file = tmp_path / "settings.toml"
    file.write_text(file.read_text("utf-8").partition("[nats.tls]")[0], "utf-8")
    status, output = natsgame("doctor")
    assert (status, "A player cannot connect" in output) == (1, True), output


@pytest.mark.slow
def test_an_address_that_the_servers_machine_cannot_reach_is_a_note(
    settings, start_service, natsgame, monkeypatch
):
    start_service()
    port = urlsplit(settings.servers[0]).port
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(socket.socket(socket.AF_INET6)).bind(("::1", port))  # and never listens
        except OSError:
            pytest.skip("This machine has no IPv6 loopback.")
        monkeypatch.setenv("NATS_URL", f"tls://[::1]:{port}")
        status, output = natsgame("doctor")
    assert (status, "from outside" in output, "ok    Lobby" in output) == (0, True, True), output
