"""Tree search in which an agent's Q-values are the priors and value the leaves."""

import os
from typing import TYPE_CHECKING

from qcade.planning.options import Options
from qcade.planning.simulator import Simulator
from qcade.planning.tree import Node, Path, Tree

if TYPE_CHECKING:
    from qcade.planning.guide import Guide

MIX, ROLL, FIN = 0.0, 0.5, 0


class GuidedTree(Tree):
    """Each Q-value counts as its action's first visit (Hamrick et al. 2020, SAVE)."""

    def __init__(
        self, simulator: Simulator, options: Options, playouts: int, seed: int, guide: "Guide"
    ) -> None:
        super().__init__(simulator, options, playouts, seed)
        self.guide = guide
        self.rows = guide.spec.blank_rows(options.batch_size)

    def _new_root(self) -> Node:
        root = Node(self.simulator.choices())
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
        depth, gamma = self.options.depth, self.options.gamma
        descents = []
        leaves: dict[Node, Node] = {}
        for _ in range(size):
            path, leaf = self._descend()
            if leaf is not None and leaf not in leaves:
                self.simulator.write_row(self.rows, len(leaves))
                leaves[leaf] = path[-1][0]
            rolled = self.simulator.roll_out(depth, gamma) if leaf and depth else 0.0
            descents.append((path, leaf, rolled))
            _add_visits(path, 1)
        for path, _, _ in descents:
            _add_visits(path, -1)
        if leaves:
            self._rate(list(leaves), list(leaves.values()))
        for path, leaf, rolled in descents:
            value = 0.0 if leaf is None else max(leaf.values) + ROLL * rolled
            for node, choice, reward in reversed(path):
                value = reward + gamma * value
                node.record(choice, value)
                value += MIX * (max(node.values) - value)


def _add_visits(path: Path, count: int) -> None:
    """Visits still waiting for a value lower a path's bonus, which spreads a batch out."""
    for node, choice, _ in path:
        node.visits[choice] += count
