"""Flat Monte Carlo, the baseline: no tree, and the same share of playouts for every action."""

import random

from qcade.planning.options import Options
from qcade.planning.simulator import Simulator
from qcade.state import Array


class Flat:
    def __init__(self, simulator: Simulator, options: Options, playouts: int, seed: int) -> None:
        self.simulator, self.options, self.playouts = simulator, options, playouts
        self.generator = random.Random(seed)

    def act(self, row: Array) -> int:
        self.simulator.anchor(row)
        actions = self.simulator.choices()
        self.generator.shuffle(actions)  # for fair ties, and a fair pick on a small budget
        del actions[self.playouts :]
        if len(actions) == 1:
            return actions[0]
        share, spare = divmod(self.playouts, len(actions))
        means = [
            self._mean_return(action, share + (place < spare))
            for place, action in enumerate(actions)
        ]
        return actions[means.index(max(means))]

    def _mean_return(self, action: int, playouts: int) -> float:
        simulator, gamma, total = self.simulator, self.options.gamma, 0.0
        for _ in range(playouts):
            simulator.restart()
            reward, ended, _outcome = simulator.step(action)
            later = 0.0 if ended else simulator.roll_out(self.options.depth, gamma)[0]
            total += reward + gamma * later
        return total / playouts
