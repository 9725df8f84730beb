"""`natsgame server --public` and `natsgame lobby`, as an operator runs them."""

import json
import os
import re
import shutil
import socket
import ssl
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from natsgame import ErrorCode, NatsError, Settings, Subsystem
from natsgame.cli import main, public
from natsgame.devtools import find_server, server_version
from natsgame.devtools.ports import ReservedPort
from natsgame.lobby import LobbyClient, LobbyService, load_settings
from natsgame.lobby.hosting import logins
from tests.lobby.public import Command, prepare, public_lobby, public_server, skip_without_auth_callout  # noqa: F401
from tests.lobby.world import Conversation, record
from tests.support.waiting import wait_for


@pytest.fixture
def port():
    reserved = ReservedPort()
    yield reserved.number
    reserved.release()


def secrets_in(*folders):
    texts = [
        file.read_text()
        for folder in folders
        for file in folder.rglob("*")
        if file.suffix in (".nk", ".pem", ".json")
    ]
    pattern = r"S[UA][A-Z2-7]{56}|(?<=BEGIN PRIVATE KEY-----\n).+"
    return {secret for text in texts for secret in re.findall(pattern, text)}


def test_from_the_two_commands_to_a_player_with_only_the_printed_settings(
    tmp_path, port, make_subsystem, caplog
):
    skip_without_auth_callout()
    caplog.set_level("DEBUG")
    data = tmp_path / 'an "odd" $földer' if os.name == "posix" else tmp_path / "data"
    words = "server", "--public", "--host", "127.0.0.1", "--port", port, "--data", data
    env = os.environ | {"NATS_URL": f"nats://127.0.0.1:{port}"}
    with (
        closing(Command(tmp_path / "server.txt", *words, env=env).wait_until_running()) as server,
        closing(Command(tmp_path / "lobby.txt", "lobby", env=env).wait_until_running()) as service,
    ):
        printed = tomllib.loads(re.search(r'\[nats\].*"""', server.output(), re.DOTALL)[0])
        nats = make_subsystem(**printed["nats"], request_timeout=15)
        ada = LobbyClient(nats, name="Ada")
        nats.wait(ada.connect())
        room = nats.wait(ada.create_room("Arena", private=True))
        assert nats.server_info.tls

        def operate(*words):
            command = Command(tmp_path / "operator.txt", "lobby", *words, env=env)
            assert command.process.wait(30) == 0, command.output()
            return command.output()

        assert operate("--players").split() == [room.id, ada.player.id, "Ada"]
        refused = record(ada, "on_refused")
        operate("--ban", ada.player.id)
        assert nats.run(until=lambda: refused, timeout=20)

        secrets = secrets_in(data / "public", tmp_path / "user-data")
        assert len(secrets) == 6
        processes = [file.read_bytes().decode(errors="replace") for file in command_lines(server.process.pid)]
        shown = [
            server.output(),
            service.output(),
            caplog.text,
            repr(load_settings("service", nats.settings)),
            *processes,
        ]
        shown += [
            (data / "public" / name).read_text()
            for name in ("server.conf", "server.json", "player-settings.toml")
        ]
        assert not [secret for secret in secrets for text in shown if secret in text]
    assert service.process.returncode == 0
    if os.name == "posix":
        assert not [
            file for file in [data / "public", *(data / "public").iterdir()] if file.stat().st_mode & 0o077
        ]


def command_lines(pid):
    """The files that show a process and its descendants in a process list, where there are such files."""
    children = [
        child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]
    return [
        *Path(f"/proc/{pid}").glob("cmdline"),
        *(file for child in children for file in command_lines(child)),
    ]


@pytest.mark.slow
def test_a_second_server_on_the_same_data_changes_nothing_and_a_stray_service_is_advised(make_world, port):
    world = make_world(public=True)
    before = (world.keys / "server.json").read_bytes()
    second = world.command(
        "server", "--public", "--host", "127.0.0.1", "--port", port, "--data", world.server.data_dir
    )
    assert second.process.wait(30) == 1
    world.env |= {
        "NATSGAME_DATA_DIR": str(world.folder / "another user"),
        "NATSGAME_SETTINGS": "",
        "NATS_URL": world.server.url,
    }
    (world.folder / "settings.toml").unlink()
    stray = world.command("lobby")
    assert stray.process.wait(30) == 1
    assert "Another server is using" in second.output()
    assert "NATSGAME_LOGINS" in stray.output()
    assert (world.keys / "server.json").read_bytes() == before


