"""What a frame of the sample game costs, in a full room with a full chat.

    python benchmarks/sample_frame.py            # with no screen: xvfb-run python benchmarks/sample_frame.py

"Update" is the game's own Python: the tick, the match, and laying out the screen. "Draw" is the OpenGL calls
and the wait for them to finish, which under Xvfb is software rendering and says little about a real GPU.
The server, the lobby service and five other players are real, and their work is not counted.
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import cycle
from pathlib import Path

import pyglet

from natsgame import Settings, Subsystem
from natsgame.devtools import LocalServer
from natsgame.lobby import LobbyService

sys.path.insert(0, str(Path(__file__).parents[1]))
from samples.stardust import bots, rules
from samples.stardust.app import App

FRAMES = 240
LINE = "and a line of chat that is long enough to wrap onto a second row of the panel"


def measure(app: App, title: str, before_frame: Callable[[int], object] = lambda frame: None) -> None:
    """Print the CPU time of this thread for the update, and the elapsed time for the draw."""
    updates, draws = [], []
    for frame in range(-20, FRAMES):
        before_frame(frame)
        app.window.dispatch_events()
        pyglet.clock.tick()
        started = time.thread_time()
        app.session.nats.tick()
        app.update(1 / 60)
        updated, drawing = time.thread_time(), time.perf_counter()
        app.window.clear()
        app.canvas.draw()
        app.window.flip()
        pyglet.gl.glFinish()
        if frame >= 0:
            updates.append(1000 * (updated - started))
            draws.append(1000 * (time.perf_counter() - drawing))
    p99 = statistics.quantiles(updates, n=100, method="inclusive")[-1]
    print(f"{title:44}{statistics.median(updates):10.2f}{p99:10.2f}{statistics.median(draws):10.1f}")


def main() -> None:
    with ExitStack() as running:
        os.environ["NATSGAME_DATA_DIR"] = running.enter_context(tempfile.TemporaryDirectory())
        server = running.enter_context(LocalServer())
        settings = Settings(
            servers=[server.url], lobby={"lines_per_second": 1000, "requests_per_second": 1000}
        )
        service = running.enter_context(Subsystem(settings))
        service.attach()
        service.wait(LobbyService(service).start())

        app = running.enter_context(closing(App(settings)))
        session = app.session
        session.nats.detach()

        def run_until(condition: Callable[[], object]) -> None:
            assert session.nats.run(condition, 30, clock=pyglet.clock.get_default())

        session.enter("Ada")
        run_until(lambda: session.has_entered)
        session.do(session.create_room("Full house"))
        run_until(lambda: session.lobby.room)
        room = session.lobby.room
        others = [
            running.enter_context(closing(bots.Bot(settings, name, lambda bot: bot.lobby.join(room.code))))
            for name in bots.NAMES[: rules.SEATS - 1]
        ]
        run_until(lambda: sum(player.ready for player in room.players) == len(others))
        speakers = cycle(bot.lobby.room for bot in others)
        for number in range(100):
            next(speakers).say(f"{number} {LINE}")
        run_until(lambda: len(room.chat) == 100 and room.chat[0].text.endswith(LINE))

        print(f"{app.window.width}x{app.window.height}, {pyglet.gl.gl_info.get_renderer()}")
        print(f"{'Milliseconds a frame':44}{'update':>10}{'its p99':>10}{'draw':>10}")
        measure(app, "Room, 100 lines of chat")
        measure(
            app, "The same, a new line every 6 frames", lambda n: n % 6 or next(speakers).say(f"{n} {LINE}")
        )
        room.set_properties({"seconds": 600})
        room.set_ready()
        room.start()
        run_until(lambda: app.update(0.2) or (session.match and session.match.world.is_running))
        measure(app, "Match, six ships")
        app.overlay.visible = True
        measure(app, "The same, with the overlay (in draw)")


if __name__ == "__main__":
    main()
