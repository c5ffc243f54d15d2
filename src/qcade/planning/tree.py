"""UCT (Kocsis and Szepesvari 2006), with a branch for each outcome of chance."""

import math
import random
from collections.abc import Hashable
from typing import Any

from qcade.planning.options import Options
from qcade.planning.simulator import Simulator
from qcade.state import Array

# A tree that holds this many moves' playouts is dropped, so that memory has a bound.
MOST_KEPT_MOVES = 8


class Node:
    """A position. `visits` and `values` have an entry for each of `actions`."""

    __slots__ = ("actions", "children", "high", "low", "memory", "total", "values", "visits")

    def __init__(self, actions: list[int]) -> None:
        self.actions = actions
        self.visits, self.total = [0] * len(actions), 0
        self.values = [0.0] * len(actions)
        self.low, self.high = math.inf, -math.inf  # of the returns seen from here
        self.children: dict[tuple[int, Hashable], Node] = {}  # by choice and outcome
        self.memory: Any = None  # a guide's state after seeing this position

    def most_promising(self, exploration: float) -> int:
        """UCB1, once every action has been tried. Scaling its bonus by the range of returns
        makes one constant suit rewards of any size."""
        spread = self.high - self.low or 1.0
        bonus = exploration * spread * math.sqrt(math.log(self.total))
        best, best_score, visits = 0, -math.inf, self.visits
        for choice, value in enumerate(self.values):
            if (score := value + bonus / math.sqrt(visits[choice])) > best_score:
                best, best_score = choice, score
        return best

    def record(self, choice: int, value: float) -> None:
        self.total += 1
        self.visits[choice] = visits = self.visits[choice] + 1
        self.values[choice] += (value - self.values[choice]) / visits
        if value < self.low:
            self.low = value
        if value > self.high:
            self.high = value


# Each step of a descent: the node, the choice made there, and its reward.
Path = list[tuple[Node, int, float]]


class Tree:
    """Searches from move to move of one episode, keeping the branch that came true."""

    def __init__(self, simulator: Simulator, options: Options, playouts: int, seed: int) -> None:
        self.simulator, self.options, self.playouts = simulator, options, playouts
        self.generator = random.Random(seed)
        self.root, self.chosen = Node([]), 0

    def act(self, row: Array) -> int:
        """`row` is where the last action led."""
        outcome = self.simulator.anchor(row)
        kept = self.root.children.get((self.chosen, outcome))
        if kept is None or kept.total > MOST_KEPT_MOVES * self.playouts:
            kept = self._new_root()
        self.root = root = kept
        if len(root.actions) > 1:
            self._search()
        self.chosen = max(range(len(root.actions)), key=lambda i: (root.visits[i], root.values[i]))
        return root.actions[self.chosen]

    def _new_root(self) -> Node:
        return Node(self.simulator.choices())

    def _search(self) -> None:
        simulator, depth, gamma = self.simulator, self.options.depth, self.options.gamma
        for _ in range(self.playouts):
            path, leaf = self._descend()
            value = 0.0 if leaf is None else simulator.roll_out(depth, gamma)[0]
            for node, choice, reward in reversed(path):
                value = reward + gamma * value
                node.record(choice, value)

    def _descend(self) -> tuple[Path, Node | None]:
        """To a position that has no value yet, or with None to the episode's end."""
        simulator, exploration = self.simulator, self.options.exploration
        simulator.restart()
        node, path = self.root, []
        while True:
            if node.total < len(node.actions):
                if not node.total:
                    self.generator.shuffle(node.actions)
                choice = node.total
            else:
                choice = node.most_promising(exploration)
            reward, ended, outcome = simulator.step(node.actions[choice])
            path.append((node, choice, reward))
            if ended:
                return path, None
            child = node.children.get((choice, outcome))
            if child is None:
                child = node.children[choice, outcome] = Node(simulator.choices())
                return path, child
            if child.memory is None and node.memory is not None:
                return path, child  # an earlier descent of this batch left it for the guide to rate
            node = child
