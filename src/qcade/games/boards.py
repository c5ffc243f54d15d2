"""Tic-tac-toe and Connect Four: two games of making a line, one at a time or many at once.

A set of cells is a bitboard, in which bit `8 * row + column` stands for a cell and row 0 is at
the top. The same expressions then serve one game as Python integers, and many as an int64 array.
"""

import itertools
from functools import cache
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from qcade.config.values import choice, number
from qcade.errors import UsageError
from qcade.state import Array, State

ROW_BITS = 8
CELL_PIXELS = 64
BACKGROUND, EMPTY, WINNING = (36, 64, 140), (18, 20, 26), (255, 255, 255)
PIECES = ((232, 72, 64), (245, 200, 66))

Observation = dict[str, Array]


def _bit(row: int, column: int) -> int:
    return 1 << (ROW_BITS * row + column)


class Rules:
    """With `gravity` an action is a column, and the piece falls. Without, it is a cell."""

    def __init__(self, rows: int, columns: int, line_length: int, gravity: bool) -> None:
        self.rows, self.columns, self.gravity = rows, columns, gravity
        places = list(itertools.product(range(rows), range(columns)))
        cells = [_bit(*place) for place in places]
        self.full, self.floor = sum(cells), sum(_bit(rows, column) for column in range(columns))
        # The cells that each action can fill.
        self.targets = [sum(cells[c::columns]) for c in range(columns)] if gravity else cells
        self.lines = []
        for (row, column), (down, right) in itertools.product(
            places, ((0, 1), (1, 0), (1, 1), (1, -1))
        ):
            line = [(row + down * step, column + right * step) for step in range(line_length)]
            if line[-1] in places:
                self.lines.append(sum(_bit(*place) for place in line))
        self.lines_through = {cell: [line for line in self.lines if line & cell] for cell in cells}

    def playable(self, occupied: Any) -> Any:
        """The cells that a move can fill now."""
        empty = self.full & ~occupied
        return empty & ((occupied | self.floor) >> ROW_BITS) if self.gravity else empty

    def planes(self, bitboards: Array) -> Array:
        """From [..., N] bitboards to [..., rows, columns, N] zeros and ones."""
        bytes_ = bitboards.astype("<i8")[..., None].view(np.uint8)[..., : self.rows, None]
        bits = np.unpackbits(bytes_, -1, self.columns, "little").view(np.int8)
        return np.ascontiguousarray(np.moveaxis(bits, -3, -1))

    def observe(self, bitboards: Array) -> Observation:
        """As PettingZoo lays it out, from [..., 2]: the pieces of the player to move come first."""
        planes = self.planes(bitboards)
        free = 1 - planes[..., 0] - planes[..., 1]
        mask = free[..., 0, :] if self.gravity else free.reshape(*free.shape[:-2], -1)
        return {"observation": planes, "action_mask": mask}

    def observation_space(self) -> spaces.Space[Any]:
        return spaces.Dict(
            observation=spaces.Box(0, 1, (self.rows, self.columns, 2), np.int8),
            action_mask=spaces.Box(0, 1, (len(self.targets),), np.int8),
        )


@cache
def _tile(owner: int, winning: bool, gravity: bool) -> Array:
    """The picture of one cell: discs where pieces fall, and otherwise crosses and rings."""
    y, x = np.abs(np.mgrid[-1 : 1 : CELL_PIXELS * 1j, -1 : 1 : CELL_PIXELS * 1j])
    radius = np.hypot(x, y)
    tile = np.full((CELL_PIXELS, CELL_PIXELS, 3), BACKGROUND, np.uint8)
    hole = radius < 0.85 if gravity else np.maximum(x, y) < 0.94
    tile[hole] = WINNING if winning else EMPTY
    if owner >= 0:
        cross, ring = (abs(x - y) < 0.18) & (radius < 0.85), abs(radius - 0.58) < 0.12
        tile[radius < 0.74 if gravity else (cross, ring)[owner]] = PIECES[owner]
    return tile


