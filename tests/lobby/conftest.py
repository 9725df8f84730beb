import pytest

from tests.lobby.world import World


@pytest.fixture(autouse=True)
def _private_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "user-data"))


@pytest.fixture
def make_world(request, tmp_path, pump):
    """`make_world(services=1, public=False, **lobby)`: a running server with its services."""

    def make(services=1, **options):
        world = World(tmp_path, pump, **options)
        request.addfinalizer(world.close)
        for _ in range(services):
            world.service()
        return world

    return make


@pytest.fixture
def world(make_world):
    return make_world()
