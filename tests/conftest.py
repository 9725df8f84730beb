"""Fixtures for this suite. `nats_server`, `make_subsystem` and `pump` come from the installed plugin."""

import os
import shutil

import pytest

from tests.support.cluster import Cluster
from tests.support.display import PROGRAMS, VirtualDisplay


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment():
    """Keep the developer's own server, login and options out of every test and the programs it starts."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("NATS_", "NATSGAME_", "PYTEST_ADDOPTS")) and name != "NATS_SERVER_BIN":
                patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _one_server_binary():
    """Settle on a server now, so that a test which moves the user's cache does not fetch another."""
    from natsgame.devtools import find_server

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NATS_SERVER_BIN", str(find_server()))
        yield


@pytest.fixture
def cluster():
    """Three nodes whose JetStream has a leader."""
    with Cluster() as started:
        yield started


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    """A private authority, with a certificate for a server and one for a client."""
    from tests.support.certificates import Certificates

    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def require_programs():
    """`require_programs("node")` skips the test where a program is missing, except in CI, which fails."""

    def require(*names):
        if missing := [name for name in names if not shutil.which(name)]:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"This test needs {' and '.join(missing)}.")

    return require


@pytest.fixture
def display(require_programs, monkeypatch):
    """A screen for this test alone, with $DISPLAY set to it."""
    require_programs(*PROGRAMS)
    screen = VirtualDisplay()
    monkeypatch.setenv("DISPLAY", screen.name)
    yield screen
    screen.close()
