"""The searches: UCT alone, UCT with a guide, and flat Monte Carlo as a baseline.

With two players, a simulator's rewards and a playout's return are the first player's, and a
node's values are those of the player to move there.
"""

import math
import random
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from qcade.planning.options import Options
from qcade.state import Array

if TYPE_CHECKING:
    from qcade.planning.guide import Guide

# A tree that holds this many moves' playouts is dropped, so that memory has a bound.
MOST_KEPT_MOVES = 8


class Simulator(Protocol):
    """Plays imagined futures from where the real environment stands, and never changes that."""

    sign: int = 1  # -1 while the second player is to move
    provable: bool = False  # there is no chance, and no reward before the end

    def anchor(self, row: Array) -> Hashable:
        """Start from the real environment as it is now. `row` is its newest, of length 1.

        Gives the outcome that `step` would have reported on getting here.
        """

    def restart(self) -> None:
        """Go back to the anchor, with random numbers that have not been used before."""

    def choices(self) -> list[int]:
        """The actions worth trying now, never none, in a new list."""

    def step(self, action: int) -> tuple[float, bool, Hashable]:
        """The reward, whether that was the end, and a key that tells chance's outcomes apart."""

    def roll_out(self, depth: int, gamma: float) -> tuple[float, bool]:
        """The discounted return of up to `depth` random choices, and whether they reached the
        episode's end. Restart after this."""

    def write_row(self, rows: Array, index: int) -> None:
        """What an agent would know now."""


class Choice(NamedTuple):
    """The action to play. The dicts are by action, and hold only those that have a value."""

    action: int
    values: dict[int, float] = {}
    visits: dict[int, int] = {}


class Node:
    """A position. A choice is an index into `actions`, `visits` and `values`."""

    __slots__ = (
        "actions",
        "children",
        "high",
        "low",
        "memory",
        "proven",
        "sign",
        "total",
        "values",
        "visits",
    )

    def __init__(self, actions: list[int], sign: int = 1) -> None:
        self.actions, self.sign = actions, sign
        self.visits, self.total = [0] * len(actions), 0
        self.values = [0.0] * len(actions)
        self.low, self.high = math.inf, -math.inf  # of the returns seen from here
        self.children: dict[tuple[int, Hashable], Node] = {}  # by choice and outcome
        self.proven: dict[int, float] = {}  # the choices whose result is certain
        self.memory: Any = None  # a guide's state after seeing this position

    def most_promising(self, exploration: float) -> int:
        """UCB1, once every action has been tried. Scaling its bonus by the range of returns
        makes one constant suit rewards of any size."""
        spread = self.high - self.low or 1.0
        bonus = exploration * spread * math.sqrt(math.log(self.total))
        best, best_score, visits = 0, -math.inf, self.visits
        for choice, value in enumerate(self.values):
            score = value + bonus / math.sqrt(visits[choice])
            if score > best_score and choice not in self.proven:
                best, best_score = choice, score
        return best

    def record(self, choice: int, value: float) -> None:
        self.total += 1
        self.visits[choice] = visits = self.visits[choice] + 1
        if choice not in self.proven:
            self.values[choice] += (value - self.values[choice]) / visits
        if value < self.low:
            self.low = value
        if value > self.high:
            self.high = value

    def best(self) -> int:
        """The most visited choice, unless a certain result is better."""
        unproven = [choice for choice in range(len(self.actions)) if choice not in self.proven]
        likely = max(unproven, key=lambda i: (self.visits[i], self.values[i]), default=None)
        certain = max(self.proven, key=self.proven.__getitem__, default=0)
        result = self.proven.get(certain, -math.inf)
        if likely is None or result > 0 or (result == 0 and self.values[likely] < 0):
            return certain
        return likely

    @property
    def exhausted(self) -> bool:
        return len(self.proven) == len(self.actions)


# Each step of a descent: the node, the choice made there, and its reward.
Path = list[tuple[Node, int, float]]


class Tree:
    """UCT (Kocsis and Szepesvari 2006), with a branch for each outcome of chance. It searches
    from move to move of one episode, and keeps the branch that came true."""

    def __init__(self, simulator: Simulator, options: Options, playouts: int, seed: int) -> None:
        self.simulator, self.options, self.playouts = simulator, options, playouts
        self.generator = random.Random(seed)
        self.root, self.chosen = Node([]), 0

    def choose(self, row: Array) -> Choice:
        outcome = self.simulator.anchor(row)
        kept = self.root.children.get((self.chosen, outcome))
        if kept is None or kept.total > MOST_KEPT_MOVES * self.playouts:
            kept = self._new_root()
        self.root = root = kept
        if len(root.actions) > 1:
            self._search()
        self.chosen = root.best()
        tried = [choice for choice, visits in enumerate(root.visits) if visits]
        values = {root.actions[choice]: root.values[choice] for choice in tried}
        visits = {root.actions[choice]: root.visits[choice] for choice in tried}
        return Choice(root.actions[self.chosen], values, visits)

    def _new_root(self) -> Node:
        return Node(self.simulator.choices(), self.simulator.sign)

    def _search(self) -> None:
        simulator, depth, gamma = self.simulator, self.options.depth, self.options.gamma
        for _ in range(self.playouts):
            if self.root.exhausted:
                return
            path, leaf = self._descend()
            value = 0.0 if leaf is None else simulator.roll_out(depth, gamma)[0]
            for node, choice, reward in reversed(path):
                value = reward + gamma * value
                node.record(choice, node.sign * value)
                if node.proven:  # the player here need not accept less than a certain result
                    value = node.sign * max(node.sign * value, *node.proven.values())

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
                if simulator.provable:
                    self._prove(path)
                return path, None
            child = node.children.get((choice, outcome))
            if child is None:
                child = node.children[choice, outcome] = Node(simulator.choices(), simulator.sign)
                if not (simulator.provable and len(child.actions) == 1):
                    return path, child
                child.memory = node.memory  # a forced move needs no value of its own
            elif child.memory is None and node.memory is not None:
                return path, child  # an earlier descent of this batch left it for the guide to rate
            node = child

    def _prove(self, path: Path) -> None:
        """A position's result is certain once one move wins or all are certain (Winands et al.
        2008, MCTS-Solver)."""
        value = 0.0
        for node, choice, reward in reversed(path):
            value = reward + self.options.gamma * value
            node.proven[choice] = node.values[choice] = node.sign * value
            result = max(node.proven.values())
            if result <= 0 and not node.exhausted:
                return
            value = node.sign * result


