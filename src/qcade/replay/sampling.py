"""Which windows to learn from. No window, nor the frames before it, crosses the write cursor."""

from typing import NamedTuple

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.replay.ring import Ring
from qcade.replay.sum_tree import SumTree

LEAST_ERROR = 1e-6
LEAD_ROWS = 48


class Windows(NamedTuple):
    starts: Tensor  # absolute rows, [B]
    envs: Tensor
    weights: Tensor | None = None  # importance weights
    slots: Tensor | None = None  # where their priorities are kept


class Uniform:
    def __init__(self, ring: Ring, settings: Settings) -> None:
        self.ring, self.settings = ring, settings
        self.stride = settings.state_stride or 1

    def bounds(self) -> tuple[int, int]:
        """The first row at which a window may start, and how many such rows there are."""
        ring, stride = self.ring, self.stride
        first = max(0, ring.count - ring.capacity + self.settings.frame_stack - 1)
        first = -(-first // stride) * stride
        return first, max(0, (ring.count - self.settings.window_rows - first) // stride + 1)

    def admit(self) -> None:
        """Called after each row is appended."""

    def sample(self, uniforms: Tensor, bounds: Tensor, importance: Tensor) -> Windows:
        """One window for each float64 in [0, 1)."""
        picks = (uniforms * (bounds[1] * self.ring.envs)).long()
        return Windows(bounds[0] + picks // self.ring.envs * self.stride, picks % self.ring.envs)

    def leading_to(self, places: Tensor, uniforms: Tensor) -> Tensor:
        """The uniforms that `sample` turns into windows shortly before these (row, env) pairs."""
        (first, count), settings = self.bounds(), self.settings
        starts = places[:, 0] - settings.burn_in - 1 - (uniforms * LEAD_ROWS).long()
        positions = ((starts - first) // self.stride).clamp(0, count - 1)
        return (positions * self.ring.envs + places[:, 1] + 0.5).double() / (count * self.ring.envs)

    def update(self, slots: Tensor, errors: Tensor) -> None:
        """Called with the errors of windows that had slots."""

    def tensors(self) -> dict[str, Tensor]:
        """All its state."""
        return {}


class Latest(Uniform):
    """The newest rollout of every environment."""

    def sample(self, uniforms: Tensor, bounds: Tensor, importance: Tensor) -> Windows:
        newest = bounds[0] + (bounds[1] - 1) * self.stride
        envs = torch.arange(self.ring.envs, device=uniforms.device)
        return Windows(newest.expand(self.ring.envs), envs)


class Weighted(Uniform):
    """Prioritized replay (Schaul et al. 2016), and windows that may start only at some rows."""

    def __init__(self, ring: Ring, settings: Settings) -> None:
        super().__init__(ring, settings)
        self.slots = ring.capacity // self.stride * ring.envs
        # Windows of stored rows all report to one more slot, which is never drawn.
        self.tree = SumTree(self.slots + (1 if ring.stored else 0), ring.device)
        self.highest = torch.ones((), dtype=torch.float64, device=ring.device)
        self.envs = torch.arange(ring.envs, device=ring.device)

    def _slots(self, row: int) -> Tensor:
        return self.envs + row % self.ring.capacity // self.stride * self.ring.envs

    def admit(self) -> None:
        ring, settings = self.ring, self.settings
        leaving = ring.count - ring.capacity + settings.frame_stack - 2
        entering = ring.count - settings.window_rows
        slots, weights = [], []
        if leaving >= 0 and leaving % self.stride == 0:
            slots.append(self._slots(leaving))
            weights.append(self.highest.new_zeros(ring.envs))
        if entering >= 0 and entering % self.stride == 0:
            place = entering % ring.capacity
            wanted = ~ring.columns["last"][place] | (settings.window > 1)
            if settings.window_start == "episode":
                aligned = ring.columns["age"][place] % settings.window == 0
                wanted = aligned & ~ring.columns["last"][place]
            slots.append(self._slots(entering))
            weights.append(torch.where(wanted, self.highest, 0))
        if slots:
            self.tree.set(torch.cat(slots), torch.cat(weights))

    def sample(self, uniforms: Tensor, bounds: Tensor, importance: Tensor) -> Windows:
        ring, count = self.ring, len(uniforms)
        # One draw from each equal slice of the total.
        slots = self.tree.draw((torch.arange(count, device=ring.device) + uniforms) / count)
        starts = bounds[0] + (slots // ring.envs * self.stride - bounds[0]) % ring.capacity
        priorities = self.tree.leaves.index_select(0, slots)
        weights = (priorities.amin() / priorities.clamp(min=1e-300)) ** importance
        weights = torch.where(priorities > 0, weights, 0)
        kept = slots if self.settings.prioritized else None
        return Windows(starts, slots % ring.envs, weights.float(), kept)

    def update(self, slots: Tensor, errors: Tensor) -> None:
        slots, errors = slots.to(self.ring.device), errors.to(self.ring.device)
        # A diverged loss is reported by the trainer; it must not derail a draw before then.
        errors = errors.double().nan_to_num(0.0, 0.0)
        priorities = (errors + LEAST_ERROR) ** self.settings.priority_exponent
        # A window that left the replay since it was drawn stays out.
        self.tree.set(
            slots, torch.where(self.tree.leaves.index_select(0, slots) > 0, priorities, 0)
        )
        self.highest.clamp_(min=priorities.amax())

    def tensors(self) -> dict[str, Tensor]:
        levels = {f"level{depth}": level for depth, level in enumerate(self.tree.levels)}
        return {"highest": self.highest, **levels}


class StoredWindows:
    """Puts windows of the ring's stored rows in place of a share of another sampler's."""

    def __init__(self, ring: Ring, settings: Settings) -> None:
        self.ring = ring
        wanted = ~ring.stored_column("last")
        if settings.window_start == "episode":
            wanted &= ring.stored_column("age") % settings.window == 0
        self.starts = wanted.nonzero().squeeze(1)

    def mix(self, windows: Windows, uniforms: Tensor, share: Tensor) -> Windows:
        ring, chosen = self.ring, uniforms < share
        picks = (uniforms / share * len(self.starts)).nan_to_num().clamp(0, len(self.starts) - 1)
        weights, slots = windows.weights, windows.slots
        spare_slot = ring.capacity // (ring.stride or 1) * ring.envs
        return Windows(
            torch.where(chosen, self.starts[picks.long()], windows.starts),
            torch.where(chosen, ring.envs, windows.envs),
            None if weights is None else torch.where(chosen, 1, weights),
            None if slots is None else torch.where(chosen, spare_slot, slots),
        )


def build_sampler(ring: Ring, settings: Settings) -> Uniform:
    if settings.on_policy:
        return Latest(ring, settings)
    weighted = settings.prioritized or settings.window_start == "episode"
    return Weighted(ring, settings) if weighted else Uniform(ring, settings)
