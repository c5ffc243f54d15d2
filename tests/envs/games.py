"""Environments as people really write them."""

import random

import gymnasium
import numpy as np
from gymnasium import spaces

# The least that reaches an update and an evaluation.
TINY = dict(
    algo="dqn", steps=60, learning_starts=40, hidden=[8], batch_size=8, replay_size=400,
    num_envs=2, eval_episodes=2, device="cpu", threads=1,
)  # fmt: skip


class Five(gymnasium.Env):
    """Every episode has five steps, each of which pays 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def show(self):
        return np.array([self.age], np.float32)

    def pay(self, action):
        return 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.show(), {}

    def step(self, action):
        self.age += 1
        return self.show(), self.pay(action), self.age >= 5, False, {"age": self.age}


class Keywords(Five):
    """Pays 1 a step if it was given `goal=(2, 2)`."""

    def __init__(self, **given):
        self.given = given

    def pay(self, action):
        return float(self.given.get("goal") == (2, 2))


class OnePerProcess(Five):
    is_running = False

    def __init__(self):
        if OnePerProcess.is_running:
            raise RuntimeError("the simulator is already running")
        OnePerProcess.is_running = True

    def close(self):
        OnePerProcess.is_running = False


class SharedAge(Five):
    """Its age lives in the class, as a global simulator's would."""

    shared = [0]
    age = property(lambda self: self.shared[0], lambda self, age: self.shared.__setitem__(0, age))


class Levels(Five):
    """Each reset moves on to the next of four levels, whose number is the reward."""

    def __init__(self):
        self.level = 0

    def reset(self, *, seed=None, options=None):
        self.level = (self.level + 1) % 4
        return super().reset(seed=seed)

    def pay(self, action):
        return float(self.level)


class Careless(Five):
    """Draws its observations from something that `reset(seed=...)` does not reach."""

    def __init__(self, source):
        self.source, self.generator = source, np.random.default_rng()
        self.action_space = spaces.Discrete(1000)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def show(self):
        draw = {
            "numpy": np.random.rand,
            "python": random.random,
            "private": self.generator.random,
            "space": self.action_space.sample,
            "np_random": self.np_random.random,
        }
        return np.array([draw[self.source]()], np.float32)


class Parity(Five):
    """Only the action that equals its age's parity is legal."""

    def __init__(self, convention):
        self.convention = convention
        if convention == "observation":
            parts = {"age": self.observation_space, "action_mask": spaces.MultiBinary(2)}
            self.observation_space = spaces.Dict(parts)
        else:
            self.action_masks = lambda: [self.age % 2 == 0, self.age % 2 == 1]

    def show(self):
        if self.convention != "observation":
            return super().show()
        return {"age": super().show(), "action_mask": np.eye(2, dtype=np.int8)[self.age % 2]}

    def pay(self, action):
        assert action == (self.age - 1) % 2, "an illegal action was taken"
        return 1.0


class Reconfigured(Five):
    """Like highway-env after `configure`, it defines its real spaces at each reset."""

    def reset(self, *, seed=None, options=None):
        self.observation_space, self.action_space = spaces.Box(0, 5, (3,)), spaces.Discrete(9)
        return super().reset(seed=seed)

    def show(self):
        return np.full(3, self.age, np.float32)


class Room(gymnasium.Env):
    """Two cells, which cost 1 and 2, and an optional timer that the observation hides."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self, timer=None):
        self.timer = timer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.left = 0, self.timer
        return 0, {}

    def step(self, action):
        self.cell, self.left = 1 - self.cell, self.left and self.left - 1
        return self.cell, -1.0 - self.cell, self.left == 0, False, {}

    def state_dict(self):
        return {"cell": self.cell, "left": self.left}

    def load_state_dict(self, state):
        self.cell, self.left = state["cell"], state["left"]
