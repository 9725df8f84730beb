import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from natsgame.credentials import Credentials, TlsSettings
from natsgame.errors import InvalidParameterError
from natsgame.jetstream.config import StreamConfig
from natsgame.settings import Settings

FILES = Path(__file__).parent / "settings_files"
PROJECT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The main script is in game/code/, and the working directory is work/here/."""
    for folder in ("game/code", "work/here"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=tmp_path / "game/code/main.py"))
    monkeypatch.chdir(tmp_path / "work/here")
    return tmp_path


def write(path, text="[nats]"):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def refusal(path=None):
    with pytest.raises(InvalidParameterError) as raised:
        Settings.load(path)
    return raised.value.message


@pytest.mark.parametrize("path", [FILES / "clean.toml", *sorted(FILES.glob("same/*"))], ids=lambda p: p.stem)
def test_files_as_people_type_them(path):
    scores = StreamConfig(
        name="SCORES",
        subjects=["scores.>"],
        storage="file",
        retention="work_queue",
        max_age=129600,
        max_bytes=2**26,
    )
    assert Settings.load(path) == Settings(name="café racer", streams=[scores])


@pytest.mark.parametrize("path", sorted(FILES.glob("refused/*")), ids=lambda path: path.stem)
def test_refusals_name_the_file_and_the_cause(path):
    expected = path.read_text("utf-8").splitlines()[0].removeprefix("# expect: ")
    assert refusal(path).startswith(f"{path}: ")
    assert expected in refusal(path).removeprefix(str(path))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[nats]\nname = \N{LEFT DOUBLE QUOTATION MARK}hunter2", "left double quotation mark"),
        ('[nats]\r\nname =\N{NO-BREAK SPACE}"a"', "no-break space"),
        ('[nats]\rname = "a"\r', "line break"),
        ("[nats.credentials]\npassword = hunter2", "text in quotes"),
        ('[nats.tls]\nca_file = "C:\\Users\\ca.pem"', "backslash"),
        ('[nats.tls]\nca_file = "C:\\new\\root.pem"', "backslash"),
        ("[nats.streams]\n[nats.streams]", "two brackets"),
        ("[nats]\nname = 'a'\n[nats]\nservers = 'b'", "two [nats] tables. Merge them"),
        ("[nats.tls]\n[lobby]\n[nats.tls]", "two [nats.tls] tables. Merge them"),
        ("[nats", "not valid TOML"),
        ("[NATS]", "lower case"),
        ("[[nats]]", "single brackets"),
        ("[nats.lobby]", "no key 'lobby'"),
        ("[nats]\nurl = 'a'", "servers"),
        ("[nats]".encode("utf-16"), "UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested", id="deep"),
        pytest.param("#" * 5_000_000, "too large", id="huge"),
    ],
)
def test_broken_files_say_what_to_do(text, named):
    message = refusal(write("broken.toml", text))
    assert named in message
    assert "broken.toml" in message
    assert "hunter2" not in message


def test_a_file_asked_for_by_name_must_exist(monkeypatch):
    assert "missing.toml" in refusal("missing.toml")
    monkeypatch.setenv("NATSGAME_SETTINGS", "missing.toml")
    assert re.search("NATSGAME_SETTINGS.*missing.toml", refusal())


def test_search_order(home, monkeypatch, caplog):
    assert (Settings.load(), Settings.load().path, caplog.text) == (Settings(), None, "")
    assert write("settings.toml") == Settings.load().path
    assert write(home / "game/code/settings.toml") == Settings.load().path
    monkeypatch.setenv("NATSGAME_SETTINGS", "named.toml")
    assert write("named.toml") == Settings.load().path
    assert write("given.toml") == Settings.load("given.toml").path


def test_search_order_in_a_frozen_game(home, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "_MEIPASS", str(home / "bundle"), raising=False)
    monkeypatch.setattr(sys, "executable", str(home / "dist/game.exe"))
    write("settings.toml")
    write(home / "dist/settings.local.toml", "[nats]\nname = 'local'")
    assert write(home / "bundle/settings.toml") == Settings.load().path
    assert Settings.load().name == "local"
    assert write(home / "dist/settings.toml") == Settings.load().path


@pytest.mark.parametrize(
    "place",
    [
        *["work/here/settings.toml.txt", "game/code/SETTINGS.TOML.txt", "work/here/settings.toml.toml"],
        *["game/settings.toml", "work/settings.toml", "game/code/data/settings.toml"],
    ],
)
def test_a_near_miss_is_logged_and_not_read(home, place, caplog):
    path = write(home / place, "[nats]\nname = 'unread'")
    assert Settings.load() == Settings()
    assert str(path) in caplog.text


@pytest.mark.parametrize(
    ("main", "advice"),
    [
        ("game/code/main.py", "move it to"),
        ("venv/bin/natsgame", "`cd` to"),
        ("venv/Scripts/natsgame.exe/__main__.py", "`cd` to"),
        ("venv/lib/natsgame/__main__.py", "`cd` to"),
    ],
)
def test_only_a_games_script_is_a_place_to_move_the_file_to(home, main, advice, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=home / main))
    write("racer/settings.toml")
    Settings.load()
    assert advice in caplog.text
    assert "venv" not in caplog.text.replace(str(home), "")


def test_a_name_in_another_case_is_read_or_logged(caplog):
    path = write("Settings.toml")
    assert Settings.load().path or str(path) in caplog.text


def test_other_programs_files_are_left_in_peace(home, caplog):
    write(home / "work/settings.toml", "[video]")
    write(home / "game/settings.toml", "not TOML")
    assert Settings.load() == Settings.load(write("game.toml", "name = 'mine'\n[video]")) == Settings()
    assert not caplog.text


def test_a_table_outside_nats_is_logged(caplog):
    assert Settings.load(write("a.toml", "[nats]\n[[streams]]\nname = 'S'")).streams == ()
    assert "[[nats.streams]]" in caplog.text


def test_the_local_file_and_then_the_environment_override(monkeypatch):
    write("settings.toml", "[nats]\nname = 'a'\necho = false\nservers = 'a'\n[lobby]\nx = 1\ny = 1")
    write("settings.local.toml", "[nats]\nname = 'b'\nservers = 'b'\n[lobby]\ny = 2")
    monkeypatch.setenv("NATS_URL", "c,d")
    monkeypatch.setenv("NATS_TOKEN", "")
    assert Settings.load() == Settings(name="b", echo=False, servers=["c", "d"], lobby={"x": 1, "y": 2})


def test_the_local_file_works_alone():
    write("settings.local.toml", "[nats.credentials]\ntoken = 't'")
    assert Settings.load().credentials == Credentials(token="t")


@pytest.mark.parametrize(
    ("in_file", "variables", "expected"),
    [
        ("user = 'ada'", {"NATS_PASSWORD": "p"}, {"user": "ada", "password": "p"}),
        ("password = 'p'", {"NATS_USER": "ada"}, {"user": "ada", "password": "p"}),
        ("user = 'ada'\npassword = 'p'", {"NATS_TOKEN": "t"}, {"token": "t"}),
        ("token = 't'", {"NATS_CREDS": "a.creds"}, {"creds_file": "a.creds"}),
        ("jwt = 'j'\nnkey_seed = 's'", {"NATS_NKEY": "a.nk"}, {"jwt": "j", "nkey_file": "a.nk"}),
    ],
)
def test_an_override_completes_a_login_or_replaces_it(in_file, variables, expected, monkeypatch):
    write("settings.toml", f"[nats.credentials]\n{in_file}")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Settings.load().credentials == Credentials(**expected)


@pytest.mark.parametrize(("address", "is_kept"), [("bob:pw@host", False), ("t@host", False), ("host", True)])
@pytest.mark.parametrize("layer", ["variable", "local file"])
def test_a_login_in_an_overriding_address_replaces_the_earlier_one(layer, address, is_kept, monkeypatch):
    write("settings.toml", "[nats.credentials]\ntoken = 'stale'")
    if layer == "variable":
        monkeypatch.setenv("NATS_URL", address)
    else:
        write("settings.local.toml", f"[nats]\nservers = '{address}'")
    assert Settings.load().credentials == (Credentials(token="stale") if is_kept else None)


def test_paths_are_relative_to_their_file(home, monkeypatch):
    text = (
        "[nats.credentials]\ncreds_file = 'keys/a.creds'\n[nats.tls]\nca_pem = '-----BEGIN CERTIFICATE-----'"
    )
    path = write(home / "else/a.toml", text + "\ncert_file = 'cert.pem'")
    monkeypatch.setenv("NATS_CA", "ca.pem")
    monkeypatch.setenv("NATS_KEY", "key.pem")
    settings = Settings.load(path)
    assert settings.credentials.creds_file == home / "else/keys/a.creds"
    assert settings.tls == TlsSettings(ca_file="ca.pem", cert_file=home / "else/cert.pem", key_file="key.pem")


def test_an_error_names_the_layer_that_it_is_in(monkeypatch):
    main = write("settings.toml", "[nats]\necho = 1")
    local = write("settings.local.toml", "[nats]\nname = 'fine'")
    assert refusal().startswith(f"{main}: echo")
    write(local, "[nats]\necho = 2")
    assert refusal().startswith(f"{local}: echo")
    write(local, "[nats]\necho = true")
    monkeypatch.setenv("NATS_URL", "http://a")
    assert refusal().startswith("NATS_URL: ")


def test_the_projects_own_file_loads_also_with_every_example_switched_on():
    text = (PROJECT / "settings.toml").read_text("utf-8")
    assert [stream.name for stream in Settings.load(write("a.toml", text)).streams] == ["GAME_EVENTS"]
    everything = Settings.load(write("b.toml", re.sub(r"(?m)^# (?=\[|\w+ = )", "", text)))
    assert everything.consumers[0].config.name == "achievements"
    assert everything.tls.ca_file.name == "ca.pem"
