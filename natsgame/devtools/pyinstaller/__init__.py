"""Tells PyInstaller, which finds this through an entry point, what a game built on natsgame needs."""

from pathlib import Path


def hook_directories() -> list[str]:
    """Where our PyInstaller hook is."""
    return [str(Path(__file__).parent)]
