"""A virtual screen for real windows."""

import os
import subprocess
import tempfile

from natsgame.devtools.process import ChildProcess

PROGRAMS = ("Xvfb", "xdotool")


class VirtualDisplay:
    """An Xvfb on a free display, until `close()`. `name` is its value of $DISPLAY."""

    def __init__(self, size="1920x1200"):
        read_end, write_end = os.pipe()
        # Without -noreset, Xvfb restarts when its last client leaves, and turns the next one away.
        command = ["Xvfb", "-displayfd", str(write_end), "-screen", "0", f"{size}x24", "-noreset"]
        with open(read_end) as announced, tempfile.TemporaryFile() as log:
            try:
                self._xvfb = ChildProcess([*command, "-nolisten", "tcp"], pass_fds=[write_end], stderr=log)
            finally:
                os.close(write_end)
            number = announced.readline().strip()
            if not number:
                self._xvfb.kill()
                log.seek(0)
                raise RuntimeError(f"Xvfb did not start: {log.read().decode()}")
        self.name = f":{number}"

    @property
    def env(self):
        """The environment for a process that is to show its window here."""
        return {**os.environ, "DISPLAY": self.name}

    def xdotool(self, *words):
        """Run xdotool on this display, and return what it printed."""
        command = ["xdotool", *map(str, words)]
        return subprocess.check_output(command, env=self.env, text=True, timeout=60).strip()

    def close(self):
        self._xvfb.stop()
