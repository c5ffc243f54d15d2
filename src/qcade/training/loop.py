"""The training loop, as an iterator of progress. Whoever consumes it pauses it by waiting."""

import contextlib
import math
import time
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass

from qcade import devices
from qcade.episodes import Interrupted
from qcade.errors import RunError
from qcade.runs.logs import Row
from qcade.training.recorder import Recorder

PROGRESS_SECONDS = 0.1


@dataclass(frozen=True)
class Outcome:
    steps: int
    updates: int
    seconds: float
    train_seconds: float
    score: float | None
    stopped_by: str
    best: float | None = None


class Trainer:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.experience = recorder, recorder.experience
        self.settings, self.progress = recorder.settings, recorder.progress
        self.folder, self.signals = recorder.folder, recorder.signals
        self.resumed_from = self.progress.steps
        self.stop_request: str | None = None
        self.memory_problem: str | None = None
        self.outcome: Outcome | None = None
        self.yielded_at = -math.inf

    def _loop(self) -> Generator[Row | None, None, str]:
        experience, progress, settings = self.experience, self.progress, self.settings
        envs, learner = experience.runner, experience.learner
        yield from self._periodic_work()  # whatever a stop cut short is still due
        while experience.pretraining and not self._stop_reason():
            with progress.timing(counted=True):
                experience.pretrain()
            yield from self._periodic_work()
        while not (stopped_by := self._stop_reason()):
            with progress.timing(counted=not envs.starting):
                envs.send(experience.act())
                with self._stopping_without_memory():  # the tick is finished, so it can be saved
                    for _ in range(experience.updates_due()):  # while the workers step
                        experience.update()
                if progress.due("target", settings.target_every):
                    learner.copy_to_target()
                    progress.fired["target"] = progress.steps
                with devices.explaining_faults():  # half a tick must not be saved
                    tick = envs.receive()
                    experience.append(tick)
                    progress.count(tick.steps, settings)
                    self.recorder.log_episodes(tick)
            yield from self._periodic_work()
        return stopped_by

    @contextlib.contextmanager
    def _stopping_without_memory(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            self.memory_problem = devices.memory_problem(error)
            if self.memory_problem is None:
                raise
            self.stop_request = "memory"

    def _periodic_work(self) -> Iterator[Row | None]:
        recorder = self.recorder
        recorder.count_time()
        recorder.save_snapshot_if_due()
        if self._stop_reason():
            return
        row, evaluate = None, recorder.evaluation_due()
        if evaluate or self.progress.due("log", self.settings.log_every):
            row = recorder.log_metrics(evaluate)
        if row or recorder.clock - self.yielded_at > PROGRESS_SECONDS:
            yield row
            self.yielded_at = recorder.clock = time.perf_counter()  # a pause is not the run's time
        if recorder.checkpoint_due() and not self._stop_reason():
            recorder.save_checkpoint_unless_held()

    def _stop_reason(self) -> str | None:
        if self.signals.received or self.stop_request:
            return self.stop_request or "signal"
        return self.progress.stopped_by(self.settings)

    def run(self) -> Generator[Row | None, None, None]:
        """Yields each row of metrics, and None in between. Afterwards `outcome` is set.

        Every yield is between ticks, so the consumer may read the networks, set `stop_request`,
        or close the iterator: the run is saved either way.
        """
        try:
            with self._stopping_without_memory():
                stopped_by = yield from self._loop()
        except Interrupted:
            stopped_by = "signal"
        except GeneratorExit:
            self.recorder.save_checkpoint()
            raise
        self.recorder.save_checkpoint()
        if self.memory_problem:
            raise RunError(
                f"{self.memory_problem} The run is saved in {self.folder.path} and can resume."
            )
        self.recorder.models.finish()
        if stopped_by in ("signal", self.stop_request):
            self.outcome = self._outcome(stopped_by)
        else:
            yield from self._finish(stopped_by)

    def _finish(self, stopped_by: str) -> Iterator[Row | None]:
        """The closing row lies beyond the checkpoint, so a run that is extended never had it."""
        recorder, progress, row = self.recorder, self.progress, None
        on_schedule = progress.due("eval", self.settings.eval_every)
        evaluate = recorder.eval_source is not None and progress.fired.get("eval") != progress.steps
        if evaluate or progress.fired.get("log") != progress.steps:
            try:
                row = recorder.log_metrics(evaluate, final=True)
            except Interrupted:
                self.outcome = self._outcome("signal")
                return
        recorder.metrics.sync()
        recorder.models.finish()
        if on_schedule:
            stopped_by = progress.stopped_by(self.settings) or stopped_by
        self.outcome = self._outcome(stopped_by)
        recorder.checkpoints.finish(asdict(self.outcome))
        yield row

    def _outcome(self, stopped_by: str) -> Outcome:
        self.recorder.count_time()
        progress, updates = self.progress, self.experience.learner.updates
        score = progress.score
        if self.recorder.eval_source is None:
            score = progress.recent_means().get("return_mean")
        times = progress.seconds, progress.train_seconds
        return Outcome(progress.steps, updates, *times, score, stopped_by, progress.best)
