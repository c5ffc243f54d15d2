"""Runs a sweep's trials, or tests the finished ones again."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qcade import cluster, devices, user_code
from qcade.config.files import code_names
from qcade.config.values import PathLike, number, switch
from qcade.envs.source import Source
from qcade.errors import RunError, UsageError, WarnOnce, notes, printable
from qcade.runs.folder import LEDGER, RUNS, Folder
from qcade.sweeps.display import Display
from qcade.sweeps.file import SweepFile, read_sweep_file
from qcade.sweeps.ledger import OUTCOMES, TRIALS, Ledger, Outcome, Trial, changed_files, label
from qcade.sweeps.pools import MOST_WORKERS, Capacity, LocalPool, RayPool
from qcade.sweeps.ranking import FILES, Sweep, summarize, write_results
from qcade.sweeps.schedule import Schedule
from qcade.sweeps.trial import Answer, Job, Test
from qcade.training.resources import PROGRAM_BYTES
from qcade.training.signals import StopSignals

POLL_SECONDS = 0.25


class _Dispatcher:
    """Keeps a pool busy until the jobs run out, or the user stops it."""

    def __init__(
        self, pool: LocalPool | RayPool, next_job: Callable[[], tuple[Trial, Job] | None]
    ) -> None:
        self.pool, self.next_job = pool, next_job
        self.running: dict[Future[Answer], Trial] = {}
        self.waiting: tuple[Trial, Job] | None = None
        self.latest: Job | None = None
        self.fatal: str | None = None
        self.warn_once = WarnOnce()

    def _fill(self) -> None:
        # Asking only when a job like the last would fit lets a search see every result first.
        while self.latest is None or self.pool.has_room(self.latest):
            self.waiting = self.waiting or self.next_job()
            if self.waiting is None:
                return
            trial, self.latest = self.waiting
            if self.pool.has_room(self.latest):
                self.running[self.pool.start(self.latest)], self.waiting = trial, None

    def _warn(self, trial: Trial, warnings: tuple[str, ...]) -> None:
        """Each kind once, whatever its numbers."""
        for warning in warnings:
            self.warn_once(re.sub(r"[-\d,.]+", "", warning), f"{trial.run}: {warning}")

    def outcomes(self, signals: StopSignals, display: Display) -> Iterator[tuple[Trial, Outcome]]:
        """Each trial that ends. One that is interrupted has saved, and is not among them."""
        while True:
            if signals.received and not self.pool.stopping:
                notes.warning("Saving the trials that are running. Ctrl-C again stops at once.")
                self.pool.stop()
            if not (self.pool.stopping or self.fatal):
                self._fill()
            if not self.running:
                return
            display.show(list(self.running.values()))
            for future in wait(self.running, POLL_SECONDS, FIRST_COMPLETED).done:
                trial, answer = self.running.pop(future), future.result()
                self.fatal = self.fatal or answer.fatal
                self._warn(trial, answer.warnings)
                if answer.outcome.status != "pending":
                    display.announce(trial, answer.outcome)
                    yield trial, answer.outcome


def worker_count(workers: Any) -> int | None:
    return None if workers is None else number("workers", workers, int, 1, MOST_WORKERS)


def _check_free(path: Path) -> None:
    if Folder(path).holds_sweep():
        return
    Folder(path).check_place()
    if Folder(path).holds_run():
        raise UsageError(f"{path} holds a run, not a sweep. Choose another --out.")
    for name in (*FILES, OUTCOMES, TRIALS):
        if (path / name).exists():
            raise UsageError(f"{path} holds {name}, but no sweep. Choose a new or empty --out.")


def _tell_skipped(schedule: Schedule, start: int) -> None:
    for chosen, reason in schedule.setups.skipped[start:]:
        notes.warning(printable(f"Skipped {label(chosen)}: {reason}"))


@dataclass(frozen=True)
class SweepRequest:
    file: SweepFile
    path: Path
    workers: int | None
    ray: str | None
    retry_failed: bool

    @classmethod
    def read(
        cls, file: Any, out: Any, workers: Any, ray: Any, retry_failed: Any, trust: bool
    ) -> "SweepRequest":
        if not isinstance(file, str | os.PathLike | Mapping):
            raise UsageError(f"A sweep is a TOML file's path, or a dict like one, not {file!r}.")
        if ray is not None and not (isinstance(ray, str) and ray.strip()):
            raise UsageError(f"ray must be a cluster's HOST:PORT, or auto, not {ray!r}.")
        file = file if isinstance(file, Mapping) else Path(file).expanduser()
        content = read_sweep_file(file, trust)
        named = RUNS / file.stem if isinstance(file, Path) else None
        out = (content.out or named) if out is None else out
        if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
            raise UsageError(f"out must be a folder's path, not {out!r}.")
        path, retry_failed = Path(out).expanduser(), switch("retry_failed", retry_failed)
        _check_free(path)
        return cls(content, path, worker_count(workers), ray and ray.strip(), retry_failed)

    def _schedule(self) -> Schedule:
        schedule = Schedule(self.file, Ledger(self.path), bool(self.ray), self.retry_failed)
        _tell_skipped(schedule, 0)
        return schedule

    def dry_run(self) -> tuple[Sweep, int | None]:
        """The trials, and how many would run at once here. A search's are only a sample."""
        schedule = self._schedule()
        schedule.propose_all()
        result = summarize(self.path, schedule.ledger.trials(), schedule.setups.skipped)
        if self.ray or not schedule.queue:
            return result, self.workers if self.ray else None
        return result, Capacity(self.workers).at_once(schedule.job(schedule.queue[0]))

    def run(self, signals: StopSignals, progress: bool) -> Sweep:
        with contextlib.ExitStack() as stack:
            # A new sweep's folder is made only once nothing is left to refuse.
            if continued := Folder(self.path).holds_sweep():
                stack.enter_context(Folder(self.path).locked())
            schedule = self._schedule()
            ledger, total, told = schedule.ledger, schedule.total, len(schedule.setups.skipped)
            ray = self.ray and stack.enter_context(cluster.connect(self.ray))
            pool = RayPool(ray, self.workers) if ray else LocalPool(self.workers, total)
            stack.callback(pool.close)
            if not continued:
                stack.enter_context(Folder(self.path).locked())
                if (self.path / LEDGER).exists():
                    raise UsageError(f"Another sweep has just used {self.path}. Try again.")
            ledger.save()
            log = stack.enter_context(contextlib.closing(ledger.open_log()))
            for trial in schedule.deleted:
                notes.warning(f"{trial.run} was deleted, so that trial is trained again.")
                ledger.record(log, trial, Outcome())
            ended = sum(not schedule.needs_work(trial) for trial in ledger.trials())
            notes.info(f"Trials in {self.path}: {total - ended:,} of {total:,} to run.")
            display = stack.enter_context(contextlib.closing(Display(progress, ended, total)))
            dispatcher = _Dispatcher(pool, schedule.next_job)
            for trial, outcome in dispatcher.outcomes(stack.enter_context(signals), display):
                ledger.record(log, trial, outcome)
                schedule.enqueue(trial.setup)
                display.total = schedule.total
                if outcome.status == "pruned":
                    display.ended += len(ledger.seeds) - 1
            _tell_skipped(schedule, told)
            result = summarize(self.path, ledger.trials(), schedule.setups.skipped)
            write_results(result)
        if dispatcher.fatal:
            raise RunError(dispatcher.fatal)
        return result


