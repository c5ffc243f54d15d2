"""What a search needs of an environment: for any game by copying it, and for the built-in ones
from their bare rules, with no observations, wrappers or copies."""

import itertools
import random
from typing import Any, cast

import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from qcade.config.settings import Settings
from qcade.envs.source import Env, layers
from qcade.envs.writer import RowWriter
from qcade.games.boards import ROW_BITS, BoardGame, ConnectFour, TicTacToe
from qcade.games.snake.board import START_LENGTH, Board
from qcade.games.snake.game import Snake
from qcade.planning.copies import Copier, legal_actions
from qcade.planning.search import Simulator
from qcade.rewards import shaped_rewards
from qcade.spec import Spec
from qcade.state import Array


def reshapes_rewards(settings: Settings) -> bool:
    return bool(
        settings.reward_clip
        or settings.reward_exponent != 1
        or settings.life_penalty
        or settings.life_terminal
        or settings.game_weights
    )


def mover_sign(spec: Spec, row: Array) -> int:
    return -1 if spec.players == 2 and row["player"][0] else 1


class CopySimulator(Simulator):
    def __init__(self, copier: Copier, spec: Spec, seed: int, guide: Settings | None) -> None:
        self.copier, self.spec = copier, spec
        self.learned = guide if guide and reshapes_rewards(guide) else None
        self.pick = random.Random(seed).choice
        self.row = spec.blank_rows(1)
        self.writer = RowWriter(spec, self.row)
        self.values = [spec.actions.value(action) for action in range(spec.actions.count)]

    def anchor(self, row: Array) -> int:
        self.copier.anchor()
        self.start = row.copy()
        self.row[:] = row
        self.sign = mover_sign(self.spec, row)
        return self._outcome()

    def restart(self) -> None:
        self.env = self.copier.fresh()
        self.row[:] = self.start
        self.sign = mover_sign(self.spec, self.row)

    def choices(self) -> list[int]:
        return legal_actions(self.spec, self.row)

    def _move(self, action: int) -> tuple[float, bool]:
        value: Any = self.values[action]
        result = self.env.step(value if isinstance(value, int) else value.copy())
        self.writer.step(0, action, result)
        mover, self.sign = self.sign, mover_sign(self.spec, self.row)
        if self.learned:
            # As the guide's learner saw them, so that rewards add up with its Q-values.
            reward, terminal = shaped_rewards(self.row, self.learned, np)
            return mover * reward.item(), terminal.item() or self.row["last"].item()
        return mover * sum(self.row["reward"][0].tolist()), self.row["last"].item()

    def _outcome(self) -> int:
        # Column by column, since the padding between them may hold anything.
        return hash(tuple(column.tobytes() for column in self.writer.columns.values()))

    def step(self, action: int) -> tuple[float, bool, int]:
        return *self._move(action), self._outcome()

    def roll_out(self, depth: int, gamma: float) -> tuple[float, bool]:
        total = 0.0
        for step in range(depth):
            reward, ended = self._move(self.pick(self.choices()))
            total += gamma**step * reward
            if ended:
                return total, True
        return total, False

    def write_row(self, rows: Array, index: int) -> None:
        rows[index] = self.row[0]


class SnakeSimulator(Simulator):
    """All that it knows beyond the rules is not to crash while another move is open."""

    def __init__(self, env: Env, seed: int) -> None:
        self.game = cast(Snake, env.unwrapped)
        layout = self.game.view.layout
        self.uniform = random.Random(seed).random
        self.board = Board(layout, self.uniform)
        self.patience, strides = layout.patience, layout.strides
        self.turns = [
            [(action, strides[(heading + action - 1) % 4]) for action in range(3)]
            for heading in range(4)
        ]
        # The first open direction of a random order is a uniform choice among the open ones.
        self.orders = list(itertools.permutations(strides))
        self.action, self.reward = 0, 0.0

    def anchor(self, row: Array) -> int:
        self.restart()
        self.action, self.reward = row["prev_action"].item(), row["reward"].item()
        return self.board.apple

    def restart(self) -> None:
        self.board.become(self.game.board)

    def choices(self) -> list[int]:
        board = self.board
        entered, head, tail = board.entered, board.head, board.tail
        turns = self.turns[board.heading]
        return [action for action, stride in turns if entered[head + stride] <= tail] or [1]

    def step(self, action: int) -> tuple[float, bool, int]:
        board = self.board
        self.action = action
        self.reward = reward = board.move(action, self.uniform)
        return reward, board.over or board.hunger >= self.patience, board.apple

    def roll_out(self, depth: int, gamma: float) -> tuple[float, bool]:
        # Board.move on local variables, which is three times as fast.
        board, uniform, orders = self.board, self.uniform, self.orders
        entered, head, apple = board.entered, board.head, board.apple
        tail, first, total = board.tail, board.clock + 1, 0.0
        starving = board.clock + self.patience - board.hunger
        for clock in range(first, first + depth):
            for stride in orders[int(uniform() * 24)]:
                if entered[head + stride] <= tail:
                    break
            else:
                return total - gamma ** (clock - first), True
            head += stride
            entered[head] = clock
            if head == apple:
                total += gamma ** (clock - first)
                if clock - tail + 1 == len(board.layout.cells):
                    return total, True
                board.tail, starving = tail, clock + self.patience
                apple = board.free_cell(uniform)
            elif clock == starving:
                return total, True
            else:
                tail += 1
        return total, False

    def write_row(self, rows: Array, index: int) -> None:
        row = rows[index]
        row["obs.obs"] = self.game.view.one(self.board)
        row["prev_action"], row["reward"] = self.action, self.reward
        row["age"] = self.board.clock - START_LENGTH