def test_running_it_again_keeps_the_keys_and_the_authority(tmp_path, port):
    skip_without_auth_callout()
    kept = ["service.nk", "backend.nk", "signing.nk", "authority.pem", "server.conf", "player-settings.toml"]
    runs = []
    for _ in range(2):
        prepare(tmp_path, port, "--name", "Spiel.Müller.example")
        runs.append([(tmp_path / "public" / name).read_bytes() for name in kept])
    assert runs[0] == runs[1]
    assert f"tls://spiel.xn--mller-kva.example:{port}".encode() in runs[0][-1]

    (tmp_path / "public" / "server.json").write_text('{"version": 2}')
    with pytest.raises(NatsError, match="newer natsgame"):
        prepare(tmp_path, port)


def test_the_generated_certificate_passes_the_strictest_check(public_lobby):  # noqa: F811
    trust = ssl.create_default_context(cadata=public_lobby.settings.tls.ca_pem)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    with socket.create_connection(("127.0.0.1", public_lobby.server.port), timeout=20) as plain:
        assert plain.recv(4096).startswith(b"INFO")
        with trust.wrap_socket(plain, server_hostname=public_lobby.settings.tls.server_name) as secure:
            assert secure.getpeercert()["subjectAltName"]


def test_the_operators_own_certificate_is_used(make_world, certificates):
    files = (
        "--tls-cert",
        certificates.server_cert,
        "--tls-key",
        certificates.server_key,
        "--tls-ca",
        certificates.ca,
    )
    world = make_world(public=True, options=("--name", "127.0.0.1", *files))
    assert world.settings.tls.ca_pem == certificates.ca.read_text()
    assert world.player("Ada").nats.server_info.tls


def test_bad_options_are_refused_with_the_fix(tmp_path, port, certificates):
    skip_without_auth_callout()
    own = "--name", "localhost", "--tls-cert", certificates.server_cert
    for options, advice in [
        (("--name", 'x"\n}'), "not a host name"),
        (("--name", "tls://example.com:4222"), "not a host name"),
        (("--tls-key", certificates.server_key), "Add --tls-cert"),
        (("--tls-cert", certificates.server_cert), "--name"),
        ((*own, "--tls-key", certificates.client_key), "belong together"),
        ((*own, "--tls-key", certificates.server_key, "--tls-ca", certificates.server_key), "no certificate"),
        (("--include", tmp_path / "missing.conf"), "missing.conf"),
    ]:
        with pytest.raises(NatsError, match=advice):
            prepare(tmp_path, port, *options)


@pytest.mark.parametrize(
    ("version", "is_safe"),
    [
        ((2, 10, 27), True),
        ((2, 11, 0), False),
        ((2, 11, 14), False),
        ((2, 11, 15), True),
        ((2, 12, 5), False),
        ((2, 12, 6), True),
        ((2, 15, 1), True),
    ],
)
def test_versions_with_unchecked_tracing_are_refused(version, is_safe):
    if is_safe:
        assert public.check_version(version) is None
    else:
        with pytest.raises(NatsError, match="CVE-2026-33249") as caught:
            public.check_version(version)
        assert caught.value.code is ErrorCode.UNSUPPORTED


def test_a_server_without_auth_callout_is_refused(tmp_path, port):
    if server_version(find_server()) >= public.OLDEST:
        pytest.skip("This needs nats-server 2.9.")
    with pytest.raises(NatsError, match=r"2\.10"):
        prepare(tmp_path, port)
    assert not (tmp_path / "public").exists()


def test_logins_are_found_only_when_asked_for_and_only_for_that_server(tmp_path, port, monkeypatch):
    skip_without_auth_callout()
    prepare(tmp_path, port, "--name", "play.example.com")
    shipped = Settings.load(tmp_path / "public" / "player-settings.toml")
    assert shipped.credentials is None
    assert load_settings("backend", shipped).credentials.nkey_file.name == "backend.nk"
    assert "signing_key_file" not in load_settings("backend", shipped).lobby
    assert load_settings("service", shipped).servers == (f"tls://127.0.0.1:{port}",)
    assert load_settings("backend", Settings(servers=[f"tls://other.example.com:{port}"])).credentials is None

    local = Settings(servers=[f"127.0.0.1:{port}"])
    assert load_settings("backend", local).credentials
    logins._held.popitem()[1].release()  # The public server has ended, and an open one may have its port.
    assert load_settings("backend", local) == local

    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "another machine"))
    monkeypatch.setenv("NATSGAME_LOGINS", str(tmp_path / "public"))
    assert load_settings("service", shipped).servers == shipped.servers
    assert load_settings("service", shipped).credentials.nkey_file.name == "service.nk"


