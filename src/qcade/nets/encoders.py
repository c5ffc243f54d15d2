"""Raw, stacked observations to floats. The statistics are buffers, so they travel with a model."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from qcade.config.settings import Settings
from qcade.spec import Field

MOST_GAIN = 8.0
LINEAR_SPREADS = 3.0
FAR_SPREADS = 30.0


def is_plain_host_tensor(x: Tensor) -> bool:
    """False on a GPU and while exporting, where the CPU's shortcuts do not apply."""
    return x.is_cpu and type(x) is Tensor and not torch.compiler.is_compiling()


class Standardizer(nn.Module):
    """Gives each entry of the last axis the same values, however it is shifted and scaled.

    An entry gives 0 for as long as it has never changed, so no earlier output moves when it gets
    its scale. Far values are squashed by a logarithm, so a scale seldom has to move again.
    """

    mean: Tensor
    residual: Tensor  # what float32 rounds off the mean
    scale: Tensor

    def __init__(self, entries: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(entries))
        self.register_buffer("residual", torch.zeros(entries))
        self.register_buffer("scale", torch.ones(entries))

    def spreads(self, x: Tensor) -> Tensor:
        return (((x - self.mean) - self.residual) * self.scale).float()

    def forward(self, x: Tensor) -> Tensor:
        z = self.spreads(x)
        near = z.clamp(-LINEAR_SPREADS, LINEAR_SPREADS)
        beyond = z - near
        return torch.addcmul(near, beyond.sign(), beyond.abs().clamp(max=1e30).log1p())

    def _offsets(self, values: Tensor) -> Tensor:
        return values.double() - self.mean.cpu().double() - self.residual.cpu().double()

    def _set(self, which: Tensor, mean: Tensor, spread: Tensor) -> None:
        scale = torch.where(spread > 1e-30, 1 / spread, 0)
        fitted = (mean, mean - mean.float(), scale)
        for buffer, value in zip((self.mean, self.residual, self.scale), fitted, strict=True):
            buffer.copy_(torch.where(which, value.float(), buffer.cpu()))

    def fit(self, values: Tensor) -> None:
        """To [N, entries]."""
        values = values.double()
        mean, spread = _mean_and_spread(values)
        constant = values.amax(0) == values.amin(0)
        self._set(
            torch.tensor(True),
            torch.where(constant, values[0], mean),
            spread.masked_fill(constant, 0),
        )

    def has_constants(self) -> bool:
        return not self.scale.all()

    def wake(self, values: Tensor) -> bool:
        """Gives a scale to each entry that has changed for the first time. Says if any has."""
        reach = self._offsets(values).abs().amax(0)
        woken = (self.scale.cpu() == 0) & (reach > 1e-14 * self.mean.cpu().abs() + 1e-30)
        self.scale.copy_(torch.where(woken, (LINEAR_SPREADS / reach).float(), self.scale.cpu()))
        return bool(woken.any())

    def recentre(self, values: Tensor) -> bool:
        """Fits anew each entry that has left its old range for good, which squashing would blur."""
        far = (self._offsets(values) * self.scale.cpu()).abs() > FAR_SPREADS
        left = far.float().mean(0) > 0.9
        if not left.any():
            return False
        values = values.double()
        mean, spread = _mean_and_spread(torch.where(far, values, values.median(0).values))
        moved = left & (spread > 1e-14 * mean.abs())  # an entry that only jumped is fine as it is
        self._set(moved, mean, spread)
        return bool(moved.any())


def _mean_and_spread(values: Tensor) -> tuple[Tensor, Tensor]:
    # The range keeps an entry that is rarely on from looking enormous when it is.
    seen = values.amax(0) - values.amin(0)
    return values.mean(0), torch.maximum(values.std(0, correction=0), seen / 4)


class Encoder(nn.Module):
    """[N, stack, *field.shape] to [N, *self.shape]."""

    shape: tuple[int, ...]

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field, self.key = field, field.key
        self.standardizer: Standardizer | None = None

    def entries_last(self, samples: Tensor) -> Tensor:
        """Single observations, [N, *field.shape], as its standardizer reads them."""
        return samples.reshape(-1, self.field.size)

    def calibrate(self, samples: Tensor) -> None:
        """Fit to single observations from the warm-up."""
        if self.standardizer:
            self.standardizer.fit(self.entries_last(samples))


class AdaptiveVector(Encoder):
    standardizer: Standardizer

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        self.shape = (settings.frame_stack * field.size,)
        self.standardizer = Standardizer(field.size)

    def forward(self, stacks: Tensor) -> Tensor:
        entries = stacks.reshape(-1, self.field.size)
        numbers = entries if entries.is_floating_point() else entries.float()
        return self.standardizer.forward(numbers).view(-1, *self.shape)


