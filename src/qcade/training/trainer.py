"""The training loop, as an iterator of progress. Whoever consumes it pauses it by waiting."""

import math
import time
from collections.abc import Generator
from dataclasses import asdict, dataclass

from qcade.envs.runner import Tick
from qcade.envs.source import Source
from qcade.errors import RunError, UsageError, notes
from qcade.evaluation import Evaluator, Interrupted
from qcade.runs.checkpoint import Checkpoints
from qcade.runs.files import writing
from qcade.runs.logs import Log, Row
from qcade.runs.model import save_model
from qcade.scores import Evaluation
from qcade.state import State, derived_seed
from qcade.training.engine import Engine
from qcade.training.signals import StopSignals

CHECKPOINT_SECONDS = 180.0
WEIGHTS_SECONDS = 15.0  # for whoever is watching the folder
PROGRESS_SECONDS = 0.1
CROWDED_EDGE = 0.25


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
    def __init__(
        self,
        engine: Engine,
        checkpoints: Checkpoints,
        eval_source: Source | None,
        about: State,
        signals: StopSignals,
        started: float,
    ) -> None:
        """`about` goes into each manifest. `started` is when start-up began."""
        self.engine, self.checkpoints, self.about = engine, checkpoints, about
        self.settings, self.folder, self.tally = engine.settings, checkpoints.folder, engine.tally
        self.eval_source, self.signals = eval_source, signals
        self.evaluator: Evaluator | None = None
        lengths = checkpoints.manifest.logs
        self.metrics = Log(self.folder.metrics, lengths.get(self.folder.metrics.name, 0))
        self.episodes = Log(self.folder.episodes, lengths.get(self.folder.episodes.name, 0))
        self.resumed_from = self.tally.steps
        self.stop_request: str | None = None
        self.outcome: Outcome | None = None
        self.clock = started
        self.saved_at = self.weights_saved_at = time.perf_counter()

    def run(self) -> Generator[Row | None, None, None]:
        """Yields each row of metrics, and None in between. Afterwards `outcome` is set.

        Every yield is between ticks, so the consumer may read the networks, set `stop_request`,
        or close the iterator: the run is saved either way.
        """
        try:
            stopped_by = yield from self._train()
        except GeneratorExit:
            self.save()
            raise
        self.save()
        if stopped_by in ("signal", self.stop_request):
            self.outcome = self._outcome(stopped_by)
            return
        # The closing row lies beyond the checkpoint, so a run that is extended never had it.
        tally, row = self.tally, None
        on_schedule = tally.due("eval", self.settings.eval_every)
        evaluate = self.eval_source is not None and tally.fired.get("eval") != tally.steps
        if evaluate or tally.fired.get("log") != tally.steps:
            try:
                row = self._record(evaluate)
            except Interrupted:
                self.outcome = self._outcome("signal")
                return
        self.metrics.sync()
        if on_schedule:
            stopped_by = tally.stopped_by(self.settings) or stopped_by
        self.outcome = self._outcome(stopped_by)
        self.checkpoints.finish(asdict(self.outcome))
        yield row

    def _train(self) -> Generator[Row | None, None, str]:
        """A period stays due until its work is done, so resume does what a stop cut short."""
        tally, settings, shown_at = self.tally, self.settings, -math.inf
        while True:
            self._count_time()
            self._snapshot()
            if self.signals.received or self.stop_request:
                return self.stop_request or "signal"
            if stopped_by := tally.stopped_by(settings):
                return stopped_by
            evaluate = self.eval_source is not None and tally.due("eval", settings.eval_every)
            row = None
            if evaluate or tally.due("log", settings.log_every):
                try:
                    row = self._record(evaluate)
                except Interrupted:
                    return "signal"
            if row or self.clock - shown_at > PROGRESS_SECONDS:
                yield row
                shown_at = self.clock = time.perf_counter()  # a pause is not the run's time
                continue
            overdue = settings.checkpoint_every and self.clock - self.saved_at > CHECKPOINT_SECONDS
            if overdue or tally.due("checkpoint", settings.checkpoint_every):
                self.save()
            starting, began = self.engine.runner.starting, time.perf_counter()
            self._take_in(self.engine.tick())
            if not starting:
                tally.train_seconds += time.perf_counter() - began

    def _count_time(self) -> None:
        now = time.perf_counter()
        self.tally.seconds += now - self.clock
        self.clock = now

    def _take_in(self, tick: Tick) -> None:
        tally = self.tally
        for episode in tick.episodes:
            self.episodes.add(
                tally.add_episode(episode, self.engine.spec, self.settings.stop_window)
            )
        if tick.warning:
            self.engine.runner.say_once(
                "space", f"At step {tally.steps:,}, {tick.warning} Going on."
            )
        causes = {cause: slot for slot, cause in reversed(tick.failures.items())}
        for cause, slot in reversed(causes.items()):
            self._restart_or_fail(f"Environment {slot} failed at step {tally.steps + 1:,}: {cause}")

    def _restart_or_fail(self, message: str) -> None:
        if self.tally.restarts >= self.settings.env_restarts:
            self.save()
            raise RunError(
                f"{message}\nThe run is saved in {self.folder.path} and can resume. "
                "--env-restarts N rebuilds a failed environment N times instead."
            ) from None
        self.tally.restarts += 1
        notes.warning(f"{message}\nRestart {self.tally.restarts} of {self.settings.env_restarts}.")

    def _play_evaluation(self) -> Evaluation:
        assert self.eval_source is not None
        settings, network = self.settings, self.engine.learner.acting
        seed = derived_seed(settings.seed, "evaluation at", self.tally.steps)
        while True:
            try:
                self.evaluator = self.evaluator or Evaluator(
                    self.eval_source,
                    settings,
                    settings.eval_episodes,
                    self.engine.spec,
                    settings.num_envs,
                )
                player = self.evaluator.agent(network, settings.eval_epsilon, seed)
                return self.evaluator.run(player, seed, lambda: self.signals.received)
            except (RunError, UsageError) as error:
                self._restart_or_fail(f"After step {self.tally.steps:,}: {error}")

    def _evaluate(self) -> Row:
        tally, network, result = self.tally, self.engine.learner.acting, self._play_evaluation()
        if tally.best is None or result.mean >= tally.best:
            save_model(self.folder.best, network, tally.steps)
            tally.best = result.mean
        tally.score, tally.fired["eval"] = result.mean, tally.steps
        row: Row = {"eval_mean": result.mean, "eval_std": result.std, "eval_capped": result.capped}
        if result.capped:
            cut = f"{result.capped} evaluation episodes were cut at {max(result.lengths):,} steps."
            self.engine.runner.say_once("cap", f"{cut} --eval-max-steps moves that cap.")
        if result.clipped_mean is not None:
            row["eval_clipped_mean"] = result.clipped_mean
        for game, own in result.games.items():
            row |= {
                f"{game}/eval_mean": own["mean"],
                f"{game}/eval_clipped_mean": own["clipped_mean"],
            }
        return row | {f"eval_info_{key}": value for key, value in result.info.items()}

    def _record(self, evaluate: bool) -> Row:
        tally, learner = self.tally, self.engine.learner
        self._check_finite()
        evaluation = self._evaluate() if evaluate else {}
        if evaluate or self.clock - self.weights_saved_at > WEIGHTS_SECONDS:
            self._save_weights()
        self._count_time()
        steps = tally.steps - tally.fired.get("log", 0)
        seconds = tally.train_seconds - tally.logged_train_seconds
        row: Row = {
            "step": tally.steps,
            "updates": learner.updates,
            "episodes": tally.episodes,
            "epsilon": self.engine.epsilon,
            "lr": learner.learning_rate(tally.steps),
            **learner.recent(),
            **tally.recent_means(),
            **evaluation,
            "seconds": round(tally.seconds, 3),
            "train_seconds": round(tally.train_seconds, 3),
            "steps_per_second": round(steps / seconds, 1) if seconds else None,
        }
        if row.get("edge_mass", 0) > CROWDED_EDGE:
            self.engine.runner.say_once(
                "edge",
                f"At step {tally.steps:,}, {row['edge_mass']:.0%} of the targets lie at the "
                "edge of the categorical range. Widen it with --value-min and --value-max.",
            )
        learner.forget_recent()
        tally.fired["log"], tally.logged_train_seconds = tally.steps, tally.train_seconds
        self.metrics.add(row)
        self.metrics.flush()
        self.episodes.flush()
        return row

    def _check_finite(self) -> None:
        learner = self.engine.learner
        loss = learner.recent().get("loss", 0.0)
        sound = all(optimizer.weights.isfinite().all() for optimizer in learner.optimizers)
        if not (sound and math.isfinite(loss)):
            raise RunError(
                f"Learning diverged by step {self.tally.steps:,}: the loss is "
                f"{loss if sound else math.nan}. The last good checkpoint is kept. Lower lr, or "
                "scale the rewards."
            )

    def _snapshot(self) -> None:
        tally, period = self.tally, self.settings.snapshot_every
        if tally.due("snapshot", period):
            self._check_finite()
            # Named for the round number that was crossed, which is what --weights is given.
            path = self.folder.snapshot(tally.steps - tally.steps % period)
            with writing(path):
                path.parent.mkdir(exist_ok=True)
            save_model(path, self.engine.learner.acting, tally.steps)
            tally.fired["snapshot"] = tally.steps

    def _save_weights(self) -> None:
        save_model(self.folder.model, self.engine.learner.acting, self.tally.steps)
        self.weights_saved_at = time.perf_counter()

    def save(self) -> None:
        self._check_finite()
        self._count_time()
        self.tally.fired["checkpoint"] = self.tally.steps
        logs = {log.path.name: log.sync() for log in (self.metrics, self.episodes)}
        self._save_weights()
        ring = self.engine.ring if self.settings.checkpoint_replay else None
        self.checkpoints.save(self.engine.state_dict(), ring, logs, self.about)
        self.saved_at = time.perf_counter()

    def _outcome(self, stopped_by: str) -> Outcome:
        self._count_time()
        tally = self.tally
        score = tally.score if self.eval_source else tally.recent_means().get("return_mean")
        updates = self.engine.learner.updates
        return Outcome(
            tally.steps, updates, tally.seconds, tally.train_seconds, score, stopped_by, tally.best
        )

    def close(self) -> None:
        self.metrics.close()
        self.episodes.close()
        if self.evaluator:
            self.evaluator.close()
