"""Raw, stacked observations to floats. The statistics are buffers, so they travel with a model."""

import torch
from torch import Tensor, nn

from qcade.config.settings import Settings
from qcade.spec import Field

MOST_GAIN = 8.0


def is_plain_host_tensor(x: Tensor) -> bool:
    """False on a GPU and while exporting, where the CPU's shortcuts do not apply."""
    return x.is_cpu and type(x) is Tensor and not torch.compiler.is_compiling()


class Encoder(nn.Module):
    """[N, stack, *field.shape] to [N, *self.shape]."""

    shape: tuple[int, ...]

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.key = field.key

    def calibrate(self, samples: Tensor) -> None:
        """Fit to single observations, [N, *field.shape], from the warm-up."""


class OneHot(Encoder):
    entries: Tensor
    values: Tensor

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        self.shape = (settings.frame_stack * sum(field.sizes),)
        categories = list(zip(field.starts, field.sizes, strict=True))
        entries = [entry for entry, (_, size) in enumerate(categories) for _ in range(size)]
        values = [start + offset for start, size in categories for offset in range(size)]
        self.register_buffer("entries", torch.tensor(entries), persistent=False)
        self.register_buffer("values", torch.tensor(values), persistent=False)
        self.size = field.size

    def forward(self, stacks: Tensor) -> Tensor:
        flat = stacks.reshape(-1, stacks.shape[1], self.size)
        spread = flat if self.size == 1 else flat.index_select(2, self.entries)
        return (spread == self.values).flatten(1).float()


class Vector(Encoder):
    mean: Tensor
    scale: Tensor

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        self.shape = (settings.frame_stack * field.size,)
        self.stack, self.spans, self.normalize = (
            settings.frame_stack,
            field.spans,
            settings.normalize,
        )
        self.register_buffer("mean", torch.zeros(self.shape))
        self.register_buffer("scale", torch.ones(self.shape))

    def forward(self, stacks: Tensor) -> Tensor:
        flat = stacks.flatten(1)
        # Centre a float64 before narrowing it, or a large offset would swallow its detail.
        centred = (
            (flat - self.mean).float() if flat.is_floating_point() else flat.float() - self.mean
        )
        return centred * self.scale

    def calibrate(self, samples: Tensor) -> None:
        if not self.normalize:
            return
        values = samples.reshape(len(samples), -1).double()
        mean, seen = values.mean(0), values.amax(0) - values.amin(0)
        # The range keeps an entry that is rarely on from looking enormous when it is.
        spread = torch.maximum(values.std(0, correction=0), seen / 4)
        declared = torch.tensor(self.spans or (0.0,), dtype=torch.float64) / 4
        unmoved = torch.where(declared > 0, declared, mean.abs().clamp(min=1))
        self.mean.copy_(mean.repeat(self.stack))
        self.scale.copy_(1 / torch.where(seen > 1e-30, spread, unmoved).repeat(self.stack))


class Image(Encoder):
    """Gives [N, channels, height, width], laid out channels-last."""

    offset: Tensor
    scale: Tensor

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        height, width, channels = field.picture
        self.shape = (settings.frame_stack * channels, height, width)
        self.field, self.settings = field, settings
        self.unit = 1 / 255 if field.dtype == "uint8" else 1.0
        # Whole pictures, since broadcasting over a few innermost channels is slow.
        self.register_buffer("offset", torch.zeros(height, width, self.shape[0]))
        self.register_buffer("scale", torch.full((height, width, self.shape[0]), self.unit))

    def forward(self, stacks: Tensor) -> Tensor:
        pixels = self._interleaved(stacks).float()  # a copy, so it may be changed
        in_place = pixels if is_plain_host_tensor(pixels) and not pixels.requires_grad else None
        return torch.addcmul(self.offset, pixels, self.scale, out=in_place).permute(0, 3, 1, 2)

    def _interleaved(self, stacks: Tensor) -> Tensor:
        if (
            stacks.dtype == torch.uint8
            and len(self.field.shape) == 2
            and is_plain_host_tensor(stacks)
        ):
            import cv2  # ten times faster at this than PyTorch

            planes = stacks.flatten(2).numpy().swapaxes(0, 1)
            return torch.from_numpy(cv2.merge(list(planes))).view(-1, *self.scale.shape)
        return torch.cat(self.field.channels_last(stacks).unbind(1), -1)

    def calibrate(self, samples: Tensor) -> None:
        frames = self.field.channels_last(samples).float()
        scale, mean = torch.full(frames.shape[-1:], self.unit), torch.zeros(frames.shape[1:])
        if self.settings.normalize:
            largest = frames.abs().amax((0, 1, 2))
            scale = torch.where(largest > 1e-30, 1 / largest, scale)
        if self.settings.center_frames:
            mean = frames.mean(0)
            spread = (frames.var(0, correction=0) * scale**2).mean().sqrt()
            scale = scale / spread.clamp(min=1 / MOST_GAIN)
        stack = self.settings.frame_stack
        self.scale.copy_(scale.repeat(stack))
        self.offset.copy_((-mean * scale).repeat(1, 1, stack))
