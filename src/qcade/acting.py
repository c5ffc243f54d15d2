"""Choosing actions for a batch of rows: Q-values, masks and exploration."""

import numpy as np
import torch

from qcade.learning.capture import Captured
from qcade.learning.extension import ExplorationRule
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import Policy
from qcade.state import Array, State


def ladder_powers(count: int) -> Array:
    """Horgan et al. 2018: slot i explores at epsilon ** (1 + 7 i / (count - 1))."""
    return np.linspace(1, 8, count)


def random_actions(uniforms: Array, count: int, mask: Array | None) -> Array:
    if mask is None:
        return (uniforms * count).astype(np.int64)
    sums = mask.cumsum(1)
    picks: Array = (sums <= (uniforms * sums[:, -1])[:, None]).sum(1)
    return picks


def greedy_actions(q: Array, mask: Array | None) -> Array:
    actions: Array = (q if mask is None else np.where(mask, q, -np.inf)).argmax(1)
    return actions


def epsilon_greedy(
    q: Array, mask: Array | None, epsilon: float | Array, generator: np.random.Generator
) -> Array:
    """Each row draws for itself."""
    chance, pick = generator.random((2, len(q)))
    return np.where(
        chance < epsilon, random_actions(pick, q.shape[1], mask), greedy_actions(q, mask)
    )


class HeldExploration:
    """Random actions in runs of heavy-tailed length (Dabney et al. 2021), which travel further
    than single ones. Epsilon is still the share of steps that explore."""

    def __init__(self, rows: Array, longest: int) -> None:
        self.ages, self.longest = rows["age"], longest
        self.mean_length = sum(1 / length for length in range(1, longest + 1))
        # Each slot's action, and the steps that it has left.
        self.held = np.zeros((2, len(rows)), np.int64)

    def __call__(
        self, q: Array, mask: Array | None, epsilon: float | Array, generator: np.random.Generator
    ) -> Array:
        actions, left = self.held
        left[self.ages == 0] = 0
        if mask is not None:
            left[~mask[np.arange(len(q)), actions]] = 0
        chance, pick, length = generator.random((3, len(q)))
        starts = (left == 0) & (chance * (epsilon + (1 - epsilon) * self.mean_length) < epsilon)
        np.copyto(actions, random_actions(pick, q.shape[1], mask), where=starts)
        np.copyto(left, np.minimum(1 / (1 - length), self.longest), "unsafe", starts)
        exploring = left > 0
        left[exploring] -= 1
        return np.where(exploring, actions, greedy_actions(q, mask))


class Actor:
    """Acts on whatever `rows` holds at the time, and carries frame history and memory."""

    def __init__(
        self,
        network: QNetwork,
        rows: Array,
        seed: int,
        capture: bool = False,
        training: bool = False,
    ) -> None:
        settings = network.settings
        members = settings.members if training and settings.state_stride else 1
        hold = settings.epsilon_hold if training else 1
        self.holding = HeldExploration(rows, hold) if hold > 1 else None
        own = training and ":" in settings.exploration_rule
        self.rule = ExplorationRule(settings.exploration_rule, seed) if own else None
        self.policy = Policy(network, members)
        self.state = self.policy.initial_state(len(rows))
        self.row = {name: torch.from_numpy(rows[name]) for name in self.policy.row_names()}
        self.mask = rows["mask"] if "mask" in (rows.dtype.names or ()) else None
        self.generator = np.random.default_rng(seed)
        capture = capture and network.device.type == "cuda"
        self.step = Captured(self._step, network.device, self.state.values(), capture)

    def _step(self, row: Tensors) -> Tensors:
        with torch.no_grad():
            q, following = self.policy(row, self.state)
            for name, tensor in following.items():
                self.state[name].copy_(tensor)
        return {"q": q}

    def q_values(self) -> Array:
        """Call this once for each row, since it advances the frame history and the memory."""
        return self.step(self.row)["q"].cpu().numpy()

    def choose(self, q: Array, epsilon: float | Array) -> Array:
        return (self.holding or epsilon_greedy)(q, self.mask, epsilon, self.generator)

    def act(self, epsilon: float | Array) -> Array:
        return self.choose(self.q_values(), epsilon)

    def state_dict(self) -> State:
        tensors = {name: tensor.cpu().numpy().copy() for name, tensor in self.state.items()}
        held = self.holding and self.holding.held.copy()
        rule = self.rule and self.rule.generator.get_state().numpy()
        generator = self.generator.bit_generator.state
        return {"tensors": tensors, "held": held, "generator": generator, "rule": rule}

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(torch.from_numpy(state["tensors"][name]))
        if self.rule:
            self.rule.generator.set_state(torch.from_numpy(state["rule"]))
        if self.holding:
            self.holding.held[:] = state["held"]
        self.generator.bit_generator.state = state["generator"]
