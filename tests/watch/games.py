"""Small games for the viewing tests."""

import gymnasium
import numpy as np
from gymnasium import spaces

MARKUP = "<img src=x onerror=document.title='ran'>"


class Corridor(gymnasium.Env):
    """A text game with a mask. It draws from NumPy's shared generator if `unruly`."""

    metadata = {"render_modes": ["ansi"], "render_fps": 20}
    observation_space = spaces.Box(-1000, 1000, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, render_mode=None, length=12, fault="", unruly=False):
        self.render_mode, self.length, self.fault, self.unruly = render_mode, length, fault, unruly

    def get_action_meanings(self):
        return ["left", "right", MARKUP]

    def observe(self):
        noise = (np.random if self.unruly else self.np_random).random()
        return np.array([self.place, noise], np.float32), {"action_mask": [True, True, False]}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.age = 0
        return self.observe()

    def step(self, action):
        if self.fault == "step":
            raise OSError("the cable fell out")
        self.place, self.age = self.place + (-1, 1)[action], self.age + 1
        observation, info = self.observe()
        return observation, float(action), self.age == self.length, False, info

    def render(self):
        if self.fault == "render":
            raise NotImplementedError("no screen here")
        return f"{MARKUP}\n\x1b[31mat {self.place}\x1b[0m"


class Noise(gymnasium.Env):
    """Random observations of any kind, and no way to render."""

    action_space = spaces.MultiDiscrete([2, 2])

    def __init__(self, kind):
        self.observation_space = {
            "pixels": spaces.Box(0, 255, (37, 41), np.uint8),
            "parts": spaces.Dict(
                board=spaces.Box(0, 1, (6, 6, 2), bool),
                turn=spaces.Discrete(3, start=1),
                place=spaces.Box(-1, 1, (2,), np.float64),
            ),
        }[kind]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        return self.observation_space.sample(), float(action[0]), self.age == 8, False, {}


class Paddle(Corridor):
    """It runs on without a key, and has Atari's 18 actions."""

    action_space = spaces.Discrete(18)

    def get_action_meanings(self):
        moves = ["", "UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT"]
        return [move + fire or "NOOP" for fire in ("", "FIRE") for move in moves]

    def step(self, action):
        self.place, self.age = self.place + (action > 0), self.age + 1
        return self.observe()[0], float(action), self.age == self.length, False, {}

    def observe(self):
        return super().observe()[0], {}


class Cue(gymnasium.Env):
    """Everything is noise but the cue, whose brightness is the action that pays."""

    action_space = spaces.Discrete(2)
    CUES = {"image": np.s_[1:3, 5:7], "vector": np.s_[2:3], "categories": np.s_[2:3]}

    def __init__(self, kind):
        self.cue = self.CUES[kind]
        self.observation_space = {
            "image": spaces.Box(0, 1, (6, 8, 1)),
            "vector": spaces.Box(0, 1, (6,)),
            "categories": spaces.MultiDiscrete([2] * 6),
        }[kind]

    def observe(self):
        space = self.observation_space
        self.paying = self.np_random.integers(2)
        noise = self.np_random.random(space.shape)
        observation = (noise.round() if space.dtype == int else noise).astype(space.dtype)
        observation[self.cue] = self.paying
        return observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        reward = float(action == self.paying)
        return self.observe(), reward, True, False, {}
