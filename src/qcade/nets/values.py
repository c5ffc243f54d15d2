"""What a network's output means."""

from typing import NamedTuple

import torch
from torch import Tensor

RESCALING_SLOPE = 1e-3
# Finite, so that a softmax over forbidden actions gives zeros and never NaN.
FORBIDDEN = -1e30


class Atoms(NamedTuple):
    """A distribution of returns along the last axis. A scalar is one atom."""

    values: Tensor
    probabilities: Tensor | None = None  # None where all weigh the same

    def mean(self) -> Tensor:
        if self.probabilities is not None:
            return (self.values * self.probabilities).sum(-1)
        return self.values.squeeze(-1) if self.values.shape[-1] == 1 else self.values.mean(-1)


def rescale(value: Tensor) -> Tensor:
    """Pohlen et al. 2018."""
    return value / ((value.abs() + 1).sqrt() + 1) + RESCALING_SLOPE * value


def unrescale(value: Tensor) -> Tensor:
    # The quadratic's root, in a form that does not cancel in float32.
    size, slope = value.abs(), RESCALING_SLOPE
    root = 2 * size / (1 + 2 * slope + ((1 + 2 * slope) ** 2 + 4 * slope * size).sqrt())
    return value.sign() * root * (root + 2)


def forbid(q: Tensor, mask: Tensor | None) -> Tensor:
    return q if mask is None else torch.where(mask, q, FORBIDDEN)
