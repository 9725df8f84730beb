"""What may stand in a subject, a queue group, a name or a key, and how to make any text fit."""

import re
import reprlib

from natsgame.errors import InvalidParameterError

# The server closes the connection on a control line over 4,096 bytes, and one line can carry a
# subject, a reply subject and two sizes.
MAX_SUBJECT_BYTES = 2000
MAX_NAME_BYTES = 255

_UNSENDABLE = re.compile(r"[\s\x00-\x1f\x7f\ud800-\udfff]")
_PLAIN_TOKEN = r"[!-)+\-/-=?-~]+"  # Printable ASCII without . * >
_PLAIN_SUBJECT = re.compile(rf"{_PLAIN_TOKEN}(?:\.{_PLAIN_TOKEN})*")
_PLAIN_KEY = re.compile(r"[-/_=a-zA-Z0-9]+(?:\.[-/_=a-zA-Z0-9]+)*")
_NOT_IN_A_NAME = re.compile(r"[.*>/\\]")
_NOT_IN_A_KEY = re.compile(r"[^-/_=.a-zA-Z0-9*>]")
_NEEDS_ESCAPE = re.compile(rb"[^-_a-zA-Z0-9]")
_ESCAPE = re.compile(rb"=([0-9A-F]{2})")

_shortener = reprlib.Repr()
_shortener.maxstring = _shortener.maxother = 120


def quoted(value: object) -> str:
    """`value` as it may be shown in an error or a log: shortened, with control characters escaped."""
    return _shortener.repr(value)


def plain(text: str) -> str:
    """`text` as exactly a `str`. In an f-string, a member of `class Team(str, Enum)` would give its name."""
    return str.__str__(text)


def check_word(text: object, what: str, max_bytes: int = MAX_SUBJECT_BYTES) -> str:
    """Return `text` if it can stand as one field of a protocol line, such as a queue group."""
    if not isinstance(text, str):
        raise InvalidParameterError(f"A {what} must be a str, not {type(text).__name__}.")
    if not (text := plain(text)):
        raise InvalidParameterError(f"A {what} cannot be empty.")
    if len(text) > max_bytes or len(text.encode(errors="replace")) > max_bytes:
        raise InvalidParameterError(f"The {what} {quoted(text)} is longer than {max_bytes:,} bytes.")
    if found := _UNSENDABLE.search(text):
        raise InvalidParameterError(
            f"The {what} {quoted(text)} holds {found[0]!r}: whitespace and control characters are not "
            "allowed. escape_token() makes any text safe."
        )
    return text


def check_subject(subject: object, *, wildcards: bool = False, what: str = "subject") -> str:
    """Return `subject` if it is valid: to publish to, or with `wildcards` to subscribe to."""
    if type(subject) is str and len(subject) <= MAX_SUBJECT_BYTES and _PLAIN_SUBJECT.fullmatch(subject):
        return subject
    text = check_word(subject, what)
    tokens = text.split(".")
    if "" in tokens:
        problem = "has an empty token. Put one dot between tokens, and none at either end"
    elif "*" not in text and ">" not in text:
        return text
    elif not wildcards:
        problem = f"holds a wildcard, which is a whole token (* or >) and only matches. Name one {what}"
    elif any(len(token) > 1 and ("*" in token or ">" in token) for token in tokens):
        problem = "has a wildcard inside a token"
    elif ">" in tokens[:-1]:
        problem = "has > before its last token"
    else:
        return text
    hint = " A wildcard is a whole token, as in 'player.*.status' or 'player.>'." if wildcards else ""
    raise InvalidParameterError(f"The {what} {quoted(text)} {problem}.{hint}")


def is_publishable(subject: str) -> bool:
    """Whether `check_subject` accepts `subject`."""
    try:
        check_subject(subject)
    except InvalidParameterError:
        return False
    return True


def check_name(name: object, what: str) -> str:
    """Return `name` if it can name a stream or a consumer; `what` is, say, "stream name"."""
    text = check_word(name, what, MAX_NAME_BYTES)
    if found := _NOT_IN_A_NAME.search(text):
        raise InvalidParameterError(
            f"The {what} {quoted(text)} holds {found[0]!r}. A name cannot hold . * > / or \\; try _ instead."
        )
    return text


def check_bucket_name(name: object) -> str:
    """Return `name` if every NATS client accepts it as the name of a bucket."""
    text = check_word(name, "bucket name", MAX_NAME_BYTES - len("KV_"))
    if _NEEDS_ESCAPE.search(text.encode()):
        raise InvalidParameterError(
            f"The bucket name {quoted(text)} may hold only ASCII letters, digits, - and _."
        )
    return text


def check_key(key: object, *, wildcards: bool = False) -> str:
    """Return `key` if every NATS client accepts it as a key, or with `wildcards` as a pattern of keys."""
    if type(key) is str and len(key) <= MAX_SUBJECT_BYTES and _PLAIN_KEY.fullmatch(key):
        return key
    text = check_subject(key, wildcards=wildcards, what="key")
    if found := _NOT_IN_A_KEY.search(text):
        raise InvalidParameterError(
            f"The key {quoted(text)} holds {found[0]!r}. A key may hold ASCII letters, digits and - / _ = . "
            "only; escape_token() makes any text safe."
        )
    return text


def escape_token(text: str) -> str:
    """Make any text safe as one token of a subject or a key. `unescape_token` gives it back.

    ASCII letters, digits, `-` and `_` stay. Every other UTF-8 byte becomes `=XX`, and the empty text `=`.
    """
    if not isinstance(text, str):
        raise InvalidParameterError(f"escape_token takes a str, not {type(text).__name__}.")
    raw = text.encode(errors="surrogatepass")
    return _NEEDS_ESCAPE.sub(lambda found: b"=%02X" % found[0][0], raw).decode() or "="


def unescape_token(token: str) -> str:
    """The text that `escape_token` turned into `token`. Any other token raises `InvalidParameterError`."""
    try:
        raw = _ESCAPE.sub(lambda found: bytes([int(found[1], 16)]), token.encode())
        text = "" if token == "=" else raw.decode(errors="surrogatepass")
    except (UnicodeError, AttributeError):
        text = None
    # Two spellings of one text would let a peer pass for another.
    if text is None or escape_token(text) != token:
        raise InvalidParameterError(f"The token {quoted(token)} was not made by escape_token().")
    return text
