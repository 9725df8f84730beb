"""Runs a program as `python` would, and keeps a file up to date with the text that its window shows.

python probe.py REPORT script.py ARGUMENTS
python probe.py REPORT -m module ARGUMENTS
"""

import json
import os
import runpy
import sys
import weakref
from pathlib import Path

import pyglet
from pyglet.text.layout import TextLayout
from pyglet.window import BaseWindow

report, *command = sys.argv[1:]
layouts = weakref.WeakSet()
create, delete = TextLayout.__init__, TextLayout.delete


def create_and_track(layout, *args, **kwargs):
    create(layout, *args, **kwargs)
    layouts.add(layout)


def delete_and_forget(layout):
    layouts.discard(layout)
    delete(layout)


def describe(layout):
    # Type has air above and below it, so the height is that of the letters and not of the line.
    size = (layout.document.get_style("font_size", 0) or 12) * 96 / 72
    left = layout.left
    return [
        layout.document.text,
        left,
        layout.y - 0.2 * size,
        left + layout.content_width,
        layout.y + 0.8 * size,
    ]


def draw_and_report(window, dt):
    draw(window, dt)
    texts = [describe(layout) for layout in layouts if layout.document.text]
    state = {"id": window._window, "size": window.get_size(), "texts": texts}
    Path(report + ".new").write_text(json.dumps(state))
    os.replace(report + ".new", report)


TextLayout.__init__, TextLayout.delete = create_and_track, delete_and_forget
draw, BaseWindow.draw = BaseWindow.draw, draw_and_report
# Software rendering at 60 frames a second would take a core for each window.
run = pyglet.app.run
pyglet.app.run = lambda: run(1 / 20)

if command[0] == "-m":
    sys.argv, sys.path[0] = command[1:], os.getcwd()
    runpy.run_module(command[1], run_name="__main__", alter_sys=True)
else:
    sys.argv, sys.path[0] = command, str(Path(command[0]).parent)
    runpy.run_path(command[0], run_name="__main__")
