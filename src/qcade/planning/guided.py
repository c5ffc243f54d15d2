"""Tree search in which an agent's Q-values are the priors and value the leaves."""

from typing import TYPE_CHECKING

from qcade.planning.options import Options
from qcade.planning.simulator import Simulator
from qcade.planning.tree import Node, Path, Tree

if TYPE_CHECKING:
    from qcade.planning.guide import Guide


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
        descents: list[tuple[Path, Node | float]] = []
        parents: dict[Node, Node] = {}  # of the new leaves, in the order of their rows
        for _ in range(size):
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
            self._back_up(path, max(end.values) if isinstance(end, Node) else end)

    def _whole_return_or(self, leaf: Node) -> Node | float:
        """A roll-out that reaches the end shows traps and goals that the agent may not see.
        One that is cut short says less than the agent does."""
        value, ended = self.simulator.roll_out(self.options.depth, self.options.gamma)
        return value if ended else leaf

    def _back_up(self, path: Path, value: float) -> None:
        gamma = self.options.gamma
        for node, choice, reward in reversed(path):
            value = reward + gamma * value
            node.record(choice, value)
            # A Q-value assumes the best play, so a plain mean, which includes exploring, would
            # make every searched action look worse than the unsearched ones.
            value = (value + max(node.values)) / 2


def _add_visits(path: Path, count: int) -> None:
    """Visits still waiting for a value lower a path's bonus, which spreads a batch out."""
    for node, choice, _ in path:
        node.visits[choice] += count
