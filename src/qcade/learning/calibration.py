"""Fixes a network's scales from the warm-up's rows, once, just before the first update."""

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.learning.returns import discounts_between, lambda_returns
from qcade.nets.heads import rescale
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from qcade.rewards import shaped_rewards

MOST_SAMPLES = 5_000
MOST_SAMPLED_VALUES = 2**25
MOST_RETURN_ROWS = 2_000


def _sample_observations(ring: Ring, name: str) -> Tensor:
    held = ring.columns[name][: ring.count].flatten(0, 1)
    count = max(2, min(len(held), MOST_SAMPLES, MOST_SAMPLED_VALUES // held[0].numel()))
    picks = torch.linspace(0, len(held) - 1, count, dtype=torch.float64).long()
    return held[picks.to(held.device)].cpu()


def _rewards_and_returns(ring: Ring, settings: Settings) -> tuple[Tensor, Tensor]:
    """Of each real transition: its reward, and the discounted rewards seen after it."""
    first = max(ring.oldest, ring.count - MOST_RETURN_ROWS)
    rows = torch.arange(first, ring.count, device=ring.device).unsqueeze(1)
    envs = torch.arange(ring.envs, device=ring.device)
    names = ["reward", "life_lost", "last", "terminal", *{"player"} & ring.columns.keys()]
    flags = ring.read(names, rows.expand(-1, ring.envs), envs)
    flags = {name: column.cpu() for name, column in flags.items()}
    rewards, terminal = shaped_rewards(flags, settings, torch)
    rewards = rewards[1:].double()
    discounts = discounts_between(settings.gamma, terminal | flags["last"], flags.get("player"))
    returns = lambda_returns(rewards, discounts, rewards * 0, torch.ones_like(rewards))
    real = ~flags["last"][:-1]
    return rewards[real], returns[real]


def calibrate(network: QNetwork, ring: Ring, settings: Settings, keep: set[str]) -> None:
    """`keep` names what came from another run: torsos, and "head" for the scale of values."""
    for name, torso in zip(network.each[0].torsos, network.each[0].towers, strict=True):
        for index, encoder in enumerate(torso.inputs if name not in keep else ()):
            encoder.calibrate(_sample_observations(ring, encoder.key))
            for member in network.each[1:]:
                member.get_submodule(f"torsos.{name}.encoders.{index}").load_state_dict(
                    encoder.state_dict()
                )
    if "head" in keep:
        return
    rewards, returns = _rewards_and_returns(ring, settings)
    paid = bool(rewards.any())
    if settings.normalize_returns and paid:
        # The largest reward guards against a rare one that the typical return hides.
        size = max(float(returns.square().mean().sqrt()), float(rewards.abs().max()) / 2)
        network.reward_scale.fill_(settings.reward_scale / size)
    if settings.head == "categorical":
        low, high = settings.value_min, settings.value_max
        if low is None or high is None:
            horizon = 1 / max(1 - settings.gamma, 1e-3)
            ended = bool((returns == rewards).all())  # every episode was a single step
            forever = 0.0 if ended or not paid else abs(float(rewards.mean())) * horizon
            high = max(2 * float(returns.abs().max()), 1.1 * forever) if paid else 10.0
            low = -high
        edges = torch.tensor([low, high]) * network.reward_scale.cpu()
        low, high = (rescale(edges) if settings.value_rescaling else edges).tolist()
        network.support.copy_(torch.linspace(low, high, settings.atoms))
