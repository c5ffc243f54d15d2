"""Snake's playouts, on a bare board: no observations, wrappers or deep copies."""

import itertools
import random
from typing import cast

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from qcade.envs.source import Env, layers
from qcade.games.snake.board import START_LENGTH, Board
from qcade.games.snake.game import Snake
from qcade.state import Array


def is_plain_snake(env: Env) -> bool:
    """A subclass or a wrapper may change the rules, so it is copied like any other game."""
    *wrappers, game = map(type, layers(env))
    return game is Snake and all(kind in (OrderEnforcing, PassiveEnvChecker) for kind in wrappers)


class SnakeSimulator:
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
