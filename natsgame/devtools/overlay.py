"""A debug panel for a pyglet window. It belongs to the game's thread."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pyglet
from pyglet.math import Mat4

import natsgame

if TYPE_CHECKING:
    from pyglet.window import BaseWindow

# pyglet.window.key.F3. Importing that module would need a display.
_F3 = 0xFFC0
_SAMPLE_SECONDS = 0.25
_BARS = 60
_WIDTH, _MARGIN, _ROW, _GRAPH = 300, 12, 18, 44
_ROWS = ("state", "round trip", "in", "out", "queued", "dropped", "reconnects", "slowest tick")
_HEIGHT = (len(_ROWS) + 1) * _ROW + _GRAPH + 3 * _MARGIN
_FONTS = ["Consolas", "Menlo", "DejaVu Sans Mono"]
_WHITE, _GREY, _BLUE, _RED = (240, 240, 240), (160, 165, 180), (92, 200, 255), (255, 110, 110)


class Overlay:
    """Shows the state, round trip, rates, queue, drops and tick cost of a subsystem over a window.

    `Overlay(window)` is all that a game needs: the window keeps it alive, it draws over each frame, and F3
    hides and shows it. `nats` defaults to `get_subsystem()`. `key` is another pyglet key symbol, or `None`
    to leave toggling to the game, through `visible`. While hidden it measures and draws nothing.
    """

    def __init__(
        self,
        window: "BaseWindow",
        nats: "natsgame.Subsystem | None" = None,
        *,
        visible: bool = True,
        key: int | None = _F3,
    ) -> None:
        self.visible = visible
        self._window = window
        self._nats = nats or natsgame.get_subsystem()
        self._panel: _Panel | None = None

        flip, default_on_key_press = window.flip, window.on_key_press

        def draw_and_flip() -> None:
            self._draw()
            flip()

        def on_key_press(symbol: int, modifiers: int) -> bool | None:
            if symbol == key:
                self.visible = not self.visible
            return default_on_key_press(symbol, modifiers)

        # Just before the flip is after the game's drawing, whichever event or loop the game draws in.
        vars(window)["flip"] = draw_and_flip
        # On the stack of handlers, ours would be what the game's next `pop_handlers` takes off.
        vars(window)["on_key_press"] = on_key_press

    def _draw(self) -> None:
        if not self.visible:
            self._panel = None
            return
        if self._panel is None:
            self._panel = _Panel(self._nats)
        self._panel.update()
        # The game's camera must neither move the panel nor be changed by it.
        window = self._window
        camera = window.projection, window.view
        left, bottom = _MARGIN, window.height - _HEIGHT - _MARGIN
        window.projection = Mat4.orthogonal_projection(
            -left, window.width - left, -bottom, window.height - bottom, -1, 1
        )
        window.view = Mat4()
        with _flat_drawing():
            self._panel.batch.draw()
        window.projection, window.view = camera


@contextmanager
def _flat_drawing() -> Iterator[None]:
    """Suspend the tests that a 3D game has on, and put back the blending that shapes and labels change."""
    if (gl := getattr(pyglet, "gl", None)) is None:  # pyglet 3 need not draw with OpenGL.
        yield
        return
    tests = gl.GL_DEPTH_TEST, gl.GL_STENCIL_TEST, gl.GL_SCISSOR_TEST, gl.GL_CULL_FACE
    enabled = [switch for switch in (*tests, gl.GL_BLEND) if gl.glIsEnabled(switch)]
    blending = []
    for name in gl.GL_BLEND_SRC_RGB, gl.GL_BLEND_DST_RGB, gl.GL_BLEND_SRC_ALPHA, gl.GL_BLEND_DST_ALPHA:
        gl.glGetIntegerv(name, factor := gl.GLint())
        blending.append(factor.value)
    for switch in enabled:
        gl.glDisable(switch)
    yield
    gl.glBlendFuncSeparate(*blending)
    for switch in enabled:
        gl.glEnable(switch)


class _Panel:
    """The figures and the graph, from the moment that the overlay was last shown."""

    def __init__(self, nats: "natsgame.Subsystem") -> None:
        self.batch = pyglet.graphics.Batch()
        self._nats = nats
        self._rates: deque[tuple[float, bool]] = deque([(0.0, False)] * _BARS, maxlen=_BARS)
        self._slowest_tick = 0.0
        self._sampled_at = time.monotonic()
        self._counts = self._read_counts()

        back, self._front = pyglet.graphics.Group(0), pyglet.graphics.Group(1)
        self._back = pyglet.shapes.Rectangle(
            0, 0, _WIDTH, _HEIGHT, (0, 0, 0, 225), batch=self.batch, group=back
        )
        rows = {name: _HEIGHT - _MARGIN - _ROW * (row + 0.7) for row, name in enumerate(_ROWS)}
        self._names = [self._label(name, _MARGIN, y, color=_GREY) for name, y in rows.items()]
        self._values = [self._label("", _WIDTH - _MARGIN, y, anchor_x="right") for y in rows.values()]
        self._caption = self._label("", _MARGIN, _MARGIN + _GRAPH + 6, color=_GREY)
        step = (_WIDTH - 2 * _MARGIN) / _BARS
        self._bars = [
            pyglet.shapes.Rectangle(
                _MARGIN + bar * step, _MARGIN, step - 1, 1, _BLUE, batch=self.batch, group=self._front
            )
            for bar in range(_BARS)
        ]

    def update(self) -> None:
        stats, now = self._nats.stats, time.monotonic()
        self._slowest_tick = max(self._slowest_tick, stats.tick_cost)
        elapsed = now - self._sampled_at
        if elapsed < _SAMPLE_SECONDS:
            return
        counts = self._read_counts()
        messages_in, bytes_in, messages_out, bytes_out, dropped = (
            (new - old) / elapsed for new, old in zip(counts, self._counts, strict=True)
        )
        values = (
            self._nats.state.name.lower(),
            "-" if stats.rtt is None else f"{stats.rtt * 1000:.1f} ms",
            f"{messages_in:,.0f}/s  {bytes_in / 1024:,.1f} KB/s",
            f"{messages_out:,.0f}/s  {bytes_out / 1024:,.1f} KB/s",
            f"{stats.queued:,}",
            f"{stats.dropped:,}",
            f"{stats.reconnects:,}",
            f"{self._slowest_tick * 1000:.2f} ms",
        )
        self._rates.append((messages_in + messages_out, dropped > 0 or not self._nats.is_connected))
        peak = max(rate for rate, _ in self._rates)
        caption = f"messages, peak {peak:,.0f}/s"
        for label, text in zip([*self._values, self._caption], [*values, caption], strict=True):
            if label.text != text:
                label.text = text
        for bar, (rate, trouble) in zip(self._bars, self._rates, strict=True):
            bar.height = max(_GRAPH * rate / (peak or 1), 4 if trouble else 1)
            bar.color = _RED if trouble else _BLUE
        self._counts, self._sampled_at, self._slowest_tick = counts, now, 0.0

    def _read_counts(self) -> tuple[int, ...]:
        stats = self._nats.stats
        return stats.messages_in, stats.bytes_in, stats.messages_out, stats.bytes_out, stats.dropped

    def _label(self, text: str, x: float, y: float, **style: Any) -> "pyglet.text.Label":
        style = {"font_name": _FONTS, "font_size": 9, "color": _WHITE, **style}
        return pyglet.text.Label(text, x, round(y), batch=self.batch, group=self._front, **style)