def retest(
    path: Path,
    test: Test,
    signals: StopSignals,
    *,
    env: str | None,
    device: str,
    threads: int,
    workers: int | None,
    trust: bool,
) -> Sweep:
    """Tests the finished trials again. What the sweep recorded stays as it is."""
    ledger, device = Ledger(path), devices.choose_device(device, worth_a_gpu=False)
    trials = [trial for trial in ledger.trials() if trial.outcome.status == "done"]
    if not trials:
        raise UsageError(f"No trial in {path} is done. Let the sweep finish some first.")
    jobs, sources = [], dict[str, Source]()
    for trial in trials:
        setup = trial.setup
        played = {"torso": test.torso or setup.settings.torso, "wrappers": setup.settings.wrappers}
        for name in code_names(played).values():
            user_code.require_trust(name, trust)
        if setup.env not in sources:
            sources[setup.env] = Source.chosen(env) if env else Source.stored(setup.settings, trust)
            for file in [] if env else changed_files(setup.given, setup.fingerprints):
                notes.warning(f"{file} has changed since these trials were trained.")
        settings = replace(setup.settings, device=device, threads=threads)
        places = path.absolute(), trial.run.absolute()
        job = Job(*places, settings, sources[setup.env], None, PROGRAM_BYTES, test, trial.outcome)
        jobs.append((trial, job))
        ledger.outcomes[trial.key] = Outcome()
    remaining = iter(jobs)
    with (
        contextlib.closing(LocalPool(workers, len(jobs))) as pool,
        contextlib.closing(Display(True, 0, len(jobs))) as display,
        signals,
    ):
        dispatcher = _Dispatcher(pool, lambda: next(remaining, None))
        for trial, outcome in dispatcher.outcomes(signals, display):
            ledger.outcomes[trial.key] = outcome
    if dispatcher.fatal:
        raise RunError(dispatcher.fatal)
    return summarize(path, ledger.trials())


def sweep(
    file: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    retry_failed: bool = False,
    trust: bool = False,
    progress: bool = False,
) -> Sweep:
    """Train and rank the trials of a sweep file, or of a dict shaped like one.

    The same call again carries on. `ray` is a cluster's address.
    """
    request = SweepRequest.read(file, out, workers, ray, retry_failed, trust)
    if dry_run:
        return request.dry_run()[0]
    signals = StopSignals()
    result = request.run(signals, progress)
    signals.reraise()
    return result
