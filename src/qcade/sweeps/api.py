"""qcade.sweep, and the steps that it shares with the command."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qcade.config.values import PathLike, number, switch
from qcade.errors import RunError, UsageError, notes, printable
from qcade.runs.folder import LEDGER, RUNS, Folder
from qcade.sweeps.agenda import Agenda
from qcade.sweeps.cluster import RayPool
from qcade.sweeps.design import Design, read_design
from qcade.sweeps.dispatch import Dispatcher, Pool
from qcade.sweeps.display import Display
from qcade.sweeps.ledger import OUTCOMES, TRIALS, Ledger, label
from qcade.sweeps.local import MOST_WORKERS, LocalPool, Room
from qcade.sweeps.results import FILES, Sweep, summarize, write_results
from qcade.training.signals import StopSignals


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


@dataclass(frozen=True)
class Order:
    """A sweep as the user asked for it."""

    design: Design
    path: Path
    workers: int | None
    ray: str | None
    retry_failed: bool

    @classmethod
    def read(
        cls, file: Any, out: Any, workers: Any, ray: Any, retry_failed: Any, trust: bool
    ) -> "Order":
        if not isinstance(file, str | os.PathLike | Mapping):
            raise UsageError(f"A sweep is a TOML file's path, or a dict like one, not {file!r}.")
        if ray is not None and not (isinstance(ray, str) and ray.strip()):
            raise UsageError(f"ray must be a cluster's HOST:PORT, or auto, not {ray!r}.")
        file = file if isinstance(file, Mapping) else Path(file).expanduser()
        design = read_design(file, trust)
        named = RUNS / file.stem if isinstance(file, Path) else None
        out = (design.out or named) if out is None else out
        if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
            raise UsageError(f"out must be a folder's path, not {out!r}.")
        path, retry_failed = Path(out).expanduser(), switch("retry_failed", retry_failed)
        _check_free(path)
        return cls(design, path, worker_count(workers), ray and ray.strip(), retry_failed)

    def _agenda(self) -> Agenda:
        agenda = Agenda(self.design, Ledger(self.path), bool(self.ray), self.retry_failed)
        _tell_skipped(agenda, 0)
        return agenda

    def rehearse(self) -> tuple[Sweep, int | None]:
        """The trials, and how many would run at once here. A search's are only a sample."""
        agenda = self._agenda()
        while agenda.propose():
            pass
        fitting = [
            Room(self.workers).at_once(agenda.job(trial)) for trial in list(agenda.queue)[:1]
        ]
        return _summary(agenda), self.workers if self.ray else min(fitting, default=None)

    def carry_out(self, signals: StopSignals, progress: bool) -> Sweep:
        with contextlib.ExitStack() as stack:
            # A new sweep's folder is made only once nothing is left to refuse.
            if continued := Folder(self.path).holds_sweep():
                stack.enter_context(Folder(self.path).locked())
            agenda = self._agenda()
            ledger, told = agenda.ledger, len(agenda.settler.skipped)
            pool: Pool = (
                RayPool(self.ray, self.workers)
                if self.ray
                else LocalPool(self.workers, agenda.total)
            )
            stack.callback(pool.close)
            if not continued:
                stack.enter_context(Folder(self.path).locked())
                if (self.path / LEDGER).exists():
                    raise UsageError(f"Another sweep has just used {self.path}. Try again.")
            ledger.save()
            log = stack.enter_context(contextlib.closing(ledger.open_log()))
            ended = sum(not agenda.is_owed(trial) for trial in ledger.trials())
            notes.info(
                f"Trials in {self.path}: {agenda.total - ended:,} of {agenda.total:,} to run."
            )
            display = stack.enter_context(contextlib.closing(Display(progress, ended)))
            stack.enter_context(signals)
            dispatcher = Dispatcher(pool, agenda, signals, display)
            for trial, outcome in dispatcher.outcomes():
                ledger.record(log, trial, outcome)
                agenda.admit(trial.setup)
                display.ended += (len(ledger.seeds) - 1) * (outcome.status == "pruned")
            _tell_skipped(agenda, told)
            result = _summary(agenda)
            write_results(result)
        if dispatcher.obstacle:
            raise RunError(dispatcher.obstacle)
        return result


def _summary(agenda: Agenda) -> Sweep:
    return summarize(agenda.ledger.path, list(agenda.ledger.trials()), agenda.settler.skipped)


def _tell_skipped(agenda: Agenda, start: int) -> None:
    for chosen, reason in agenda.settler.skipped[start:]:
        notes.warning(printable(f"Skipped {label(chosen)}: {reason}"))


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
    order = Order.read(file, out, workers, ray, retry_failed, trust)
    if dry_run:
        return order.rehearse()[0]
    signals = StopSignals()
    result = order.carry_out(signals, progress)
    signals.reraise()
    return result
