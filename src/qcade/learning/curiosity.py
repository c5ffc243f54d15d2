"""Directed exploration: a second, small learner values novelty, and some environments follow it.

The bonus never enters the replay or the agent's own network, so Q-values stay in the game's units.
"""

import dataclasses
import math

import torch
from torch import Tensor
from torch.nn import functional

from qcade.config.settings import Settings
from qcade.learning.capture import on_device
from qcade.learning.learner import Learner
from qcade.nets.encoders import Encoder
from qcade.nets.network import QNetwork, Tensors
from qcade.replay.ring import Ring
from qcade.spec import Spec
from qcade.state import State, derived_seed

CELLS = 2**20
COARSE_SIDE = 12  # a picture is pooled to about this many pixels a side
FINE_SPREADS = 20.0  # up to here a vector's cells are one spread wide, and then they grow
LARGEST_BONUS = 10.0  # in standard deviations
GAMMA = 0.97
# What the novelty learner takes from the run. All else is its own, whatever the run's algorithm.
_SHARED = (
    "device", "capture", "num_envs", "frame_stack", "towers", "torso", "center_frames",
    "steps_per_update",
)  # fmt: skip


def novelty_settings(run: Settings, spec: Spec, ring: Ring) -> Settings:
    own = Settings(
        seed=derived_seed(run.seed, "curiosity"), hidden=(128,) if spec.images else (128, 128),
        layer_norm=True, dueling=True, normalize=True, adaptive_scales=True, gamma=GAMMA,
        loss="squared", td_lambda=0.9, cut_traces=True, batch_size=64 if spec.images else 128,
        window=max(1, min(16, ring.capacity - run.frame_stack - ring.stride)), block_updates=8,
        target_tau=0.1, act_with="target", clip_grad_norm=10.0,
    )  # fmt: skip
    return dataclasses.replace(own, **{name: getattr(run, name) for name in _SHARED})


class Novelty:
    """Counts visits to hashed cells of the observations (Tang et al. 2017)."""

    def __init__(self, network: QNetwork, ring: Ring) -> None:
        self.ring, self.device, self.stack = ring, network.device, network.settings.frame_stack
        self.encoders = [encoder for torso in network.each[0].towers for encoder in torso.inputs]
        self.counts = torch.zeros(CELLS, device=self.device)
        self.counted = 0  # rows
        blank = ring.read(ring.observations, *ring.since(0, 1))
        width = self._coordinates(on_device(blank, self.device)).shape[1]
        generator = torch.Generator().manual_seed(network.settings.seed)
        self.multipliers = torch.randint(1, 2**31, (width,), generator=generator).to(self.device)

    def _part(self, encoder: Encoder, frames: Tensor) -> Tensor:
        field = encoder.field
        if field.kind == "discrete" or field.categories or field.dtype == "bool":
            return frames.reshape(len(frames), -1).long()
        if field.kind == "vector" and encoder.standardizer:
            spreads = encoder.standardizer.spreads(encoder.entries_last(frames))
            return (FINE_SPREADS * (spreads / FINE_SPREADS).asinh()).round().long()
        x: Tensor = encoder.forward(frames.unsqueeze(1).expand(-1, self.stack, *field.shape))
        if max(x.shape[2:]) > 2 * COARSE_SIDE:
            x = functional.avg_pool2d(x, [math.ceil(side / COARSE_SIDE) for side in x.shape[2:]])
        return (2 * x).round().flatten(1).long()

    def _coordinates(self, rows: Tensors) -> Tensor:
        return torch.cat([self._part(x, rows[x.key].flatten(0, 1)) for x in self.encoders], 1)

    def _cells(self, rows: Tensors) -> Tensor:
        return (self._coordinates(rows) * self.multipliers).sum(1) // 2**8 % CELLS

    @torch.no_grad()
    def count_new_rows(self) -> None:
        """A row is counted once, however often it is drawn."""
        ring = self.ring
        for start in range(max(min(self.counted, ring.count), ring.oldest), ring.count, 256):
            rows = ring.read(ring.observations, *ring.since(start, min(start + 256, ring.count)))
            cells = self._cells(on_device(rows, self.device))
            self.counts.index_add_(0, cells, torch.ones_like(cells, dtype=torch.float32))
        self.counted = ring.count

    @torch.no_grad()
    def visits(self, row: Tensors) -> Tensor:
        """How often each of a batch of observations has been seen."""
        rows = {x.key: row[x.key].unsqueeze(0) for x in self.encoders}
        return self.counts[self._cells(on_device(rows, self.device))]

    def bonus(self, stacks: Tensors) -> Tensor:
        """For arriving at each row of [T, B, stack, ...].

        It is centred, or a goal that ends the episode would cost all the bonuses after it.
        """
        newest = {x.key: stacks[x.key][:, :, -1] for x in self.encoders}
        raw = self.counts[self._cells(newest)].clamp(min=1).rsqrt()
        standard = (raw - raw.mean()) / (raw.std() + 1e-6)
        scaled = standard.clamp(max=LARGEST_BONUS) * math.sqrt(1 - GAMMA**2)
        return scaled.view(stacks[self.encoders[0].key].shape[:2])


class NoveltyLearner(Learner):
    def __init__(self, run: Settings, spec: Spec, ring: Ring) -> None:
        settings = novelty_settings(run, spec, ring)
        network = QNetwork(spec, settings).place(run.device)
        self.novelty = Novelty(network, ring)
        super().__init__(network, ring, settings)
        self.targets.bonus = self.novelty.bonus

    def _before_block(self, step: int) -> None:
        super()._before_block(step)
        self.novelty.count_new_rows()

    def state_dict(self) -> State:
        counts = {
            "counts": self.novelty.counts.cpu().numpy().copy(),
            "counted": self.novelty.counted,
        }
        return super().state_dict() | counts

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.novelty.counts.copy_(torch.from_numpy(state["counts"]))
        self.novelty.counted = state["counted"]
