"""The manual's code runs as written, and prints what its `# prints:` comments say."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from natsgame import ErrorCode
from natsgame.lobby import LobbyService

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "samples" / "README.md"]

# Programs that would run for ever get a moment, and then return.
PRELUDE = """
import runpy, natsgame, pyglet.clock
run = natsgame.Subsystem.run
natsgame.Subsystem.run = lambda nats, until=None: run(nats, until, 20 if until else 0.3)
pyglet.clock.schedule_once(lambda _: pyglet.clock.schedule_once(lambda _: pyglet.app.exit(), 1), 0)
runpy.run_path("example.py", run_name="__main__")
"""


def blocks():
    for page in PAGES:
        if page.name != "tutorial.md":  # Its blocks are parts of one program, which has a test of its own.
            found = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
            yield from (pytest.param(code, id=f"{page.stem}-{index}") for index, code in enumerate(found, 1))


@pytest.mark.parametrize("code", list(blocks()))
def test_an_example_runs(code, request, tmp_path, nats_server, make_subsystem, pump):
    if "pyglet.window" in code:
        request.getfixturevalue("display")
    if "LobbyClient(" in code:
        service = make_subsystem()
        service.wait(LobbyService(service).start())
    (tmp_path / "example.py").write_text(code, encoding="utf-8")
    arguments = ["-m", "pytest", "-q", "example.py"] if "def test_" in code else ["-c", PRELUDE]
    env = {**os.environ, "NATS_URL": nats_server.url, "NATSGAME_DATA_DIR": str(tmp_path)}

    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=tmp_path,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as program:
        try:
            pump(lambda: program.poll() is not None, timeout=60)
        finally:
            program.kill()
        output, complaints = program.communicate()

    assert program.returncode == 0, output + complaints
    assert complaints == "" or ("authenticate=" in code and "--public" in complaints)  # This server is not.
    if promised := re.findall(r"# prints: (.*)", code):
        assert output.splitlines() == promised


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_every_error_code_has_its_fix():
    page = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")
    assert [code.name for code in ErrorCode if f"`{code.name}`" not in page] == []
