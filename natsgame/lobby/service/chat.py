"""Chat. The stream gives the lines their order, and each service keeps a copy to answer from."""

import time
from bisect import bisect_right
from collections import OrderedDict
from operator import attrgetter

from natsgame import ErrorCode, NatsError, StreamMessage, Subsystem
from natsgame.lobby import protocol, subjects
from natsgame.lobby.protocol import NumberedLine, Page
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.service import storage
from natsgame.lobby.service.directory import Directory
from natsgame.lobby.service.presence import Presence
from natsgame.lobby.service.rates import RateLimit
from natsgame.lobby.settings import BURST_SECONDS, LobbySettings
from natsgame.lobby.state import RoomState, Stamp, code_in
from natsgame.lobby.text import accept_text
from natsgame.lobby.waiting import Progress

# At up to four bytes each, three pages fit in one snapshot beside the room.
_CHARACTERS_PER_PAGE = 12_000
_LINE_OVERHEAD = 30

_sequence_of = attrgetter("sequence")


class ChatLog:
    """The stream's lines by channel, within the stream's own bounds."""

    def __init__(self, nats: Subsystem, epoch: str) -> None:
        self.epoch = epoch
        self.progress = Progress(nats)
        self._streams = nats.jetstream.streams
        self._latest: StreamMessage | None = None
        self._channels: dict[str, list[NumberedLine]] = {}
        self._oldest_first: OrderedDict[int, str] = OrderedDict()

    def follow(self, message: StreamMessage) -> None:
        """Take the next message of the stream."""
        try:
            self._add(message, storage.read(message.data, storage.StoredLine, "A line of chat"))
        finally:
            self._latest = message
            self.progress.advance(message.sequence)

    async def is_still_stored(self) -> bool:
        """Whether the stream has our latest line. A server that went back to a backup does not."""
        if (latest := self._latest) is None:
            return True
        try:
            stored = await self._streams.get_message(storage.CHAT_STREAM, latest.sequence)
        except NatsError as error:
            if error.code is not ErrorCode.MESSAGE_NOT_FOUND:
                raise
            return False
        return (stored.data, stored.headers) == (latest.data, latest.headers)

    def find(self, channel: str, sequence: int) -> NumberedLine | None:
        """The line with this sequence, or else the nearest before it."""
        lines = self._channels.get(channel, [])
        index = bisect_right(lines, sequence, key=_sequence_of)
        return lines[index - 1] if index else None

    def page(self, channel: str, after: int | None, history: int) -> Page:
        """The lines after a sequence, or the last `history` for one who has none yet."""
        self._drop_expired()
        lines = self._channels.get(channel, [])
        start = (
            max(0, len(lines) - history) if after is None else bisect_right(lines, after, key=_sequence_of)
        )
        end, characters = start, 0
        while end < len(lines) and characters < _CHARACTERS_PER_PAGE:
            characters += len(lines[end].text) + len(lines[end].name) + _LINE_OVERHEAD
            end += 1
        return Page(lines[start:end], more=end < len(lines))

    def forget(self, channel: str) -> None:
        """Drop the lines of a room that has gone."""
        for line in self._channels.pop(channel, ()):
            del self._oldest_first[line.sequence]

    def _add(self, message: StreamMessage, said: storage.StoredLine) -> None:
        channel = message.subject.removeprefix(f"{subjects.STORED_CHAT}.")
        lines = self._channels.setdefault(channel, [])
        previous = lines[-1].sequence if lines else 0
        when = message.timestamp.timestamp()
        lines.append(
            NumberedLine(channel, message.sequence, previous, when, said.sender, said.name, said.text)
        )
        self._oldest_first[message.sequence] = channel
        if len(lines) > storage.LINES_KEPT_PER_CHANNEL:
            self._drop_oldest(channel)
        elif len(self._oldest_first) > storage.LINES_KEPT:
            self._drop_oldest(next(iter(self._oldest_first.values())))

    def _drop_expired(self) -> None:
        """Or a player would be sent, as news, old lines that a service started since does not have."""
        too_old = time.time() - storage.LINES_MAX_AGE
        while channel := next(iter(self._oldest_first.values()), None):
            if self._channels[channel][0].time > too_old:
                return
            self._drop_oldest(channel)

    def _drop_oldest(self, channel: str) -> None:
        del self._oldest_first[self._channels[channel].pop(0).sequence]
        if not self._channels[channel]:
            del self._channels[channel]