class CategoryGrid(Encoder):
    """A plane for each id in each channel, as for MiniGrid's objects, colours and states."""

    planes: Tensor

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        height, width, channels = field.picture
        self.shape = (settings.frame_stack * channels * field.categories, height, width)
        ids, top = torch.arange(256).unsqueeze(1), field.categories - 1
        # A larger id than expected keeps its size, in the last plane.
        planes = (ids.clamp(max=top) == torch.arange(top + 1)) * (ids / top).clamp(min=1).sqrt()
        self.register_buffer("planes", planes, persistent=False)

    def forward(self, stacks: Tensor) -> Tensor:
        ids = torch.cat(self.field.channels_last(stacks).unbind(1), -1).long().clamp(0, 255)
        return nn.functional.embedding(ids, self.planes).flatten(3).permute(0, 3, 1, 2)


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
    """With scales that are fitted once, if at all."""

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
        (mean, spread), seen = _mean_and_spread(values), values.amax(0) - values.amin(0)
        declared = torch.tensor(self.spans or (0.0,), dtype=torch.float64) / 4
        unmoved = torch.where(declared > 0, declared, mean.abs().clamp(min=1))
        self.mean.copy_(mean.repeat(self.stack))
        self.scale.copy_(1 / torch.where(seen > 1e-30, spread, unmoved).repeat(self.stack))


class Image(Encoder):
    """Gives [N, channels, height, width], laid out channels-last."""

    offset: Tensor
    scale: Tensor
    next_scale: Tensor

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        height, width, channels = field.picture
        self.shape = (settings.frame_stack * channels, height, width)
        self.settings = settings
        if settings.adaptive_scales and settings.normalize and field.dtype not in ("uint8", "bool"):
            self.standardizer = Standardizer(channels)
        self.unit = 1 / 255 if field.dtype == "uint8" else 1.0
        # Whole pictures, since broadcasting over a few innermost channels is slow.
        self.register_buffer("offset", torch.zeros(height, width, self.shape[0]))
        self.register_buffer("scale", torch.empty_like(self.offset))
        self.differences = settings.frame_differences if settings.frame_stack > 1 else 0.0
        if self.differences:
            self.register_buffer("next_scale", torch.empty_like(self.offset))
        self._set_scales(torch.full((channels,), self.unit), torch.zeros(field.picture))

    def _set_scales(self, scale: Tensor, mean: Tensor) -> None:
        """From those of one frame, [channels] and [height, width, channels]."""
        stack = self.settings.frame_stack
        self.scale.copy_(scale.repeat(stack))
        self.offset.copy_((-mean * scale).repeat(1, 1, stack))
        if self.differences:
            # A stack's frames are nearly alike, which hides motion from a gradient.
            older = slice(-len(scale))
            self.next_scale.zero_()[..., older] = self.differences * self.scale[..., older]
            self.scale[..., older] *= -self.differences
            self.offset[..., older] = 0

    def entries_last(self, samples: Tensor) -> Tensor:
        entries: Tensor = self.field.channels_last(samples).flatten(0, -2)
        return entries

    def _standardized(self, pixels: Tensor) -> Tensor:
        if self.standardizer is None:
            return pixels.float()
        frames = pixels.unflatten(-1, (-1, self.field.picture[2]))
        return self.standardizer.forward(frames).flatten(-2)

    def forward(self, stacks: Tensor) -> Tensor:
        if stacks.dtype == torch.uint8 and stacks.ndim == 4 and is_plain_host_tensor(stacks):
            return self._from_grey_bytes(stacks).permute(0, 3, 1, 2)
        frames = self.field.channels_last(stacks).unbind(1)
        pixels = self._standardized(torch.cat(frames, -1))  # a copy, so it may be changed
        in_place = pixels if is_plain_host_tensor(pixels) and not pixels.requires_grad else None
        offset = self.offset
        if self.differences:
            # Each frame's successor. What wraps round from another pixel has a scale of 0.
            following = pixels.flatten(1).roll(-self.field.picture[2], 1).view_as(pixels)
            offset = torch.addcmul(offset, following, self.next_scale)
        return torch.addcmul(offset, pixels, self.scale, out=in_place).permute(0, 3, 1, 2)

    def _from_grey_bytes(self, stacks: Tensor) -> Tensor:
        import cv2  # ten times faster at interleaving than PyTorch

        planes = list(stacks.flatten(2).numpy().swapaxes(0, 1))
        if self.differences:
            # An older frame's two scales differ only in sign, so whole numbers can be subtracted.
            changes = [cv2.subtract(a, b, dtype=cv2.CV_16S) for a, b in pairwise(planes)]
            planes = [*changes, planes[-1].astype("int16")]
        pixels = torch.from_numpy(cv2.merge(planes)).view(-1, *self.scale.shape).float()
        return torch.addcmul(self.offset, pixels, self.scale, out=pixels)

    def calibrate(self, samples: Tensor) -> None:
        super().calibrate(samples)
        frames = self._standardized(self.field.channels_last(samples).to(self.scale.device)).cpu()
        scale, mean = torch.full(frames.shape[-1:], self.unit), torch.zeros(frames.shape[1:])
        if self.settings.normalize and not self.standardizer:
            largest = frames.abs().amax((0, 1, 2))
            scale = torch.where(largest > 1e-30, 1 / largest, scale)
        if self.settings.center_frames:
            mean = frames.mean(0)
            spread = (frames.var(0, correction=0) * scale**2).mean().sqrt()
            scale = scale / spread.clamp(min=1 / MOST_GAIN)
        self._set_scales(scale, mean)


def build_encoder(field: Field, settings: Settings) -> Encoder:
    if field.kind == "discrete":
        return OneHot(field, settings)
    if field.kind == "image":
        return CategoryGrid(field, settings) if field.categories else Image(field, settings)
    adapts = settings.adaptive_scales and settings.normalize
    return AdaptiveVector(field, settings) if adapts else Vector(field, settings)
