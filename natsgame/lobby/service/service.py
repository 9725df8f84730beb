"""The headless program that keeps the rooms and the chat."""

import logging
import time

from natsgame import (
    Bucket,
    Callback,
    Duration,
    Handle,
    InvalidParameterError,
    NatsError,
    Operation,
    Subsystem,
    check_handler,
)
from natsgame.lobby import protocol
from natsgame.lobby.hosting.logins import explain_missing_login
from natsgame.lobby.records import Player
from natsgame.lobby.service import storage
from natsgame.lobby.service.bans import ban_key, banned_by
from natsgame.lobby.service.chat import ChatLog
from natsgame.lobby.service.directory import room_in
from natsgame.lobby.service.door import Authenticate
from natsgame.lobby.service.shift import Shift
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.waiting import connection_of

log = logging.getLogger("natsgame.lobby")

_CHECK_EVERY = 0.05
_RETRY_AFTER = 1.0
_START_TIMEOUT = 30.0


class LobbyService:
    """Does for players what they have no rights to do. Run one or more, each on a subsystem of its own.

    All state is in JetStream, so any service can be killed. Limits come from `[lobby]` in the settings.

    On a public server, `authenticate(login)` is asked about every `Login`, and admits it by returning
    `True`. It runs in a tick, may be `async`, and has one second. Without it, all guests are admitted.
    """

    def __init__(self, nats: Subsystem, *, authenticate: Authenticate | None = None) -> None:
        if not nats.settings.echo:
            raise InvalidParameterError('The service needs echo = true. load_settings("service") sets it.')
        if authenticate is not None:
            check_handler(authenticate, "authenticate", "login")
        self.limits = LobbySettings.read(nats.settings)
        self._nats = nats
        self._authenticate = authenticate
        self._log: ChatLog | None = None
        self._shift: Shift | None = None
        self._opening: Operation[None] | None = None
        self._timer: Handle | None = None
        self._connection: object = None
        self._retry_at = 0.0
        self._is_wanted = False

    @property
    def is_serving(self) -> bool:
        """Whether it has loaded the lobby's state on this connection, and is answering players."""
        return self._shift is not None and self._connection == connection_of(self._nats)

    def start(
        self, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Connect, create what is missing, load the state and serve. The default timeout is 30 s.

        After one success it comes back by itself from any outage.
        """
        self._is_wanted = True
        limit = _START_TIMEOUT if timeout is None else timeout
        return self._nats.spawn(self._start(limit), callback, timeout=limit, outlives_scope=True)

    def stop(self) -> None:
        """Stop serving. The rooms stay, for another service or the next `start`."""
        self._is_wanted = False
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._end_shift()

    def ban(
        self, who: str, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Keep a player's id or an IP address out until `unban`, on every service. It needs no `start`."""
        return self._nats.spawn(
            self._set_ban(ban_key(who), True), callback, timeout=timeout, outlives_scope=True
        )

    def unban(
        self, who: str, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Lift a ban. Lifting one that does not exist is harmless."""
        return self._nats.spawn(
            self._set_ban(ban_key(who), False), callback, timeout=timeout, outlives_scope=True
        )

    def bans(
        self, callback: Callback[list[str]] | None = None, *, timeout: Duration | None = None
    ) -> Operation[list[str]]:
        """The banned ids and addresses."""
        return self._nats.spawn(self._list_bans(), callback, timeout=timeout, outlives_scope=True)

    def players(
        self, callback: Callback[dict[str, list[Player]]] | None = None, *, timeout: Duration | None = None
    ) -> Operation[dict[str, list[Player]]]:
        """The players of every room, private ones too, by the room's id."""
        return self._nats.spawn(self._list_players(), callback, timeout=timeout, outlives_scope=True)

    async def _start(self, timeout: Duration) -> None:
        if self._authenticate and not self.limits.signing_key_file:
            log.warning("authenticate is not asked: only a server run with --public has logins.")
        await self._connect(timeout)
        if self._is_wanted and self._timer is None:
            if self._opening is None or self._opening.done:
                self._opening = self._nats.spawn(self._open_shift())
            await self._opening
            self._timer = self._timer or self._nats.call_every(_CHECK_EVERY, self._follow_connection)

    async def _connect(self, timeout: Duration | None) -> None:
        try:
            await self._nats.connect(timeout=timeout)
        except NatsError as error:
            raise explain_missing_login(error, self._nats.settings) from None

    async def _open_shift(self) -> None:
        self._connection = connection_of(self._nats)
        epoch = await storage.prepare(self._nats, self.limits)
        if self._log is None or self._log.epoch != epoch or not await self._log.is_still_stored():
            self._log = ChatLog(self._nats, epoch)
        shift = Shift(self._nats, self.limits, self._log, self._authenticate)
        try:
            await shift.open()
        except BaseException:
            shift.close()
            raise
        self._shift = shift

    def _follow_connection(self) -> None:
        connection = connection_of(self._nats)
        if connection != self._connection or (self._shift and self._shift.has_lost_storage):
            self._end_shift()
            self._connection = connection
        is_opening = self._opening and not self._opening.done
        if connection and not self._shift and not is_opening and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + _RETRY_AFTER
            self._opening = self._nats.spawn(self._open_shift())

    def _end_shift(self) -> None:
        if self._opening:
            self._opening.cancel()
        if self._shift:
            self._shift.close()
        self._shift = self._opening = None

    async def _bucket(self, name: str) -> Bucket:
        await self._connect(None)
        await storage.prepare(self._nats, self.limits)
        return self._nats.jetstream.kv.bucket(name)

    async def _set_ban(self, key: str, banned: bool) -> None:
        bucket = await self._bucket(storage.BANS_BUCKET)
        if banned:
            await bucket.put(key, protocol.encode(storage.Ban(storage.VERSION)))
        else:
            await bucket.delete(key)

    async def _list_bans(self) -> list[str]:
        bucket = await self._bucket(storage.BANS_BUCKET)
        return sorted(map(banned_by, await bucket.keys("ban.*")))

    async def _list_players(self) -> dict[str, list[Player]]:
        bucket = await self._bucket(storage.ROOMS_BUCKET)
        reads = [self._nats.spawn(storage.find(bucket, key)) for key in await bucket.keys("room.*")]
        rooms = [room_in(entry) for read in reads if (entry := await read)]
        return {
            room.id: [
                Player(seat.player, seat.name, seat.ready, seat.away, seat.properties) for seat in room.seats
            ]
            for room in rooms
            if room.seats
        }
