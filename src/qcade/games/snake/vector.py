"""The rules of board.py for many boards at once, in NumPy."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from qcade.config.values import choice, number
from qcade.errors import UsageError
from qcade.games.snake.board import ACTIONS, START_HEADING, START_LENGTH, Board
from qcade.games.snake.drawing import as_pixels, as_text
from qcade.games.snake.game import Snake
from qcade.games.snake.views import Boards, View
from qcade.state import Array


class SnakeVector(VectorEnv[Array, Array, Array]):
    """A board that has ended starts again on its next step, which ignores its action."""

    metadata = {**Snake.metadata, "autoreset_mode": AutoresetMode.NEXT_STEP}
    # The attributes that are its whole state, besides the generator.
    STATE = (*Boards._fields, "hunger", "ended")

    def __init__(
        self,
        num_envs: int = 1,
        size: int = 10,
        observation: str = "features",
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.num_envs = count = number("num_envs", num_envs, int, 1)
        self.view = View(size, observation)
        self.max_episode_steps = max_episode_steps
        modes = tuple(self.metadata["render_modes"])
        self.render_mode = render_mode and choice("render_mode", render_mode, modes)
        self.single_action_space = spaces.Discrete(len(ACTIONS))
        self.single_observation_space = self.view.space()
        self.action_space = batch_space(self.single_action_space, count)
        self.observation_space = batch_space(self.single_observation_space, count)
        layout = self.view.layout
        self.strides, self.start = np.array(layout.strides), np.array(layout.start, np.int32)
        self.entered = np.tile(self.start, (count, 1))
        self.head, self.heading, self.apple = np.zeros((3, count), np.int64)
        self.tail, self.clock, self.hunger = np.zeros((3, count), np.int64)
        self.ended = np.ones(count, bool)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        everyone = np.arange(self.num_envs)
        self._restart(everyone)
        self._place_apples(everyone)
        self.ended = np.zeros(self.num_envs, bool)
        return self._observe()

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        actions, layout = np.asarray(actions), self.view.layout
        if actions.shape != (self.num_envs,) or actions.min() < 0 or actions.max() > 2:
            raise UsageError(f"Give {self.num_envs} actions, each 0, 1 or 2, not {actions}.")
        slots, playing = np.arange(self.num_envs), ~self.ended
        heading = (self.heading + actions - 1) % 4
        target = self.head + self.strides[heading]
        crashed = playing & (self.entered[slots, target] > self.tail)
        moved = playing & ~crashed
        ate = moved & (target == self.apple)
        self.head = np.where(moved, target, self.head)
        self.heading = np.where(moved, heading, self.heading)
        self.clock += moved
        self.tail += moved & ~ate
        self.hunger = (self.hunger + moved) * ~ate
        self.entered[slots, self.head] = self.clock
        won = ate & (self.clock - self.tail + 1 == len(layout.cells))
        terminated = crashed | won
        truncated = moved & (self.hunger >= layout.patience)
        if self.max_episode_steps:
            truncated |= playing & (self.clock - START_LENGTH + crashed >= self.max_episode_steps)
        if not playing.all():
            self._restart(self.ended.nonzero()[0])
        self._place_apples((self.ended | (ate & ~won)).nonzero()[0])
        self.ended = terminated | truncated
        observations, info = self._observe()
        return observations, ate.astype(float) - crashed, terminated, truncated, info

    def _restart(self, slots: Array) -> None:
        self.entered[slots] = self.start
        self.head[slots], self.heading[slots] = self.view.layout.start_head, START_HEADING
        self.tail[slots], self.clock[slots], self.hunger[slots] = 1, START_LENGTH, 0

    def _place_apples(self, slots: Array) -> None:
        if len(slots):
            free_so_far = (self.entered[slots] < self.tail[slots, None]).cumsum(1)
            picks = self.np_random.random(len(slots)) * free_so_far[:, -1]
            self.apple[slots] = (free_so_far > picks[:, None]).argmax(1)

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        boards = Boards(self.entered, self.head, self.heading, self.tail, self.clock, self.apple)
        info = {"length": self.clock - self.tail + 1, "_length": np.ones(self.num_envs, bool)}
        return self.view.many(boards), info

    def board(self, slot: int) -> Board:
        """A copy of one board."""
        board = Board(self.view.layout, lambda: 0.0)
        for name in (*Boards._fields, "hunger"):
            setattr(board, name, getattr(self, name)[slot].tolist())
        return board

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        draw = as_text if self.render_mode == "ansi" else as_pixels
        return tuple(draw(self.board(slot)) for slot in range(self.num_envs))
