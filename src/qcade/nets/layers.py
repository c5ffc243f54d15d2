"""Dense and convolutional layers, with the variants that settings switch on."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcade.config.settings import Settings

NOISE_SCALE = 0.5


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise (Fortunato et al. 2018). Without noise it is a plain layer."""

    noise: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        sigma = NOISE_SCALE / inputs**0.5
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))
        self.register_buffer("noise", torch.zeros(inputs + outputs), persistent=False)

    def resample(self, generator: torch.Generator) -> None:
        normal = torch.randn(len(self.noise), generator=generator)
        self.noise.copy_(normal.sign() * normal.abs().sqrt(), non_blocking=self.noise.is_cuda)

    def forward(self, x: Tensor) -> Tensor:
        incoming, outgoing = self.noise[: self.in_features], self.noise[self.in_features :]
        noisy = functional.linear(x * incoming, self.weight_sigma, self.bias_sigma)
        return torch.addcmul(super().forward(x), noisy, outgoing)


class SpectralConv(nn.Conv2d):
    """A 3x3 convolution divided by its largest singular value (Miyato et al. 2018).

    The estimate moves only in `refine`, once per update, so acting never changes the network.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=1)
        # A parameter, though untrained, so that it reaches the target network with the rest.
        self.direction = nn.Parameter(torch.rand(channels) - 0.5, requires_grad=False)
        if not self.weight.is_meta:
            for _ in range(15):
                self.refine()

    def _stretched(self) -> Tensor:
        matrix = self.weight.flatten(1)
        return matrix @ functional.normalize(self.direction @ matrix.detach(), dim=0)

    @torch.no_grad()
    def refine(self) -> None:
        self.direction.copy_(functional.normalize(self._stretched(), dim=0))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            weight = self.weight / self._stretched().norm()
        return functional.conv2d(x, weight, self.bias, padding=1)


def linear(inputs: int, outputs: int, settings: Settings) -> nn.Linear:
    return NoisyLinear(inputs, outputs) if settings.noisy else nn.Linear(inputs, outputs)


def dense(widths: Sequence[int], settings: Settings) -> nn.Sequential:
    """Hidden layers from `widths[0]` inputs. Layer i is `i.linear`, whatever the switches."""
    return nn.Sequential(*(Hidden(*pair, settings) for pair in itertools.pairwise(widths)))


class Hidden(nn.Module):
    def __init__(self, inputs: int, outputs: int, settings: Settings) -> None:
        super().__init__()
        self.linear = linear(inputs, outputs, settings)
        self.norm = nn.LayerNorm(outputs) if settings.layer_norm else None

    def forward(self, x: Tensor) -> Tensor:
        x = self.linear(x)
        return torch.relu_(x if self.norm is None else self.norm(x))