@pytest.mark.slow
def test_a_cluster_with_two_services_carries_on_when_a_node_dies(make_world, request, tmp_path):
    routes = [ReservedPort() for _ in range(3)]
    request.addfinalizer(lambda: [route.release() for route in routes])

    def options(number):
        keys = tmp_path / ("server" if number == 0 else f"node{number}") / "public"
        tls = {
            "cert_file": str(keys / "server.pem"),
            "key_file": str(keys / "server.pem"),
            "ca_file": str(keys / "ca.pem"),
        }
        urls = [f"nats://127.0.0.1:{route.number}" for route in routes]
        cluster = {"name": "game", "listen": f"127.0.0.1:{routes[number].number}", "routes": urls, "tls": tls}
        (file := tmp_path / f"{number}.conf").write_text(
            f"server_name: n{number}\ncluster {json.dumps(cluster, indent=2)}"
        )
        return "--include", file

    world = make_world(services=0, public=True, options=options(0), replicas=3)
    nodes = [world.server]
    for number in (1, 2):
        shutil.copytree(world.keys, tmp_path / f"node{number}" / "public")
        nodes.append(public_server(tmp_path / f"node{number}", *options(number)).start())
        request.addfinalizer(nodes[-1].close)
    on = [world.settings.replace(servers=[node.url.replace("nats:", "tls:")]) for node in nodes]
    for settings in on[:2]:
        world.service(settings=load_settings("service", settings))
    clients = [world.player(f"On node {number}", settings=settings) for number, settings in enumerate(on)]
    talk = Conversation(world, world.room_of(*clients))
    talk.go_on()
    nodes[0].kill()
    talk.end_and_check()
    operator = LobbyService(world.subsystem(load_settings("service", on[1])))
    refused = record(clients[2], "on_refused")  # Their node has no service of its own.
    world.wait(operator.ban(clients[2].player.id))
    world.until(lambda: refused and clients[2].nats.state == "disconnected")


@pytest.mark.parametrize("words", [[], ["--players"]])
def test_a_command_that_gives_up_does_not_claim_to_be_trying(make_world, monkeypatch, capsys, caplog, words):
    monkeypatch.setenv("NATS_URL", make_world(services=0).server.url.replace("nats:", "tls:"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["lobby", *words]) == 1
    said = capsys.readouterr().err + caplog.text
    assert "TLS" in said
    assert "trying" not in said.lower()


@pytest.mark.slow
def test_a_service_waits_for_a_public_server_that_has_never_run_and_outlasts_it(tmp_path, port):
    skip_without_auth_callout()
    (tmp_path / "settings.toml").write_text(f'[nats]\nservers = "127.0.0.1:{port}"\nauto_reconnect = false')
    words = "server", "--public", "--host", "127.0.0.1", "--port", port, "--data", tmp_path / "data"
    with closing(Command(tmp_path / "lobby.txt", "lobby", env=os.environ)) as service:
        wait_for(lambda: "Waiting for the server" in service.output(), 30)
        for _ in range(2):
            with closing(Command(tmp_path / "server.txt", *words, env=os.environ).wait_until_running()):
                service.wait_until_running()
                with Subsystem(Settings.load(tmp_path / "data" / "public" / "player-settings.toml")) as nats:
                    assert nats.wait(LobbyClient(nats, name="Ada").connect(timeout=20)).name == "Ada"


def test_the_operators_commands(world, monkeypatch, capsys):
    monkeypatch.setenv("NATSGAME_SETTINGS", str(world.settings.path))
    for words, status, expected in [
        (["--bans"], 0, "Nobody is banned."),
        (["--ban", "2001:DB8::1"], 0, "Banned"),
        (["--bans"], 0, "2001:db8::1"),
        (["--unban", "2001:db8::1"], 0, "no longer banned"),
        (["--bans"], 0, "Nobody is banned."),
        (["--ban", "Ada"], 1, "--players"),
    ]:
        assert main(["lobby", *words]) == status
        assert expected in "".join(capsys.readouterr())
