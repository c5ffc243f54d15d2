"""Snake as a Gymnasium environment."""

import copy
from typing import Any

import gymnasium

from qcade.config.values import choice
from qcade.errors import UsageError
from qcade.games.snake.board import ACTIONS, Board
from qcade.games.snake.drawing import as_pixels, as_text
from qcade.games.snake.views import View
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
