"""Tests a sweep's finished trials again. What the sweep recorded stays as it is."""

import contextlib
from collections import deque
from dataclasses import replace
from pathlib import Path

from qcade import devices, user_code
from qcade.envs.source import Source
from qcade.errors import RunError, UsageError, notes
from qcade.sweeps.dispatch import Dispatcher
from qcade.sweeps.display import Display
from qcade.sweeps.jobs import Job, Test
from qcade.sweeps.ledger import Ledger, Outcome, Trial
from qcade.sweeps.local import LocalPool
from qcade.sweeps.results import Sweep, summarize
from qcade.sweeps.settling import fingerprints
from qcade.training.resources import PROGRAM_BYTES
from qcade.training.signals import StopSignals


class Retest:
    def __init__(
        self, path: Path, test: Test, env: str | None, device: str, threads: int, trust: bool
    ) -> None:
        self.ledger, self.test, self.threads = Ledger(path), test, threads
        self.device = devices.choose_device(device, worth_a_gpu=False)
        self.queue = deque(x for x in self.ledger.trials() if x.outcome.status == "done")
        self.total = len(self.queue)
        if not self.queue:
            raise UsageError(f"No trial in {path} is done. Let the sweep finish some first.")
        self.sources: dict[str, Source] = {}
        for setup in (trial.setup for trial in self.queue):
            user_code.require_trust(test.torso or setup.settings.torso, trust)
            if setup.env not in self.sources:
                user_code.require_trust("" if env else setup.env, trust)
                self.sources[setup.env] = Source.chosen(env) if env else Source.of(setup.env)
                if not env and fingerprints(setup.given)["env"] != setup.fingerprints["env"]:
                    notes.warning(f"{setup.env} has changed since these trials were trained.")

    def peek(self) -> Trial | None:
        return self.queue[0] if self.queue else None

    def take(self) -> None:
        self.queue.popleft()

    def job(self, trial: Trial) -> Job:
        settings = replace(trial.setup.settings, device=self.device, threads=self.threads)
        source, paths = self.sources[trial.setup.env], (self.ledger.path, trial.run)
        sweep, run = (path.absolute() for path in paths)
        return Job(sweep, run, settings, source, None, PROGRAM_BYTES, self.test, trial.outcome)

    def run(self, workers: int | None, signals: StopSignals) -> Sweep:
        self.ledger.outcomes |= {trial.key: Outcome() for trial in self.queue}
        pool = LocalPool(workers, self.total)
        with (
            contextlib.closing(pool),
            signals,
            contextlib.closing(Display(True, ended=0)) as display,
        ):
            dispatcher = Dispatcher(pool, self, signals, display)
            for trial, outcome in dispatcher.outcomes():
                self.ledger.outcomes[trial.key] = outcome
        if dispatcher.obstacle:
            raise RunError(dispatcher.obstacle)
        return summarize(self.ledger.path, list(self.ledger.trials()), [])
