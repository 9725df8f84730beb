"""A `--public` server on loopback, and a lobby service in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from natsgame import Settings
from natsgame.cli import public
from natsgame.devtools import LocalServer, find_server, server_version
from natsgame.lobby import load_settings
from tests.support.waiting import wait_for


def skip_without_auth_callout():
    if server_version(find_server()) < public.OLDEST:
        pytest.skip("--public needs nats-server 2.10.")


def prepare(data_dir, port, *options):
    """Do what `natsgame server --public` does before it starts the server."""
    parser = argparse.ArgumentParser()
    public.add_arguments(parser)
    return public.prepare(parser.parse_args(map(str, options)), data_dir, "127.0.0.1", port)


def public_server(data_dir, *options):
    """An unstarted server. The keys are in `data_dir / "public"`, with `player-settings.toml`."""
    skip_without_auth_callout()
    server = LocalServer(data_dir=data_dir)
    server.config_file, _ = prepare(data_dir, server.port, *options)
    return server


def write_settings(path, nats_table, lobby):
    lines = [f"{key} = {json.dumps(value)}" for key, value in lobby.items()]
    path.write_text("\n".join([nats_table, "[lobby]", *lines, ""]), encoding="utf-8")
    return path


class Command:
    """`natsgame ...` in a process, with its output in a file."""

    def __init__(self, output_file, *words, env):
        self._output_file = output_file
        with output_file.open("wb") as output:
            command = [sys.executable, "-m", "natsgame", *map(str, words)]
            self.process = subprocess.Popen(
                command, env=env, stdout=output, stderr=output, cwd=output_file.parent
            )

    def output(self):
        return self._output_file.read_text(encoding="utf-8")

    def wait_until_running(self):
        wait_for(lambda: "Ctrl-C" in self.output() or self.process.poll() is not None, 30)
        assert self.process.poll() is None, self.output()
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.kill()


class PublicLobby:
    """`settings` and `settings_file` are a player's. `env` gives them, and the logins, to a subprocess."""

    def __init__(self, folder, **lobby):
        self.server = public_server(folder / "server")
        shipped = (folder / "server" / "public" / "player-settings.toml").read_text(encoding="utf-8")
        self.settings_file = write_settings(folder / "public-settings.toml", shipped, lobby)
        self.settings = Settings.load(self.settings_file)
        self.backend_settings = load_settings("backend", self.settings)
        self.env = os.environ | {"NATSGAME_SETTINGS": str(self.settings_file)}
        self._service_output = folder / "service.txt"
        self.service = None

    def start(self):
        self.service = Command(self._service_output, "lobby", env=self.env)
        self.server.start()
        self.service.wait_until_running()
        return self

    def close(self):
        if self.service:
            self.service.close()
        self.server.close()


@pytest.fixture
def public_lobby(tmp_path, monkeypatch):
    """A running `PublicLobby`, whose players may call `save.{player}` and `save.{player}.*`."""
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "user-data"))
    with closing(PublicLobby(tmp_path, player_subjects=["save.{player}", "save.{player}.*"])) as lobby:
        yield lobby.start()
