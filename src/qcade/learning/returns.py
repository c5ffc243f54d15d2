"""Rewards and returns. Index t is the transition that leaves row t; time is the first axis."""

import torch
from torch import Tensor

from qcade.config.settings import Settings


def learner_rewards(rows: dict[str, Tensor], settings: Settings) -> tuple[Tensor, Tensor]:
    """The unscaled reward for arriving at each row, and whether the return ends there."""
    rewards, terminal = rows["reward"], rows["terminal"]
    if settings.reward_clip:
        rewards = rewards.clamp(-settings.reward_clip, settings.reward_clip)
    if settings.life_penalty:
        rewards = torch.where(rows["life_lost"], -settings.life_penalty, rewards)
    if settings.life_terminal:
        terminal = terminal | rows["life_lost"].any(-1)
    if settings.game_weights:
        games = zip(rewards.unbind(-1), settings.game_weights, strict=True)
        rewards = torch.stack([reward * weight for reward, weight in games], -1)
    return rewards.sum(-1), terminal


def n_step_returns(
    rewards: Tensor, discounts: Tensor, ends: Tensor, n: int
) -> tuple[Tensor, Tensor, Tensor]:
    """From [T + n - 1, B]: each row's reward sum, its discount, and how far ahead it bootstraps.

    `ends` marks a transition that arrives at an episode's last row.
    """
    if n == 1:
        return rewards, discounts, torch.ones_like(ends, dtype=torch.long)
    rewards, discounts, ends = (x.unfold(0, n, 1) for x in (rewards, discounts, ends))
    inside = ends.cumsum(-1) == ends.long()  # no end before this transition
    reached = torch.where(inside, discounts, 1.0).cumprod(-1)
    later = (rewards * inside)[..., 1:] * reached[..., :-1]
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
