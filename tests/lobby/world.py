"""A server, services and players, made a line at a time."""

import os
import threading
import time
from contextlib import ExitStack, closing
from itertools import count

from natsgame import Settings, Subsystem
from natsgame.devtools import LocalServer
from natsgame.lobby import LobbyClient, LobbyError, LobbyService, load_settings
from natsgame.lobby.service.storage import LINES_KEPT_PER_CHANNEL
from tests.lobby.plain_client import PlainClient
from tests.lobby.public import Command, public_server, write_settings


class ServiceThread:
    """A service that ticks itself, so that a test may block. `errors` is what reached its `on_error`."""

    def __init__(self, settings, authenticate):
        self.nats = Subsystem(settings)
        self.errors = []
        self.nats.push_handlers(on_error=lambda error: self.errors.append(error))
        self.service = LobbyService(self.nats, authenticate=authenticate)
        self.frozen = threading.Lock()
        self._stopping = False
        self._thread = threading.Thread(target=self._run)
        try:
            self.nats.wait(self.service.start())
        except BaseException:
            self.nats.close()
            raise
        self._thread.start()

    def _run(self):
        self.nats.run(until=self._should_stop)

    def _should_stop(self):
        with self.frozen:
            return self._stopping

    def close(self):
        self._stopping = True
        self._thread.join()
        self.service.stop()
        self.nats.close()


class World:
    """`lobby` is the `[lobby]` table. Limits on speed are lifted unless a test sets them."""

    def __init__(self, folder, pump, *, public=False, options=(), **lobby):
        self.folder = folder
        self.pump = pump
        self.services = []
        self._resources = ExitStack()
        self._numbers = count(1)
        self.server = public_server(folder / "server", *options) if public else LocalServer()
        self._resources.callback(self.server.close)
        self.keys = folder / "server" / "public"
        shipped = f'[nats]\nservers = ["{self.server.url}"]\n'
        if public:
            shipped = (self.keys / "player-settings.toml").read_text(encoding="utf-8")
        shipped = shipped.replace("[nats]\n", '[nats]\nreconnect_wait = "0.2s"\nrequest_timeout = "15s"\n')
        lobby = {"lines_per_second": 1000, "requests_per_second": 1000} | lobby
        file = write_settings(folder / "settings.toml", shipped, lobby)
        self.settings = Settings.load(file)
        self.env = os.environ | {"NATSGAME_SETTINGS": str(file)}
        self.server.start()

    def close(self):
        self._resources.close()
        faults = [
            error for service in self.services for error in service.errors if error.code == "handler_failed"
        ]
        assert not faults

    def service(self, authenticate=None, settings=None):
        service = ServiceThread(settings or load_settings("service", self.settings), authenticate)
        self.services.append(self._resources.enter_context(closing(service)))
        return service

    def command(self, *words):
        output = self.folder / f"output-{next(self._numbers)}.txt"
        return self._resources.enter_context(closing(Command(output, *words, env=self.env)))

    def service_process(self):
        return self.command("lobby").wait_until_running()

    def subsystem(self, settings=None):
        return self.pump.add(self._resources.enter_context(Subsystem(settings or self.settings)))

    def backend(self, **changes):
        """A connected subsystem with the backend's login, if there are logins."""
        nats = self.subsystem(load_settings("backend", self.settings).replace(**changes))
        self.wait(nats.connect())
        return nats

    def insider(self):
        """A connected subsystem with the service's login, if there are logins."""
        nats = self.subsystem(load_settings("service", self.settings))
        self.wait(nats.connect())
        return nats

    def plain_client(self, seed=None, *, logged_in=True, **options):
        client = self._resources.enter_context(closing(PlainClient(self, seed, **options)))
        if logged_in:
            client.sync()
        return client

    def client(self, name, settings=None, **options):
        """An unconnected client, with its subsystem as `nats`."""
        nats = self.subsystem(settings)
        client = LobbyClient(nats, name=name, **{"profile": name} | options)
        client.nats = nats
        return client

    def player(self, name, **options):
        client = self.client(name, **options)
        self.wait(client.connect())
        return client

    def players(self, how_many):
        clients = [self.client(f"Player {next(self._numbers)}") for _ in range(how_many)]
        self.wait_all([client.connect() for client in clients])
        return clients

    def room_of(self, *clients, **options):
        """Put the clients in a new room, with the first as host, and return each one's `Room`."""
        host = self.wait(clients[0].create_room("Arena", **options))
        rooms = [host, *(self.wait(client.join(host.code)) for client in clients[1:])]
        self.until(lambda: all(len(room.players) == len(clients) for room in rooms))
        return rooms

    def until(self, condition, timeout=20):
        __tracebackhide__ = True
        return self.pump(condition, timeout)

    def result(self, operation):
        self.until(lambda: operation.done, 40)
        return operation.result

    def wait(self, operation):
        return self.result(operation).value

    def wait_all(self, operations):
        return [self.wait(operation) for operation in operations]

    def refusal(self, operation):
        error = self.result(operation).error
        assert isinstance(error, LobbyError), operation.result
        return error.refusal


def record(source, *events):
    """A list that fills with `(event, *arguments)`."""
    heard = []
    for event in events:
        source.push_handlers(**{event: lambda *arguments, event=event: heard.append((event, *arguments))})
    return heard


def lines_of(source):
    """A list that fills with the text of each `on_chat`."""
    texts = []
    source.push_handlers(on_chat=lambda line: texts.append(line.text))
    return texts


def names(room):
    return [player.name for player in room.players]


class Conversation:
    """Every member says numbered lines, as fast as they are accepted.

    They can say more in a second than a channel keeps, so they wait for a listener who is far behind.
    """

    def __init__(self, world, rooms):
        self.world, self.rooms = world, rooms
        self.heard = [lines_of(room) for room in rooms]
        self.closed = [record(room, "on_closed", "on_player_left") for room in rooms]
        self.accepted = []
        self._ending = False
        self._talkers = [room._session.nats.spawn(self._talk(room)) for room in rooms]

    async def _talk(self, room):
        while not self._ending:
            if len(self.accepted) - min(map(len, self.heard)) > LINES_KEPT_PER_CHANNEL / 2:
                await room._session.nats.sleep(0.05)
                continue
            self.accepted.append((await room.say(f"{room.me.name}: {time.monotonic_ns()}", timeout=30)).text)

    def go_on(self):
        goal = len(self.accepted) + 30
        self.world.until(lambda: len(self.accepted) >= goal, 30)

    def end_and_check(self):
        self.go_on()
        self._ending = True
        self.world.wait_all(self._talkers)
        self.world.until(lambda: all(len(each) >= len(self.accepted) for each in self.heard))
        assert sorted(self.heard[0]) == sorted(self.accepted)
        assert self.heard == [self.heard[0]] * len(self.rooms)
        assert not any(self.closed)
