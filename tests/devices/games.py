"""A game with each kind of observation."""

import gymnasium
import numpy as np
from gymnasium import spaces

SPACES = {
    "vector": spaces.Box(-np.inf, np.inf, (3,), np.float64),
    "table": spaces.Box(0, 9, (3, 2), np.float32),
    "pixels": spaces.Box(0, 255, (14, 10), np.uint8),
    "planes": spaces.Box(0, 9, (6, 6, 2), np.float32),
    "ids": spaces.Box(0, 5, (5, 5, 3), np.uint8),
    "mixed": spaces.Dict(
        place=spaces.MultiDiscrete([3, 4]), screen=spaces.Box(0, 1, (6, 6, 2), np.bool_)
    ),
}


class Growing(gymnasium.Env):
    """With `kind="late"`, episodes are long, and scales must move after the warm-up: an entry
    starts to change, another drifts far, and rewards grow. A mask forbids one action each step."""

    action_space = spaces.Discrete(3)

    def __init__(self, kind="vector"):
        self.observation_space, self.kind = SPACES.get(kind, SPACES["vector"]), kind

    def _show(self):
        draw, space = self.np_random, self.observation_space
        if self.kind == "mixed":
            shown = {"place": draw.integers(3, size=2), "screen": draw.random((6, 6, 2)) < 0.5}
        elif self.kind in ("vector", "late"):
            shown = draw.random(3) * [1, self.steps > 15, 1] + [0, 0, 1e4 * (self.steps > 12)]
        else:
            shown = (draw.random(space.shape) * space.high).astype(space.dtype)
        return shown, {"action_mask": (np.arange(3) != draw.integers(3)).astype(np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._show()

    def step(self, action):
        self.steps += 1
        shown, info = self._show()
        reward = self.np_random.normal() * (100 if self.steps > 18 else 1)
        ended = self.steps == 26 if self.kind == "late" else self.np_random.random() < 0.2
        return shown, reward, ended, False, info
