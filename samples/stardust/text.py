"""Players' text, made fit for a label or a terminal."""

import re
import unicodedata
from collections.abc import Callable

Measure = Callable[[str], float]


def plain(text: str) -> str:
    """`text` on one line, with accents composed, and without control or invisible characters."""
    spaced = re.sub(r"\s", " ", unicodedata.normalize("NFC", text))
    return "".join(character for character in spaced if character.isprintable())


def shorten(text: str, width: float, measure: Measure) -> str:
    """`text` if it fits in `width`, else its start and an ellipsis."""
    if measure(text) <= width:
        return text
    return text[: _fitting(text, width - measure("…"), measure)].rstrip() + "…"


def wrap(text: str, width: float, indent: float, measure: Measure) -> list[str]:
    """Break `text` into rows, at spaces where it can. The first row starts `indent` in, and may be empty."""
    rows = []
    while (end := _fitting(text, width - indent, measure)) < len(text):
        space = text.rfind(" ", 0, end + 1)
        if space > 0:
            end = space
        elif indent and measure(text.partition(" ")[0]) <= width:
            end = 0
        elif not indent:
            end = max(end, 1)
        rows.append(text[:end])
        text, indent = text[end:].lstrip(), 0
    return [*rows, text]


def _fitting(text: str, width: float, measure: Measure) -> int:
    for count, character in enumerate(text):
        width -= measure(character)
        if width < 0:
            return count
    return len(text)
