"""Snake as a Gymnasium environment, and as a vector of many boards in NumPy."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from qcade.config.values import choice, number
from qcade.errors import UsageError
from qcade.games.snake.board import ACTIONS, START_HEADING, START_LENGTH, Board, as_pixels, as_text
from qcade.games.snake.views import Boards, View
from qcade.state import Array, State

_SAVED = tuple(name for name in Board.__slots__ if name != "layout")


class Snake(gymnasium.Env[Array, int]):
    """An apple pays 1 and a crash -1. A full board wins, and too long without food truncates."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 15}
    board: Board

    def __init__(
        self, size: int = 10, observation: str = "features", render_mode: str | None = None
    ) -> None:
        self.view = View(size, observation)
        modes = tuple(self.metadata["render_modes"])
        self.render_mode = render_mode and choice("render_mode", render_mode, modes)
        self.action_space = gymnasium.spaces.Discrete(len(ACTIONS))  # type: ignore[assignment]
        self.observation_space = self.view.space()

    def get_action_meanings(self) -> list[str]:
        return list(ACTIONS)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.board = Board(self.view.layout, self.np_random.random)
        return self.view.one(self.board), {"length": self.board.length}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        board = self.board
        if action not in (0, 1, 2):
            raise UsageError(f"{action!r} is no action. Use 0 (left), 1 (straight) or 2 (right).")
        reward = 0.0 if board.over else board.move(int(action), self.np_random.random)
        starved = board.hunger >= board.layout.patience
        return self.view.one(board), reward, board.over, starved, {"length": board.length}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return as_text(self.board) if self.render_mode == "ansi" else as_pixels(self.board)

    def state_dict(self) -> State:
        return {name: copy.copy(getattr(self.board, name)) for name in _SAVED}

    def load_state_dict(self, state: State) -> None:
        for name in _SAVED:
            setattr(self.board, name, copy.copy(state[name]))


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
        self.hunger = np.where(ate, 0, self.hunger + moved)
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
