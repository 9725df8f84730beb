"""What `natsgame demo` runs around the game: the lobby service, the backend and some bots.

In a real deployment each is a program of its own. Here they share a process and pyglet's clock.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyglet

from natsgame import ErrorCode, NatsError, Operation, Settings, Subsystem
from natsgame.cli.demo import SERVER_NAME, DemoServer
from natsgame.lobby import (
    LobbyClient,
    LobbyError,
    LobbyService,
    LobbySettings,
    Refusal,
    Room,
    RoomListing,
    load_settings,
)

from . import bots, rules
from .backend import Backend
from .bots import Bot
from .client import GAME
from .match import read_result
from .text import plain

BOTS = bots.NAMES[:3]
LOUNGE = {**GAME, "lounge": True}
HEADLESS_SECONDS = 3
SMALL_TALK = ("Hello! Anyone for a match?", "Count me in.", "Ready when you are.")
PATIENCE = 30


@dataclass
class _Found:
    """What was there before this demo came."""

    demo_server: bool = False
    service: bool = False
    lounge: bool = False


def _is_lounge(room: RoomListing) -> bool:
    return room.properties.get("lounge") is True


class Demo:
    """Everything but the server. `play` or `play_headless` starts it, and `close` ends it."""

    def __init__(self, server: DemoServer) -> None:
        self._server = server
        self._clock = pyglet.clock.get_default()
        self._cleanup = contextlib.ExitStack()
        self._bots: list[Bot] = []
        self._backend: Backend | None = None
        # Where to connect is the user's choice, and what to create there is the game's.
        game = Settings.load(Path(__file__).with_name("settings.toml"))
        # The demo's lobby service may have the user's own game to serve as well.
        player_subjects = {
            subject
            for settings in (server.settings, game)
            for subject in LobbySettings.read(settings).player_subjects
        }
        self._backend_settings = server.settings.replace(
            name=game.name,
            streams=game.streams,
            buckets=game.buckets,
            consumers=game.consumers,
            lobby={**server.settings.lobby, "player_subjects": sorted(player_subjects)},
            auto_create=True,
            auto_subscribe=(),
        )
        self._settings = self._backend_settings.replace(streams=(), buckets=(), consumers=())
        # It looks at the server as a player would, and afterwards drives the clock where no window does.
        self._nats = self._cleanup.enter_context(Subsystem(self._settings))

    def close(self) -> None:
        """Stop it all, the players first."""
        self._cleanup.close()

    def play(self, name: str) -> None:
        """Open the game's window, with bots waiting in a room, and return when it is closed."""
        from .app import App  # which needs a display

        found = self._start_hosting()
        if not found.lounge:
            self._open_lounge()
            self._wait(lambda: all(bot.lobby.room for bot in self._bots), "The bots found no room")
        app = self._cleanup.enter_context(contextlib.closing(App(self._settings, name)))
        if found.demo_server:
            self._clock.schedule_interval(self._replace_lost_server, 2, app.session.nats)
        print("Run `natsgame demo` again for a second player. Close the window to stop.")
        with contextlib.suppress(KeyboardInterrupt):
            pyglet.app.run()
        self._clock.unschedule(self._replace_lost_server)

    def play_headless(self) -> None:
        """Let bots meet, chat and play one match, and print what happens."""
        self._start_hosting()
        backend = self._backend
        before = dict(backend.standings) if backend else {}
        properties = {**GAME, "seconds": HEADLESS_SECONDS}
        self._add_bots(
            lambda bot: bot.lobby.create_room("Demo", private=True, properties=properties),
            wants_match=lambda room: room.match == 0 and len(room.chat) >= len(SMALL_TALK),
        )
        self._wait(lambda: all(bot.lobby.room for bot in self._bots), "The bots did not meet")
        rooms = [room for bot in self._bots if (room := bot.lobby.room)]
        room = rooms[0]
        print(f"{', '.join(BOTS)} met in the room with code {room.code}.")
        room.push_handlers(
            on_chat=lambda line: print(f"  <{plain(line.sender.name)}> {plain(line.text)}"),
            on_started=lambda: print(
                f"The match has started: {HEADLESS_SECONDS} seconds of collecting stars."
            ),
        )
        for seat, line in zip(rooms, SMALL_TALK, strict=True):
            self._finish(seat.say(line, timeout=PATIENCE), "The bots could not chat")

        self._wait(lambda: all(seat.result for seat in rooms), "The match did not finish")
        world = read_result(room.result)
        assert world, "a bot was the host"
        print("Result:")
        for place, _, pilot in world.ranking():
            print(f"  {place}. {pilot.name:8}{pilot.points:3} points")
        if backend:
            self._wait(
                lambda: all(backend.standings.get(pilot) != before.get(pilot) for pilot in world.pilots),
                "The backend did not count the result",
            )
            print("Leaderboard:")
            for standing in backend.top():
                name, wins, matches = plain(standing.name), standing.wins, standing.matches
                print(f"  {name:8} won {wins} of {matches}, with {standing.points} points")

    def _start_hosting(self) -> _Found:
        """Start the service and the backend, where they are wanted."""
        found = _Found(demo_server=True) if self._server.is_ours else self._look_around()
        # Someone's own lobby service may check logins or set limits, and ours would take half its work.
        if found.demo_server or not found.service:
            if not found.demo_server:
                print("No lobby service answers there, so the demo runs one.")
            nats = self._attach(load_settings("service", self._settings))
            service = LobbyService(nats)
            nats.wait(service.start(timeout=PATIENCE))
            self._cleanup.callback(service.stop)

        nats = self._attach(load_settings("backend", self._backend_settings))
        try:
            nats.wait(nats.connect(timeout=PATIENCE))
            backend = self._backend = Backend(nats)
            self._wait(lambda: backend.standings.is_ready, "The leaderboard did not load")
        except NatsError as error:
            print(f"Running no leaderboard backend here. {error.message}")
            nats.close()
        return found

    def _look_around(self) -> _Found:
        found = _Found()
        with contextlib.closing(LobbyClient(self._nats, name="Scout", profile="scout")) as scout:
            try:
                self._nats.wait(scout.connect())
                found.service, found.lounge = True, any(map(_is_lounge, scout.rooms))
            except LobbyError as error:
                if error.refusal is not Refusal.UNAVAILABLE:
                    raise
        info = self._nats.server_info
        found.demo_server = info is not None and info.name == SERVER_NAME
        self._nats.disconnect()
        return found

    def _attach(self, settings: Settings) -> Subsystem:
        nats = self._cleanup.enter_context(Subsystem(settings))
        nats.attach()
        return nats

    def _open_lounge(self) -> None:
        async def find_lounge(bot: Bot) -> None:
            # An earlier demo's is still there if a player stayed in it.
            lounges = [room.id for room in bot.lobby.rooms if _is_lounge(room) and room.joinable]
            if lounges:
                await bot.lobby.join(lounges[0])
            else:
                await bot.lobby.create_room("The Launch Pad", capacity=rules.SEATS, properties=LOUNGE)

        self._add_bots(find_lounge, bots.has_a_person)

    def _add_bots(self, find_room: bots.FindRoom, wants_match: Callable[[Room], bool]) -> None:
        """The first bot finds a room, and the others follow it there."""

        async def follow(bot: Bot) -> None:
            if room := self._bots[0].lobby.room:
                await bot.lobby.join(room.code)

        for name in BOTS:
            bot = Bot(self._settings, name, follow if self._bots else find_room, wants_match)
            self._bots.append(self._cleanup.enter_context(contextlib.closing(bot)))

    def _replace_lost_server(self, dt: float, player: Subsystem) -> None:
        """The server was killed, or the demo that ran it was closed. Its data is there, so start it again."""
        if not player.is_connected:
            self._server.start_if_missing()
            if self._server.is_ours and not self._bots:
                self._open_lounge()

    def _finish(self, operation: Operation[Any], failure: str) -> None:
        self._wait(lambda: operation.done, failure)

    def _wait(self, until: Callable[[], object], failure: str) -> None:
        if not self._nats.run(until, PATIENCE, clock=self._clock):
            cause = next((bot.last_error.message for bot in self._bots if bot.last_error), "")
            raise NatsError(ErrorCode.TIMEOUT, f"{failure} within {PATIENCE} s. {cause}".strip())
