"""The shape of the package: what it exports, that all of it is documented, and what imports what."""

import ast
import importlib
import inspect
from enum import Enum
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import pytest

import natsgame
from tests.core.helpers import run_script

ROOT = Path(natsgame.__file__).parent

PUBLIC = """
    AckPolicy Bucket BucketConfig BucketConfigBuilder BucketInfo Callback ConnectionState ConsumerConfig
    ConsumerConfigBuilder ConsumerInfo Consumers Credentials DeclaredConsumer DeliverPolicy Discard Duration
    Entry ErrorCode EventSource Feed Handle Headers InvalidParameterError JetStream KeyValue Message NatsError
    Operation Payload Promise PubAck Publisher ReplayPolicy Result Retention Scope ServerInfo Settings Stats
    Storage StreamConfig StreamConfigBuilder StreamInfo StreamMessage StreamState Streams Subscription
    Subsystem TlsSettings View check_handler check_subject encode_payload escape_token get_subsystem
    parse_duration parse_size unescape_token
"""

# A part may import those on its own line and below. What is not named here is on the last line.
LAYERS = [
    {"cli", "__main__"},
    {"lobby", "devtools"},
    {"subsystem", "lifecycle", "reminders"},
    {"jetstream"},
    {"core"},
    {"transport"},
]
# These only describe and check values, so the settings at the bottom are built from them.
PLAIN_VALUES = ("natsgame.core.subjects", "natsgame.jetstream.config")


def imports():
    """Each module of the package, with each module that it imports."""
    for file in ROOT.rglob("*.py"):
        module = ".".join(file.relative_to(ROOT.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import."
                yield module, node.module


def depth(module):
    if module.startswith(PLAIN_VALUES):
        return len(LAYERS)
    return next((place for place, parts in enumerate(LAYERS) if module.split(".")[1] in parts), len(LAYERS))


@cache
def documented_values():
    """A constant or a type alias cannot carry a docstring at run time, so it is looked for in the source."""
    names = set()
    for file in ROOT.rglob("*.py"):
        for node, after in pairwise(ast.parse(file.read_bytes()).body):
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(after, ast.Expr):
                names.add(ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target))
    return names


def undocumented(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        if name not in documented_values():
            yield name
        return
    # A dataclass without a docstring is given its signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{name}("):
        yield name
    if inspect.isclass(value) and not issubclass(value, Enum):
        ours = [base for base in value.__mro__ if base.__module__.startswith("natsgame")]
        for member in {member for base in ours for member in vars(base) if not member.startswith("_")}:
            found = inspect.getattr_static(value, member)
            is_code = inspect.isfunction(found) or isinstance(
                found, (property, cached_property, classmethod, staticmethod)
            )
            if is_code and not inspect.getdoc(getattr(value, member)):
                yield f"{name}.{member}"


def test_the_public_names_are_these():
    assert sorted(natsgame.__all__) == dir(natsgame) == PUBLIC.split()
    with pytest.raises(AttributeError):
        _ = natsgame.Subsytem


def test_type_checkers_see_the_names_that_exist():
    source = ast.parse((ROOT / "__init__.py").read_bytes())
    nodes = [node for node in ast.walk(source) if isinstance(node, ast.ImportFrom)]
    typed = {
        each.name: getattr(importlib.import_module(node.module), each.name)
        for node in nodes
        for each in node.names
    }
    assert typed == {name: getattr(natsgame, name) for name in natsgame.__all__}


@pytest.mark.parametrize("package", ["natsgame", "natsgame.lobby", "natsgame.devtools"])
def test_every_public_name_and_member_has_a_docstring(package):
    module = importlib.import_module(package)
    assert module.__doc__
    assert sorted(each for name in module.__all__ for each in undocumented(name, getattr(module, name))) == []


def test_imports_point_one_way():
    ours = [(module, imported) for module, imported in imports() if imported.startswith("natsgame.")]
    upward = [pair for pair in ours if depth(pair[1]) < depth(pair[0]) and pair[0] != "natsgame.__init__"]
    assert upward == []


def test_only_the_transport_imports_nats_py():
    importers = {module for module, imported in imports() if imported.partition(".")[0] == "nats"}
    assert importers
    assert all(module.startswith("natsgame.transport.") for module in importers)


def test_the_library_loads_neither_gl_nor_a_display(nats_server, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    source = """
        import sys, natsgame
        assert not {"asyncio", "nats", "pyglet"} & set(sys.modules)
        from natsgame import *
        import natsgame.lobby, natsgame.devtools
        with Subsystem(Settings(servers=sys.argv[1])) as nats:
            nats.attach()
            nats.wait(nats.connect(timeout=30))
        print(*(name.split(".")[1] for name in sys.modules if name.startswith("pyglet.")))
    """
    game = run_script(tmp_path, source, nats_server.url)
    assert (game.returncode, game.stderr) == (0, "")
    assert "clock" in game.stdout.split()
    assert not {"gl", "graphics", "window", "display", "app", "libs"} & set(game.stdout.split())
