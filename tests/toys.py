"""Tiny environments whose right answers are known."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

FILE = Path(__file__).resolve()


class Fork(gymnasium.Env):
    """From state 0, action 0 ends with 0.2, and action 1 leads to state 1.

    There action 0 ends with 2 a quarter of the time (else 0), and action 1 pays 0.5 and stays,
    until the episode is truncated. With gamma 0.5, staying is worth 1.
    """

    Q = np.array([[0.2, 0.5], [0.5, 1.0]])
    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        if action == 0:
            lucky = 2.0 * (self.np_random.random() < 0.25)
            return self.state, lucky if self.state else 0.2, True, False, {}
        reward, self.state = 0.5 * self.state, 1
        return 1, reward, False, self.age >= 4, {}


class Ledge(gymnasium.Env):
    """Action 1 ends with 1.4. Action 0 leads to a ledge, where action 0 pays 2 and 1 costs 4."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        reward, ended = [[0, 1.4], [2, -4]][self.state][action], bool(self.state or action)
        self.state = 1
        return 1, reward, ended, False, {}


class Match(gymnasium.Env):
    """Pays 1 for repeating each of three cues."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(2)

    def _show(self):
        self.cue = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.cue]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._show(), {}

    def step(self, action):
        reward, self.age = float(action == self.cue), self.age + 1
        return self._show(), reward, self.age == 3, False, {}


class Counter(gymnasium.Env):
    """Shows its slot, its age and a number drawn at reset, in one reused array."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Discrete(3, start=5)

    def __init__(self, length=5, slot=0, pause=0.0):
        self.length, self.pause = length, pause
        self.shown = np.array([slot, 0, 0], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[1:] = 0, self.np_random.random()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        time.sleep(self.pause) if self.pause else None
        self.shown[1] += 1
        done = np.bool_(self.shown[1] == self.length)
        return self.shown, np.float32(action - 5), done, False, {"pid": os.getpid()}


class Walk(gymnasium.Env):
    """A seeded random walk, as a user would write one."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0.0
        return np.array([self.place], np.float32), {}

    def step(self, action):
        self.place += action - 0.5 + self.np_random.normal()
        return np.array([self.place], np.float32), self.place / 6, abs(self.place) > 6, False, {}


class SavedWalk(Walk):
    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class UnseededWalk(Walk):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int.from_bytes(os.urandom(4)))


class Faulty(Walk):
    """Slot 0 goes wrong at its `at`-th step, each time it is built."""

    def __init__(self, fault, at=30, slot=0):
        self.fault, self.left = fault, at if slot == 0 else -1

    def step(self, action):
        result = list(super().step(action))
        self.left -= 1
        if self.left:
            return tuple(result)
        match self.fault:
            case "raise":
                raise ZeroDivisionError("the dice fell off the table")
            case "die":
                os._exit(3)
            case "hang":
                time.sleep(600)
            case "freeze":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
                time.sleep(600)
            case "nan":
                result[0] = np.array([np.nan], np.float32)
            case "nan_reward":
                result[1] = float("nan")
            case "shape":
                result[0] = np.array([7.0, 8.0])
            case "old":
                del result[3]
            case "mask":
                result[4] = {"action_mask": [1, 1]}
        return tuple(result)


class Masked(gymnasium.Env):
    """Action 2 pays 5 at the first step and is forbidden at the second, where 0 or 1 pay 1."""

    observation_space = spaces.Box(0, 2, (1,))
    action_space = spaces.Discrete(3)

    def _show(self):
        self.mask = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 0]][self.age], np.int8)
        return np.array([self.age], np.float32), {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self._show()

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.age += 1
        observation, info = self._show()
        return observation, 5.0 if action == 2 else 1.0, self.age == 2, False, info


class Sampled(gymnasium.Env):
    """Draws from whatever spaces it is given, and never ends."""

    def __init__(self, observations=None, actions=None):
        self.observation_space = observations or spaces.Box(0, 1, (2,))
        self.action_space = actions or spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1.0, False, False, {}
