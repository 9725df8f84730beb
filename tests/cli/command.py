"""Running `natsgame` as a user does: in a process of its own, beside a settings file."""

import os
import subprocess
import sys


def start(folder, *words, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = os.environ | {"PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "natsgame", *words]
    return subprocess.Popen(command, cwd=folder, env=environment, encoding="utf-8", **pipes | options)


def finish(process):
    """The exit status, and all that it printed."""
    with process:
        try:
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert "Traceback" not in err
    return process.returncode, out + err


def write_settings(folder, url, text=""):
    (folder / "settings.toml").write_text(f'[nats]\nservers = "{url}"\n{text}', "utf-8")


def run(folder, url, text, *words):
    """Run a command with `text` under `[nats]` in the settings."""
    write_settings(folder, url, text)
    return finish(start(folder, *words))
