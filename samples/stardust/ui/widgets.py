"""Buttons and text fields for keyboard and mouse.

A screen declares its controls every frame, as it draws them, and input goes to those of the last frame.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from pyglet.window import key

from ..text import plain
from . import theme
from .canvas import Box, Canvas, Layer

Action = Callable[[], object]


class TextField:
    """The contents of a one-line text field. Enter gives them to `on_submit`."""

    def __init__(self, hint: str, max_length: int, on_submit: Callable[[str], object]) -> None:
        self.hint = hint
        self.max_length = max_length
        self.on_submit = on_submit
        self.text = ""
        self.cursor = 0

    def clear(self) -> None:
        """Empty the field."""
        self.text, self.cursor = "", 0

    def insert(self, text: str) -> None:
        """Type or paste at the cursor, as much as there is room for."""
        text = plain(text)[: self.max_length - len(self.text)]
        self.text = self.text[: self.cursor] + text + self.text[self.cursor :]
        self.cursor += len(text)

    def move(self, motion: int) -> None:
        """Apply one of pyglet's text motions."""
        if motion == key.MOTION_BACKSPACE and self.cursor:
            self.cursor -= 1
            self.move(key.MOTION_DELETE)
        elif motion == key.MOTION_DELETE:
            self.text = self.text[: self.cursor] + self.text[self.cursor + 1 :]
        else:
            self.cursor = {
                key.MOTION_LEFT: max(self.cursor - 1, 0),
                key.MOTION_RIGHT: min(self.cursor + 1, len(self.text)),
                key.MOTION_BEGINNING_OF_LINE: 0,
                key.MOTION_END_OF_LINE: len(self.text),
            }.get(motion, self.cursor)


@dataclass
class _Control:
    box: Box
    action: Action | None = None
    field: TextField | None = None


class Widgets:
    """Draws controls, and routes input to them.

    Tab and the up and down arrows move the focus, and Enter presses. The focus starts on the primary
    control. Typing goes to the focused field, or else to the last one declared.
    """

    def __init__(self, canvas: Canvas) -> None:
        self.canvas = canvas
        self.pointer = (-1.0, -1.0)
        self.is_mouse_down = False
        self.keys = key.KeyStateHandler()
        self._scrolled: dict[Box, float] = {}
        self._controls: dict[str, _Control] = {}
        self._primary: str | None = None
        self._chosen: str | None = None
        self._focus: str | None = None

    def begin_frame(self) -> None:
        """Forget the last frame's controls."""
        self._focus = self._focused()
        self._controls, self._primary = {}, None

    def reset(self) -> None:
        """Start a new screen."""
        self._controls, self._scrolled, self._primary, self._chosen = {}, {}, None, None

    def surface(self, name: str, box: Box, action: Action | None, *, primary: bool = False) -> None:
        """A blank button, to draw on. Without an action it is disabled."""
        color, hover = (theme.GOLD, theme.PALE_GOLD) if primary else (theme.RAISED, theme.HOVER)
        if action is None:
            color = hover = theme.WELL
        else:
            self._declare(name, _Control(box, action), primary)
        self.canvas.panel(box, hover if box.holds(*self.pointer) else color, Layer.CONTROL, radius=8)

    def button(
        self, label: str, box: Box, action: Action | None, *, primary: bool = False, name: str = ""
    ) -> None:
        """A button. `name` tells apart those with one label, or keeps the focus on one that changes it."""
        self.surface(name or label, box, action, primary=primary)
        color = theme.FAINT if action is None else theme.SPACE if primary else theme.WHITE
        size = 17 if box.height > 44 else 14
        self.canvas.text(
            label, box.center_x, box.center_y, size, color, bold=True, align="center", width=box.width - 12
        )

    def field(self, field: TextField, box: Box, *, size: int = 15, primary: bool = False) -> None:
        """A text field, scrolled so that its cursor shows."""
        canvas, left, width = self.canvas, box.x + 14, box.width - 28
        self._declare(field.hint, _Control(box, field=field), primary)
        canvas.panel(box, theme.WELL, Layer.CONTROL, radius=8)
        start, before_cursor = field.cursor, 0.0
        while start and before_cursor + canvas.text_width(field.text[start - 1], size) < width - 2 * size:
            start -= 1
            before_cursor += canvas.text_width(field.text[start], size)
        color = theme.WHITE if field.text else theme.FAINT
        canvas.text(field.text[start:] or field.hint, left, box.center_y, size, color, width=width)
        if self._focus == field.hint and time.monotonic() % 1 < 0.6:
            caret = Box(left + before_cursor - 2, box.center_y - 0.65 * size, 2, 1.3 * size)
            canvas.panel(caret, theme.GOLD, Layer.ART)

    def scroll_area(self, box: Box, furthest: int) -> int:
        """How many rows the wheel has scrolled over `box`: up to `furthest` up, or down if negative."""
        low, high = sorted((0, furthest))
        self._scrolled[box] = min(max(self._scrolled.get(box, 0), low), high)
        return abs(round(self._scrolled[box]))

    def scroll(self, rows: float) -> None:
        """Turn the wheel."""
        for box in self._scrolled:
            if box.holds(*self.pointer):
                self._scrolled[box] += rows

    def click(self) -> None:
        """Press what is under the pointer."""
        for name, control in self._controls.items():
            if control.box.holds(*self.pointer):
                self._chosen = name if control.field else None
                if control.action:
                    control.action()
                return

    def press(self, symbol: int, modifiers: int) -> None:
        """Handle a key that is not text."""
        if (focus := self._focused()) is None:
            return
        if symbol in (key.TAB, key.DOWN, key.UP):
            names = list(self._controls)
            step = -1 if symbol == key.UP or modifiers & key.MOD_SHIFT else 1
            self._chosen = names[(names.index(focus) + step) % len(names)]
        elif symbol in (key.ENTER, key.NUM_ENTER):
            control = self._controls[focus]
            if control.action:
                control.action()
            elif control.field and control.field.text.strip():
                control.field.on_submit(control.field.text.strip())
            else:
                self._chosen = None

    def type(self, text: str) -> None:
        """Insert text, and focus the field that takes it."""
        fields = [control.field for control in self._controls.values() if control.field]
        if fields:
            field = self.focused_field() or fields[-1]
            self._chosen = field.hint
            field.insert(text)

    def focused_field(self) -> TextField | None:
        """The field that has the focus, if one has."""
        focus = self._focused()
        return None if focus is None else self._controls[focus].field

    def _focused(self) -> str | None:
        if self._chosen in self._controls:
            return self._chosen
        # With no primary control it is the last, the chat field, where a stray Enter does no harm.
        return self._primary or next(reversed(self._controls), None)

    def _declare(self, name: str, control: _Control, primary: bool) -> None:
        self._controls[name] = control
        if primary:
            self._primary = name
        if name == self._focus:
            self.canvas.panel(control.box.inset(-2), theme.WHITE, Layer.OUTLINE)
