"""Notices work that has hung."""

import signal
import threading
from collections.abc import Callable


class Hung(BaseException):
    """Raised inside a hung step. Not an Exception, so that a retry loop cannot swallow it."""


class Watchdog:
    """Counts its own short naps instead of reading a clock, so a laptop's sleep does not count."""

    def __init__(self, seconds: float, on_timeout: Callable[[], None] | None) -> None:
        self.job: int | None = None
        self._jobs = 0
        self._closed = threading.Event()
        if seconds and on_timeout:
            threading.Thread(target=self._watch, args=(seconds, on_timeout), daemon=True).start()

    def __enter__(self) -> None:
        self._jobs += 1
        self.job = self._jobs

    def __exit__(self, *_: object) -> None:
        self.job = None

    def close(self) -> None:
        self._closed.set()

    def _watch(self, seconds: float, on_timeout: Callable[[], None]) -> None:
        nap = min(1.0, seconds / 5)
        seen, waited = None, 0.0
        while not self._closed.wait(nap):
            job = self.job
            seen, waited = job, waited + nap if job is not None and job == seen else 0.0
            if waited >= seconds:
                waited = 0.0
                on_timeout()


_overdue = threading.Event()


def _raise_hung(*_: object) -> None:
    if _overdue.is_set():
        _overdue.clear()
        raise Hung("no answer within env_timeout_seconds")


def interrupter() -> Callable[[], None] | None:
    """A way to raise Hung in this thread, which only a POSIX main thread has."""
    if not hasattr(signal, "SIGURG") or threading.current_thread() is not threading.main_thread():
        return None
    signal.signal(signal.SIGURG, _raise_hung)  # ignored by default, and seldom used
    thread = threading.get_ident()

    def interrupt() -> None:
        _overdue.set()
        signal.pthread_kill(thread, signal.SIGURG)

    return interrupt
