"""What a run writes as it goes: episodes, metrics, evaluations, weights and checkpoints."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from qcade.envs.runner import Tick
from qcade.envs.source import Source
from qcade.episodes import Evaluator
from qcade.errors import RunError, UsageError, WarnOnce, notes
from qcade.learning.schedules import learning_rate_at
from qcade.nets.network import QNetwork
from qcade.runs.checkpoint import Checkpoints
from qcade.runs.files import DeferredFiles, HeldOpen, writing
from qcade.runs.logs import Log, Row
from qcade.runs.model import model_bytes
from qcade.scores import Evaluation
from qcade.state import State, derived_seed
from qcade.training.diagnosis import diagnose
from qcade.training.experience import Experience
from qcade.training.signals import StopSignals

CHECKPOINT_SECONDS = 180.0
WEIGHTS_SECONDS = 15.0  # for whoever is watching the folder
CROWDED_EDGE = 0.25
FINAL_SHARE = 0.1
RANDOM_EPSILON = 0.9
MOST_RANDOM_EPISODES = 200

# Plays a network against the run's opponent, given a seed and a way to ask whether to stop.
Match = Callable[[QNetwork, int, Callable[[], object]], Evaluation]


class Recorder:
    def __init__(
        self,
        experience: Experience,
        checkpoints: Checkpoints,
        eval_source: Source | None,
        about: State,
        signals: StopSignals,
        started: float,
        match: Match | None = None,
    ) -> None:
        """`about` goes into each manifest. `started` is when start-up began. In a game for
        two, `match` evaluates."""
        self.match = match
        self.experience, self.checkpoints, self.about = experience, checkpoints, about
        self.settings, self.progress = experience.settings, experience.progress
        self.folder, self.eval_source, self.signals = checkpoints.folder, eval_source, signals
        self.evaluator: Evaluator | None = None
        self.evaluating = False
        lengths = checkpoints.manifest.logs
        self.metrics = Log(self.folder.metrics, lengths.get(self.folder.metrics.name, 0))
        self.episodes = Log(self.folder.episodes, lengths.get(self.folder.episodes.name, 0))
        self.models, self.warn_once = DeferredFiles(), WarnOnce()
        self.clock = started
        self.saved_at = self.weights_saved_at = time.perf_counter()

    def evaluation_due(self) -> bool:
        progress, settings = self.progress, self.settings
        if self.eval_source is None or not progress.due("eval", settings.eval_every):
            return False
        if progress.eval_steps <= (settings.eval_share or 1) * (
            progress.steps + progress.eval_steps
        ):
            return True
        # An evaluation that may end the run is worth its steps.
        latest = progress.recent.get("return", [])[-settings.eval_episodes :]
        return settings.stop_at is not None and max(latest, default=-math.inf) >= settings.stop_at

    def _episode_count(self, final: bool) -> int:
        progress, settings = self.progress, self.settings
        lengths = progress.recent.get("length") or [math.inf]
        length = max(progress.eval_length, statistics.fmean(lengths))
        affordable = min(settings.final_episodes, int(FINAL_SHARE * progress.steps / length))
        return max(settings.eval_episodes, affordable if final else 0)

    def checkpoint_due(self) -> bool:
        period = self.settings.checkpoint_every
        overdue = period > 0 and self.clock - self.saved_at > CHECKPOINT_SECONDS
        return overdue or self.progress.due("checkpoint", period)

    def count_time(self) -> None:
        now = time.perf_counter()
        self.progress.seconds += now - self.clock
        self.clock = now

    def log_episodes(self, tick: Tick) -> None:
        progress = self.progress
        paid = float(abs(self.experience.runner.stepped_rows["reward"]).max())
        progress.largest_reward = max(progress.largest_reward, paid)
        for episode in tick.episodes:
            if len(progress.random_returns) < MOST_RANDOM_EPISODES and self._plays_at_random():
                progress.random_returns.append(sum(episode.returns))
            self.episodes.add(
                progress.add_episode(episode, self.experience.spec, self.settings.stop_window)
            )
        if tick.warning:
            self.warn_once("space", f"At step {progress.steps:,}, {tick.warning} Going on.")
        causes = {cause: slot for slot, cause in reversed(tick.failures.items())}
        for cause, slot in reversed(causes.items()):
            self._restart_or_fail(
                f"Environment {slot} failed at step {progress.steps + 1:,}: {cause}"
            )

    def _plays_at_random(self) -> bool:
        return self.experience.spec.players == 1 and self.experience.epsilon >= RANDOM_EPSILON

    def _restart_or_fail(self, message: str) -> None:
        if self.progress.restarts >= self.settings.env_restarts:
            self.save_checkpoint()
            raise RunError(
                f"{message}\nThe run is saved in {self.folder.path} and can resume. "
                "--env-restarts N rebuilds a failed environment N times instead."
            ) from None
        self.progress.restarts += 1
        notes.warning(
            f"{message}\nRestart {self.progress.restarts} of {self.settings.env_restarts}."
        )

    def _play_evaluation(self, episodes: int, enough: float = math.inf) -> Evaluation:
        assert self.eval_source is not None
        settings, network = self.settings, self.experience.learner.acting
        seed = derived_seed(settings.seed, "evaluation at", self.progress.steps)
        while True:
            try:
                if self.match:
                    return self.match(network, seed, lambda: self.signals.received)
                self.evaluator = self.evaluator or Evaluator(
                    self.eval_source,
                    settings,
                    settings.eval_episodes,
                    self.experience.spec,
                    settings.num_envs,
                )
                self.evaluator.episodes = episodes
                player = self.evaluator.agent(network, settings.eval_epsilon, seed)
                return self.evaluator.run(player, seed, lambda: self.signals.received, enough)
            except (RunError, UsageError) as error:
                self._restart_or_fail(f"After step {self.progress.steps:,}: {error}")

    def _hopeless_probe(self, episodes: int) -> Evaluation | None:
        """A few episodes, if even the best of them falls short of `stop_at`."""
        settings = self.settings
        if settings.stop_at is None or self.match or not 0 < settings.eval_probe < episodes:
            return None
        probe = self._play_evaluation(settings.eval_probe, enough=settings.stop_at)
        if max(probe.returns) < settings.stop_at:
            return probe
        self.progress.eval_steps += sum(probe.lengths)
        return None

    def _evaluate(self, final: bool) -> Row:
        progress, episodes = self.progress, self._episode_count(final)
        probe = None if final else self._hopeless_probe(episodes)
        result = probe or self._play_evaluation(episodes)
        if progress.best is None or result.mean >= progress.best:
            self._save_model(self.folder.best)
            progress.best = result.mean
        progress.score, progress.fired["eval"] = result.mean, progress.steps
        row: Row = {"eval_mean": result.mean, "eval_std": result.std, "eval_capped": result.capped}
        row["eval_episodes"] = result.episodes
        progress.eval_steps += sum(result.lengths)
        progress.eval_length = statistics.fmean(result.lengths)
        if result.capped:
            cut = f"{result.capped} evaluation episodes were cut at {max(result.lengths):,} steps."
            self.warn_once("cap", f"{cut} --eval-max-steps moves that cap.")
        if result.seats:
            counts = ("wins", "draws", "losses", "distinct_games")
            row |= {f"eval_{name}": getattr(result, name) for name in counts}
        if result.clipped_mean is not None:
            row["eval_clipped_mean"] = result.clipped_mean
        for game, own in result.games.items():
            row |= {
                f"{game}/eval_mean": own["mean"],
                f"{game}/eval_clipped_mean": own["clipped_mean"],
            }
        return row | {f"eval_info_{key}": value for key, value in result.info.items()}

    def log_metrics(self, evaluate: bool, final: bool = False) -> Row:
        progress, learner = self.progress, self.experience.learner
        self._check_finite()
        self.evaluating = evaluate
        evaluation = self._evaluate(final) if evaluate else {}
        self.evaluating = False
        held_out = self.experience.data and self.experience.data.held_out
        if held_out and (final or progress.due("eval", self.settings.eval_every)):
            evaluation, progress.fired["eval"] = held_out.measures(learner.acting), progress.steps
        if evaluate or self.clock - self.weights_saved_at > WEIGHTS_SECONDS:
            self._save_weights()
        self.count_time()
        steps = progress.steps - progress.fired.get("log", 0)
        seconds = progress.train_seconds - progress.logged_train_seconds
        row: Row = {
            "step": progress.steps,
            "updates": learner.updates,
            "episodes": progress.episodes,
            "epsilon": self.experience.epsilon,
            "lr": learning_rate_at(progress.steps, self.settings),
            **learner.recent(),
            **progress.recent_means(),
            **evaluation,
            "seconds": round(progress.seconds, 3),
            "train_seconds": round(progress.train_seconds, 3),
            "steps_per_second": round(steps / seconds, 1) if seconds else None,
        }
        if row.get("edge_mass", 0) > CROWDED_EDGE:
            self.warn_once(
                "edge",
                f"At step {progress.steps:,}, {row['edge_mass']:.0%} of the targets lie at the "
                "edge of the categorical range. Widen it with --value-min and --value-max.",
            )
        if not progress.diagnosed and (problem := diagnose(row, progress, self.settings, final)):
            progress.diagnosed = True
            notes.warning(problem)
        learner.averages.clear()
        progress.fired["log"], progress.logged_train_seconds = (
            progress.steps,
            progress.train_seconds,
        )
        self.metrics.add(row)
        self.metrics.flush()
        self.episodes.flush()
        return row

    def _check_finite(self) -> None:
        learner = self.experience.learner
        loss = learner.recent().get("loss", 0.0)
        sound = all(optimizer.weights.isfinite().all() for optimizer in learner.optimizers)
        if not (sound and math.isfinite(loss)):
            remedy = "Lower lr, or scale the rewards."
            if outlier := self.experience.runner.outlier:
                remedy = f"The likely cause is in the environment: {outlier}"
            raise RunError(
                f"Learning diverged by step {self.progress.steps:,}: the loss is "
                f"{loss if sound else math.nan}. The last good checkpoint is kept. {remedy}"
            )

    def save_snapshot_if_due(self) -> None:
        progress, period = self.progress, self.settings.snapshot_every
        if progress.due("snapshot", period):
            self._check_finite()
            # Named for the round number that was crossed, which is what --weights is given.
            path = self.folder.snapshot(progress.steps - progress.steps % period)
            with writing(path):
                path.parent.mkdir(exist_ok=True)
            self._save_model(path)
            progress.fired["snapshot"] = progress.steps

    def _save_model(self, path: Path) -> None:
        self.models.write(path, model_bytes(self.experience.learner.acting, self.progress.steps))

    def _save_weights(self) -> None:
        self._save_model(self.folder.model)
        self.weights_saved_at = time.perf_counter()

    def save_checkpoint(self) -> None:
        self._check_finite()
        self.count_time()
        self.progress.fired["checkpoint"] = self.progress.steps
        logs = {log.path.name: log.sync() for log in (self.metrics, self.episodes)}
        self._save_weights()
        ring = self.experience.ring if self.settings.checkpoint_replay else None
        self.checkpoints.save(self.experience.state_dict(), ring, logs, self.about)
        self.saved_at = time.perf_counter()

    def save_checkpoint_unless_held(self) -> None:
        try:
            self.save_checkpoint()
        except HeldOpen:
            self.saved_at = time.perf_counter()
            notes.warning(
                f"Another program has {self.checkpoints.path} open, so the run goes on without "
                "this checkpoint."
            )

    def close(self) -> None:
        self.metrics.close()
        self.episodes.close()
        if self.evaluator:
            self.evaluator.close()
