"""From features to atoms for each action, and what those outputs mean."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qcade.config.settings import Settings
from qcade.nets.layers import dense, linear
from qcade.state import Array

COSINES = 64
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


def midpoints(count: int, device: torch.device) -> Tensor:
    """The quantile fractions that stand for `count` equal slices of a distribution."""
    return (torch.arange(count, device=device) + 0.5) / count


class Stream(nn.Module):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__()
        widths = (features, *settings.hidden[len(settings.hidden) - settings.head_layers :])
        self.dense = dense(widths, settings) if settings.head_layers else None
        self.output = linear(widths[-1], outputs, settings)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.output(x if self.dense is None else self.dense(x))
        return output


class PlaceStream(nn.Module):
    """Rates a move from its own place's features and the whole board's, alike in every place."""

    def __init__(
        self, features: int, places: tuple[int, int], outputs: int, settings: Settings
    ) -> None:
        super().__init__()
        self.places, width = places, places[1]
        self.own, self.whole = linear(width, width, settings), linear(features, width, settings)
        self.output = linear(width, outputs, settings)

    def forward(self, x: Tensor, places: Tensor) -> Tensor:
        """From [N, features], or [N, fractions, features], to [N, places, atoms]."""
        own = self.own(places.unflatten(1, self.places)).unsqueeze(2)
        whole = self.whole(x).view(x.shape[0], 1, -1, self.places[1])
        output: Tensor = self.output((own + whole).relu())
        return output.flatten(2)


class Head(nn.Module):
    mixing: Tensor | None

    def __init__(
        self,
        features: int,
        actions: int,
        settings: Settings,
        factors: Array | None = None,
        places: tuple[int, int] | None = None,
    ) -> None:
        """With `factors`, [actions, factors], an action's output is its own plus its factors'.

        With `places`, a count and a width, that many more features follow for the first actions.
        """
        super().__init__()
        self.features = features
        self.actions = self.outputs = actions
        self.atoms, mixing = settings.atoms, None
        if factors is not None and factors.size:
            mixing = torch.cat([torch.eye(actions), torch.tensor(factors)], 1)
            self.outputs = mixing.shape[1]
        self.register_buffer("mixing", mixing, persistent=False)
        implicit = settings.head == "implicit"
        self.embedding = nn.Linear(COSINES, features) if implicit else None
        per_action = 1 if implicit else settings.atoms
        self.advantage = Stream(features, self.outputs * per_action, settings)
        self.value = Stream(features, per_action, settings) if settings.dueling else None
        self.by_place = PlaceStream(features, places, per_action, settings) if places else None

    def forward(self, x: Tensor, fractions: Tensor | None) -> Tensor:
        """[N, features] to [N, actions, atoms]. An implicit head reads `fractions`, [N, atoms]."""
        if self.by_place is not None:
            x, places = x[:, : self.features], x[:, self.features :]
        if self.embedding is None:
            output: Tensor = self.advantage(x).view(-1, self.outputs, self.atoms)
        else:
            # Dabney et al. 2018, equation 4.
            fractions = midpoints(self.atoms, x.device) if fractions is None else fractions
            waves = torch.arange(COSINES, device=x.device) * math.pi
            x = x.unsqueeze(1) * self.embedding((fractions.unsqueeze(-1) * waves).cos()).relu()
            output = self.advantage(x).transpose(1, 2)
        if self.mixing is not None:
            output = self.mixing @ output
        if self.by_place is not None:
            passes = self.actions - self.by_place.places[0]
            output = output + nn.functional.pad(self.by_place(x, places), (0, 0, 0, passes))
        if self.value is not None:
            # Wang et al. 2016, equation 9.
            output = output + (self.value(x).view(-1, 1, self.atoms) - output.mean(1, keepdim=True))
        return output

    def shift_atoms(self, offsets: Tensor) -> None:
        """Adds `offsets`, [atoms], once to every action's output, however many factors it has."""
        stream = self.advantage if self.value is None else self.value
        stream.output.bias.detach().view(-1, self.atoms)[: self.actions].add_(offsets)
