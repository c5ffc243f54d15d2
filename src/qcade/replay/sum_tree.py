"""Draws slots in proportion to their weight, in a few batched operations at any size."""

import torch
from torch import Tensor

FAN = 32


class SumTree:
    """Sums are float64 and always recomputed from their children, so they never drift."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.levels: list[Tensor] = []  # the leaves first
        while True:
            nodes = -(-size // FAN)
            self.levels.append(torch.zeros(nodes * FAN, dtype=torch.float64, device=device))
            if nodes <= FAN:
                break
            size = nodes

    @property
    def leaves(self) -> Tensor:
        return self.levels[0]

    def set(self, slots: Tensor, weights: Tensor) -> None:
        """A slot named twice gets the larger weight."""
        self.leaves.scatter_reduce_(0, slots, weights.double(), "amax", include_self=False)
        for children, parents in zip(self.levels, self.levels[1:], strict=False):
            slots = slots // FAN
            parents.index_copy_(0, slots, children.view(-1, FAN).index_select(0, slots).sum(1))

    def draw(self, uniforms: Tensor) -> Tensor:
        """A slot for each float64 in [0, 1). One of zero weight only when all are."""
        sums = self.levels[-1].cumsum(0).expand(len(uniforms), -1)
        slots, mass = _descend(sums, uniforms * sums[:, -1])
        for level in reversed(self.levels[:-1]):
            child, mass = _descend(level.view(-1, FAN).index_select(0, slots).cumsum(1), mass)
            slots = slots * FAN + child
        return slots


def _descend(sums: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """The child in each row of running `sums` that holds `mass`, and the mass within it."""
    # Rounding must not carry a draw past the last child that has any weight.
    mass = torch.minimum(mass, sums[:, -1] * (1 - 1e-12) - 1e-300).unsqueeze(1)
    passed = sums <= mass
    return passed.sum(1), mass.squeeze(1) - torch.where(passed, sums, 0).amax(1)
