"""Torsos turn observations into features: one per image, and one for everything else."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from qcade.config.settings import Settings
from qcade.nets.boards import OpenLines, Places
from qcade.nets.bodies import build_body
from qcade.nets.encoders import Encoder, build_encoder, is_plain_host_tensor
from qcade.nets.layers import dense
from qcade.nets.tables import EntriesAndPooled, OtherRows
from qcade.spec import Field, Spec

CHUNK_ROWS = 64

_threads = ContextVar[Executor | None]("helpers", default=None)


@contextlib.contextmanager
def sharing_chunks(threads: Executor | None) -> Iterator[None]:
    before = _threads.set(threads)
    try:
        yield
    finally:
        _threads.reset(before)


def _in_chunks(function: Callable[[Sequence[Tensor]], Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """A large block of images as floats would not stay in a CPU's cache. Gradients must be off.

    The chunks are the same however many threads share them, and so is the result.
    """
    if len(inputs[0]) <= CHUNK_ROWS:
        return function(inputs)
    chunks = zip(*(x.split(CHUNK_ROWS) for x in inputs), strict=True)
    threads = _threads.get()
    # Each thread has a gradient mode of its own.
    results = threads.map(torch.no_grad()(function), chunks) if threads else map(function, chunks)
    return torch.cat(list(results))


class Torso(nn.Module):
    body: nn.Module

    def __init__(
        self, fields: tuple[Field, ...], body: str, settings: Settings, actions: int
    ) -> None:
        super().__init__()
        self.inputs: list[Encoder] = [build_encoder(field, settings) for field in fields]
        self.inputs += [OpenLines(field) for field in fields if body == "board"]
        tables = [field for field in fields if field.is_table and settings.row_pool]
        self.inputs += [OtherRows(field, settings) for field in tables]
        self.encoders = nn.ModuleList(self.inputs)
        layout = settings.towers if fields[0].kind == "image" else "stacked"
        self.shared = layout == "shared"
        self.axis = 3 if layout == "tiled" else 1
        shape = list(self.inputs[0].shape)
        if not self.shared:
            shape[self.axis - 1] = sum(encoder.shape[self.axis - 1] for encoder in self.inputs)
        # How many places have features of their own for the head, and how many each has.
        self.places: tuple[int, int] | None = None
        if body == "board":
            self.body = board = Places(tuple(shape), actions, settings)
            self.places, features = (board.count, board.width), board.count * board.width
        elif tables:
            self.body = pooled = EntriesAndPooled(self.inputs, settings)
            features = pooled.features
        else:
            self.body, features = build_body(body, tuple(shape), settings)
        widths = (features, *settings.hidden[: len(settings.hidden) - settings.head_layers])
        self.dense = dense(widths, settings)
        self.features = widths[-1] * (len(fields) if self.shared else 1)
        self.convolutional = fields[0].kind == "image" and body not in ("mlp", "board")
        self.in_bfloat16 = False

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """[T, B, stack, ...] for each field, to [T * B, features], and after those the places'."""
        stacks = [inputs[encoder.key].flatten(0, 1) for encoder in self.inputs]
        if self.convolutional and is_plain_host_tensor(stacks[0]) and not torch.is_grad_enabled():
            return _in_chunks(self._encode, stacks)
        return self._encode(stacks)

    def _encode(self, stacks: Sequence[Tensor]) -> Tensor:
        parts = [encoder(stack) for encoder, stack in zip(self.inputs, stacks, strict=True)]
        if self.shared:
            return torch.cat([self._features(part) for part in parts], 1)
        return self._features(parts[0] if len(parts) == 1 else torch.cat(parts, self.axis))

    def _features(self, x: Tensor) -> Tensor:
        if not self.in_bfloat16:
            return self._layers(x)
        # The cache of cast weights would go stale inside a captured graph.
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            return self._layers(x).float()

    def _layers(self, x: Tensor) -> Tensor:
        x = self.body(x)
        features: Tensor = self.dense(x)
        return torch.cat([features, x], 1) if self.places else features


def build_torsos(spec: Spec, settings: Settings) -> dict[str, Torso]:
    images = spec.images
    groups: dict[str, tuple[Field, ...]] = {field.name: (field,) for field in images}
    if len(images) > 1 and settings.towers != "separate":
        groups = {"screens": images}
    actions = spec.actions.count
    torsos = {name: Torso(x, settings.torso, settings, actions) for name, x in groups.items()}
    if rest := tuple(field for field in spec.fields if field.kind != "image"):
        name = "vector_" if "vector" in torsos else "vector"
        torsos[name] = Torso(rest, "mlp" if images else settings.torso, settings, actions)
    # A key such as "items" would hide a method of ModuleDict.
    return {
        f"{name}_" if hasattr(nn.ModuleDict(), name) else name: torso
        for name, torso in torsos.items()
    }
