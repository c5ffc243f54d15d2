"""The terms on which episodes are scored: how many, their seed, and where they are cut."""

from dataclasses import dataclass, field
from typing import Any

from qcade.config.settings import MOST_STEPS, Settings
from qcade.config.values import number, read_settings
from qcade.envs.source import default_step_cap
from qcade.errors import UsageError
from qcade.spec import Spec

DEFAULT_EPISODES = 20


@dataclass(frozen=True)
class Terms:
    """How episodes are played. None leaves it as the run has it."""

    seed: int = 0
    epsilon: float | None = None
    max_steps: int | None = None
    env_args: dict[str, Any] = field(default_factory=dict)
    opponent: Any = None  # in a game for two: random, plan:N, a run or an agent
    opening_moves: int | None = None  # random ones, at the start of each such game
    playouts: int = 0  # of a search that the agent guides

    @classmethod
    def read(cls, seed: Any, epsilon: Any, max_steps: Any, env_args: Any) -> "Terms":
        given = read_settings({"seed": seed, "env_args": env_args})
        return cls(
            given.get("seed", 0),
            None if epsilon is None else number("epsilon", epsilon, float, 0, 1),
            None if max_steps is None else number("max_steps", max_steps, int, 1, MOST_STEPS),
            given.get("env_args", {}),
        )


def episode_count(episodes: Any) -> int:
    return DEFAULT_EPISODES if episodes is None else number("episodes", episodes, int, 1, 10**6)


def step_cap(spec: Spec, settings: Settings) -> int | None:
    if settings.eval_max_steps or settings.max_episode_steps:
        return settings.eval_max_steps
    return default_step_cap(spec)


def check_fits(trained: Spec, spec: Spec, name: str) -> None:
    if difference := trained.difference(spec):
        raise UsageError(f"The agent cannot play {name}: {difference}. Use a matching environment.")
