"""Notices a network that has given up on one kind of episode, so that it can start again."""

import numpy as np

from qcade.config.settings import Settings
from qcade.state import Array, State

STUCK_SHARE = 0.6  # of the steps
PROGRESS = 0.85  # a share that falls to this much of the last span's is mending by itself
LEAST_PAID = 30  # episodes in a span: with fewer, a new network would have too little to go on


class Resets:
    """A step is wasted if its episode runs out of time without a reward. Those episodes are long,
    so they fill the replay, and the network learns to ignore whatever they show. New weights learn
    from the paid episodes first, and carry that over (Nikishin et al. 2022).
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lengths = np.zeros(settings.num_envs, np.int64)
        self.earned = np.zeros(settings.num_envs, bool)
        self.steps = self.wasted = self.paid = 0  # of the episodes that have ended in this span
        self.last_share = 0.0

    def notice(self, rows: Array) -> None:
        """`rows` are the ring's newest."""
        going = rows["age"] > 0
        self.lengths = going * (self.lengths + 1)
        self.earned = going & (self.earned | (rows["reward"].sum(1) > 0))
        ended = rows["last"]
        self.steps += int(self.lengths[ended].sum())
        self.wasted += int(self.lengths[ended & ~rows["terminal"] & ~self.earned].sum())
        self.paid += int(np.count_nonzero(ended & self.earned))

    def due(self) -> bool:
        """True once two spans in a row, each a third of the replay, were mostly wasted."""
        if self.steps < max(1, self.settings.replay_size // 3):
            return False
        share = self.wasted / self.steps if self.paid >= LEAST_PAID else 0.0
        stuck = min(share, self.last_share) > STUCK_SHARE and share > PROGRESS * self.last_share
        self.steps = self.wasted = self.paid = 0
        self.last_share = 0.0 if stuck else share
        return stuck

    def state_dict(self) -> State:
        return {name: x for name, x in vars(self).items() if name != "settings"}

    def load_state_dict(self, state: State) -> None:
        vars(self).update(state)
