"""A chat window with history and a list of who is here.

    natsgame server
    python samples/chat.py Ada
    python samples/chat.py Bob

Lines go into a stream, and every window replays that stream: so all show the same lines in the same order,
whenever they joined. Who is here is a bucket whose keys expire. settings.toml, beside this file, has both.
"""

import sys
import textwrap
import uuid
from collections import deque
from dataclasses import dataclass

import pyglet
from pyglet.text.caret import Caret
from pyglet.text.document import UnformattedDocument
from pyglet.text.layout import IncrementalTextLayout

import natsgame

COLUMNS, ROWS = 60, 22
FONT = ["Consolas", "Menlo", "DejaVu Sans Mono"]
WHITE, GREEN, GOLD = (238, 240, 255, 255), (96, 224, 160, 255), (255, 203, 82, 255)


@dataclass
class Line:
    """What travels. A dataclass is sent as MessagePack, and checked when it is unpacked."""

    name: str
    text: str


def plain(text: str, limit: int) -> str:
    """Anyone can send anything, so cut it short and take out control characters."""
    return "".join(character if character.isprintable() else " " for character in text[:limit])


class Chat:
    """The networking. Its handlers run between frames, on the window's thread, so it needs no locks."""

    def __init__(self, nats: natsgame.Subsystem, name: str) -> None:
        self.nats = nats
        self.name = name
        self.id = uuid.uuid4().hex
        self.rows: deque[str] = deque(maxlen=ROWS)
        self.bucket = nats.jetstream.kv.bucket("SAMPLE_HERE")
        self.here = self.bucket.view()  # reads like a dict, and keeps itself current
        nats.jetstream.consumers.replay("SAMPLE_CHAT", self.on_line)  # the stored lines, then new ones
        nats.push_handlers(on_connected=self.announce)
        pyglet.clock.schedule_interval(self.announce, 2)

    def say(self, text: str) -> None:
        """Send a line. With an id it is sent again after an outage, and still stored only once."""

        def stored(result: natsgame.Result[natsgame.PubAck]) -> None:
            if not result:
                self.show(f"* Perhaps not sent: {text}")

        line, line_id = Line(self.name, text), uuid.uuid4().hex
        self.nats.jetstream.publisher.publish("sample.chat", line, stored, msg_id=line_id, timeout=60)

    def on_line(self, message: natsgame.StreamMessage) -> None:
        """Show a line, ours included."""
        line = message.unpack(Line)  # anything else raises, is logged, and the next line still comes
        self.show(f"{plain(line.name, 16)}: {line.text}")

    def show(self, text: str) -> None:
        """Add to the rows on the screen."""
        self.rows.extend(textwrap.wrap(plain(text, 600), COLUMNS, subsequent_indent="  "))

    def announce(self, dt: float = 0) -> None:
        """Say "I am here" before the last time expires."""
        if self.nats.is_connected:
            self.bucket.put(self.id, self.name)

    def names(self) -> list[str]:
        """Who is here."""
        return sorted(plain(entry.data.decode(errors="replace"), 16) for entry in self.here.values())

    def leave(self) -> None:
        """Go from the others' lists at once."""
        if self.nats.is_connected:
            self.bucket.delete(self.id)


def open_window(chat: Chat) -> None:
    """The drawing and typing, which is plain pyglet."""
    window = pyglet.window.Window(800, 480, f"Chat: {chat.name}")
    batch = pyglet.graphics.Batch()

    def label(x: int, y: int, color: tuple[int, int, int, int]) -> pyglet.text.Label:
        return pyglet.text.Label(
            "", x, y, width=800, multiline=True, font_name=FONT, font_size=11, color=color, batch=batch
        )

    log, people = label(16, 454, WHITE), label(620, 454, GREEN)
    prompt, status = label(16, 18, GOLD), label(620, 18, GOLD)
    typed = UnformattedDocument()
    typed.set_style(0, 0, {"font_name": FONT, "font_size": 11, "color": GOLD})
    caret = Caret(IncrementalTextLayout(typed, 34, 12, width=560, height=20, batch=batch), color=GOLD)

    def on_draw() -> None:
        for shown, text in [
            (log, "\n".join(chat.rows)),
            (people, "\n".join(["Here now", *chat.names()[: ROWS - 1]])),
            (prompt, ">"),
            (status, chat.nats.state.name.lower()),
        ]:
            if shown.text != text:  # laying out text is slow
                shown.text = text
        window.clear()
        batch.draw()

    def on_text(text: str) -> None:
        if text != "\r":
            if len(typed.text) < 500:
                caret.on_text(text)
        elif typed.text.strip():
            chat.say(typed.text.strip())
            typed.text = ""

    window.push_handlers(on_draw, on_text, on_text_motion=lambda motion: caret.on_text_motion(motion))


def main() -> None:
    """Chat under the name on the command line."""
    nats = natsgame.get_subsystem()  # reads settings.toml
    nats.attach()  # ticks from pyglet's clock
    nats.connect()  # returns at once, and keeps trying

    chat = Chat(nats, " ".join(sys.argv[1:]) or "Guest")
    open_window(chat)
    pyglet.app.run()
    chat.leave()
    nats.close()  # gives what is still on its way a second to land


if __name__ == "__main__":
    main()
