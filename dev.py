"""Set up .venv in this checkout, then run the demo or the tests. It needs only Python.

python dev.py demo [options of natsgame demo]
python dev.py test [options of pytest]
"""

from __future__ import annotations

import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "Scripts" / "python.exe" if sys.platform == "win32" else VENV / "bin" / "python"
OLDEST_PYTHON = (3, 11)

# What each command installs, and what it runs. The user's options come last, so they win.
COMMANDS = {
    "demo": (".", ["natsgame", "demo"]),
    "test": (".[dev]", ["pytest", "-n", "auto", "--maxprocesses=8", "--dist=worksteal", "-m", "not slow"]),
}


def main(words: list[str]) -> int:
    """Run the command that `words` name, and return its exit status."""
    if not words or words[0] not in COMMANDS:
        print(__doc__, file=sys.stderr)
        return 0 if words in (["-h"], ["--help"]) else 2
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"natsgame needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    requirement, module = COMMANDS[words[0]]
    os.chdir(ROOT)
    try:
        install(requirement)
    except subprocess.CalledProcessError:
        sys.exit(f"Setting up failed, for the reason above. Try again; if that fails too, delete {VENV}.")

    command = [str(PYTHON), "-m", *module, *words[1:]]
    if sys.platform != "win32":
        os.execv(PYTHON, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # The child gets Ctrl-C too, and decides when to end.
    return subprocess.call(command)


def install(requirement: str) -> None:
    """Install `requirement` into .venv, unless that was done for this pyproject.toml in this place."""
    if not PYTHON.exists():
        venv.create(VENV, clear=(VENV / "pyvenv.cfg").exists(), symlinks=sys.platform != "win32")
    stamp = VENV / f"installed{requirement.lstrip('.')}"
    wanted = os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing natsgame and what it needs into {VENV}", file=sys.stderr)
    if subprocess.run([PYTHON, "-c", "import pip"], capture_output=True).returncode:
        add_pip()
    subprocess.check_call(
        [PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", requirement]
    )
    stamp.write_bytes(wanted)


def add_pip() -> None:
    """Give .venv a pip."""
    if importlib.util.find_spec("ensurepip"):
        subprocess.check_call([PYTHON, "-m", "ensurepip"], stdout=subprocess.DEVNULL)
        return
    # Debian and Ubuntu keep ensurepip in a package of its own, which only root could install.
    from natsgame.devtools.fetch import Unavailable, unpack_apt_package

    with tempfile.TemporaryDirectory() as work:
        try:
            wheel = next(unpack_apt_package("python3-pip-whl", Path(work)).glob("**/pip-*.whl"))
        except (Unavailable, OSError, subprocess.TimeoutExpired) as problem:
            sys.exit(f"This Python lacks ensurepip: install python3-venv. Doing without failed: {problem}")
        subprocess.check_call(
            [PYTHON, wheel / "pip", "install", "-q", "--no-index", "--ignore-installed", wheel]
        )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
