"""Waiting for something that needs no ticking."""

import time


def wait_for(condition, timeout=10):
    """Return `condition()` once it is true, or fail after `timeout` seconds."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"{condition.__qualname__} was still {outcome!r} after {timeout} s.")
        time.sleep(0.005)
    return outcome
