"""The work that qcade and its peers both do. Recipes are tuned on seeds below 100."""

from typing import NamedTuple

import gymnasium
import numpy as np

FIRST_SEED = 100
EVAL_EPISODES = 20
PEER_SEEDS = 3


class Race(NamedTuple):
    env: str
    goal: float
    eval_every: int
    most_steps: int
    seeds: int


CARTPOLE = Race("CartPole-v1", 475, 2_500, 150_000, 10)
LANDER = Race("LunarLander-v3", 200, 5_000, 300_000, 5)


def seeds(count):
    return range(FIRST_SEED, FIRST_SEED + count)


class Cue(gymnasium.Env):
    """Shows one of two cues, then nothing, and pays 1 for naming the cue 20 steps later."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, delay=20):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = int(self.np_random.integers(2)), 0
        return np.array([2 * self.cue - 1, 0], np.float32), {}

    def step(self, action):
        self.age += 1
        over = self.age > self.delay
        asked = np.array([0, self.age == self.delay], np.float32)
        return asked, float(over and action == self.cue), over, False, {}
