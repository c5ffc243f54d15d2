"""Makes any environment partly observable."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from qcade.errors import UsageError


def _with_blank(space: spaces.Space[Any]) -> tuple[spaces.Space[Any], Any]:
    """The space widened to hold a blank observation, and that observation."""
    if isinstance(space, spaces.Dict):
        parts = {key: _with_blank(part) for key, part in space.items()}
        widened = spaces.Dict([(key, part) for key, (part, _) in parts.items()])
        return widened, {key: blank for key, (_, blank) in parts.items()}
    if isinstance(space, spaces.Tuple):
        inner, blanks = zip(*map(_with_blank, space), strict=True)
        return spaces.Tuple(inner), blanks
    # A blank category is a new one, so that it cannot be taken for a real observation.
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n + 1, start=space.start), space.start + space.n
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec + 1, start=space.start), space.start + space.nvec
    zeros = np.zeros(space.shape or (), space.dtype)
    if isinstance(space, spaces.Box):
        low, high = np.minimum(space.low, zeros), np.maximum(space.high, zeros)
        space = spaces.Box(low, high, space.shape, space.dtype.type)
    return space, zeros


class Obscured(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any], flicker: float, hide: tuple[int, ...]) -> None:
        super().__init__(env)
        self.flicker, self.hide = flicker, list(hide)
        self.observation_space, self.blank = _with_blank(env.observation_space)
        self.generator = np.random.default_rng()
        if hide and (not isinstance(self.blank, np.ndarray) or self.blank.ndim != 1):
            raise UsageError("hide needs an observation that is one vector. Use flicker instead.")
        if hide and max(hide) >= len(self.blank):
            raise UsageError(f"hide names entry {max(hide)}. Use 0 to {len(self.blank) - 1}.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.generator = np.random.default_rng([seed, 1])  # not the environment's own stream
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        if self.flicker and self.generator.random() < self.flicker:
            return self.blank
        if self.hide:
            observation = np.array(observation)
            observation[self.hide] = self.blank[self.hide]
        return observation
