"""A run's counters and recent scores, and the rules that stop it."""

import contextlib
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from qcade.config.settings import Settings
from qcade.envs.runner import Episode
from qcade.runs.logs import Row
from qcade.spec import Spec


@dataclass
class Progress:
    """Plain values only, since all of it is checkpointed."""

    steps: int = 0
    episodes: int = 0
    learning_from: int = 0
    owed_updates: float = 0.0
    calibrated: bool = False
    loaded: list[str] = field(default_factory=list)  # what came from other runs
    restarts: int = 0
    fired: dict[str, int] = field(default_factory=dict)  # the step at which each period last did
    recent: dict[str, list[float]] = field(default_factory=dict)
    random_returns: list[float] = field(default_factory=list)  # of the first, random episodes
    largest_reward: float = 0.0
    eval_steps: int = 0  # of all evaluations together
    eval_length: float = 0.0  # the mean in the latest one
    diagnosed: bool = False
    score: float | None = None
    best: float | None = None
    seconds: float = 0.0
    train_seconds: float = 0.0
    logged_train_seconds: float = 0.0

    def due(self, name: str, period: int) -> bool:
        return period > 0 and self.steps // period > self.fired.get(name, 0) // period

    def count(self, steps: int, settings: Settings) -> None:
        self.steps += steps
        if self.calibrated:
            learned = min(steps, max(0, self.steps - self.learning_from))
            self.owed_updates += learned / settings.steps_per_update

    @contextlib.contextmanager
    def timing(self, counted: bool) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if counted:
            self.train_seconds += time.perf_counter() - started

    def add_episode(self, episode: Episode, spec: Spec, window: int) -> Row:
        """Returns its row for episodes.jsonl."""
        self.episodes += 1
        numbers: dict[str, Any] = {"length": episode.length, "return": sum(episode.returns)}
        if episode.clipped:
            numbers["clipped_return"] = sum(episode.clipped)
        row = {"step": self.steps, **numbers}
        if len(spec.parts) > 1:
            scores = zip(spec.parts, episode.returns, episode.clipped, strict=True)
            row["games"] = {
                game: {"return": raw, "clipped_return": cut} for game, raw, cut in scores
            }
            for game, own in row["games"].items():
                numbers |= {f"{game}/{key}": value for key, value in own.items()}
        for key, value in numbers.items():
            recent = self.recent.setdefault(key, [])
            recent.append(value)
            del recent[:-window]
        return row | {f"info_{key}" if key in row else key: v for key, v in episode.info.items()}

    def recent_means(self) -> dict[str, float]:
        recent = self.recent.copy()  # the display reads this from a thread of its own
        return {f"{key}_mean": statistics.fmean(x.copy()) for key, x in recent.items() if x}

    def stopped_by(self, settings: Settings) -> str | None:
        if settings.stop_at is not None:
            returns, reached = self.recent.get("return", []), self.score
            if settings.stop_on != "eval":
                summary = statistics.fmean if settings.stop_on == "train_mean" else min
                full = len(returns) >= settings.stop_window
                reached = summary(returns[-settings.stop_window :]) if full else None
            if reached is not None and reached >= settings.stop_at:
                return "score"
        if settings.steps and self.steps >= settings.steps:
            return "steps"
        if settings.episodes and self.episodes >= settings.episodes:
            return "episodes"
        return "minutes" if settings.minutes and self.seconds >= 60 * settings.minutes else None

    def seconds_left(self, settings: Settings) -> float | None:
        """Until the nearest budget, at the pace so far."""
        budgets = (settings.steps, settings.episodes, settings.minutes)
        spent = (self.steps, self.episodes, self.seconds / 60)
        done = max(
            (x / budget for x, budget in zip(spent, budgets, strict=True) if budget), default=0
        )
        return max(0.0, self.seconds * (1 / done - 1)) if done else None
