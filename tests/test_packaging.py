"""What users get: the package installed outside the checkout, and a game built from it."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from natsgame.devtools.process import ChildProcess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ROOT = Path(__file__).parent.parent
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"

USERS_GAME = """
from dataclasses import dataclass
from typing import TypedDict, assert_type

import natsgame
from natsgame import Entry, Message, NatsError, Operation, PubAck, Result
from natsgame.devtools import BadNetwork, LocalServer
from natsgame.lobby import LobbyClient, Room


@dataclass
class Move:
    x: float


class Gold(TypedDict):
    gold: int


def saved(result: Result[PubAck]) -> None:
    assert_type(result.value.sequence, int)
    assert_type(result.error, NatsError | None)


nats = natsgame.get_subsystem()
saves = nats.jetstream.kv.bucket("SAVES")
nats.subscribe("move.*", lambda msg: print(assert_type(msg.unpack(Move), Move)))
nats.request("ping", b"", lambda result: print(assert_type(result, Result[Message])))
nats.jetstream.publisher.publish("events", Move(1), saved)
nats.jetstream.streams.list(lambda result: print(assert_type(result.value, list[str])))
saves.put("p1", {"gold": 3}, callback=lambda result: print(assert_type(result, Result[int])))
saves.put("p1", Gold(gold=3))
assert_type(nats.wait(saves.get("p1")), Entry)
assert_type(BadNetwork(LocalServer().url, delay="20ms").url, str)


async def play() -> int:
    assert_type(await LobbyClient(nats, name="Ada").quick_match(), Room)
    return (await saves.get("p1")).revision


assert_type(nats.spawn(play()), Operation[int])

# Strict mypy fails on an ignore that is not needed, so these mistakes must be caught.
saves.get("p1", saved)  # type: ignore[arg-type]
natsgame.get_subsytem()  # type: ignore[attr-defined]
"""


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(folder, *requirements):
    """Make a fresh environment, and return the folder of its programs."""
    venv.create(folder / "env", symlinks=sys.platform != "win32")
    programs = folder / "env" / SCRIPTS
    python = shutil.which("python", path=programs)
    run(sys.executable, "-m", "pip", "--python", python, "install", *requirements, cwd=folder)
    return programs


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that was built from it."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, ROOT, cwd=dist)
    return {"wheel": next(dist.glob("*.whl")), "sdist": next(dist.glob("*.tar.gz"))}


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "empty").mkdir()
    return tmp_path / "empty"


def test_the_archives_hold_the_package_and_nothing_stray(built):
    with zipfile.ZipFile(built["wheel"]) as wheel, tarfile.open(built["sdist"]) as sdist:
        in_wheel, in_sdist = wheel.namelist(), sdist.getnames()
    assert {"natsgame/py.typed", "natsgame/samples/chat.py", "natsgame/samples/settings.toml"} <= set(
        in_wheel
    )
    assert all(name.startswith(("natsgame/", "natsgame-")) for name in in_wheel)
    stray = ("settings.local.toml", ".venv", "node_modules", "__pycache__")
    assert [name for name in in_wheel + in_sdist if any(word in name for word in stray)] == []


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_an_installed_copy_runs_the_demo_in_an_empty_folder(
    source, request, require_programs, tmp_path, empty
):
    if source == "git":
        require_programs("git")
        requirement = f"git+{ROOT.as_uri()}"
    else:
        requirement = request.getfixturevalue("built")[source]
    demo = run(install(tmp_path, requirement) / "natsgame", "demo", "--headless", cwd=empty)
    assert "won 1 of 1" in demo.stdout
    assert "Traceback" not in demo.stderr
    assert list(empty.iterdir()) == []


def test_a_users_game_passes_strict_mypy(built, tmp_path, empty):
    python = shutil.which("python", path=install(tmp_path, built["wheel"]))
    (empty / "game.py").write_text(USERS_GAME)
    checked = run(
        sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "game.py", cwd=empty
    )
    assert "Success" in checked.stdout


def test_a_pyinstaller_build_of_the_chat_finds_its_settings_and_connects(
    built, tmp_path, empty, display, nats_server, make_subsystem, pump
):
    programs = install(tmp_path, built["wheel"], "pyinstaller")
    for name in ("chat.py", "settings.toml"):
        shutil.copy(ROOT / "samples" / name, tmp_path)
    run(programs / "pyinstaller", "--add-data", "settings.toml:.", "chat.py", cwd=tmp_path)
    shutil.rmtree(tmp_path / "env")  # A player's machine has no such thing.

    nats = make_subsystem()
    nats.wait(nats.connect())
    env = {**display.env, "NATS_URL": nats_server.url}
    game = ChildProcess([tmp_path / "dist" / "chat" / "chat", "Ada"], cwd=empty, env=env)
    try:
        # Only its settings file could have told the game to create this bucket.
        kv = nats.jetstream.kv
        pump(lambda: not game.is_running or "SAMPLE_HERE" in nats.wait(kv.list_buckets()), timeout=60)
        assert game.is_running
        here = kv.bucket("SAMPLE_HERE").view()
        pump(lambda: [entry.text for entry in here.values()] == ["Ada"], timeout=30)
        assert display.xdotool("search", "--sync", "--name", "Chat: Ada")
    finally:
        game.kill()
