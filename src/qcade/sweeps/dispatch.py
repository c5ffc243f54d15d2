"""Keeps a pool busy until the work runs out, or the user stops it."""

import re
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from qcade.errors import notes
from qcade.sweeps.display import Display
from qcade.sweeps.jobs import Answer, Job
from qcade.sweeps.ledger import Outcome, Trial
from qcade.training.signals import StopSignals

POLL_SECONDS = 0.25


class Pool(Protocol):
    def has_room(self, job: Job) -> bool: ...
    def start(self, job: Job) -> Future[Answer]: ...
    def stop(self) -> None: ...
    def close(self) -> None: ...


class Work(Protocol):
    @property
    def total(self) -> int: ...
    def peek(self) -> Trial | None: ...
    def take(self) -> None: ...
    def job(self, trial: Trial) -> Job: ...


class Dispatcher:
    def __init__(self, pool: Pool, work: Work, signals: StopSignals, display: Display) -> None:
        self.pool, self.work, self.signals, self.display = pool, work, signals, display
        self.running: dict[Future[Answer], Trial] = {}
        self.latest: Job | None = None
        self.obstacle: str | None = None
        self.said: set[str] = set()

    def _fill(self) -> None:
        # Asking only when a job like the last would fit lets a search see every result first.
        while self.latest is None or self.pool.has_room(self.latest):
            if (trial := self.work.peek()) is None:
                return
            self.latest = self.work.job(trial)
            if self.pool.has_room(self.latest):
                self.work.take()
                self.running[self.pool.start(self.latest)] = trial

    def _pass_on(self, trial: Trial, said: tuple[str, ...]) -> None:
        """Each kind of note once, whatever its numbers."""
        for note in said:
            if (kind := re.sub(r"[-\d,.]+", "", note)) not in self.said:
                self.said.add(kind)
                notes.warning(f"{trial.run}: {note}")

    def outcomes(self) -> Iterator[tuple[Trial, Outcome]]:
        """Each trial that ends. One that is interrupted has saved, and is not among them."""
        stopping = False
        while True:
            if self.signals.received and not stopping:
                stopping = True
                notes.warning("Saving the trials that are running. Ctrl-C again stops at once.")
                self.pool.stop()
            if not (stopping or self.obstacle):
                self._fill()
            if not self.running:
                return
            self.display.show(list(self.running.values()), self.work.total)
            for future in wait(self.running, POLL_SECONDS, FIRST_COMPLETED).done:
                trial, answer = self.running.pop(future), future.result()
                self.obstacle = self.obstacle or answer.obstacle
                self._pass_on(trial, answer.notes)
                if answer.outcome.status != "pending":
                    self.display.announce(trial, answer.outcome, self.work.total)
                    yield trial, answer.outcome