class BoardGame(gymnasium.Env[Observation, int]):
    """Completing a line pays the mover 1. Observations are those of the player about to move."""

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 2}
    qcade_players = 2
    qcade_unobserved = ("action_mask",)
    rules: Rules

    def __init__(self, render_mode: str | None = None) -> None:
        modes = tuple(self.metadata["render_modes"])
        self.render_mode = render_mode and choice("render_mode", render_mode, modes)
        self.action_space = spaces.Discrete(len(self.rules.targets))  # type: ignore[assignment]
        self.observation_space = self.rules.observation_space()
        self.mine = self.theirs = 0  # the pieces of the player to move, and of the other
        self.over = False

    @property
    def player(self) -> int:
        return (self.mine | self.theirs).bit_count() % 2

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.mine, self.theirs, self.over = 0, 0, False
        return self._observe()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        rules = self.rules
        if self.over:
            raise UsageError("The game is over. Call reset to start another.")
        playable = rules.playable(self.mine | self.theirs)
        legal = [index for index, cells in enumerate(rules.targets) if cells & playable]
        if action not in legal:
            raise UsageError(f"{action!r} is not a legal move here. Use one of {legal}.")
        cell = playable & rules.targets[int(action)]
        self.mine, self.theirs = self.theirs, self.mine | cell
        won = any(self.theirs & line == line for line in rules.lines_through[cell])
        self.over = won or self.mine | self.theirs == rules.full
        observation, info = self._observe()
        return observation, float(won), self.over, False, info

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        observation = self.rules.observe(np.array([self.mine, self.theirs]))
        return observation, {"action_mask": observation["action_mask"], "player": self.player}

    def grid(self) -> Array:
        """[rows, columns]: the player who holds each cell, or -1."""
        planes = self.rules.planes(np.array([self.mine, self.theirs]))
        return np.select(
            [planes[..., 0] > 0, planes[..., 1] > 0], [self.player, 1 - self.player], -1
        )

    def winning_cells(self) -> list[tuple[int, int]]:
        """The row and column of each cell in a completed line."""
        lines = np.array([line for line in self.rules.lines if self.theirs & line == line])
        return [
            (row, column) for row, column in np.argwhere(self.rules.planes(lines).any(-1)).tolist()
        ]

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        grid = self.grid().tolist()
        if self.render_mode == "ansi":
            return "".join(" ".join("XO."[owner] for owner in row) + "\n" for row in grid)
        winning, gravity = self.winning_cells(), self.rules.gravity
        return np.vstack(
            [
                np.hstack([_tile(owner, (y, x) in winning, gravity) for x, owner in enumerate(row)])
                for y, row in enumerate(grid)
            ]
        )

    def state_dict(self) -> State:
        return {"mine": self.mine, "theirs": self.theirs, "over": self.over}

    def load_state_dict(self, state: State) -> None:
        self.mine, self.theirs, self.over = state["mine"], state["theirs"], state["over"]


class BoardVector(VectorEnv[Observation, Array, Array]):
    """A game that has ended starts again on its next step, which ignores its action."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    # The attributes that are its whole state.
    STATE = ("pieces", "moves", "ended")
    rules: Rules

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None) -> None:
        self.num_envs = count = number("num_envs", num_envs, int, 1)
        self.max_episode_steps = max_episode_steps
        self.single_action_space = spaces.Discrete(len(self.rules.targets))
        self.single_observation_space = self.rules.observation_space()
        self.action_space = batch_space(self.single_action_space, count)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.targets, self.lines = np.array(self.rules.targets), np.array(self.rules.lines)
        self.pieces = np.zeros((count, 2), np.int64)  # of the player to move, and of the other
        self.moves, self.ended = np.zeros(count, np.int64), np.zeros(count, bool)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.pieces[:], self.moves[:], self.ended[:] = 0, 0, False
        return self._observe()

    def step(self, actions: Array) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        actions, (mine, theirs) = np.asarray(actions), self.pieces.T
        count = len(self.targets)
        if actions.shape != (self.num_envs,) or actions.min() < 0 or actions.max() >= count:
            raise UsageError(f"Give {self.num_envs} actions, each 0 to {count - 1}, not {actions}.")
        cells = self.rules.playable(mine | theirs) & self.targets[actions]
        if (illegal := (cells == 0) & ~self.ended).any():
            game = illegal.argmax()
            raise UsageError(f"{actions[game]} is not a legal move in game {game}. Obey the mask.")
        self.pieces = np.stack([theirs, mine | cells], 1)
        self.moves += 1
        self.pieces[self.ended] = self.moves[self.ended] = 0
        won = (self.pieces[:, 1:] & self.lines == self.lines).any(1)
        terminated = won | (self.moves == self.rules.rows * self.rules.columns)
        truncated = self.moves >= (self.max_episode_steps or np.inf)
        self.ended = terminated | truncated
        observations, info = self._observe()
        return observations, won.astype(float), terminated, truncated, info

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        observations, everyone = self.rules.observe(self.pieces), np.ones(self.num_envs, bool)
        info = {"action_mask": observations["action_mask"], "player": self.moves % 2}
        return observations, info | {f"_{key}": everyone for key in info}


class TicTacToe(BoardGame):
    rules = Rules(3, 3, line_length=3, gravity=False)


class ConnectFour(BoardGame):
    rules = Rules(6, 7, line_length=4, gravity=True)


class TicTacToeVector(BoardVector):
    rules = TicTacToe.rules


class ConnectFourVector(BoardVector):
    rules = ConnectFour.rules
