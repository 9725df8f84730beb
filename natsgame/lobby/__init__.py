"""Rooms, presence, chat and match traffic for a multiplayer game. `docs/lobby.md` is the reference."""

from natsgame.lobby.client.client import LobbyClient
from natsgame.lobby.client.room import Room
from natsgame.lobby.client.traffic import Receiver
from natsgame.lobby.hosting.logins import load_settings
from natsgame.lobby.records import ChatLine, LeaveReason, Login, MatchResult, Phase, Player, RoomListing
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.service.service import LobbyService
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.subjects import RESULTS_SUBJECT
from natsgame.lobby.text import clean_text

__all__ = [
    "RESULTS_SUBJECT",
    "ChatLine",
    "LeaveReason",
    "LobbyClient",
    "LobbyError",
    "LobbyService",
    "LobbySettings",
    "Login",
    "MatchResult",
    "Phase",
    "Player",
    "Receiver",
    "Refusal",
    "Room",
    "RoomListing",
    "clean_text",
    "load_settings",
]
