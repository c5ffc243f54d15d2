"""Values a block of windows once, for all the updates that it will feed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.learning import next_values
from qcade.learning.capture import on_device
from qcade.learning.losses import project
from qcade.learning.returns import lambda_returns, learner_rewards, n_step_returns
from qcade.nets.network import QNetwork, Tensors
from qcade.nets.values import Atoms, forbid, rescale
from qcade.replay.ring import Ring
from qcade.replay.sampling import Windows


@dataclass
class Block:
    inputs: Tensors  # what the network reads at the burn-in and trained rows, [rows, B, ...]
    trained: Tensors  # action, weight, and each member's target, at the trained rows
    state: Tensor | None  # the memory that enters each window, [B, members, size]
    errors: Tensor | None  # known where every row was valued
    measures: Tensors


class Targets:
    def __init__(self, online: QNetwork, target: QNetwork, ring: Ring, settings: Settings) -> None:
        self.online, self.target, self.ring, self.settings = online, target, ring, settings
        self.every_row = settings.recurrent or settings.td_lambda > 0 or settings.window > 1
        # Otherwise a window needs only its first row and the one that it bootstraps from.
        self.sparse = settings.n_step > 1 and not self.every_row
        self.flags = ["prev_action", "reward", "last", "terminal"]
        self.flags += ["life_lost"] * bool(settings.life_terminal or settings.life_penalty)
        self.extras = online.input_names() + ["mask"] * online.spec.masked

    @torch.no_grad()
    def __call__(self, windows: Windows, fractions: Tensor | None) -> Block:
        settings, ring, device = self.settings, self.ring, self.online.device
        burn_in, length = settings.burn_in, settings.window
        offsets = torch.arange(settings.window_rows, device=ring.device).unsqueeze(1)
        rows = windows.starts + offsets
        flags = on_device(ring.read(self.flags, rows[burn_in:], windows.envs), device)
        rewards, terminal = learner_rewards(flags, settings)
        actions, ends = flags["prev_action"][1 : length + 1].long(), flags["last"][1:]
        rewards, discounts, ahead = n_step_returns(
            rewards[1:] * self.online.reward_scale,
            settings.gamma * ~terminal[1:],
            ends,
            settings.n_step,
        )
        if self.sparse:
            rows = torch.cat([rows[:1], rows[:1] + ahead.to(ring.device)])
        inputs = ring.stacks(rows, windows.envs, settings.frame_stack)
        inputs = on_device(inputs | ring.read(self.extras, rows, windows.envs), device)
        mask = inputs.pop("mask")[burn_in:] if "mask" in inputs else None
        state = ring.states(windows.starts, windows.envs).to(device) if ring.stride else None

        # The first row's value is needed only for its error or its Munchausen bonus.
        first_row = self.every_row or settings.next_value == "soft"
        valued = inputs if first_row else {name: x[1:] for name, x in inputs.items()}
        mask = mask if first_row or mask is None else mask[1:]
        values, q, measures = self._state_values(valued, state, mask, fractions)
        if settings.next_value == "soft":
            own_mask = None if mask is None else mask[:length]
            bonus = next_values.munchausen_bonus(
                q[:length], actions, own_mask, settings.soft_temperature
            )
            rewards = rewards + settings.soft_bonus * bonus

        returns = []
        for value in values:
            if settings.td_lambda:
                carry = self._carry(ends, q, actions, mask)
                total = lambda_returns(rewards, discounts, value.mean()[1:], carry)
                returns.append(Atoms(total.unsqueeze(-1)))
            else:
                later = self._bootstrap_rows(value, ahead)
                total = torch.addcmul(rewards.unsqueeze(-1), discounts.unsqueeze(-1), later.values)
                returns.append(later._replace(values=total))

        errors = None
        if self.every_row and not settings.recurrent:
            taken = q[:length].gather(-1, actions.unsqueeze(-1)).squeeze(-1)
            errors = (returns[0].mean() - taken).abs()
        weights = self._weights(flags["last"][:length], windows)
        targets = [self._as_output(each) for each in returns]
        if settings.head == "categorical":
            at_edge = targets[0][..., 0] + targets[0][..., -1]
            measures["edge_mass"] = (at_edge * weights).sum() / weights.sum().clamp(min=1e-6)
        trained = {"action": actions, "weight": weights}
        trained |= {f"target{member}": target for member, target in enumerate(targets)}
        inputs = {name: x[: burn_in + length] for name, x in inputs.items()}
        return Block(inputs, trained, state, errors, measures)

    def _state_values(
        self, inputs: Tensors, state: Tensor | None, mask: Tensor | None, fractions: Tensor | None
    ) -> tuple[list[Atoms], Tensor, Tensors]:
        """Each member's value of each row after the burn-in, and the first target's Q-values."""
        settings = self.settings
        if fractions is not None:
            fractions = fractions.expand(len(next(iter(inputs.values()))), -1, -1)

        def rate(network: QNetwork) -> list[Atoms]:
            outputs = [
                member(inputs, None if state is None else state[:, index], fractions)[0]
                for index, member in enumerate(network.each)
            ]
            return [network.atoms(output[settings.burn_in :]) for output in outputs]

        targets = rate(self.target)
        q = targets[0].mean()
        if settings.next_value == "soft":
            return [next_values.soft(targets[0], mask, settings.soft_temperature)], q, {}
        if settings.next_value == "max":
            return [next_values.greedy(targets[0], q, mask)], q, {}
        chosen = [
            [next_values.greedy(target, online.mean(), mask) for target in targets]
            for online in rate(self.online)
        ]
        if settings.next_value == "double":
            return chosen[0], q, {}
        values, first_lower = zip(*(next_values.lower(*pair) for pair in chosen), strict=True)
        return list(values), q, {"target_0_lower": torch.stack(first_lower).float().mean()}

    def _carry(self, ends: Tensor, q: Tensor, actions: Tensor, mask: Tensor | None) -> Tensor:
        carries = ~ends
        if self.settings.cut_traces:
            # Watkins 1989: what follows another action says nothing of the greedy policy.
            # A near tie is let through, or the churn among equals would cut almost every trace.
            taken = q[1:-1].gather(-1, actions[1:].unsqueeze(-1)).squeeze(-1)
            shortfall = (forbid(q, mask)[1:-1].amax(-1) - taken) * carries[:-1]
            carries[:-1] &= shortfall <= shortfall.mean()
        return self.settings.td_lambda * carries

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
        return valid.float() if windows.weights is None else valid * windows.weights.to(last.device)

    def _as_output(self, returns: Atoms) -> Tensor:
        if self.settings.value_rescaling:
            returns = returns._replace(values=rescale(returns.values))
        return (
            returns.values
            if returns.probabilities is None
            else project(returns, self.online.support)
        )
