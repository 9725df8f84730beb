"""A service that freezes in the middle of a command, and goes on after another has taken the retry."""

import pytest

from natsgame.lobby import LobbyService, protocol
from natsgame.lobby.service import storage
from natsgame.lobby.state import Stamp

ADA = "a" * 20
FIRST, SECOND = protocol.QuickMatch("Ada", None, {"mode": 1}), protocol.QuickMatch("Ada", None, {"mode": 2})


class Race:
    """`slow` stops after its `stop_after`th write, until `finish`. `quick` is not held up."""

    def __init__(self, world, monkeypatch, stop_after):
        self.world = world
        services = [LobbyService(world.subsystem()) for _ in range(2)]
        world.wait_all([service.start() for service in services])
        self.slow, self.quick = (service._shift._rooms for service in services)
        self.operator = services[1]
        self._thaw, self._writes_left, write = self.slow._nats.promise(), stop_after, storage.write

        async def write_then_freeze(bucket, *arguments, **options):
            revision = await write(bucket, *arguments, **options)
            if bucket is self.slow._bucket:
                self._writes_left -= 1
                if not self._writes_left:
                    await self._thaw
            return revision

        monkeypatch.setattr(storage, "write", write_then_freeze)

    def begin(self, command):
        self._slow_command = self.slow._nats.spawn(command, lambda _: None)
        self.world.until(lambda: not self._writes_left or self._slow_command.done)

    def run(self, command):
        return self.world.wait(self.quick._nats.spawn(command))

    def finish(self):
        """Returns the ids of the rooms that Ada is in afterwards."""
        self._thaw.succeed(None)
        self.world.result(self._slow_command)
        return list(self.world.wait(self.operator.players()))


@pytest.fixture(params=[1, 2, 3])
def race(request, make_world, monkeypatch):
    return Race(make_world(services=0), monkeypatch, stop_after=request.param)


@pytest.mark.parametrize("command", [FIRST, protocol.Create("Ada", "Arena", None, False, {})])
@pytest.mark.parametrize("then", ["stay", "move", "leave"])
@pytest.mark.parametrize("lags", [False, True], ids=["current", "lagging"])
def test_a_late_join_leaves_the_player_where_they_were_last_told(race, monkeypatch, command, then, lags):
    race.begin(race.slow.take_seat(ADA, Stamp(1, 1), command))
    room = race.run(race.quick.take_seat(ADA, Stamp(1, 1), command))
    told, directory = [room.id], race.slow._directory
    if lags:  # It wakes having heard of the retry, and of nothing since.
        race.world.until(lambda: directory.progress.position >= room.revision)
        monkeypatch.setattr(directory, "_replace", lambda entry: None)
    if then == "move":
        told = [race.run(race.quick.take_seat(ADA, Stamp(1, 2), SECOND)).id]
    elif then == "leave":
        race.run(race.quick.leave(ADA, Stamp(1, 2), told.pop()))
    assert race.finish() == told


def test_a_late_leave_does_not_take_a_seat_taken_since(race):
    room = race.run(race.quick.take_seat(ADA, Stamp(1, 1), FIRST))
    race.begin(race.slow.leave(ADA, Stamp(1, 2), room.id))
    race.run(race.quick.leave(ADA, Stamp(1, 2), room.id))
    again = race.run(race.quick.take_seat(ADA, Stamp(1, 3), FIRST))
    assert race.finish() == [again.id]
