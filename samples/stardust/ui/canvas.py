"""Draw a frame by describing it.

A screen says every frame what it shows, in fixed units from the top left, and the canvas scales that to the
window. Making a pyglet label is slow, so whatever the last frame also showed is kept and at most moved.
"""

from collections import deque
from collections.abc import Callable, Hashable
from enum import IntEnum, auto
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import pyglet
from pyglet.graphics import Batch, Group
from pyglet.gui.ninepatch import NinePatch
from pyglet.sprite import Sprite
from pyglet.text import Label

from ..text import Measure, plain, shorten, wrap
from . import art
from .theme import FONTS, WHITE, Color

WIDTH, HEIGHT = 1120, 700


class Layer(IntEnum):
    """From back to front. Things on one layer are drawn in no particular order."""

    SKY = auto()
    PANEL = auto()
    INSET = auto()
    DECOR = auto()
    OUTLINE = auto()
    CONTROL = auto()
    GLOW = auto()
    ART = auto()
    TEXT = auto()
    BANNER = auto()
    BANNER_TEXT = auto()


class Box(NamedTuple):
    """A rectangle, from its top left corner."""

    x: float
    y: float
    width: float
    height: float

    @property
    def right(self) -> float:
        """The x of the right edge."""
        return self.x + self.width

    @property
    def bottom(self) -> float:
        """The y of the bottom edge."""
        return self.y + self.height

    @property
    def center_x(self) -> float:
        """The x of the middle."""
        return self.x + self.width / 2

    @property
    def center_y(self) -> float:
        """The y of the middle."""
        return self.y + self.height / 2

    def inset(self, margin: float) -> "Box":
        """This box, smaller by `margin` on every side."""
        return Box(self.x + margin, self.y + margin, self.width - 2 * margin, self.height - 2 * margin)

    def overlaps(self, other: "Box") -> bool:
        """Whether the two share any area."""
        return (
            self.x < other.right and other.x < self.right and self.y < other.bottom and other.y < self.bottom
        )

    def holds(self, x: float, y: float) -> bool:
        """Whether the point is inside."""
        return self.x <= x < self.right and self.y <= y < self.bottom


