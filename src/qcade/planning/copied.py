"""Playouts in any environment, each in a copy of its own."""

import random
from typing import Any

import numpy as np

from qcade.config.settings import Settings
from qcade.envs.writer import RowWriter
from qcade.planning.copying import Copier
from qcade.spec import Spec
from qcade.state import Array


def reshapes_rewards(settings: Settings) -> bool:
    return bool(
        settings.reward_clip
        or settings.life_penalty
        or settings.life_terminal
        or settings.game_weights
    )


def as_learned(row: Array, settings: Settings) -> tuple[float, bool]:
    """A row's reward and end as a run's learner saw them, so that they add up with its Q-values."""
    rewards, life_lost = row["reward"][0], row["life_lost"][0]
    if settings.reward_clip:
        rewards = rewards.clip(-settings.reward_clip, settings.reward_clip)
    if settings.life_penalty:
        rewards = np.where(life_lost, -settings.life_penalty, rewards)
    ended = row["last"][0] or (settings.life_terminal and life_lost.any())
    return float(np.sum(rewards * (settings.game_weights or 1))), bool(ended)


class CopiedSimulator:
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
        return self._outcome()

    def restart(self) -> None:
        self.env = self.copier.fresh()
        self.row[:] = self.start

    def choices(self) -> list[int]:
        if not self.spec.masked:
            return list(range(len(self.values)))
        allowed: list[int] = self.writer.columns["mask"][0].nonzero()[0].tolist()
        return allowed

    def _move(self, action: int) -> tuple[float, bool]:
        value: Any = self.values[action]
        result = self.env.step(value if isinstance(value, int) else value.copy())
        self.writer.step(0, action, result)
        if self.learned:
            return as_learned(self.row, self.learned)
        columns = self.writer.columns
        return sum(columns["reward"][0].tolist()), columns["last"].item()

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
