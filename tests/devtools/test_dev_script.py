"""dev.py, on a copy of the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

TESTS = """
import pytest

def test_quick(nats_server, worker_id):
    assert worker_id != "master"

@pytest.mark.slow
def test_slow():
    raise AssertionError
"""


def dev(checkout, *words):
    return subprocess.run([sys.executable, checkout / "dev.py", *words], capture_output=True, text=True)


@pytest.mark.parametrize(("words", "status"), [((), 2), (("tests",), 2), (("--help",), 0)])
def test_usage_is_shown_before_anything_is_installed(tmp_path, words, status):
    shutil.copy(ROOT / "dev.py", tmp_path)
    done = dev(tmp_path, *words)
    assert done.returncode == status
    assert "python dev.py demo" in done.stderr
    assert not (tmp_path / ".venv").exists()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_both_commands_work_from_nothing_and_install_only_once(tmp_path):
    checkout = tmp_path / "my games"
    shutil.copytree(
        ROOT, checkout, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__", "settings*.toml")
    )
    shutil.copytree(ROOT / "samples", checkout / "samples", dirs_exist_ok=True)
    (checkout / "tests").mkdir()
    (checkout / "tests" / "test_two.py").write_text(TESTS)

    demo = dev(checkout, "demo", "--headless")
    assert demo.returncode == 0, demo.stderr
    first = dev(checkout, "test")
    assert (first.returncode, "Installing" in first.stderr) == (0, True), first.stdout + first.stderr
    assert "1 passed" in first.stdout
    second = dev(checkout, "test", "-m", "slow")
    assert (second.returncode, "Installing" in second.stderr) == (1, False)
    assert "1 failed" in second.stdout
