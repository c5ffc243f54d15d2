"""A text dungeon with action masks: fetch the key, then reach the door without stepping on a trap.

qcade train examples/dungeon.py:Dungeon --steps 50k
"""

import gymnasium
import numpy as np
from gymnasium import spaces

MAP = (
    "#########",
    "#...#..k#",
    "#.#.^.#.#",
    "#.#...#.#",
    "#D..#...#",
    "#########",
)
MOVES = {"north": (-1, 0), "south": (1, 0), "west": (0, -1), "east": (0, 1)}
FLOOR = [(y, x) for y, line in enumerate(MAP) for x, cell in enumerate(line) if cell == "."]


class Dungeon(gymnasium.Env):
    metadata = {"render_modes": ["ansi"], "render_fps": 4}

    def __init__(self, torch_steps=60, render_mode=None):
        self.torch_steps, self.render_mode = torch_steps, render_mode
        self.action_space = spaces.Discrete(len(MOVES) + 1)
        self.observation_space = spaces.Dict(
            place=spaces.Discrete(len(MAP) * len(MAP[0])), has_key=spaces.Discrete(2)
        )

    def get_action_meanings(self):
        return [*MOVES, "take"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # all randomness comes from np_random, so resume is exact
        self.y, self.x = FLOOR[self.np_random.integers(len(FLOOR))]
        self.has_key, self.age = False, 0
        return self._observe(), self._info()

    def step(self, action):
        self.age += 1
        if action == len(MOVES):
            self.has_key = True
        else:
            down, right = list(MOVES.values())[action]
            self.y, self.x = self.y + down, self.x + right
        cell = MAP[self.y][self.x]
        reward = {"D": 1.0, "^": -1.0}.get(cell, 0.5 if action == len(MOVES) else -0.01)
        return self._observe(), reward, cell in "D^", self.age >= self.torch_steps, self._info()

    def _observe(self):
        return {"place": self.y * len(MAP[0]) + self.x, "has_key": int(self.has_key)}

    def _info(self):
        blocked = "#" if self.has_key else "#D"
        moves = [
            MAP[self.y + down][self.x + right] not in blocked for down, right in MOVES.values()
        ]
        can_take = MAP[self.y][self.x] == "k" and not self.has_key
        return {"action_mask": np.array([*moves, can_take], np.int8), "has_key": self.has_key}

    def render(self):
        lines = [list(line.replace("k", ".") if self.has_key else line) for line in MAP]
        lines[self.y][self.x] = "@"
        return "\n".join(map("".join, lines))
