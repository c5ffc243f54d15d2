"""A plain dense network, run and differentiated by hand.

On a processor, a small network's time goes to modules and autograd rather than to arithmetic.
These are the same kernels without them. The modules own the weights, and remain the reference.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qcade.config.settings import Settings
from qcade.nets.heads import Head
from qcade.nets.layers import Hidden
from qcade.nets.torsos import Torso
from qcade.spec import Spec

_relu_backward = torch.ops.aten.threshold_backward.default
_norm_backward = torch.ops.aten.native_layer_norm_backward.default

_Affine = tuple[Tensor, Tensor]  # a weight and a bias


class _Visit(NamedTuple):
    """What the backward pass needs of one hidden layer."""

    inputs: Tensor
    sums: Tensor
    moments: list[Tensor]
    outputs: Tensor


def is_plain(spec: Spec, settings: Settings) -> bool:
    extras = settings.recurrent or settings.noisy or settings.feedback or settings.head_layers
    dense_only = settings.torso == "mlp" and not spec.images and settings.hidden
    return bool(dense_only and settings.head == "scalar" and not extras)


def _fill(layer: _Affine, slopes: Tensor, inputs: Tensor, gradients: dict[Tensor, Tensor]) -> None:
    torch.mm(slopes.t(), inputs, out=gradients[layer[0]])
    torch.sum(slopes, 0, out=gradients[layer[1]])


class Plain:
    """Every method is called with gradients off."""

    def __init__(self, torso: Torso, head: Head) -> None:
        self.encoders, self.actions = torso.inputs, head.actions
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

    def forward(self, inputs: dict[str, Tensor]) -> tuple[Tensor, list[_Visit]]:
        """Rows as [T, B, ...], to Q-values as [T * B, actions] and the way there."""
        parts = [encoder.forward(inputs[encoder.key].flatten(0, 1)) for encoder in self.encoders]
        x, visits = parts[0] if len(parts) == 1 else torch.cat(parts, 1), []
        for linear, norm in self.layers:
            outputs = sums = functional.linear(x, *linear)
            moments: list[Tensor] = []
            if norm:
                outputs, *moments = torch.native_layer_norm(sums, sums.shape[1:], *norm)
            visits.append(_Visit(x, sums, moments, outputs.relu_()))
            x = outputs
        q = functional.linear(x, *self.advantage)
        if self.value:
            q += functional.linear(x, *self.value).sub_(q.mean(1, keepdim=True))
        return q, visits

    def backward(
        self, visits: list[_Visit], actions: Tensor, slopes: Tensor, gradients: dict[Tensor, Tensor]
    ) -> None:
        """Overwrites each weight's gradient, from the loss's slope at the actions, both [N, 1]."""
        features = visits[-1].outputs
        per_action = slopes.new_zeros(len(slopes), self.actions).scatter_(1, actions, slopes)
        if self.value:
            per_action.sub_(slopes, alpha=1 / self.actions)
        _fill(self.advantage, per_action, features, gradients)
        flow = per_action @ self.advantage[0]
        if self.value:
            _fill(self.value, slopes, features, gradients)
            flow.addcmul_(slopes, self.value[0])
        for visit, (linear, norm) in zip(visits[::-1], self.layers[::-1], strict=True):
            flow = _relu_backward(flow, visit.outputs, 0)
            if norm:
                gain, shift, _ = norm
                flow, *found = _norm_backward(
                    flow, visit.sums, gain.shape, *visit.moments, gain, shift, [True] * 3
                )
                gradients[gain].copy_(found[0])
                gradients[shift].copy_(found[1])
            _fill(linear, flow, visit.inputs, gradients)
            if visit is not visits[0]:
                flow = flow @ linear[0]