class BoardSimulator(Simulator):
    """After the first move, a player takes a win, blocks a loss, and does not play beneath the
    other's winning cell. Every move left out is worse, so what the search proves stays true."""

    provable = True

    def __init__(self, env: Env, seed: int) -> None:
        self.game = cast(BoardGame, env.unwrapped)
        self.rules, self.uniform = self.game.rules, random.Random(seed).random

    def _threats(self, pieces: int, lines: list[int]) -> int:
        """The cells, empty or not, that would complete one of `lines`."""
        found, others = 0, ~pieces
        for line in lines:
            missing = line & others
            if not missing & (missing - 1):
                found |= missing
        return found

    def anchor(self, row: Array) -> int:
        pieces = self.game.mine, self.game.theirs
        threats = [self._threats(own, self.rules.lines) for own in pieces]
        self.start = (*pieces, *threats, 1 - 2 * self.game.player)
        self.start_action = row["prev_action"].item()
        self.restart()
        return self.mine | self.theirs

    def restart(self) -> None:
        self.mine, self.theirs, self.my_threats, self.their_threats, self.sign = self.start
        self.action, self.moved = self.start_action, False

    def _sensible_cells(self) -> int:
        occupied = self.mine | self.theirs
        playable: int = self.rules.playable(occupied)
        if not self.moved:
            return playable
        if urgent := playable & self.my_threats or playable & self.their_threats:
            return urgent & -urgent  # of several, all win or all lose, so one is enough
        beneath = (self.their_threats & ~occupied) << ROW_BITS if self.rules.gravity else 0
        return playable & ~beneath or playable

    def choices(self) -> list[int]:
        cells = self._sensible_cells()
        return [action for action, targets in enumerate(self.rules.targets) if targets & cells]

    def _fill(self, cell: int) -> tuple[float, bool]:
        won, mover, pieces = cell & self.my_threats, self.sign, self.mine | cell
        threats = self.my_threats | self._threats(pieces, self.rules.lines_through[cell])
        self.mine, self.theirs = self.theirs, pieces
        self.my_threats, self.their_threats = self.their_threats, threats
        self.sign, self.moved = -mover, True
        return (mover, True) if won else (0.0, self.mine | pieces == self.rules.full)

    def step(self, action: int) -> tuple[float, bool, int]:
        self.action = action
        cell = self.rules.playable(self.mine | self.theirs) & self.rules.targets[action]
        return *self._fill(cell), self.mine | self.theirs

    def roll_out(self, depth: int, gamma: float) -> tuple[float, bool]:
        targets, uniform = self.rules.targets, self.uniform
        for step in range(depth):
            cells = cell = self._sensible_cells()
            if cells & (cells - 1):
                while not (cell := cells & targets[int(uniform() * len(targets))]):
                    pass
            reward, ended = self._fill(cell)
            if ended:
                return gamma**step * reward, True
        return 0.0, False

    def write_row(self, rows: Array, index: int) -> None:
        row = rows[index]
        row["obs.observation"] = self.rules.planes(np.array([self.mine, self.theirs]))
        row["prev_action"], row["age"] = self.action, (self.mine | self.theirs).bit_count()


def native_simulator(
    env: Env, spec: Spec, guide: Settings | None
) -> type[SnakeSimulator | BoardSimulator] | None:
    """A subclass or a wrapper may change the rules, so it is copied like any other game."""
    *wrappers, game = map(type, layers(env))
    if set(wrappers) - {OrderEnforcing, PassiveEnvChecker} or (guide and reshapes_rewards(guide)):
        return None
    if game in (TicTacToe, ConnectFour) and len(spec.fields) == 1:
        return BoardSimulator
    return SnakeSimulator if game is Snake else None
