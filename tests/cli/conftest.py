import pytest


@pytest.fixture(autouse=True)
def _own_data_folder(tmp_path, monkeypatch):
    """The commands look there for the keys of a public server."""
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "user-data"))
