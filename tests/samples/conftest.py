import itertools
import os
from contextlib import ExitStack, closing

import pytest

from natsgame import Settings
from tests.lobby.public import PublicLobby
from tests.samples.programs import PROBE, ROOT, Program, Window


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "data"))


@pytest.fixture
def server(nats_server, monkeypatch):
    """A server that the environment names, so that every sample finds it."""
    monkeypatch.setenv("NATS_URL", nats_server.url)
    return nats_server


@pytest.fixture
def lobby(request, launch, tmp_path, monkeypatch):
    """`lobby(settings_file)` runs a lobby service with that file's `[lobby]`, and returns its server.

    With the parameter "public" it is a --public one, and the environment says what a shipped game would.
    """
    with ExitStack() as running:

        def start(settings_file):
            if getattr(request, "param", "open") == "open":
                server = request.getfixturevalue("server")
                env = {**os.environ, "NATSGAME_SETTINGS": str(settings_file)}
                launch("-m", "natsgame", "lobby", env=env).prints("Ctrl-C")
                return server
            public = PublicLobby(tmp_path, **Settings.load(settings_file).lobby)
            running.enter_context(closing(public)).start()
            monkeypatch.setenv("NATS_URL", public.settings.servers[0])
            authority = tmp_path / "ca.pem"
            authority.write_text(public.settings.tls.ca_pem)
            monkeypatch.setenv("NATS_CA", str(authority))
            return public.server

        yield start


@pytest.fixture
def launch(tmp_path):
    """`launch(*arguments)` starts Python in the checkout. A traceback in its output fails the test."""
    programs = []

    def start(*arguments, cwd=ROOT, env=None):
        log = tmp_path / f"program-{len(programs)}.log"
        # One rendering thread: several only get in each other's way on a small machine.
        env = {**(env or os.environ), "LP_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8"}
        programs.append(Program(arguments, log, cwd=cwd, env=env))
        return programs[-1]

    yield start
    for program in programs:
        program.kill()
    for program in programs:
        assert "Traceback" not in program.output, program.output


@pytest.fixture
def open_window(display, launch, tmp_path):
    """Like `launch`, for a program with a pyglet window."""
    numbers = itertools.count()

    def start(*arguments, **options):
        report = tmp_path / f"window-{next(numbers)}.json"
        window = Window(launch(PROBE, report, *arguments, **options), report, display)
        assert window.id  # A window takes the focus as it appears, and with it keys meant for another.
        return window

    return start
