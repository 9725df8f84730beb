"""Child processes that never outlive us. What differs between Windows and POSIX is confined here."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Any

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateJobObjectW.restype = wintypes.HANDLE
    _EXTENDED_LIMIT_INFORMATION = 9
    _KILL_ON_JOB_CLOSE = 0x2000

    class _JobLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

        _fields_ = (
            ("time_limits", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("other_limits", ctypes.c_size_t * 4),
            ("priority_classes", wintypes.DWORD * 2),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory_limits", ctypes.c_size_t * 4),
        )

    def _handle(process: subprocess.Popen[bytes]) -> wintypes.HANDLE:
        return wintypes.HANDLE(process._handle)  # type: ignore[attr-defined]

    class _Tether:
        """A job object. Windows kills its members when our handle to it closes, however we end."""

        def __init__(self) -> None:
            self._job = wintypes.HANDLE(_kernel32.CreateJobObjectW(None, None))
            limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE)
            if not _kernel32.SetInformationJobObject(
                self._job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
            ):
                raise ctypes.WinError(ctypes.get_last_error())

        def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(command, creationflags=subprocess.CREATE_NO_WINDOW, **options)
            if not _kernel32.AssignProcessToJobObject(self._job, _handle(process)):
                error = ctypes.WinError(ctypes.get_last_error())
                process.kill()
                raise error
            return process

        def release(self) -> None:
            _kernel32.CloseHandle(self._job)
            self._job = wintypes.HANDLE()

    def _suspend(process: subprocess.Popen[bytes]) -> None:
        ctypes.windll.ntdll.NtSuspendProcess(_handle(process))

    def _resume(process: subprocess.Popen[bytes]) -> None:
        ctypes.windll.ntdll.NtResumeProcess(_handle(process))

    def lock(file: IO[bytes]) -> None:
        """Lock an open file until it is closed or we end. Raises `OSError` if someone else has."""
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    _lifelines: set[IO[bytes]] = set()

    class _Tether:
        """A process group, led by a shell that kills it when a pipe from us closes, however we end.

        Linux's parent-death signal would not do: it fires when the starting thread ends, and macOS has none.
        """

        def __init__(self) -> None:
            # If we die while the child is frozen, the kernel sends the group a SIGHUP.
            script = "trap '' HUP INT TERM; read line; kill -s KILL 0"
            self._leader = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, process_group=0)
            assert self._leader.stdin is not None
            self._lifeline = self._leader.stdin
            _lifelines.add(self._lifeline)

        def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
            return subprocess.Popen(command, process_group=self._leader.pid, **options)

        def release(self) -> None:
            _lifelines.discard(self._lifeline)
            self._lifeline.close()
            self._leader.wait()

    def _drop_lifelines() -> None:
        while _lifelines:
            _lifelines.pop().close()

    # A forked copy of us, such as a multiprocessing worker, would hold the pipes open.
    os.register_at_fork(after_in_child=_drop_lifelines)

    def _suspend(process: subprocess.Popen[bytes]) -> None:
        process.send_signal(signal.SIGSTOP)
        if process.returncode is None:
            os.waitpid(process.pid, os.WUNTRACED)  # Its threads run on for a moment after the signal.

    def _resume(process: subprocess.Popen[bytes]) -> None:
        process.send_signal(signal.SIGCONT)

    def lock(file: IO[bytes]) -> None:
        """Lock an open file until it is closed or we end. Raises `OSError` if someone else has."""
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


class ChildProcess:
    """Runs `command`, which dies when we do, even if we are killed. `options` go to `subprocess.Popen`.

    Ctrl-C in the terminal does not reach it, so its owner can shut things down in order.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._tether = _Tether()
        self._frozen = False
        try:
            self._process = self._tether.spawn(command, stdin=subprocess.DEVNULL, **options)
        except BaseException:
            self._tether.release()
            raise
        self.pid = self._process.pid

    @property
    def is_running(self) -> bool:
        """Whether it has yet to exit."""
        return self._process.poll() is None

    def freeze(self) -> None:
        """Suspend it."""
        if not self._frozen:
            _suspend(self._process)
            self._frozen = True

    def thaw(self) -> None:
        """Let it run again."""
        if self._frozen:
            _resume(self._process)
            self._frozen = False

    def stop(self, grace: float = 10) -> None:
        """Ask it to exit, and kill it after `grace` seconds. Windows cannot ask, and kills at once."""
        try:
            self._process.terminate()
            self.thaw()
            self._process.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self.kill()

    def kill(self) -> None:
        """End it without warning, and wait until it is gone."""
        self._process.kill()
        self._process.wait()
        self._tether.release()
