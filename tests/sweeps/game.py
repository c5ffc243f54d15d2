"""A user's game that can fail, die or wait, at the tests' bidding."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

WAITS_AT = 250


class Game(gymnasium.Env):
    """Five steps, each paying `pay` for naming the sign that it shows."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, fault="", gate=""):
        self.pay, self.fault, self.gate, self.steps = pay, fault, gate, 0
        if fault == "building":
            raise OSError("no licence")

    def _show(self):
        self.sign = int(self.np_random.integers(2))
        return np.array([2 * self.sign - 1], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._show(), {}

    def _pass_gate(self):
        """Counts this process's steps in a file, and at one waits while the gate is shut."""
        with Path(self.gate, f"steps-{os.getpid()}").open("a") as file:
            file.write(".")
        if self.steps == WAITS_AT:
            Path(self.gate, f"waiting-{os.getpid()}").touch()
            while Path(self.gate, "shut").exists():
                time.sleep(0.02)

    def step(self, action):
        self.age, self.steps = self.age + 1, self.steps + 1
        if self.gate:
            self._pass_gate()
        if self.fault == "stepping" and not Path("mended").exists():
            raise OSError("the cartridge fell out")
        if self.fault == "dying":
            os._exit(7)
        if self.fault == "editing" and self.steps == 1:
            Path(__file__).write_text(Path(__file__).read_text() + "\n")
        reward = self.pay * (action == self.sign)
        return self._show(), reward, self.age == 5, False, {}
