"""Ours and the official JavaScript client understand each other, in both directions."""

import json
import shutil
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import pytest

from natsgame import BucketConfig, ErrorCode, NatsError

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

TEXT = "Zoë says 你好 🎲"
EVERY_BYTE = bytes(range(256))
HEADERS = {"Player-Id": "p1", "lower-case": "a: b, c", "Nick": "Zoë"}
STATE = {"name": TEXT, "at": [1.5, -2], "gold": 2**40, "alive": True, "guild": None, "bag": {"keys": []}}


@dataclass
class Move:
    x: float
    y: float
    note: str


class JavaScriptError(Exception):
    pass


@pytest.fixture(scope="module")
def peer_script(tmp_path_factory, require_programs):
    require_programs("node", "npm")
    folder = tmp_path_factory.mktemp("js") / "peer"
    shutil.copytree(Path(__file__).parent / "support" / "js_peer", folder)
    install = [
        shutil.which("npm"),
        "install",
        "--no-package-lock",
        "--no-audit",
        "--no-fund",
        "--ignore-scripts",
    ]
    subprocess.run(install, cwd=folder, check=True)
    return folder / "peer.mjs"


@pytest.fixture
def nats(make_subsystem):
    nats = make_subsystem(request_timeout=20)
    nats.wait(nats.connect())
    return nats


@pytest.fixture
def js(peer_script, nats_server, nats):
    """`js(command, **arguments)` has the JavaScript peer do something, and returns its answer."""

    def ask(command, data=None, headers=None, **arguments):
        payload = json.dumps(arguments) if data is None else data
        reply = nats.wait(nats.request(f"js.{command}", payload, headers=headers)).json()
        if "error" in reply:
            raise JavaScriptError(reply["error"])
        return reply["answer"]

    with subprocess.Popen(["node", peer_script, nats_server.url], stdout=subprocess.PIPE, text=True) as peer:
        try:
            assert peer.stdout.readline() == "ready\n"
            yield ask
        finally:
            peer.kill()


def test_javascript_reads_our_messages(js):
    assert js("describe", TEXT)["text"] == TEXT
    assert js("describe", EVERY_BYTE)["hex"] == EVERY_BYTE.hex()
    assert js("describe", b"", HEADERS) == {
        "hex": "",
        "text": "",
        "headers": {k: [v] for k, v in HEADERS.items()},
    }
    assert js("unpack", STATE) == STATE
    assert js("unpack", Move(1.5, -2.0, TEXT)) == {"x": 1.5, "y": -2, "note": TEXT}


def test_we_read_and_answer_its_messages(js, nats):
    received = []

    def answer(message):
        received.append(message)
        message.respond(TEXT, headers={"Seen": str(len(received))})

    nats.subscribe("py.inbox", answer)
    reply = js("request", text=TEXT, pairs=[*HEADERS.items(), ("Tag", "red"), ("Tag", "blue")])
    assert (reply["text"], reply["headers"]) == (TEXT, {"Seen": ["1"]})
    js("request", hex=EVERY_BYTE.hex())
    js("request", pack=STATE)
    # JavaScript has one kind of number, and packs -2.0 as an integer.
    js("request", pack={**asdict(Move(1.5, -2.0, TEXT)), "added_later": 1})

    text, binary, state, move = received
    assert text.text == TEXT
    assert {name: text.headers[name] for name in HEADERS} == HEADERS
    assert list(text.headers.get_all("Tag")) == ["red", "blue"]
    assert binary.data == EVERY_BYTE
    assert state.unpack() == STATE
    assert move.unpack(Move) == Move(1.5, -2.0, TEXT)


@pytest.fixture(params=["made by us", "made by JavaScript"])
def saves(request, nats, js):
    if request.param == "made by us":
        nats.wait(nats.jetstream.kv.create_bucket(BucketConfig(name="SAVES", history=5)))
    else:
        js("create_bucket", history=5)
    return nats.jetstream.kv.bucket("SAVES")


def test_javascript_reads_our_entries(js, nats, saves):
    revision = nats.wait(saves.put("p1.state", STATE))
    entry = js("kv", call="get", key="p1.state")
    assert entry == {"key": "p1.state", "revision": revision, "operation": "PUT", "value": STATE}
    with pytest.raises(JavaScriptError, match="wrong last sequence"):
        js("kv", call="create", key="p1.state", value=[])

    for key, remove in [("deleted", saves.delete), ("purged", saves.purge)]:
        nats.wait(saves.put(key, [1]))
        nats.wait(remove(key))
    assert js("kv", call="keys") == ["p1.state"]
    assert [entry["operation"] for entry in js("kv", call="history", key="deleted")] == ["PUT", "DEL"]
    assert [entry["operation"] for entry in js("kv", call="history", key="purged")] == ["PURGE"]


def test_we_read_and_follow_its_entries(js, nats, saves, pump):
    view = saves.view()
    first = js("kv", call="put", key="p1.state", value=STATE)
    entry = nats.wait(saves.get("p1.state"))
    assert (entry.revision, entry.unpack()) == (first, STATE)

    second = nats.wait(saves.update("p1.state", ["ours"], revision=first))
    js("kv", call="update", key="p1.state", value=["theirs"], revision=second)
    with pytest.raises(NatsError) as stale:
        nats.wait(saves.update("p1.state", ["too late"], revision=second))
    assert stale.value.code is ErrorCode.CONFLICT

    for call in ("delete", "purge"):
        js("kv", call="put", key=call, value=[1])
        pump(lambda key=call: key in view)
        js("kv", call=call, key=call)
        pump(lambda key=call: key not in view)
    assert nats.wait(saves.keys()) == ["p1.state"]
    assert [entry.deleted for entry in nats.wait(saves.history("delete"))] == [False, True]
    assert view["p1.state"].unpack() == ["theirs"]
