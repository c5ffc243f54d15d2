"""Values a block of windows once, for all the updates that it will feed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.learning import next_values
from qcade.learning.capture import on_device
from qcade.learning.extension import NextValue
from qcade.learning.heads import build_head
from qcade.learning.returns import (
    discounts_between,
    follows_greedy,
    lambda_returns,
    n_step_returns,
    shortfalls,
)
from qcade.nets.heads import Atoms, forbid
from qcade.nets.network import QNetwork, Tensors
from qcade.replay.ring import Ring
from qcade.replay.sampling import Windows
from qcade.rewards import shaped_rewards


@dataclass
class Block:
    inputs: Tensors  # what the network reads at the burn-in and trained rows, [rows, B, ...]
    trained: Tensors  # action, weight, and each member's target, at the trained rows
    state: Tensor | None  # the memory that enters each window, [B, members, size]
    errors: Tensor | None  # known where every row was valued
    measures: Tensors


class _Rated(NamedTuple):
    """What the target network makes of a block's rows."""

    values: list[Atoms]  # each member's value of each row
    q: Tensor  # the first member's
    features: list[Tensor]  # each member's, kept only for an auxiliary loss
    measures: Tensors


class Targets:
    def __init__(self, online: QNetwork, target: QNetwork, ring: Ring, settings: Settings) -> None:
        self.online, self.target, self.ring, self.settings = online, target, ring, settings
        self.head = build_head(online)
        self.bonus: Callable[[Tensors], Tensor] | None = None  # in place of the game's rewards
        self.keeps_features = settings.auxiliary != "none"
        self.imitates = bool(settings.demos or settings.conservative)
        self.own_rule = NextValue(settings.next_value) if ":" in settings.next_value else None
        self.every_row = settings.recurrent or settings.td_lambda > 0 or settings.window > 1
        self.every_row |= settings.cuts_n_step or self.keeps_features
        # Otherwise a window needs only its first row and the one that it bootstraps from.
        self.sparse = settings.n_step > 1 and not self.every_row
        self.flags = ["prev_action", "reward", "last", "terminal"]
        if settings.life_terminal or settings.life_penalty:
            self.flags.append("life_lost")
        if online.spec.players == 2:
            self.flags.append("player")
        self.extras = online.input_names() + (["mask"] if online.spec.masked else [])

    @torch.no_grad()
    def __call__(self, windows: Windows, fractions: Tensor | None, gamma: Tensor | float) -> Block:
        settings, ring, device = self.settings, self.ring, self.online.device
        burn_in, length = settings.burn_in, settings.window
        offsets = torch.arange(settings.window_rows, device=ring.device).unsqueeze(1)
        rows = windows.starts + offsets
        flags = on_device(ring.read(self.flags, rows[burn_in:], windows.envs), device)
        paid, terminal = shaped_rewards(flags, settings, torch)
        rewards = paid[1:] * self.online.reward_scale
        discounts = discounts_between(gamma, terminal, flags.get("player"))
        actions, ends = flags["prev_action"][1:].long(), flags["last"][1:]
        if self.sparse:
            ahead = n_step_returns(rewards, discounts, ends, settings.n_step)[2]
            rows = torch.cat([rows[:1], rows[:1] + ahead.to(ring.device)])
        inputs = ring.stacks(rows, windows.envs, settings.frame_stack)
        inputs = on_device(inputs | ring.read(self.extras, rows, windows.envs), device)
        mask = inputs.pop("mask")[burn_in:] if "mask" in inputs else None
        state = None
        if settings.state_stride:
            state = ring.states(windows.starts, windows.envs).to(device)
        if self.bonus:
            rewards = self.bonus(inputs)[1:]

        # The first row's value is needed only for its error or the gap to its best action.
        first_row = self.every_row or settings.next_value == "soft" or settings.advantage_learning
        valued = inputs if first_row else {name: x[1:] for name, x in inputs.items()}
        extra = {} if mask is None or not self.imitates else {"legal": mask[:length]}
        mask = mask if first_row or mask is None else mask[1:]
        rated = self._rate(valued, state, mask, fractions)
        returns = self._returns(rated, rewards, discounts, ends, actions, mask)

        errors, actions = None, actions[:length]
        if settings.advantage_learning:  # Bellemare et al. 2016, equation 10
            gaps = shortfalls(rated.q[:length], actions, ~flags["last"][:length]).unsqueeze(-1)
            cost = next_values.widening(gaps, settings.advantage_learning, settings.advantage_cap)
            returns = [x._replace(values=x.values - cost) for x in returns]
        if self.every_row and not settings.recurrent:
            taken = rated.q[:length].gather(-1, actions.unsqueeze(-1)).squeeze(-1)
            errors = (returns[0].mean() - taken).abs()
        weights = self._weights(flags["last"][:length], windows)
        trained = {"action": actions, "weight": weights, **extra}
        if settings.demos:
            trained["shown"] = (windows.envs == ring.envs).to(device).expand_as(actions)
        trained |= {f"target{i}": self.head.target(each) for i, each in enumerate(returns)}
        if self.keeps_features:
            following = slice(1, length + 1)
            trained |= {"paid": paid[following], "terminated": terminal[following]}
            trained |= {f"next_features{i}": x[following] for i, x in enumerate(rated.features)}
        measures = rated.measures | self.head.measures(trained["target0"], weights)
        inputs = {name: x[: burn_in + length] for name, x in inputs.items()}
        return Block(inputs, trained, state, errors, measures)

    def _atoms(
        self, network: QNetwork, inputs: Tensors, state: Tensor | None, fractions: Tensor | None
    ) -> tuple[list[Atoms], list[Tensor]]:
        """Each member's atoms after the burn-in, and its features if they are kept."""
        atoms, features, trained = [], [], slice(self.settings.burn_in, None)
        for index, member in enumerate(network.each):
            memory = None if state is None else state[:, index]
            if self.keeps_features:
                below = member.features(inputs, memory)[0]
                output = member.outputs(below, fractions)
                features.append(below[trained])
            else:
                output = member(inputs, memory, fractions)[0]
            atoms.append(network.atoms(output[trained]))
        return atoms, features

    def _rate(
        self, inputs: Tensors, state: Tensor | None, mask: Tensor | None, fractions: Tensor | None
    ) -> _Rated:
        rule, measures = self.settings.next_value, {}
        if fractions is not None:
            fractions = fractions.expand(len(next(iter(inputs.values()))), -1, -1)
        targets, features = self._atoms(self.target, inputs, state, fractions)
        q = targets[0].mean()
        if rule == "max":
            return _Rated([next_values.greedy(targets[0], q, mask)], q, features, {})
        if rule == "soft":
            value = next_values.soft(targets[0], mask, self.settings.soft_temperature)
            return _Rated([value], q, features, {})
        online_q = [each.mean() for each in self._atoms(self.online, inputs, state, fractions)[0]]
        if self.own_rule:
            scale = self.online.reward_scale  # the user's rule works in reward units
            values = [Atoms(self.own_rule(q / scale, online_q[0] / scale, mask)[..., None] * scale)]
        elif rule == "double":
            values = [next_values.greedy(targets[0], online_q[0], mask)]
        else:
            pairs = [
                [next_values.greedy(x, chooser, mask) for x in targets] for chooser in online_q
            ]
            lower = [next_values.lower(*pair) for pair in pairs]
            values = [value for value, _ in lower]
            measures["target_0_lower"] = torch.stack([first for _, first in lower]).float().mean()
        return _Rated(values, q, features, measures)

    def _returns(
        self,
        rated: _Rated,
        rewards: Tensor,
        discounts: Tensor,
        ends: Tensor,
        actions: Tensor,
        mask: Tensor | None,
    ) -> list[Atoms]:
        """Each member's return for each trained row."""
        settings, length = self.settings, self.settings.window
        if settings.cut_traces if settings.td_lambda else settings.cuts_n_step:
            greedy = follows_greedy(forbid(rated.q, mask)[1:-1], actions[1:], ~ends[:-1])
            ends = torch.cat([ends[:-1] | ~greedy, ends[-1:]])
        rewards, discounts, ahead = n_step_returns(rewards, discounts, ends, settings.n_step)
        # Each row's own. Carried to the rows before, it would make ending the episode look best.
        bonus: Tensor | float = 0.0
        if settings.next_value == "soft":
            own_mask = None if mask is None else mask[:length]
            bonus = settings.soft_bonus * next_values.munchausen_bonus(
                rated.q[:length], actions[:length], own_mask, settings.soft_temperature
            )
        returns = []
        for value in rated.values:
            if settings.td_lambda:
                carry = torch.where(ends, 0.0, settings.td_lambda)
                total = lambda_returns(rewards, discounts, value.mean()[1:], carry) + bonus
                returns.append(Atoms(total.unsqueeze(-1)))
            else:
                later, paid = self._bootstrap_rows(value, ahead), rewards + bonus
                total = torch.addcmul(paid.unsqueeze(-1), discounts.unsqueeze(-1), later.values)
                returns.append(later._replace(values=total))
        return returns

    def _bootstrap_rows(self, value: Atoms, ahead: Tensor) -> Atoms:
        def pick(x: Tensor) -> Tensor:
            if self.sparse or self.settings.n_step == 1:
                return x[-len(ahead) :]
            rows = ahead + torch.arange(len(ahead), device=ahead.device).unsqueeze(1)
            return x.gather(0, rows.unsqueeze(-1).expand(-1, -1, x.shape[-1]))

        weighted = value.probabilities
        return Atoms(pick(value.values), None if weighted is None else pick(weighted))

    def _weights(self, last: Tensor, windows: Windows) -> Tensor:
        """Nothing leaves an episode's last row, and after a whole episode comes only padding."""
        valid = last.cumsum(0) == 0 if self.settings.window_start == "episode" else ~last
        return torch.where(
            valid, 1.0 if windows.weights is None else windows.weights.to(last.device), 0.0
        )
