"""What a torso does before its dense layers: convolutions, or the user's own module."""

import inspect
import math

import torch
from torch import Tensor, nn

from qcade import user_code
from qcade.config.settings import Settings
from qcade.errors import UsageError, suggestion
from qcade.nets.encoders import is_plain_host_tensor
from qcade.nets.layers import SpectralConv

LARGEST_SIDE = 128
POOLED_GAIN = 3.0  # a few pooled features must be heard beside a thousand pixels

# Channels, kernel and stride of each convolution.
_CONVOLUTIONS: dict[str, list[tuple[int, tuple[int, int], int]]] = {
    "nature": [(32, (8, 8), 4), (64, (4, 4), 2), (64, (3, 3), 1)],
    "small": [(16, (6, 6), 4), (32, (3, 4), 2)],
    "fine": [(16, (4, 4), 2), (32, (3, 3), 2), (32, (3, 3), 2)],
    "grid": [(16, (3, 3), 1)],
}
BUILT_IN = (*_CONVOLUTIONS, "impala", "board", "mlp")


class _FlattenPixels(nn.Module):
    """In channels-last order, which needs no copy."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


class _ChannelNorm(nn.LayerNorm):
    """LayerNorm at each pixel, as in PQN (Gallici et al. 2025), and then a ReLU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).relu().permute(0, 3, 1, 2)


class _PixelsAndPooled(_FlattenPixels):
    """A dense layer must learn a pattern anew in each place. These features learn it once."""

    def __init__(self, channels: int, sides: list[int], features: int) -> None:
        super().__init__()
        rows, columns = (min(3, side) for side in sides)
        self.convolution = nn.Conv2d(channels, features, (rows, columns))
        self.pool = nn.MaxPool2d((sides[0] - rows + 1, sides[1] - columns + 1))

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pool(self.convolution(x)).flatten(1)
        return torch.cat([super().forward(x), POOLED_GAIN * pooled], 1)


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = SpectralConv(channels), SpectralConv(channels)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(x.relu()).relu())
        return x + change


class WindowMaximum(nn.Module):
    """Adaptive max pooling. PyTorch's own is missing from ONNX, has no deterministic gradient on
    CUDA, and is wrong on mps for sides that the size does not divide."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        if is_plain_host_tensor(x):
            return nn.functional.adaptive_max_pool2d(x, self.size)
        for axis in (2, 3):
            side = int(x.shape[axis])
            edges = [
                (cell * side // self.size, -(-(cell + 1) * side // self.size))
                for cell in range(self.size)
            ]
            x = torch.stack([x.narrow(axis, a, b - a).amax(axis) for a, b in edges], axis)
        return x


def _impala(channels: int) -> tuple[nn.Module, int]:
    """Espeholt et al. 2018, at width 2 and pooled to 6x6, as in Beyond the Rainbow."""
    layers: list[nn.Module] = []
    for width in (32, 64, 64):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(width), _Residual(width)]
        channels = width
    pool = WindowMaximum(6)
    return nn.Sequential(*layers, nn.ReLU(), pool, _FlattenPixels()), channels * 36


def _convolutions(name: str, shape: tuple[int, ...], settings: Settings) -> tuple[nn.Module, int]:
    channels, *sides = shape
    layers: list[nn.Module] = []
    factor = math.ceil(math.sqrt(sides[0] * sides[1]) / LARGEST_SIDE)
    if factor > 1:
        window = (min(factor, sides[0]), min(factor, sides[1]))
        layers.append(nn.AvgPool2d(window, ceil_mode=True))
        sides = [math.ceil(side / step) for side, step in zip(sides, window, strict=True)]
    for width, kernel, stride in _CONVOLUTIONS[name]:
        padding = []
        for axis, reach in enumerate(kernel):
            # Without padding, a stride that does not divide the side drops its last pixels.
            short = reach - sides[axis] if sides[axis] < reach else (reach - sides[axis]) % stride
            padding.append(math.ceil(short / 2))
            sides[axis] = (sides[axis] + 2 * padding[-1] - reach) // stride + 1
        layers += [nn.Conv2d(channels, width, kernel, stride, (padding[0], padding[1]))]
        layers += [_ChannelNorm(width) if settings.conv_norm else nn.ReLU(inplace=True)]
        channels = width
    pooled = settings.global_pool
    last = _PixelsAndPooled(channels, sides, pooled) if pooled else _FlattenPixels()
    return nn.Sequential(*layers, last), channels * sides[0] * sides[1] + pooled


class _Contiguous(nn.Module):
    """Users' modules call `view`, which fails on channels-last memory."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.module(x.contiguous())
        return features.flatten(1)


def _users_own(name: str, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    factory = user_code.find("torso", name)
    try:
        with torch.device("cpu"), torch.no_grad():
            parameters = inspect.signature(factory).parameters.values()
            wants_shape = any(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)
            body = _Contiguous(factory(shape) if wants_shape else factory()).eval()
            return body, body(torch.zeros(2, *shape)).shape[1]
    except Exception as error:
        raise UsageError(
            f"The torso {name} failed with {type(error).__name__}: {error}. It is called with "
            f"the input's shape, {shape}, and must return a module that takes a batch of those."
        ) from None


def build_body(name: str, shape: tuple[int, ...], settings: Settings) -> tuple[nn.Module, int]:
    """A module from [N, *shape] to [N, features], and that number of features."""
    if name == "mlp":
        return nn.Identity() if len(shape) == 1 else _FlattenPixels(), math.prod(shape)
    if name == "impala":
        return _impala(shape[0])
    if name in _CONVOLUTIONS:
        return _convolutions(name, shape, settings)
    if ":" in name:
        return _users_own(name, shape)
    raise UsageError(
        f"torso must be one of {', '.join(BUILT_IN)} or file.py:Name, not {name!r}."
        + suggestion(name, BUILT_IN)
    )