class GuidedTree(Tree):
    """Each Q-value counts as its action's first visit (Hamrick et al. 2020, SAVE)."""

    def __init__(
        self, simulator: Simulator, options: Options, playouts: int, seed: int, guide: "Guide"
    ) -> None:
        super().__init__(simulator, options, playouts, seed)
        self.guide = guide
        self.rows = guide.spec.blank_rows(options.batch_size)

    def _new_root(self) -> Node:
        root = super()._new_root()
        self.simulator.write_row(self.rows, 0)
        self._rate([root], [self.root])
        return root

    def _rate(self, leaves: list[Node], parents: list[Node]) -> None:
        before = [parent.memory for parent in parents]
        q, after = self.guide.rate(self.rows[: len(leaves)], before)
        for leaf, values, memory in zip(leaves, q.tolist(), after, strict=True):
            leaf.memory = memory
            for choice, action in enumerate(leaf.actions):
                leaf.record(choice, values[action])

    def _search(self) -> None:
        for done in range(0, self.playouts, self.options.batch_size):
            self._search_batch(min(self.options.batch_size, self.playouts - done))

    def _search_batch(self, size: int) -> None:
        descents: list[tuple[Path, Node | float]] = []
        parents: dict[Node, Node] = {}  # of the new leaves, in the order of their rows
        while len(descents) < size and not self.root.exhausted:
            path, leaf = self._descend()
            _add_visits(path, 1)
            if leaf is not None and leaf not in parents:
                self.simulator.write_row(self.rows, len(parents))
                parents[leaf] = path[-1][0]
            descents.append((path, 0.0 if leaf is None else self._whole_return_or(leaf)))
        if parents:
            self._rate(list(parents), list(parents.values()))
        for path, _ in descents:
            _add_visits(path, -1)
        for path, end in descents:
            self._back_up(path, end.sign * max(end.values) if isinstance(end, Node) else end)

    def _whole_return_or(self, leaf: Node) -> Node | float:
        """A roll-out that reaches the end shows traps and goals that the agent may not see.
        One that is cut short says less than the agent does."""
        value, ended = self.simulator.roll_out(self.options.depth, self.options.gamma)
        return value if ended else leaf

    def _back_up(self, path: Path, value: float) -> None:
        gamma = self.options.gamma
        for node, choice, reward in reversed(path):
            value = reward + gamma * value
            node.record(choice, node.sign * value)
            # A Q-value assumes the best play, so a plain mean, which includes exploring, would
            # make every searched action look worse than the unsearched ones.
            value = (value + node.sign * max(node.values)) / 2


def _add_visits(path: Path, count: int) -> None:
    """Visits still waiting for a value lower a path's bonus, which spreads a batch out."""
    for node, choice, _ in path:
        node.visits[choice] += count


class Flat:
    """No tree, and the same share of playouts for every action."""

    def __init__(self, simulator: Simulator, options: Options, playouts: int, seed: int) -> None:
        self.simulator, self.options, self.playouts = simulator, options, playouts
        self.generator = random.Random(seed)

    def choose(self, row: Array) -> Choice:
        self.simulator.anchor(row)
        actions, sign = self.simulator.choices(), self.simulator.sign
        self.generator.shuffle(actions)  # for fair ties, and a fair pick on a small budget
        del actions[self.playouts :]
        if len(actions) == 1:
            return Choice(actions[0])
        share, spare = divmod(self.playouts, len(actions))
        visits = {a: share + 1 if place < spare else share for place, a in enumerate(actions)}
        values = {action: sign * self._mean_return(action, visits[action]) for action in actions}
        return Choice(max(actions, key=values.__getitem__), values, visits)

    def _mean_return(self, action: int, playouts: int) -> float:
        simulator, gamma, total = self.simulator, self.options.gamma, 0.0
        for _ in range(playouts):
            simulator.restart()
            reward, ended, _outcome = simulator.step(action)
            later = 0.0 if ended else simulator.roll_out(self.options.depth, gamma)[0]
            total += reward + gamma * later
        return total / playouts
