"""Finding and reading the settings file, and laying the local file and the environment over it."""

import logging
import os
import re
import sys
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from natsgame import fields
from natsgame.addresses import have_logins
from natsgame.credentials import WAYS_TO_LOG_IN
from natsgame.errors import InvalidParameterError

if TYPE_CHECKING:
    from natsgame.settings import Settings

AnySettings = TypeVar("AnySettings", bound="Settings")

log = logging.getLogger("natsgame.settings")

FILE_NAME = "settings.toml"
LOCAL_FILE_NAME = "settings.local.toml"
MAX_FILE_BYTES = 4 * 1024**2
VARIABLES = {
    "NATS_USER": ("credentials", "user"),
    "NATS_PASSWORD": ("credentials", "password"),
    "NATS_TOKEN": ("credentials", "token"),
    "NATS_CREDS": ("credentials", "creds_file"),
    "NATS_NKEY": ("credentials", "nkey_file"),
    "NATS_CA": ("tls", "ca_file"),
    "NATS_CERT": ("tls", "cert_file"),
    "NATS_KEY": ("tls", "key_file"),
}
_ALTERNATIVES = [{"ca_file", "ca_pem"}, {"nkey_seed", "nkey_file"}]
_MOST_ENTRIES_SCANNED = 500


class Layer(NamedTuple):
    """Keywords for `Settings`, and where they come from."""

    source: str
    keys: dict[str, Any]


def load(kind: type[AnySettings], given: str | os.PathLike[str] | None) -> AnySettings:
    """Do what `Settings.load` says."""
    path = _find(given)
    accepted = [key for key in kind.__dataclass_fields__ if key not in ("lobby", "path")]
    layers = [_from_file(file, accepted) for file in (path, _local_file(path)) if file] + _from_environment()

    def build(count: int) -> AnySettings | str:
        keys: dict[str, Any] = {}
        for layer in layers[:count]:
            if have_logins(layer.keys.get("servers", ())):
                keys.pop("credentials", None)
            keys = _overlay(keys, layer.keys)
        try:
            return kind(**keys, path=path)
        except InvalidParameterError as error:
            return error.message

    # Only the whole has to be valid, since a user may be in one layer and the password in the next.
    if not isinstance(outcome := build(len(layers)), str):
        return outcome
    source = next(layer.source for count, layer in enumerate(layers, 1) if build(count) == outcome)
    raise InvalidParameterError(f"{source}: {outcome}")


def overrides(path: Path | None) -> list[str]:
    """The local file and the variables that `load` lays over the settings file at `path`."""
    local = _local_file(path)
    return ([str(local)] if local else []) + [layer.source for layer in _from_environment()]


def search_folders() -> list[Path]:
    """Where `settings.toml` is looked for, in order."""
    folders = []
    if getattr(sys, "frozen", False):
        # A file that the player can edit comes before the one that PyInstaller bundled.
        folders = [Path(sys.executable).parent, *_bundle()]
    elif script := getattr(sys.modules.get("__main__"), "__file__", None):
        folders = [Path(script).resolve().parent]
    with suppress(FileNotFoundError):  # The working directory can be deleted under us.
        folders.append(Path.cwd())
    # `python -m natsgame` is not a game's script.
    return [folder for folder in dict.fromkeys(folders) if folder != Path(__file__).resolve().parent]


def _bundle() -> list[Path]:
    return [Path(folder)] if (folder := getattr(sys, "_MEIPASS", None)) else []


def _find(given: str | os.PathLike[str] | None) -> Path | None:
    if given is not None and (path := fields.file(given, "The path of the settings")):
        path = path.absolute()
    elif path := fields.file(os.environ.get("NATSGAME_SETTINGS", ""), "NATSGAME_SETTINGS"):
        if not os.path.exists(path := path.absolute()):
            raise InvalidParameterError(f"NATSGAME_SETTINGS names {path}, which does not exist.")
    elif not (path := _first_file(FILE_NAME, search_folders())):
        for hint in dict.fromkeys(_near_misses(search_folders())):
            log.warning("No %s was found, so the defaults apply. %s", FILE_NAME, hint)
    return path


def _local_file(path: Path | None) -> Path | None:
    # Nobody can put a file beside a bundled one.
    beside = search_folders() if path is None or path.parent in _bundle() else [path.parent]
    return _first_file(LOCAL_FILE_NAME, beside)


def _first_file(name: str, folders: list[Path]) -> Path | None:
    return next((folder / name for folder in folders if os.path.isfile(folder / name)), None)


def _near_misses(folders: list[Path]) -> Iterator[str]:
    for folder in folders:
        entries: list[Path] = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = sorted(Path(entry) for entry in islice(listing, _MOST_ENTRIES_SCANNED))
        for entry in entries:
            if entry.name.lower().removesuffix(".txt") in (FILE_NAME, f"{FILE_NAME}.toml", "setting.toml"):
                yield f"If {entry} was meant, rename it to {FILE_NAME}."
        for other in (folder.parent, *entries):
            with suppress(InvalidParameterError):
                if os.path.isfile(other / FILE_NAME) and "nats" in _parse(other / FILE_NAME):
                    yield f"If {other / FILE_NAME} was meant, {_how_to_reach(other, folders)}."