class Chat:
    """Stores a line, and then sends it to those who may hear it."""

    def __init__(
        self, nats: Subsystem, limits: LobbySettings, directory: Directory, presence: Presence, log: ChatLog
    ) -> None:
        self._presence = presence
        self._nats = nats
        self._limits = limits
        self._directory = directory
        self._log = log
        self._rate = RateLimit(limits.lines_per_second, burst=limits.lines_per_second * BURST_SECONDS)

    async def say(self, player: str, stamp: Stamp, command: protocol.Say) -> NumberedLine:
        """A retry stores nothing new, and sends the line again to clients, which drop a repeat."""
        name = accept_text(command.name, "A name", self._limits.name_length)
        text = accept_text(command.text, "A line", self._limits.line_length)
        kind, _, target = command.channel.partition(".")
        if kind == "room":
            # The player may have joined, or kicked somebody, through another service.
            await self._directory.progress.reach(command.revision)
            room = self._room(target)
            seat = room.seat_of(player) if room else None
            if seat is None:
                raise LobbyError(Refusal.NOT_IN_ROOM)
            name = seat.name
        elif kind == "direct" and subjects.is_player_id(target):
            bucket = self._nats.jetstream.kv.bucket(storage.ROOMS_BUCKET)
            if not self._presence.is_online(target) and not await storage.find(bucket, f"player.{target}"):
                raise LobbyError(Refusal.NOT_FOUND, "That player is not in the lobby.")
        elif command.channel != protocol.GLOBAL_CHANNEL:
            raise LobbyError(Refusal.INVALID)
        if not self._rate.allow(player):
            raise LobbyError(Refusal.TOO_FAST, "You are chatting too fast. Wait a moment.")
        ack = await self._nats.jetstream.publisher.publish(
            f"{subjects.STORED_CHAT}.{command.channel}",
            protocol.encode(storage.StoredLine(storage.VERSION, player, name, text)),
            msg_id=f"{player}.{stamp.session}.{stamp.number}",
        )
        await self._log.progress.reach(ack.sequence)
        line = self._log.find(command.channel, ack.sequence)
        if line is None or line.sequence != ack.sequence:
            # It was accepted, but so long before this retry that it is no longer kept.
            return NumberedLine(
                command.channel, ack.sequence, ack.sequence - 1, time.time(), player, name, text
            )
        self._send(line, self._audience(kind, target))
        return line

    def on_room_changed(self, before: RoomState | None, room: RoomState) -> None:
        """Send newcomers the latest line. We may have sent it round before we knew of them."""
        channel = protocol.room_channel(room.id)
        if not room.seats:
            self._log.forget(channel)
        elif before and (latest := self._log.find(channel, self._log.progress.position)):
            newcomers = [seat.player for seat in room.seats if not before.seat_of(seat.player)]
            self._send(latest, [subjects.notices(player) for player in newcomers])

    def _room(self, room_id: str) -> RoomState | None:
        room = self._directory.rooms.get(code_in(room_id) or "")
        return room if room and room.id == room_id else None

    def _audience(self, kind: str, target: str) -> list[str]:
        if kind == "room":
            room = self._room(target)
            return [subjects.notices(seat.player) for seat in room.seats] if room else []
        return [subjects.notices(target) if kind == "direct" else subjects.EVERYONE]

    def _send(self, line: NumberedLine, audience: list[str]) -> None:
        notice = protocol.encode(line)
        for subject in audience:
            self._nats.publish(subject, notice, hold=False)
