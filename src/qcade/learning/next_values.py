"""How a state is valued from its actions' atoms, [..., actions, atoms]."""

import torch
from torch import Tensor

from qcade.nets.heads import Atoms, forbid


def at_action(per_action: Tensor, actions: Tensor) -> Tensor:
    """[..., actions, atoms] and [...] to [..., atoms]."""
    index = actions[..., None, None].expand(*actions.shape, 1, per_action.shape[-1])
    return per_action.gather(-2, index).squeeze(-2)


def greedy(atoms: Atoms, chooser: Tensor, mask: Tensor | None) -> Atoms:
    """The atoms of the allowed action that `chooser` rates highest.

    With the atoms' own means this is max; with the online network's, double (van Hasselt 2016).
    """
    actions = forbid(chooser, mask).argmax(-1)
    if atoms.probabilities is None:
        return Atoms(at_action(atoms.values, actions))
    probabilities = at_action(atoms.probabilities, actions)
    return Atoms(atoms.values.expand_as(probabilities), probabilities)


def widening(gaps: Tensor, share: float, cap: float) -> Tensor:
    """How much of each learned gap advantage learning has added."""
    return share * (gaps.clamp(max=cap) if cap else gaps)


def narrowed(q: Tensor, share: float, cap: float) -> Tensor:
    """The true values, from those whose gaps advantage learning has widened."""
    return q + widening(q.amax(-1, keepdim=True) - q, share, cap) if share else q


def lower(first: Atoms, second: Atoms) -> tuple[Atoms, Tensor]:
    """The one with the lower mean (Fujimoto et al. 2018), and where that was the first."""
    first_lower = first.mean() <= second.mean()
    pick = first_lower.unsqueeze(-1)
    values = torch.where(pick, first.values, second.values)
    if first.probabilities is None or second.probabilities is None:
        return Atoms(values), first_lower
    return Atoms(values, torch.where(pick, first.probabilities, second.probabilities)), first_lower


def scaled_log_policy(q: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    """temperature * log softmax(q / temperature), without overflow."""
    q = forbid(q, mask)
    advantage = q - q.amax(-1, keepdim=True)
    return advantage - temperature * (advantage / temperature).logsumexp(-1, keepdim=True)


def soft(atoms: Atoms, mask: Tensor | None, temperature: float) -> Atoms:
    """The softmax policy's value with its entropy (Vieillard et al. 2020, equation 2)."""
    log_policy = scaled_log_policy(atoms.mean(), mask, temperature)
    policy = (log_policy / temperature).exp()
    entropy = -(policy * log_policy).sum(-1, keepdim=True)
    if atoms.probabilities is None:
        return Atoms((policy.unsqueeze(-1) * atoms.values).sum(-2) + entropy)
    return Atoms(atoms.values + entropy, (policy.unsqueeze(-1) * atoms.probabilities).sum(-2))


def munchausen_bonus(q: Tensor, actions: Tensor, mask: Tensor | None, temperature: float) -> Tensor:
    """The taken action's scaled log-probability, clipped to [-1, 0] as in the same paper."""
    log_policy = scaled_log_policy(q, mask, temperature)
    return log_policy.gather(-1, actions.unsqueeze(-1)).squeeze(-1).clamp(-1, 0)
