"""The work that qcade and its peers both do. Recipes are tuned on seeds below 100."""

import json
import time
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
    episodes: int = EVAL_EPISODES
    probe: int = 3

    def score(self, play):
        """As qcade evaluates. `play(count)` gives the returns of that many greedy episodes."""
        returns = play(self.probe)
        return float(np.mean(play(self.episodes) if max(returns) >= self.goal else returns))


CARTPOLE = Race("CartPole-v1", 475, 2_500, 150_000, 5)
LANDER = Race("LunarLander-v3", 200, 5_000, 300_000, 5)
PONG = Race("Pong", 18, 50_000, 1_000_000, 3, episodes=10, probe=2)
RACES = {race.env: race for race in (CARTPOLE, LANDER, PONG)}


class Stopwatch:
    """Times a peer, and prints its figures after each evaluation, in case it is then stopped."""

    def __init__(self, race):
        self.race, self.started, self.eval_seconds = race, time.perf_counter(), 0.0

    def solved(self, steps, play):
        before = time.perf_counter()
        score, train_seconds = self.race.score(play), before - self.started - self.eval_seconds
        self.eval_seconds += time.perf_counter() - before
        self.figure = dict(
            steps=steps, score=score, solved=score >= self.race.goal, train_seconds=train_seconds,
            eval_seconds=self.eval_seconds,
        )  # fmt: skip
        print(json.dumps(self.figure), flush=True)
        return self.figure["solved"]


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


class DeepSea(gymnasium.Env):
    """Osband et al. 2020: only a move right in every row reaches the treasure, and each costs.

    Which action moves right is drawn once for each cell.
    """

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, size=20):
        self.size = size
        self.rightward = np.random.default_rng(42).integers(2, size=(size, size))
        self.observation_space = gymnasium.spaces.Box(0, 1, (size, size))

    def _show(self):
        grid = np.zeros((self.size, self.size), np.float32)
        if self.row < self.size:
            grid[self.row, self.column] = 1
        return grid

    def reset(self, *, seed=None, options=None):
        self.row = self.column = 0
        return self._show(), {}

    def step(self, action):
        right = action == self.rightward[self.row, self.column]
        treasure = right and self.column == self.size - 1
        reward = float(treasure) - (0.01 / self.size if right else 0)
        self.column = min(max(self.column + (1 if right else -1), 0), self.size - 1)
        self.row += 1
        return self._show(), reward, self.row == self.size, False, {}
