"""Each network's weights live in one flat tensor, so a step is a few large operations.

Building a torch.optim class imports the compiler, which takes longer than solving CartPole.
"""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from qcade.config.settings import Settings
from qcade.learning.extension import TorchOptimizer

BETAS = (0.9, 0.999)
RMSPROP_DECAY = 0.95


def _views(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    views, offset = [], 0
    for parameter in parameters:
        layout = torch.empty_like(parameter).stride()
        views.append(flat.as_strided(parameter.shape, layout, offset))
        offset += parameter.numel()
    return views


def flatten(module: nn.Module) -> Tensor:
    """Move the parameters into one tensor, the trained ones first, and return it."""
    parameters = sorted(module.parameters(), key=lambda parameter: not parameter.requires_grad)
    flat = parameters[0].new_empty(sum(parameter.numel() for parameter in parameters))
    for parameter, view in zip(parameters, _views(flat, parameters), strict=True):
        parameter.data = view.copy_(parameter.detach())
    return flat


class Optimizer:
    def __init__(self, module: nn.Module, settings: Settings) -> None:
        self.settings = settings
        self.all_weights = flatten(module)
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.weights = self.all_weights[: sum(p.numel() for p in self.parameters)]
        self.gradient = torch.zeros_like(self.weights)
        views = _views(self.gradient, self.parameters)
        self.gradients: dict[Tensor, Tensor] = dict(zip(self.parameters, views, strict=True))
        self.first, self.second = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.steps = self.weights.new_zeros(())
        self.own: TorchOptimizer | None = None
        if ":" in settings.optimizer:
            self.own = TorchOptimizer(
                settings.optimizer, self.parameters, settings.lr, settings.optimizer_args
            )

    def tensors(self) -> dict[str, Tensor]:
        return {"first": self.first, "second": self.second, "steps": self.steps}

    def forget(self) -> None:
        for tensor in self.tensors().values():
            tensor.zero_()
        for part in self.own.parts if self.own else ():
            part.state.clear()

    def step(self, lr: Tensor) -> None:
        """Follows whatever `gradients` holds."""
        settings, gradient = self.settings, self.gradient
        if settings.clip_grad_value:
            gradient.clamp_(-settings.clip_grad_value, settings.clip_grad_value)
        if settings.clip_grad_norm:
            norm = gradient.dot(gradient).sqrt_()
            gradient.div_(norm.div_(settings.clip_grad_norm).clamp_(min=1))
        if self.own:
            for parameter, view in self.gradients.items():
                parameter.grad = view
            self.own.step(float(lr))
        else:
            {"adam": self._adam, "rmsprop": self._rmsprop, "radam": self._radam}[
                settings.optimizer
            ](lr)

    def flush_tiny_moments(self) -> None:
        """A dead unit's moments decay into denormal numbers, which CPUs handle slowly."""
        for moment in (self.first, self.second):
            moment.masked_fill_(moment.abs() < 1e-30, 0)

    def _adam(self, lr: Tensor) -> None:
        adam(
            [self.weights], [self.gradient], [self.first], [self.second], [], [self.steps],
            fused=True, amsgrad=False, beta1=BETAS[0], beta2=BETAS[1], lr=lr, weight_decay=0.0,
            eps=self.settings.optimizer_epsilon, maximize=False,
        )  # fmt: skip

    def _average(self, first_decay: float, second_decay: float) -> None:
        self.steps += 1
        self.first.lerp_(self.gradient, 1 - first_decay)
        self.second.mul_(second_decay).addcmul_(
            self.gradient, self.gradient, value=1 - second_decay
        )

    def _rmsprop(self, lr: Tensor) -> None:
        """The Nature paper's: centred, with epsilon under the root."""
        self._average(RMSPROP_DECAY, RMSPROP_DECAY)
        variance = torch.addcmul(self.second, self.first, self.first, value=-1).clamp_(min=0)
        change = variance.add_(self.settings.optimizer_epsilon).rsqrt_().mul_(self.gradient)
        self.weights.addcmul_(change, lr, value=-1)

    def _radam(self, lr: Tensor) -> None:
        """Liu et al. 2020: plain momentum until the variance estimate can be trusted."""
        self._average(*BETAS)
        first_share, second_share = (-(self.steps * math.log(beta)).expm1() for beta in BETAS)
        most = 2 / (1 - BETAS[1]) - 1
        length = most - 2 * self.steps * (1 - second_share) / second_share
        trust = ((length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)).sqrt()
        adaptive = (
            trust * second_share.sqrt() / (self.second.sqrt() + self.settings.optimizer_epsilon)
        )
        change = torch.where(length > 5, adaptive, 1.0).mul_(self.first)
        self.weights.addcmul_(change, lr / first_share, value=-1)


def differentiate(loss: Tensor, optimizers: list[Optimizer]) -> None:
    """Fills the optimisers' gradients."""
    views = {x: view for optimizer in optimizers for x, view in optimizer.gradients.items()}
    found = torch.autograd.grad(loss, list(views), allow_unused=True, materialize_grads=True)
    for view, gradient in zip(views.values(), found, strict=True):
        view.copy_(gradient)
