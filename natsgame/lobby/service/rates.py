"""Limiting how often each player, or each address, may do something."""

import time
from collections.abc import Callable


class RateLimit:
    """Allows each key `rate` actions a second, and `burst` of them at once."""

    def __init__(self, rate: float, *, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval = 1 / rate
        self._credit = (max(burst, 1) + 1e-3) * self._interval  # The small extra absorbs rounding.
        self._clock = clock
        # When each key will have paid for all that it has done.
        self._paid_by: dict[str, float] = {}
        self._prune_above = 1000

    def would_allow(self, key: str) -> bool:
        """Whether one more action would be allowed now."""
        return self._paid_by.get(key, 0.0) + self._interval - self._clock() <= self._credit

    def allow(self, key: str, cost: float = 1) -> bool:
        """Charge for an action, or return `False` and charge nothing."""
        now = self._clock()
        paid_by = max(self._paid_by.get(key, now), now) + cost * self._interval
        if paid_by - now > self._credit:
            return False
        self._paid_by[key] = paid_by
        if len(self._paid_by) > self._prune_above:
            self._paid_by = {other: due for other, due in self._paid_by.items() if due > now}
            self._prune_above = 2 * len(self._paid_by) + 1000
        return True
