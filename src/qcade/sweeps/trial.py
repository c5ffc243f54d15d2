"""One trial's work, wherever it runs: train or resume, then test on fresh episodes."""

import contextlib
import gc
import logging
import platform
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from qcade import api, user_code
from qcade.config.files import stored_form
from qcade.config.settings import Settings
from qcade.envs.source import Source
from qcade.envs.terms import Terms
from qcade.episodes import Interrupted
from qcade.errors import RunError, UsageError, notes
from qcade.planning.matches import score_agent
from qcade.runs.folder import Folder
from qcade.runs.logs import Row, read_rows
from qcade.sweeps.ledger import Outcome, changed_files
from qcade.training.request import Request
from qcade.training.signals import StopSignals

LOCK_SECONDS = 60.0
CURVE_POINTS = 20


@dataclass(frozen=True)
class Test:
    episodes: int
    terms: Terms
    weights: str | None = None
    torso: str | None = None


@dataclass(frozen=True)
class Job:
    sweep: Path
    run: Path
    settings: Settings
    source: Source
    fingerprints: dict[str, str] | None  # None plays whatever the user's files hold now
    memory_bytes: int
    test: Test
    trained: Outcome | None = None  # given where only the test is wanted
    rivals: list[list[tuple[int, float]]] = field(default_factory=list)  # curves to prune against
    objects: dict[str, Any] = field(default_factory=dict)  # rules that were given in Python

    @property
    def cores(self) -> int:
        return self.settings.threads + (self.settings.workers or 0)

    @property
    def gpus(self) -> int:
        return int(self.settings.device != "cpu")


class Answer(NamedTuple):
    outcome: Outcome
    warnings: tuple[str, ...] = ()
    fatal: str | None = None  # what would stop every other trial too


class _Curve:
    """Scores at round steps, which trials can be compared by. Evaluations, if there are enough."""

    def __init__(self, settings: Settings) -> None:
        evaluates = settings.eval_episodes and settings.eval_every
        if evaluates and 4 * settings.eval_every <= (settings.steps or 4 * settings.eval_every):
            self.key, self.period = "eval_mean", settings.eval_every
        else:
            spacing = (settings.steps or 0) // CURVE_POINTS or 10 * settings.log_every
            self.key, self.period = "return_mean", max(settings.log_every, spacing)
        # Until then, a slow starter looks like a hopeless one.
        self.grace = (settings.steps or 0) // 4 or 4 * self.period
        self.points: dict[int, float] = {}

    def add(self, row: Row) -> bool:
        """Whether that gave a new point to judge."""
        step = row["step"] - row["step"] % self.period
        if row.get(self.key) is None or step in self.points:
            return False
        self.points[step] = row[self.key]
        return bool(step >= self.grace)


def _train(job: Job, signals: StopSignals) -> Outcome:
    folder, curve = Folder(job.run), _Curve(job.settings)
    folder.wait_until_free(LOCK_SECONDS)
    for row in read_rows(folder.metrics):
        curve.add(row)

    def goes_on(row: Row) -> bool:
        if not (curve.add(row) and job.rivals):
            return True
        from qcade.sweeps.search import is_hopeless  # a grid never waits for Optuna to load

        return not is_hopeless([x for x in curve.points.items() if x[0] <= row["step"]], job.rivals)

    request = Request(stored_form(job.settings), job.source, out=job.run, resume=True, trust=True)
    run = api.run_training(request, signals, goes_on)
    if run.stopped_by == "signal":
        raise Interrupted
    pruned = run.stopped_by == "callback"
    return Outcome(
        "pruned" if pruned else "done",
        score=None if pruned else run.score,
        steps=run.steps,
        train_seconds=run.train_seconds,
        stopped_by=None if pruned else run.stopped_by,
        curve=list(curve.points.items()),
    )


def _test(job: Job, signals: StopSignals) -> float:
    test, settings = job.test, job.settings
    network = api.load(
        job.run, weights=test.weights, device=settings.device, torso=test.torso, trust=True
    )._network
    source = Source.for_run(network.settings, network.spec, job.source, True, evaluation=True)
    with signals:
        return score_agent(
            network, source.with_args(test.terms.env_args), test.episodes, test.terms,
            settings.threads, lambda: signals.received,
        ).mean  # fmt: skip


def _changed_file(job: Job) -> Path | None:
    return next(iter(changed_files(stored_form(job.settings), job.fingerprints or {})), None)


def _fatal_problem(job: Job) -> str | None:
    file = _changed_file(job)
    if file and file.exists():
        return f"{file} changed during the sweep. Run the same command, to start over with it."
    missing = file if Folder(job.sweep).holds_sweep() else job.sweep
    if missing:
        return f"{platform.node()} cannot see {missing}. Put it on storage that all nodes share."
    return None


def _attempt(job: Job, signals: StopSignals) -> Outcome:
    outcome = job.trained or _train(job, signals)
    if outcome.status == "done" and job.test.episodes:
        outcome = replace(outcome, score=_test(job, signals), test_episodes=job.test.episodes)
    if file := _changed_file(job):
        raise RunError(f"{file} changed while this trial ran.")
    if outcome.status == "done" and outcome.score is None:
        raise RunError("No episode ended, so there is no score. Raise steps, or test_episodes.")
    return outcome


@contextlib.contextmanager
def _collected_warnings() -> Iterator[list[str]]:
    """The sweep says each once, where a hundred trials would repeat it."""
    said: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            said.append(record.getMessage())
        return False

    notes.addFilter(keep)
    try:
        yield said
    finally:
        notes.removeFilter(keep)


def run_job(job: Job, signals: StopSignals | None = None) -> Answer:
    if fatal := _fatal_problem(job):
        return Answer(Outcome(), fatal=fatal)
    user_code.OBJECTS.update(job.objects)
    with _collected_warnings() as said:
        try:
            outcome = _attempt(job, signals or StopSignals())
        except Interrupted:
            outcome = Outcome()
        except (UsageError, RunError) as error:
            outcome = Outcome("failed", str(error))
        except (Exception, SystemExit) as error:
            outcome = Outcome("failed", user_code.user_traceback(error))
    gc.collect()  # the replay must go before the next trial's comes
    return Answer(outcome, tuple(said))


class TrialHost:
    """Runs jobs in a Worker, which interrupts it when the sweep stops or is killed."""

    def __init__(self) -> None:
        self.signals = StopSignals()
        gc.freeze()  # so that collecting after each trial does not walk through all of PyTorch

    def run(self, job: Job) -> Answer:
        return Answer(Outcome()) if self.signals.received else run_job(job, self.signals)

    def interrupt(self) -> None:
        self.signals.received = signal.SIGTERM
