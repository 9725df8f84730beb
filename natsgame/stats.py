"""A subsystem's counters."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, slots=True)
class Stats:
    """A snapshot. Counts run from the subsystem's creation, and include JetStream's own traffic."""

    messages_in: int
    messages_out: int
    bytes_in: int
    """As on the wire, before TLS: with subjects, headers and framing."""
    bytes_out: int
    queued: int
    """Messages that have arrived and wait for a tick."""
    unsent: int
    """Messages that wait to be sent."""
    dropped: int
    """Messages that a full subscription dropped, and those for which `publish` returned `False`."""
    reconnects: int
    rtt: float | None
    """Seconds to the server and back, or `None` while offline."""
    tick_cost: float
    """Seconds spent by the last tick that had work."""