def _how_to_reach(folder: Path, searched: list[Path]) -> str:
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    if getattr(sys, "frozen", False) or (script.suffix in (".py", ".pyw") and script.stem != "__main__"):
        return f"move it to {searched[0]}"
    # An installed command, such as natsgame or pytest, whose own folder is no place for settings.
    return f"`cd` to {folder} first, or name the file in NATSGAME_SETTINGS"


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) <= MAX_FILE_BYTES:
            return tomllib.loads(text := content.decode("utf-8-sig"))
        problem = "The file is over 4 MB, which is too large for settings."
    except OSError as error:
        problem = f"The file cannot be read: {error.strerror}."
    except UnicodeDecodeError:
        problem = "The file is not UTF-8. Save it again with that encoding."
    except tomllib.TOMLDecodeError as error:
        problem = f"This is not valid TOML: {error}. {_toml_advice(text, str(error))}"
    except (RecursionError, ValueError):
        problem = "The file holds a value that is too long or too deeply nested."
    raise InvalidParameterError(problem)


def _toml_advice(text: str, error: str) -> str:
    """The likely cause. The line itself is never shown, as it may hold a password."""
    lines = text.replace("\r\n", "\n").split("\n")
    place = re.search(r"line (\d+), column (\d+)", error)
    line, column = (lines[int(place[1]) - 1], int(place[2]) - 1) if place else (lines[-1], len(text))
    if (character := line[column : column + 1]) and not " " <= character <= "~":
        name = unicodedata.name(character, f"character {character!r}").lower()
        return f"It has a {name} there: type that again as a plain quote, space or line break."
    if "\\" in line:
        return "In a Windows path, write / for each backslash."
    if twice := re.match(r"Cannot declare \(('nats',|'nats', 'tls'|'nats', 'credentials'|'lobby',)\)", error):
        table = ".".join(re.findall(r"\w+", twice[1]))
        return f"The file has two [{table}] tables. Merge them into one, with each key once."
    if error.startswith("Cannot"):
        return "Give each key and [table] once, and head each of several with two brackets: [[nats.streams]]."
    return 'Write key = value, with text in quotes, as in max_age = "7d", and true or false in lower case.'


def _from_file(path: Path, accepted: list[str]) -> Layer:
    with fields.located(str(path)):
        document = _parse(path)
        _check_placement(path, document, accepted)
        keys = document.get("nats", {})
        if not isinstance(keys, dict):
            raise InvalidParameterError("nats must be a table, headed [nats] with single brackets.")
        with fields.located("[nats]"):
            fields.check_keys(keys, accepted)
        _anchor_paths(keys, path.parent)
    return Layer(str(path), keys | ({"lobby": document["lobby"]} if "lobby" in document else {}))


def _check_placement(path: Path, document: dict[str, Any], accepted: list[str]) -> None:
    """Other tables belong to the game, unless they look like ours in the wrong place."""
    for key in document:
        if key.lower() in ("nats", "lobby") and key not in ("nats", "lobby"):
            raise InvalidParameterError(f"Write [{key}] in lower case, as [{key.lower()}].")
    if strays := ", ".join(key for key in document if key in accepted and key != "name"):
        advice = "Settings go under a [nats] line, and their tables are headed like [[nats.streams]]."
        if "nats" not in document:
            raise InvalidParameterError(f"The file has {strays}, but no [nats] table. {advice}")
        log.warning("%s: natsgame does not read %s, outside [nats]. %s", path, strays, advice)


def _anchor_paths(keys: dict[str, Any], folder: Path) -> None:
    for table in (keys.get("credentials"), keys.get("tls")):
        if not isinstance(table, dict):
            continue
        for key, value in table.items():
            if key.endswith("_file") and (path := fields.file(value, key)):
                table[key] = folder / path


def _from_environment() -> list[Layer]:
    layers = [Layer("NATS_URL", {"servers": url})] if (url := os.environ.get("NATS_URL")) else []
    for table in ("credentials", "tls"):
        names = [name for name, place in VARIABLES.items() if place[0] == table and os.environ.get(name)]
        if names:
            keys = {table: {VARIABLES[name][1]: os.environ[name] for name in names}}
            layers.append(Layer(", ".join(names), keys))
    return layers


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    """Tables merge key by key, and all else is replaced, lists included."""
    merged = below | above
    for name, table in above.items():
        if isinstance(table, dict) and isinstance(under := below.get(name), dict):
            displaced = _displaced_by(table) if name in ("credentials", "tls") else set()
            merged[name] = _overlay({key: under[key] for key in under if key not in displaced}, table)
    return merged


def _displaced_by(table: dict[str, Any]) -> set[str]:
    """The keys that would contradict `table`: a token from above replaces a user and password below."""
    given = {key for key, value in table.items() if value != ""}
    displaced = {key for pair in _ALTERNATIVES if given & pair for key in pair}
    other_ways = [way for way in WAYS_TO_LOG_IN if given.isdisjoint(way)]
    if len(other_ways) < len(WAYS_TO_LOG_IN):
        displaced.update(*other_ways)
    return displaced
