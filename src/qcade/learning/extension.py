"""A researcher's own rules, each wrapped so that a mistake in it is reported under its name.

Checking their results reads the device, so they are never captured in a CUDA graph.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qcade import user_code
from qcade.errors import RunError, UsageError
from qcade.nets.network import Tensors
from qcade.state import Array, State, derived_seed


class Rule:
    setting: str
    built_ins: dict[str, Any] = {}

    def __init__(self, name: str) -> None:
        self.code = self.built_ins.get(name) or user_code.find(self.setting, name)
        self.label = f"The {self.setting} {name.removeprefix(user_code.UNSAVED)}"

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            raise  # the trainer saves the run first
        except Exception as error:
            raise RunError(f"{self.label} failed.\n{user_code.user_traceback(error)}") from None

    def checked(self, result: Any, shape: tuple[int, ...], *inputs: Tensor) -> Tensor:
        """A NaN is the rule's fault only if its `inputs` had none."""
        if not isinstance(result, Tensor) or result.shape != shape:
            found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result)
            raise UsageError(
                f"{self.label} returned {found}. Return a tensor of shape {list(shape)}."
            )
        if not result.isfinite().all() and all(x.isfinite().all() for x in inputs):
            raise RunError(
                f"{self.label} returned NaN or infinity for finite inputs. Look for a logarithm, "
                "root or division at zero, or an exponential that overflows."
            )
        return result

    def differentiable(self, loss: Tensor) -> Tensor:
        if not loss.requires_grad:
            raise UsageError(
                f"{self.label} returned a value with no gradient. Compute it with PyTorch's "
                "operations, without detach, item or NumPy."
            )
        return loss


class Loss(Rule):
    setting = "loss"

    def __call__(self, predicted: Tensor, target: Tensor) -> Tensor:
        flat = predicted.flatten(), target.flatten().clone()
        with self.blamed():
            result = self.code(*flat)
        return self.differentiable(self.checked(result, flat[0].shape, *flat)).view_as(predicted)


class NextValue(Rule):
    setting = "next_value"

    def __call__(self, target_q: Tensor, online_q: Tensor, mask: Tensor | None) -> Tensor:
        shape = target_q.shape[:-1]
        mask = torch.ones_like(target_q, dtype=torch.bool) if mask is None else mask
        flat = [x.flatten(0, -2) for x in (target_q, online_q, mask)]
        with self.blamed():
            result = self.code(*(x.clone() for x in flat))
        return self.checked(result, flat[0].shape[:1], *flat).to(target_q).reshape(shape)


class ExplorationRule(Rule):
    setting = "exploration_rule"

    def __init__(self, name: str, seed: int) -> None:
        super().__init__(name)
        self.generator = torch.Generator().manual_seed(derived_seed(seed, self.setting))

    def __call__(self, q: Array, mask: Array | None, step: int) -> Array:
        allowed = np.ones(q.shape, bool) if mask is None else mask
        values = torch.tensor(q)
        with self.blamed():
            result = self.code(values, torch.tensor(allowed), step, self.generator)
        actions: Array = self.checked(result, q.shape[:1], values).detach().cpu().numpy()
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= q.shape[1]:
            raise UsageError(
                f"{self.label} returned {actions[:4]} as actions. Return integers from 0 to "
                f"{q.shape[1] - 1}."
            )
        if not allowed[np.arange(len(q)), actions].all():
            raise UsageError(f"{self.label} chose a forbidden action. Choose where mask is true.")
        return actions.astype(np.int64)


class Batch(dict[str, Tensor]):
    """What an auxiliary loss reads, as `batch.features` or `batch["features"]`."""

    def __getattr__(self, name: str) -> Tensor:
        if name not in self:
            raise AttributeError(f"The batch has no {name}. It has {', '.join(self)}.")
        return self[name]


