"""Float32 matrix products through oneDNN, on the CPUs where that beats PyTorch's own choice.

PyTorch calls MKL, which runs at half speed on an AMD processor with AVX-512. oneDNN's call is
private and cannot be traced or exported, so only a learner's networks take it.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

FEWEST_MULTIPLICATIONS = 2**21  # below this, the call costs more than it saves

_onednn_linear: Any = getattr(getattr(torch.ops.mkldnn, "_linear_pointwise", None), "default", None)


@functools.cache
def onednn_is_faster() -> bool:
    cpu: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(_onednn_linear and cpu.get("avx512_f") and "AMD" in cpu.get("cpu_name", ""))


def _is_large(x: Tensor, weight: Tensor) -> bool:
    return x.ndim == 2 and len(x) * weight.numel() >= FEWEST_MULTIPLICATIONS


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for float32 matrices on the host, with gradients off."""
    if not _is_large(x, weight):
        return functional.linear(x, weight, bias)
    result: Tensor = _onednn_linear(x, weight, bias, "none", [], "")
    return result


class _Affine(torch.autograd.Function):
    """`product` with gradients."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        # Gradients are on where a user's loss differentiates twice.
        times = functional.linear if torch.is_grad_enabled() else product
        return (
            times(slopes, weight.t()) if wanted[0] else None,
            times(slopes.t(), x.t()) if wanted[1] else None,
            slopes.sum(0) if wanted[2] else None,
        )


_affine: Any = _Affine.apply


class OnednnLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not _is_large(x, self.weight) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        result: Tensor = _affine(x.contiguous(), self.weight, self.bias)
        return result
