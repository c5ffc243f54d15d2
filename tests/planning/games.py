"""Tiny games whose best play is known."""

import copy
import os
import random
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Game(gymnasium.Env):
    """Observes the step's number. Subclasses say what each action pays."""

    steps = 20

    def __init__(self):
        self.action_space = spaces.Discrete(2)
        self.observation_space = spaces.Discrete(self.steps + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.taken = []
        return 0, {}

    def step(self, action):
        self.taken.append(action)
        return len(self.taken), self.pay(action), len(self.taken) == self.steps, False, {}

    def pay(self, action):
        return float(action)


class Lure(Game):
    """After a 0, every move pays 0.1. After a 1, only 0, 1 pays, and the rest cost."""

    steps = 3

    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def pay(self, action):
        if self.taken[0] == 0:
            return 0.1 * self.scale
        return self.scale * (len(self.taken) == 3) * (1.0 if self.taken == [1, 0, 1] else -0.2)


class Gamble(Game):
    """A 0 pays 0.7. A 1 shows a coin, and repeating the coin then pays 1."""

    steps = 2

    def step(self, action):
        _, reward, *rest = super().step(action)
        self.coin = int(self.np_random.integers(2))
        return self.coin, reward, *rest

    def pay(self, action):
        return 0.35 if self.taken[0] == 0 else float(len(self.taken) == 2 and action == self.coin)


class Slotted:
    __slots__ = ("generator",)


class Coins(Game):
    """Pays for calling the next toss, which only a planner that sees the future can do."""

    steps = 60

    def __init__(self, generator="np_random"):
        super().__init__()
        self.drawn_from = generator

    def reset(self, *, seed=None, options=None):
        self.slotted = Slotted()
        self.slotted.generator = np.random.default_rng(seed)
        self.own = {"legacy": [np.random.RandomState(seed)], "python": [random.Random(seed)]}
        return super().reset(seed=seed)

    def pay(self, action):
        if self.drawn_from == "space":
            return float(action == self.action_space.sample())
        generators = {
            "np_random": self.np_random,
            "slotted": self.slotted.generator,
            "global_numpy": np.random,
            "global_python": random,
            **{name: held[0] for name, held in self.own.items()},
        }
        return float(action == (generators[self.drawn_from].random() < 0.5))


class SelfCopyingCoins(Coins):
    def __deepcopy__(self, memo):
        twin = copy.copy(self)
        twin.taken, twin.np_random = list(self.taken), copy.deepcopy(self.np_random)
        twin.own, twin.slotted, twin.action_space = {}, Slotted(), spaces.Discrete(2)
        twin.slotted.generator = None
        return twin


class LockedCoins(Coins):
    """Cannot be deep-copied, but offers its state, live list and all."""

    def __init__(self, generator="legacy"):
        super().__init__(generator)
        self.lock = threading.Lock()

    def state_dict(self):
        return {"taken": self.taken, "legacy": self.own["legacy"][0].get_state()}

    def load_state_dict(self, state):
        self.taken = state["taken"]
        self.own["legacy"][0].set_state(state["legacy"])


class Locked(Game):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class SharedWorld(Game):
    world = {"clock": 0}

    def pay(self, action):
        self.world["clock"] += 1
        return self.world["clock"]


class SharedGenerator(Game):
    def __deepcopy__(self, memo):
        twin = copy.copy(self)
        twin.taken = list(self.taken)
        return twin


class Masked(Game):
    """Actions are 5, 6 and 7. Each pays its number, and 7 is never allowed."""

    steps = 3

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": [1, 1, 0]}

    def step(self, action):
        assert action != 7
        return *super().step(action)[:4], {"action_mask": [1, 1, 0]}


class Switches(Game):
    steps = 2

    def __init__(self):
        super().__init__()
        self.action_space = spaces.MultiDiscrete([2, 3])

    def pay(self, action):
        return float(action[1] - action[0])


class Endless(Game):
    """One action goes on for ever, so nearly the whole tree stays in use."""

    def step(self, action):
        return 0, float(action), action == 0, False, {}


class Breaks(Game):
    """Only beyond the steps of the copying trial."""

    steps = 100

    def pay(self, action):
        if len(self.taken) == 60:
            raise OSError("the cable came out")
        return 0.0


class Vanishes(Breaks):
    def pay(self, action):
        return os._exit(7) if len(self.taken) == 60 else 0.0


class Stalls(Game):
    """With one playout of no depth, ends one episode in each process, then waits."""

    steps, played = 60, 0

    def pay(self, action):
        if len(self.taken) == self.steps:
            Stalls.played += 1
            if Stalls.played > 2:  # a playout and the real step make one episode
                Path(f"{os.getpid()}.pid").touch()
                time.sleep(60)
        return 1.0
