"""The thread that stays awake while the game loads a level, and the lock that guards what it touches.

All state outside the game's own is guarded by `IoThread.lock`. The I/O thread takes it in `run`; other
threads take it for the moment that it takes to start or cancel something.
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

log = logging.getLogger("natsgame.transport")

T = TypeVar("T")

# asyncio fires a timer this much early, which is 16 ms on Windows. Asking for less would spin.
_CLOCK_STEP = time.get_clock_info("monotonic").resolution
_GIVE_WAY = 0.003
_GATHER = 0.0007


class _DaemonExecutor(ThreadPoolExecutor):
    """Runs blocking calls such as DNS look-ups. The stock pool would hold up the game's exit for them."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        try:
            threading.Thread(target=work, name="natsgame-lookup", daemon=True).start()
        except RuntimeError:  # No thread may start during exit, where a last save may still need a look-up.
            work()
        return future


class IoThread:
    """An asyncio loop on a daemon thread."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.is_current = False
        """To whoever holds the lock: whether that is the I/O thread."""
        self.game_is_catching_up = False
        """Whether a tick is working through a backlog at this moment."""
        self.awaits_many_replies = False
        self.after_steps: Callable[[], object] = do_nothing
        """Runs each time that all posted work is done."""
        # Windows' default loop cannot share a socket with the game thread's direct writes.
        self.loop = asyncio.SelectorEventLoop()
        self.loop.set_default_executor(_DaemonExecutor())
        self._posted: deque[Callable[[], object]] = deque()
        self.is_stopped = False
        self._thread = threading.Thread(target=self._live, name="natsgame-io", daemon=True)
        self._thread.start()

    def post(self, work: Callable[[], object]) -> None:
        """Run `work` soon on the I/O thread. The caller holds the lock."""
        if self.is_stopped:
            return
        self._posted.append(work)
        if len(self._posted) == 1 and not self.is_current:
            self.loop.call_soon_threadsafe(self.run, do_nothing)

    def run(self, work: Callable[..., object], *args: Any) -> None:
        """From the loop: run `work` under the lock, and then all that has been posted."""
        with self.lock:
            self.is_current = True
            posted, has_stepped = self._posted, False
            while True:
                try:
                    work(*args)
                except Exception:
                    log.exception("natsgame failed on its I/O thread. Please report this.")
                if posted:
                    work, args, has_stepped = posted.popleft(), (), True
                elif has_stepped:
                    work, has_stepped = self.after_steps, False
                else:
                    break
            self.is_current = False

    def give_way(self, *, is_flooded: bool) -> None:
        """From the loop, after a read: pause where reading on at once would cost more than it gains.

        The pauses are short, since replies and pings share the socket. Meanwhile the server does the queuing.
        """
        if is_flooded:
            if self.game_is_catching_up:  # Leave it the GIL, instead of burying it deeper.
                time.sleep(_GIVE_WAY)
        elif self.awaits_many_replies:  # Taking them in fewer reads saves a tenth to a quarter of the CPU.
            time.sleep(_GATHER)

    def call_later(self, delay: float, work: Callable[[], object]) -> asyncio.TimerHandle:
        """On the I/O thread: `run` `work` after `delay` seconds."""
        return self.loop.call_later(max(delay, _CLOCK_STEP), self.run, work)

    def stop(self) -> None:
        """End the thread, and wait for it. The caller does not hold the lock."""
        with self.lock:
            self.post(self.loop.stop)
            self.is_stopped = True
        self._thread.join(timeout=2)

    def _live(self) -> None:
        with contextlib.closing(self.loop) as loop:
            loop.run_forever()
            loop.run_until_complete(_wind_down())


async def _wind_down() -> None:
    """Cancel what is left, and give it the turns of the loop that closing its sockets takes."""
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=0.5)
    await asyncio.sleep(0)


def do_nothing() -> None:
    """For where only the waking matters."""
