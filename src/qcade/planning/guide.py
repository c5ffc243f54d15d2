"""A trained agent as a rater of positions. Only this part of planning needs PyTorch."""

import contextlib
from typing import Any

import torch

from qcade import devices, user_code
from qcade.config.settings import Settings
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import Policy
from qcade.spec import Spec
from qcade.state import Array

# A batch's frame stacks and recurrent state, and one position's place in it.
Memory = tuple[Tensors, int]


class Guide:
    def __init__(self, network: QNetwork, threads: int | None) -> None:
        """With no `threads`, PyTorch is left as the caller has set it up."""
        network.resample_noise(None)
        self.network, self.threads = network, threads
        self.settings, self.spec = network.settings, network.spec
        self.policy = Policy(network)
        self.columns = self.policy.row_names()
        self.blank: Memory = (self.policy.initial_state(1), 0)

    @property
    def can_travel(self) -> bool:
        """A GPU is not shared between processes, and a torso with no file cannot be rebuilt."""
        unsaved = self.settings.torso.startswith(user_code.UNSAVED)
        return self.network.device.type == "cpu" and not unsaved

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.spec, self.settings, self.network.arrays(), self.threads)

    def configured(self) -> contextlib.AbstractContextManager[None]:
        if self.threads is None:
            return contextlib.nullcontext()
        return devices.configured(
            str(self.network.device), self.threads, self.settings.deterministic
        )

    def rate(self, rows: Array, memories: list[Memory | None]) -> tuple[Array, list[Memory]]:
        """Q-values, [N, actions], and the memories after `rows`, from those before them."""
        before = [memory or self.blank for memory in memories]
        state = {
            name: torch.stack([batch[name][place] for batch, place in before])
            for name in self.blank[0]
        }
        q, after = self.policy.q_values(rows, state)
        return q, [(after, place) for place in range(len(rows))]


def _rebuilt(
    spec: Spec, settings: Settings, weights: dict[str, Array], threads: int | None
) -> Guide:
    network = QNetwork(spec, settings)
    network.load_arrays(weights)
    return Guide(network.place("cpu"), threads)
