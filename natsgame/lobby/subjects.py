"""Every subject of the lobby, and which of them a player may use.

A player's id is a token of each subject that they send on, so the server's permissions vouch for it.
"""

import base64
import hashlib
import re
from collections.abc import Sequence

RESULTS_SUBJECT = "lobby.results"
"""Where the service, and nobody else, publishes a `MatchResult` for each finished match."""

EVERYONE = "lobby.all"
STORED_CHAT = "lobby.chat"
BACKEND = "lobby.backend"
SERVICES = "lobby-services"  # The queue group.
REFUSAL_HEADER = "Lobby-Refusal"

_PLAYER_ID = re.compile(r"[a-z2-7]{20}")
_PLAIN_TOKEN = re.compile(r"[-\w]{1,64}", re.ASCII)
_INSIDE_INBOX = re.compile(r"(\.[-\w]{1,64}){1,4}", re.ASCII)


def guest_id(public_key: str) -> str:
    """The id of the guest who holds an NKey."""
    return _derive_id(f"guest:{public_key}")


def account_id(account: str) -> str:
    """The id of the player with one of the game's own accounts."""
    return _derive_id(f"account:{account}")


def _derive_id(source: str) -> str:
    digest = hashlib.sha256(source.encode(errors="surrogatepass")).digest()
    return base64.b32encode(digest)[:20].decode().lower()


def is_player_id(text: str) -> bool:
    """Whether `text` has the form of an id. `*` and `>` can arrive as literal tokens, and do not."""
    return _PLAYER_ID.fullmatch(text) is not None


def is_plain_token(text: str) -> bool:
    """Whether `text` is a short run of ASCII letters, digits, `-` and `_`."""
    return _PLAIN_TOKEN.fullmatch(text) is not None


def commands(player: str) -> str:
    """Where a player asks the service for something."""
    return f"lobby.ask.{player}"


def heartbeats(player: str) -> str:
    """Where a player, or a service, shows that it is still there."""
    return f"lobby.beat.{player}"


def why_refused(player: str) -> str:
    """Where a player whose login was turned away asks for the reason."""
    return f"lobby.why.{player}"


def notices(player: str) -> str:
    """Where the service tells a player of changes and chat."""
    return f"lobby.to.{player}"


def inbox(player: str) -> str:
    """The prefix of a player's reply subjects."""
    return f"lobby.inbox.{player}"


def is_in_inbox(reply: str, player: str) -> bool:
    """Whether it is safe to answer `player` on `reply`, which the server does not check."""
    prefix = inbox(player)
    return reply.startswith(prefix) and _INSIDE_INBOX.fullmatch(reply, len(prefix)) is not None


def match_traffic(recipient: str, sender: str, room: str, channel: str) -> str:
    """Where one player sends to another, with no service between them."""
    return f"lobby.play.{recipient}.{sender}.{room}.{channel}"


def fill_in(pattern: str, player: str) -> str:
    """One of the game's `player_subjects`, as it reads for `player`."""
    return pattern.replace("{player}", player)


def overlap(first: str, second: str) -> bool:
    """Whether some subject matches both patterns."""
    ones, others = first.split("."), second.split(".")
    for pair in zip(ones, others, strict=False):
        if ">" in pair:
            return True
        if pair[0] != pair[1] and "*" not in pair:
            return False
    return len(ones) == len(others)


def may_publish(player: str, player_subjects: Sequence[str]) -> list[str]:
    """All that `player` may publish on."""
    own = [fill_in(pattern, player) for pattern in player_subjects]
    return [
        commands(player),
        heartbeats(player),
        why_refused(player),
        match_traffic("*", player, "*", "*"),
        *own,
    ]


def may_subscribe(player: str) -> list[str]:
    """All that `player` may subscribe to. A `*` here also admits `>`, so nothing lies deeper."""
    return [EVERYONE, notices(player), f"{inbox(player)}.>", match_traffic(player, "*", "*", "*")]