@contextlib.contextmanager
def _seeded(seed: int, device: torch.device) -> Iterator[None]:
    """A module's own random draws then repeat, and resume, with the run."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


class RewardPrediction(nn.Module):
    """The built-in auxiliary loss (Jaderberg et al. 2017). A memory learns what to keep far sooner
    from the next reward than from a long return, in which that reward is lost among the rest."""

    def __init__(self, features: int, actions: int) -> None:
        super().__init__()
        self.rewards = nn.Linear(features, actions)

    def forward(self, batch: Batch) -> Tensor:
        predicted = self.rewards(batch.features).gather(1, batch.action.unsqueeze(1)).squeeze(1)
        paid = torch.where(batch.valid, batch.reward, 0)
        errors = predicted - paid / paid.abs().amax().clamp(min=1e-30)  # in no units
        return torch.where(batch.valid, errors, 0).square().mean()


class Auxiliary(Rule):
    setting = "auxiliary"
    built_ins = {"reward": RewardPrediction}

    def __init__(self, name: str, features: int, actions: int, seed: int, device: Any) -> None:
        super().__init__(name)
        self.seed, self.device, self.built_in = seed, device, name in self.built_ins
        with self.blamed(), _seeded(seed, device):
            module = self.code(features, actions)
        if not isinstance(module, nn.Module):
            raise UsageError(f"{self.label} is not an nn.Module class. Derive it from one.")
        self.module = module.to(device)

    def __call__(self, batch: Tensors, update: int) -> Tensor:
        if self.built_in:  # it needs no checks, so it can be captured
            loss: Tensor = self.module(Batch(batch))
            return loss
        with self.blamed(), _seeded(self.seed + 1 + update, self.device):
            result = self.module(Batch(batch))
        return self.differentiable(self.checked(result, (), batch["features"]))


def _converted(tree: Any, kind: type, convert: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _converted(item, kind, convert) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)(_converted(item, kind, convert) for item in tree)
    return convert(tree) if isinstance(tree, kind) else tree


class TorchOptimizer(Rule):
    setting = "optimizer"

    def __init__(self, name: str, weights: list[Any], lr: float, keywords: dict[str, Any]) -> None:
        super().__init__(name)
        if not (isinstance(self.code, type) and issubclass(self.code, torch.optim.Optimizer)):
            raise UsageError(f"{self.label} is not a torch.optim.Optimizer class. Name one.")
        if self.code in (torch.optim.LBFGS, torch.optim.SparseAdam):
            raise UsageError(
                f"{self.label} cannot step on one dense gradient of one batch. Choose another."
            )
        # PyTorch's Muon takes matrices alone, and leaves all other weights to Adam.
        only_matrices = issubclass(self.code, torch.optim.Muon)
        rest = [x for x in weights if only_matrices and x.dim() != 2]
        own = [x for x in weights if not only_matrices or x.dim() == 2]
        keywords = {key: tuple(x) if isinstance(x, list) else x for key, x in keywords.items()}
        build: Any = self.code
        try:
            self.parts = [build(own, lr=lr, **keywords)] if own else []
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"{self.label} refused its arguments: {error}. Correct optimizer_args or lr."
            ) from None
        if rest:
            self.parts.append(torch.optim.Adam(rest, lr))

    def step(self, lr: float) -> None:
        with self.blamed():
            for part in self.parts:
                for group in part.param_groups:
                    group["lr"] = lr
                part.step()

    def state_dict(self) -> State:
        states = {"parts": [part.state_dict() for part in self.parts]}
        return dict(_converted(states, Tensor, lambda x: x.detach().cpu().numpy().copy()))

    def load_state_dict(self, state: State) -> None:
        states = _converted(state["parts"], np.ndarray, torch.from_numpy)
        for part, own in zip(self.parts, states, strict=True):
            part.load_state_dict(own)
            # A tensor's memory layout is not saved, and a fused step needs its weight's.
            for weight, tensors in part.state.items():
                for name, x in tensors.items():
                    if isinstance(x, Tensor) and x.shape == weight.shape:
                        tensors[name] = torch.empty_like(weight, dtype=x.dtype).copy_(x)