class Canvas:
    """Call `text`, `panel` and `picture` for all that a frame shows, and then `draw`."""

    def __init__(self, width: int, height: int) -> None:
        self._batch = Batch()
        self._groups = {layer: Group(order=layer) for layer in Layer}
        # By what cannot change about them: pyglet's objects, each with the attributes last given to it.
        self._kept: dict[Hashable, deque[tuple[Label | Sprite, dict[str, Any]]]] = {}
        self._shown: dict[Hashable, deque[tuple[Label | Sprite, dict[str, Any]]]] = {}
        self.resize(width, height)

    def resize(self, width: int, height: int) -> None:
        """Fit the canvas into the middle of a window of this size. Text is made anew, so it stays sharp."""
        self._scale = max(min(width / WIDTH, height / HEIGHT), 0.1)
        self._left = (width - WIDTH * self._scale) / 2
        self._top = (height + HEIGHT * self._scale) / 2
        self._measure = lru_cache(self._load_measure)
        self._shorten = lru_cache(1024)(self._shorten_now)
        self._wrap = lru_cache(1024)(self._wrap_now)
        self._delete_kept()

    def from_window(self, x: float, y: float) -> tuple[float, float]:
        """The point of the canvas under a pixel of the window."""
        return (x - self._left) / self._scale, (self._top - y) / self._scale

    def text_width(self, text: str, size: int, *, bold: bool = False, width: float = WIDTH) -> float:
        """What `text()` would return, without showing anything."""
        return self._shorten(text, size, bold, width)[1]

    def shorten(self, text: str, size: int, *, bold: bool = False, width: float = WIDTH) -> str:
        """As much of `text` as fits in `width`."""
        return self._shorten(text, size, bold, width)[0]

    def wrap(self, text: str, size: int, width: float, indent: float = 0) -> list[str]:
        """The rows that `text` takes in `width`, the first of them starting `indent` in."""
        return self._wrap(text, size, width, indent)

    def text(
        self,
        text: str,
        x: float,
        y: float,
        size: int = 16,
        color: Color = WHITE,
        *,
        bold: bool = False,
        align: Literal["left", "center", "right"] = "left",
        width: float = WIDTH,
        layer: Layer = Layer.TEXT,
    ) -> float:
        """Show one line of plain text, centred on `y` and shortened to `width`. Returns its width."""
        text, text_width = self._shorten(text, size, bold, width)
        if text:
            left = x - text_width * {"left": 0, "center": 0.5, "right": 1}[align]
            self._show(
                (text, size, bold, color, layer),
                lambda: Label(
                    text,
                    font_name=FONTS,
                    font_size=self._points(size),
                    weight="bold" if bold else "normal",
                    color=color,
                    batch=self._batch,
                    group=self._groups[layer],
                ),
                position=(*self._pixel(left, y + 0.36 * size), 0),
            )
        return text_width

    def panel(self, box: Box, color: Color, layer: Layer = Layer.PANEL, *, radius: float = 10) -> None:
        """Show a rectangle with round corners."""
        left, bottom = self._pixel(box.x, box.bottom)
        right, top = self._pixel(box.right, box.y)
        width, height = max(right - left, 1), max(top - bottom, 1)
        corner = max(1, min(round(radius * self._scale), width // 3, height // 3))
        self._show(
            (width, height, corner, layer),
            lambda: NinePatch(
                art.rounded_square(corner),
                width=width,
                height=height,
                batch=self._batch,
                group=self._groups[layer],
            ),
            position=(left, bottom, 0),
            color=color,
        )

    def picture(
        self,
        name: str,
        x: float,
        y: float,
        size: float,
        color: Color,
        layer: Layer = Layer.ART,
        *,
        rotation: float = 0,
        opacity: float = 1,
    ) -> None:
        """Show one of `art`'s pictures, centred on a point and turned clockwise by `rotation` degrees."""
        image = art.picture(name, size * self._scale)
        self._show(
            (image, layer),
            lambda: Sprite(image, batch=self._batch, group=self._groups[layer], subpixel=True),
            position=(self._left + x * self._scale, self._top - y * self._scale, 0),
            scale=size * self._scale / image.width,
            rotation=rotation,
            color=(*color, round(255 * opacity)),
        )

    def draw(self) -> None:
        """Draw the frame, and begin the next."""
        self._delete_kept()
        self._kept, self._shown = self._shown, {}
        self._batch.draw()

    def _show(self, key: Hashable, make: Callable[[], Label | Sprite], **attributes: Any) -> None:
        kept = self._kept.get(key)
        thing, before = kept.popleft() if kept else (make(), {})
        if attributes != before:
            for name, value in attributes.items():
                if value != before.get(name):
                    setattr(thing, name, value)
        self._shown.setdefault(key, deque()).append((thing, attributes))

    def _delete_kept(self) -> None:
        for things in self._kept.values():
            for thing, _ in things:
                thing.delete()
        self._kept = {}

    def _pixel(self, x: float, y: float) -> tuple[int, int]:
        return round(self._left + x * self._scale), round(self._top - y * self._scale)

    def _points(self, size: int) -> float:
        return max(round(size * self._scale), 1) * 72 / 96

    def _load_measure(self, size: int, bold: bool) -> Measure:
        font = pyglet.font.load(FONTS, self._points(size), weight="bold" if bold else "normal")

        @lru_cache(4096)
        def advance(character: str) -> float:
            return sum(glyph.advance for glyph in font.get_glyphs(character)[0]) / self._scale

        return lambda text: sum(map(advance, text))

    def _shorten_now(self, text: str, size: int, bold: bool, width: float) -> tuple[str, float]:
        measure = self._measure(size, bold)
        text = shorten(plain(text), width, measure)
        return text, measure(text)

    def _wrap_now(self, text: str, size: int, width: float, indent: float) -> list[str]:
        return wrap(plain(text), width, indent, self._measure(size, False))
