"""Making what players type safe to draw, log and print."""

import unicodedata

from natsgame.lobby.refusals import LobbyError, Refusal

# Format characters that emoji and some scripts are built with: the two joiners, and the tags of flags.
_BUILDING_BLOCKS = frozenset("\u200c\u200d") | {chr(tag) for tag in range(0xE0020, 0xE0080)}
# Classed as letters or symbols, but drawn as nothing: the Hangul fillers and the blank Braille cell.
_BLANKS = frozenset("\u115f\u1160\u3164\uffa0\u2800")


def clean_text(text: str) -> str:
    """Return `text` as one line, without control, direction or invisible characters.

    Accents and emoji stay. Text with nothing visible in it becomes empty.
    """
    if text.isascii() and text.isprintable():
        return " ".join(text.split())
    kept = "".join(filter(_is_harmless, text))
    line = unicodedata.normalize("NFC", " ".join(kept.split()))
    return line if any(map(_is_visible, line)) else ""


def accept_text(text: str, what: str, longest: int) -> str:
    """Return `text` cleaned, or refuse it as empty or too long. `what` is, say, "A name"."""
    cleaned = clean_text(text)
    if len(cleaned) > longest:
        raise LobbyError(Refusal.TOO_LARGE, f"{what} can be at most {longest} characters long.")
    if not cleaned:
        raise LobbyError(Refusal.INVALID, f"{what} cannot be empty.")
    return cleaned


def _is_harmless(character: str) -> bool:
    if character.isspace() or character in _BUILDING_BLOCKS:
        return True
    return unicodedata.category(character) not in ("Cc", "Cf", "Cs") and character not in _BLANKS


def _is_visible(character: str) -> bool:
    return unicodedata.category(character) not in ("Cf", "Mn", "Me", "Zs")
