"""With products.py, every shortcut that skips autograd or calls something private in PyTorch.

Each is taken only for what it knows, and only where this PyTorch has the call; anything else
takes the plain path, which tests compare it with. docs/performance.md gives each one's gain.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcade.nets.heads import Head, Stream
from qcade.nets.layers import Hidden
from qcade.nets.torsos import Torso


def _kernel(name: str) -> Any:
    return getattr(getattr(torch.ops.aten, name, None), "default", None)


_relu_backward = _kernel("threshold_backward")
_norm_backward = _kernel("native_layer_norm_backward")

# The derivative of each loss that has a known one, from prediction minus target.
SLOPES: dict[str, Callable[[Tensor], Tensor]] = {
    "huber": lambda errors: errors.clamp(-1, 1),
    "squared": lambda errors: 2 * errors,
}


def cpu_has_bfloat16() -> bool:
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


_Affine = tuple[Tensor, Tensor]  # a weight and a bias


class _Activations(NamedTuple):
    """What the backward pass needs of one hidden layer."""

    inputs: Tensor
    sums: Tensor
    moments: list[Tensor]
    outputs: Tensor


def _fill(layer: _Affine, slopes: Tensor, inputs: Tensor, gradients: dict[Tensor, Tensor]) -> None:
    torch.mm(slopes.t(), inputs, out=gradients[layer[0]])
    torch.sum(slopes, 0, out=gradients[layer[1]])


class DenseByHand:
    """A small dense network's time goes to modules and autograd, not to arithmetic.

    This runs the same kernels without them, on the modules' own weights, with gradients off.
    """

    @classmethod
    def of(cls, member: Any) -> "DenseByHand | None":
        """None unless the network is one stack of the layers that are known here."""
        torso, head = member.towers[0], member.head
        known = (nn.ModuleDict, nn.ModuleList, nn.Sequential, nn.Identity, nn.Linear, nn.LayerNorm)
        known_types = {*known, Torso, Hidden, Head, Stream, *map(type, torso.encoders.modules())}
        layers = [layer for child in member.children() for layer in child.modules()]
        hidden = [layer for layer in layers if type(layer) is Hidden]
        plain = all(type(layer) in known_types for layer in layers) and head.atoms == 1
        plain &= head.mixing is None
        one_stack = hidden and hidden == list(torso.dense) and not member.fed_actions
        return (
            cls(torso, head) if plain and one_stack and _relu_backward and _norm_backward else None
        )

    def __init__(self, torso: Torso, head: Head) -> None:
        self.encoders, self.actions = torso.inputs, head.outputs
        self.product: Callable[..., Tensor] = functional.linear  # for the hidden layers
        self.layers = [
            (
                (layer.linear.weight, layer.linear.bias),
                (layer.norm.weight, layer.norm.bias, layer.norm.eps) if layer.norm else None,
            )
            for layer in torso.dense
            if isinstance(layer, Hidden)
        ]
        self.advantage = head.advantage.output.weight, head.advantage.output.bias
        self.value = head.value and (head.value.output.weight, head.value.output.bias)

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, list[_Activations]]:
        """Rows as [T, B, ...], to Q-values as [T * B, actions] and the way there."""
        parts = [encoder.forward(inputs[encoder.key].flatten(0, 1)) for encoder in self.encoders]
        x, activations = parts[0] if len(parts) == 1 else torch.cat(parts, 1), []
        for linear, norm in self.layers:
            outputs = sums = self.product(x, *linear)
            moments: list[Tensor] = []
            if norm:
                outputs, *moments = torch.native_layer_norm(sums, sums.shape[1:], *norm)
            activations.append(_Activations(x, sums, moments, outputs.relu_()))
            x = outputs
        q = functional.linear(x, *self.advantage)
        if self.value:
            q += functional.linear(x, *self.value).sub_(q.mean(1, keepdim=True))
        return q, activations

    def backward(
        self,
        activations: list[_Activations],
        actions: Tensor,
        slopes: Tensor,
        gradients: dict[Tensor, Tensor],
    ) -> None:
        """Overwrites each weight's gradient, from the loss's slope at the actions, both [N, 1]."""
        features = activations[-1].outputs
        per_action = slopes.new_zeros(len(slopes), self.actions).scatter_(1, actions, slopes)
        if self.value:
            per_action.sub_(slopes, alpha=1 / self.actions)
        _fill(self.advantage, per_action, features, gradients)
        flow = per_action @ self.advantage[0]
        if self.value:
            _fill(self.value, slopes, features, gradients)
            flow.addcmul_(slopes, self.value[0])
        for layer, (linear, norm) in zip(activations[::-1], self.layers[::-1], strict=True):
            flow = _relu_backward(flow, layer.outputs, 0)
            if norm:
                gain, shift, _ = norm
                flow, *found = _norm_backward(
                    flow, layer.sums, gain.shape, *layer.moments, gain, shift, [True] * 3
                )
                gradients[gain].copy_(found[0])
                gradients[shift].copy_(found[1])
            _fill(linear, flow, layer.inputs, gradients)
            if layer is not activations[0]:
                flow = self.product(flow, linear[0].t())
