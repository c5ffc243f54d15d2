"""Choosing actions for a batch of rows: Q-values, masks and exploration."""

import math

import numpy as np
import torch

from qcade.config.settings import Settings
from qcade.learning.capture import Captured
from qcade.nets.network import QNetwork, Tensors
from qcade.nets.policy import Policy
from qcade.state import Array, State


def epsilon_at(step: int, settings: Settings) -> float:
    if not settings.epsilon_steps:
        return settings.epsilon_end
    elapsed = step / settings.epsilon_steps
    left = max(0.0, 1 - elapsed) if settings.epsilon_schedule == "linear" else math.exp(-elapsed)
    return settings.epsilon_end + (settings.epsilon_start - settings.epsilon_end) * left


def ladder_powers(count: int) -> Array:
    """Horgan et al. 2018: slot i explores at epsilon ** (1 + 7 i / (count - 1))."""
    return np.linspace(1, 8, count)


def random_actions(uniforms: Array, count: int, mask: Array | None) -> Array:
    if mask is None:
        return (uniforms * count).astype(np.int64)
    sums = mask.cumsum(1)
    picks: Array = (sums <= (uniforms * sums[:, -1])[:, None]).sum(1)
    return picks


def epsilon_greedy(
    q: Array, mask: Array | None, epsilon: float | Array, generator: np.random.Generator
) -> Array:
    """Each row draws for itself."""
    greedy = (q if mask is None else np.where(mask, q, -np.inf)).argmax(1)
    chance, pick = generator.random((2, len(q)))
    return np.where(chance < epsilon, random_actions(pick, q.shape[1], mask), greedy)


class Actor:
    """Acts on whatever `rows` holds at the time, and carries frame history and memory."""

    def __init__(
        self, network: QNetwork, rows: Array, seed: int, members: int = 1, capture: bool = False
    ) -> None:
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

    def act(self, epsilon: float | Array) -> Array:
        q = self.step(self.row)["q"].cpu().numpy()
        return epsilon_greedy(q, self.mask, epsilon, self.generator)

    def state_dict(self) -> State:
        tensors = {name: tensor.cpu().numpy().copy() for name, tensor in self.state.items()}
        return {"tensors": tensors, "generator": self.generator.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(torch.from_numpy(state["tensors"][name]))
        self.generator.bit_generator.state = state["generator"]
