"""The samples as real processes, and their windows as a person sees and uses them."""

import json
import math
import subprocess
import sys
from contextlib import suppress
from functools import cmp_to_key
from itertools import combinations
from pathlib import Path

from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"
GAME_SETTINGS = SAMPLES / "stardust" / "settings.toml"
PROBE = Path(__file__).with_name("probe.py")
# Only a failing test waits this long. Starting OpenGL in software on a busy machine is slow.
PATIENCE = 60


class Program:
    """`python ARGUMENTS`, with its output in a file."""

    def __init__(self, arguments, log, **options):
        self._log = log
        with log.open("wb") as output:
            command = [sys.executable, "-u", *map(str, arguments)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output, **options)

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    def wait_until(self, condition, wanted):
        __tracebackhide__ = True
        outcome = None

        def is_settled():
            nonlocal outcome
            has_exited = self.process.poll() is not None
            outcome = condition()
            return outcome or has_exited

        with suppress(AssertionError):
            wait_for(is_settled, PATIENCE)
        assert outcome, f"Waited in vain for {wanted}. Exit status: {self.process.poll()}.\n{self.output}"
        return outcome

    def prints(self, text):
        self.wait_until(lambda: text in self.output, repr(text))

    def finish(self):
        """Wait for a successful exit, and return the output."""
        assert self.process.wait(PATIENCE) == 0, self.output
        return self.output

    def kill(self):
        self.process.kill()
        self.process.wait()


class Window:
    """The window of a program that runs under probe.py. Input is real, and comes from xdotool."""

    def __init__(self, program, report, display):
        self.program = program
        self._report = report
        self._display = display

    @property
    def texts(self):
        """Every text on the screen, from the top."""
        return self.texts_within()

    def texts_within(self, left=0, right=math.inf, top=0, bottom=math.inf):
        """The texts whose middle is in this part of the window, in reading order."""
        return [text for text, x, y in self._middles() if left <= x < right and top <= y < bottom]

    def wait_until(self, condition, wanted="a condition"):
        __tracebackhide__ = True
        try:
            return self.program.wait_until(condition, wanted)
        except AssertionError as error:
            raise AssertionError(f"{error}\nOn the screen: {self.texts}") from None

    def sees(self, part):
        """Wait until some text holds `part`."""
        __tracebackhide__ = True
        self.wait_until(lambda: any(part in text for text in self.texts), repr(part))

    def find(self, text):
        """Wait for exactly this text. Returns the middle of its lowest copy, from the top left."""
        __tracebackhide__ = True
        return self.wait_until(lambda: [(x, y) for t, x, y in self._middles() if t == text], repr(text))[-1]

    def point_at(self, x, y):
        self.xdotool("mousemove", "--window", self.id, round(x), round(y))

    def click(self, text):
        self.point_at(*self.find(text))
        self.xdotool("click", 1)

    def type(self, text):
        self.xdotool("type", "--delay", 2, text)

    def say(self, text):
        self.type(text)
        self.press("Return")

    def press(self, *keys):
        self.xdotool("key", *keys)

    def resize(self, width, height):
        self.xdotool("windowsize", self.id, width, height)
        self.wait_until(lambda: self._state()["size"] == [width, height], "the new size")

    def xdotool(self, *words):
        """Bring the window to the front, and send it input."""
        window = self.id
        self._display.xdotool("windowraise", window, "windowfocus", "--sync", window, *words)

    def untidiness(self):
        """Texts that overlap each other, or leave the window."""
        state = self._state()
        width, height = state["size"]
        outside = [t for t in state["texts"] if t[1] < 0 or t[2] < 0 or t[3] > width or t[4] > height]
        overlapping = [
            (a, b)
            for a, b in combinations(state["texts"], 2)
            if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
        ]
        return outside + overlapping

    @property
    def id(self):
        return self.wait_until(lambda: self._state()["id"], "a window")

    def _middles(self):
        state = self._state()
        middles = [
            (text, (left + right) / 2, state["size"][1] - (bottom + top) / 2)
            for text, left, bottom, right, top in state["texts"]
        ]
        # Rows first. Texts of different sizes on one row are a pixel or two apart.
        return sorted(
            middles, key=cmp_to_key(lambda a, b: a[2] - b[2] if abs(a[2] - b[2]) > 4 else a[1] - b[1])
        )

    def _state(self):
        if not self._report.exists():
            return {"id": None, "size": None, "texts": []}
        return json.loads(self._report.read_text())
