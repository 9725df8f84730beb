"""Whether a reader's place still means anything: its stream may have been made again, or restored.

Only the times of messages tell. A stream's `created` does not: on 2.9 and 2.10 it changes after an update and
a restart.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from natsgame.jetstream.api import Json
from natsgame.jetstream.message import as_datetime
from natsgame.jetstream.resources import Resource

_ROUNDING = timedelta(microseconds=2)


@dataclass(frozen=True)
class LastRead:
    """The last message that a reader of `subject` passed on. `stamp` is its time, in nanoseconds."""

    stream: Resource
    subject: str
    sequence: int
    stamp: int

    async def is_from_another_history(self, info: Json, *, same_server: bool) -> bool:
        """Whether the stream that `info` describes is not the one that the message came from."""
        state = info["state"]
        if not state["messages"] or state["first_seq"] > self.sequence:
            return bool(state["last_seq"] < self.sequence)
        if self._until(state["first_ts"]) > _ROUNDING:
            return True
        if state["last_seq"] < self.sequence:  # In a cluster, it may be a new leader that trails.
            return info["config"]["num_replicas"] == 1 or self._until(state["last_ts"]) > _ROUNDING
        if same_server:  # The rest costs requests, and a backup comes back with a restart.
            return False
        if (stored := await self.stream.find_message({"seq": self.sequence})) is not None:
            return abs(self._until(stored["time"])) > _ROUNDING
        return await self._follows_a_newer_message(state["first_seq"])

    async def _follows_a_newer_message(self, first: int) -> bool:
        """Bisects towards the message just before it, since the server can only look forward."""
        last = self.sequence - 1
        while first <= last:
            middle = (first + last) // 2
            stored = await self.stream.find_message({"seq": middle, "next_by_subj": self.subject})
            if stored is None or stored["seq"] > last:
                last = middle - 1
            elif self._until(stored["time"]) > _ROUNDING:
                return True
            else:
                first = stored["seq"] + 1
        return False

    def _until(self, time: str) -> timedelta:
        return datetime.fromisoformat(time) - as_datetime(self.stamp)
