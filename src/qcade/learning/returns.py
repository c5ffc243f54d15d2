"""Discounts and returns. Index t is the transition that leaves row t; time is the first axis."""

import torch
from torch import Tensor


def discounts_between(gamma: Tensor | float, terminal: Tensor, players: Tensor | None) -> Tensor:
    """From [T + 1, B], each transition's discount. It is negative where the turn passes, since
    the next row's value is then the opponent's."""
    discounts = torch.where(terminal[1:], 0.0, gamma)
    if players is None:
        return discounts
    return torch.where(players[1:] == players[:-1], discounts, -discounts)


def shortfalls(q: Tensor, actions: Tensor, counted: Tensor) -> Tensor:
    """How far each action's value lies below the best one's."""
    taken = q.gather(-1, actions.unsqueeze(-1)).squeeze(-1)
    return torch.where(counted, q.amax(-1) - taken, 0)


def follows_greedy(q: Tensor, actions: Tensor, counted: Tensor) -> Tensor:
    """Watkins 1989: what follows another action says nothing of the greedy policy.

    A near tie is let through, or the churn among equals would cut almost every trace.
    """
    shortfall = shortfalls(q, actions, counted)
    return shortfall <= shortfall.mean()


def n_step_returns(
    rewards: Tensor, discounts: Tensor, ends: Tensor, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """From [T + n - 1, B]: each row's reward sum, its discount, and how far ahead it bootstraps.

    `ends` marks a transition after which the sum must stop, as at an episode's last row.
    """
    if n == 1:
        return rewards, discounts, torch.ones_like(ends, dtype=torch.long)
    rewards, discounts, ends = (x.unfold(0, n, 1) for x in (rewards, discounts, ends))
    inside = ends.cumsum(-1) == ends.long()  # no end before this transition
    reached = torch.where(inside, discounts, 1.0).cumprod(-1)
    later = torch.where(inside, rewards, 0)[..., 1:] * reached[..., :-1]
    return rewards[..., 0] + later.sum(-1), reached[..., -1], inside.sum(-1)


def lambda_returns(
    rewards: Tensor, discounts: Tensor, next_values: Tensor, carry: Tensor
) -> Tensor:
    """Peng and Williams 1996: G[t] = r + d * ((1 - carry) * V[t + 1] + carry * G[t + 1]).

    `carry` is lambda, or 0 where the trace is cut. The last row bootstraps in full.
    """
    passed = discounts * carry
    own = torch.addcmul(rewards, discounts - passed, next_values)
    following, returns = next_values[-1], []
    for base, share in zip(reversed(own.unbind()), reversed(passed.unbind()), strict=True):
        following = torch.addcmul(base, share, following)
        returns.append(following)
    return torch.stack(returns[::-1])
