"""A user's game with every kind of space, and a plain loop that plays a stored episode again."""

import os
import signal

import gymnasium
import numpy as np
from gymnasium import spaces

from qcade.envs.writer import RowWriter


class Mixed(gymnasium.Env):
    """Three steps. Action (0, 5) is always masked."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 9, (2,), np.uint16)]),
    )
    action_space = spaces.MultiDiscrete([2, 2], start=[0, 5])

    def __init__(self, pay=100.0, stops=None):
        """In one episode of 30 it signals the process `stops`, or with 0 raises an error."""
        self.pay, self.stops = pay, stops

    def _show(self):
        draw = self.np_random.integers
        image, pair = draw(256, size=(32, 32, 3), dtype=np.uint8), draw(9, size=2, dtype=np.uint16)
        observation = {"image": image, "rest": (int(draw(-1, 2)), pair)}
        return observation, {"action_mask": np.array([0, 1, 1, draw(2)], np.int8)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.troubled = 0, self.np_random.random() < 1 / 30
        return self._show()

    def step(self, action):
        self.age += 1
        if self.troubled and self.stops:
            os.kill(self.stops, signal.SIGTERM)
        if self.troubled and self.stops == 0:
            raise OSError("the cartridge fell out")
        observation, info = self._show()
        return observation, self.pay * action[0] - 0.1, self.age == 3, False, info


class Twin(Mixed):
    """Another game with the same spaces."""


def played_again(env, spec, seed, actions):
    """The rows that training would make of these action numbers."""
    row = spec.blank_rows(1)
    writer = RowWriter(spec, row)
    writer.reset(0, env.reset(seed=seed))
    rows = [row.copy()]
    for action in actions:
        writer.step(0, action, env.step(spec.actions.value(action)))
        rows.append(row.copy())
    return np.concatenate(rows)
