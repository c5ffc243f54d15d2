"""Unreduced losses between a prediction and a target, both [..., atoms]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from qcade.nets.heads import Atoms, forbid

SCALAR: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "huber": partial(functional.huber_loss, reduction="none"),
    "squared": partial(functional.mse_loss, reduction="none"),
}
# Towards a target of zero, the logits of unused atoms would fall without end, and their large
# weights give wild values in new states. This floor moves a mean by under 1e-4 of the range.
LOWEST_LOGIT = -13.0


def project(target: Atoms, support: Tensor) -> Tensor:
    """Shares each atom between its two neighbours on an even support (Bellemare et al. 2017)."""
    assert target.probabilities is not None
    top = len(support) - 1
    position = ((target.values - support[0]) / (support[-1] - support[0]) * top).nan_to_num()
    position = position.clamp(0, top)
    below = position.floor().clamp(max=top - 1)
    upper_share = target.probabilities * (position - below)
    projected = torch.zeros_like(target.probabilities)
    projected.scatter_add_(-1, below.long(), target.probabilities - upper_share)
    return projected.scatter_add_(-1, below.long() + 1, upper_share)


def gaussian_histogram(means: Tensor, support: Tensor, spread: float) -> Tensor:
    """From [..., 1], a bell around each mean, `spread` atoms wide (Imani and White 2018)."""
    means = means.nan_to_num().clamp(support[0], support[-1])
    distances = (means - support) / (spread * (support[1] - support[0]))
    return (distances.square() / -2).clamp(min=LOWEST_LOGIT).softmax(-1)


def categorical_loss(logits: Tensor, target: Tensor) -> Tensor:
    """The KL divergence, which has cross-entropy's gradient and is 0 at the target."""
    return functional.kl_div(logits.log_softmax(-1), target, reduction="none").sum(-1)


def quantile_loss(predicted: Tensor, target: Tensor, fractions: Tensor) -> Tensor:
    """Quantile Huber loss (Dabney et al. 2018), summed over predictions, averaged over targets."""
    predicted, target = torch.broadcast_tensors(predicted.unsqueeze(-1), target.unsqueeze(-2))
    fractions = fractions.unsqueeze(-1)
    weights = torch.where(target < predicted, 1 - fractions, fractions)
    return (weights * functional.huber_loss(predicted, target, reduction="none")).mean(-1).sum(-1)


def margin_loss(q: Tensor, actions: Tensor, mask: Tensor | None, margin: float) -> Tensor:
    """Hester et al. 2018: zero once the shown action leads every legal one by `margin`."""
    shown = actions.unsqueeze(-1)
    raised = q + torch.full_like(q, margin).scatter(-1, shown, 0.0)
    return forbid(raised, mask).amax(-1) - q.gather(-1, shown).squeeze(-1)


def conservative_loss(
    q: Tensor, actions: Tensor, mask: Tensor | None, temperature: float
) -> Tensor:
    """Kumar et al. 2020, equation 4: lowers a soft maximum, and raises the action in the data."""
    soft_maximum = temperature * (forbid(q, mask) / temperature).logsumexp(-1)
    return soft_maximum - q.gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def window_errors(errors: Tensor, valid: Tensor) -> Tensor:
    """[T, B] to [B]: 0.9 of the largest and 0.1 of the mean (Kapturowski et al. 2019)."""
    errors = torch.where(valid, errors, 0)
    return 0.9 * errors.amax(0) + 0.1 * errors.sum(0) / valid.sum(0).clamp(min=1)
