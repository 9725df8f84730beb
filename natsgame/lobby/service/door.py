"""Logins on a public server, which asks the service about each client that connects."""

import inspect
from collections.abc import Awaitable, Callable
from pathlib import Path

from natsgame import Message
from natsgame.lobby import files, subjects
from natsgame.lobby.records import Login
from natsgame.lobby.refusals import Refusal
from natsgame.lobby.service import tokens
from natsgame.lobby.service.bans import Bans
from natsgame.lobby.service.rates import RateLimit
from natsgame.lobby.settings import BURST_SECONDS, LobbySettings

LOGIN_REQUESTS = "$SYS.REQ.USER.AUTH"
ACCOUNT = "LOBBY"
TURNED_AWAY = "turned-away"
# Long enough to find out, which a closed connection does not let a client do.
_SECONDS_TO_FIND_OUT = 2

Authenticate = Callable[[Login], bool | Awaitable[bool]]


class Door:
    """Decides who a client is, and gives them the rights of that player alone."""

    def __init__(
        self,
        limits: LobbySettings,
        authenticate: Authenticate | None,
        bans: Bans,
        admit: Callable[[str], Refusal | None],
    ) -> None:
        self._limits = limits
        self._authenticate = authenticate
        self._bans = bans
        self._admit = admit
        self._signer = tokens.Signer(files.read_seed(Path(limits.signing_key_file)), ACCOUNT)
        # Guests are free to make, so the limits on a player would mean little without one on their address.
        self._rate = RateLimit(limits.logins_per_second, burst=limits.logins_per_second * BURST_SECONDS)

    async def answer(self, message: Message) -> None:
        """Answer one request. If `authenticate` raises there is no answer, and the client tries again."""
        message.respond(await self._judge(tokens.read_request(message.data)))

    async def _judge(self, request: tokens.LoginRequest) -> str:
        if not self._rate.allow(request.client_info.host):
            return self._signer.refuse(request, "too many logins from this address")
        login = _claimed(request)
        if login is None:
            return self._signer.refuse(request, "no login")
        if login.address in self._bans.banned or not await self._is_accepted(login):
            # The id may be unproven, so not even its inbox is theirs to read.
            return self._signer.admit(request, TURNED_AWAY, [], [], _SECONDS_TO_FIND_OUT)
        player = login.player_id
        if self._admit(player):
            why, inbox = subjects.why_refused(player), f"{subjects.inbox(player)}.>"
            return self._signer.admit(request, TURNED_AWAY, [why], [inbox], _SECONDS_TO_FIND_OUT)
        publish = subjects.may_publish(player, self._limits.player_subjects)
        return self._signer.admit(request, player, publish, subjects.may_subscribe(player))

    async def _is_accepted(self, login: Login) -> bool:
        if self._authenticate is None:
            return login.account is None
        verdict = self._authenticate(login)
        # Only True will do: an error message or a response object is truthy too.
        return (await verdict if inspect.isawaitable(verdict) else verdict) is True


def _claimed(request: tokens.LoginRequest) -> Login | None:
    offered, address = request.connect_opts, request.client_info.host
    if offered.nkey:
        return Login(subjects.guest_id(offered.nkey), address) if request.has_valid_signature() else None
    if offered.user and offered.password:
        return Login(subjects.account_id(offered.user), address, offered.user, offered.password)
    return None
