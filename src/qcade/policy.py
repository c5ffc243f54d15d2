"""The only way from a row to Q-values: one pure batched step, (row, state) -> (q, state)."""

import numpy as np
import torch
from torch import Tensor, nn

from qcade.errors import UsageError
from qcade.learning.capture import on_device
from qcade.learning.next_values import narrowed
from qcade.nets.network import QNetwork, Tensors
from qcade.state import Array


class Policy(nn.Module):
    """A row is a Spec's columns as [B, ...]. Where `age` is 0, the state is ignored.

    The state has `frames.NAME`, [B, stack, ...], when frames are stacked, and `memory`,
    [B, members, size], when there is one. The first member acts; the others run only to keep
    their own memory for the replay.
    """

    def __init__(self, network: QNetwork, members: int = 1) -> None:
        super().__init__()
        self.network, self.members = network, members
        self.stack = network.settings.frame_stack
        self.extra_names = network.input_names()

    def row_names(self) -> list[str]:
        names = [field.key for field in self.network.spec.fields] + self.extra_names
        if self.stack > 1 and "age" not in names:
            names.append("age")
        return names

    def tensors(self, rows: Array) -> Tensors:
        """A copy of the columns that it reads, on the network's device."""
        row = {name: torch.from_numpy(np.array(rows[name])) for name in self.row_names()}
        return on_device(row, self.network.device)

    @torch.no_grad()
    def q_values(self, rows: Array, state: Tensors) -> tuple[Array, Tensors]:
        """`forward` for NumPy rows. It changes neither of its arguments."""
        q, following = self(self.tensors(rows), state)
        return q.cpu().numpy(), following

    def initial_state(self, batch: int) -> Tensors:
        network, state = self.network, {}
        for field in network.spec.fields if self.stack > 1 else ():
            narrow = field.dtype == "float64" and network.device.type == "mps"
            dtype = getattr(torch, "float32" if narrow else field.dtype)
            state[f"frames.{field.name}"] = torch.zeros(
                batch, self.stack, *field.shape, dtype=dtype
            )
        if network.state_size:
            state["memory"] = torch.zeros(batch, self.members, network.state_size)
        return {name: tensor.to(network.device) for name, tensor in state.items()}

    def forward(self, row: Tensors, state: Tensors) -> tuple[Tensor, Tensors]:
        """Q-values in reward units, [B, actions], and the next state."""
        network, following = self.network, {}
        inputs = {name: row[name].unsqueeze(0) for name in self.extra_names}
        for field in network.spec.fields:
            frames = row[field.key].unsqueeze(1)
            if self.stack > 1:
                name = f"frames.{field.name}"
                fresh = (row["age"] == 0).view(-1, *[1] * (frames.dim() - 1))
                earlier = torch.where(fresh, frames, state[name][:, 1:])
                frames = following[name] = torch.cat([earlier, frames], 1)
            inputs[field.key] = frames.unsqueeze(0)
        results = [
            member(inputs, state["memory"][:, index] if network.state_size else None)
            for index, member in enumerate(network.each[: self.members])
        ]
        if network.state_size:
            following["memory"] = torch.stack([memory for _, memory in results], 1)
        q, settings = network.atoms(results[0][0][0]).mean(), network.settings
        q = narrowed(q, settings.advantage_learning, settings.advantage_cap)
        return q / network.reward_scale, following


def computable(tensor: Tensor) -> Tensor:
    """onnxruntime has no kernels to stack or compare other types than these."""
    kept = (torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64)
    return tensor if tensor.dtype in kept else tensor.float()


class FlatPolicy(nn.Module):
    """A Policy on batched tensors that `inputs` names, given in order or by name.

    It returns the Q-values. With a frame stack or a memory it returns a tuple, named by `outputs`:
    the Q-values, and then the next value of each of `state`, which starts as zeros.
    """

    def __init__(self, network: QNetwork) -> None:
        super().__init__()
        self.policy, self.spec = Policy(network), network.spec
        self.observations = {x.key if x.path else "obs": x for x in self.spec.fields}
        self.feedback = [name for name in self.policy.extra_names if name != "age"]
        self.state = list(self.policy.initial_state(1))
        if self.state or self.feedback:
            self.state.append("age")
        self.inputs = [*self.observations, *self.feedback, *self.state]
        self.outputs = ["q_values", *(f"next_{name}" for name in self.state)]

    def all_outputs(self, given: Tensors) -> tuple[Tensor, ...]:
        row = given | {x.key: computable(given[name]) for name, x in self.observations.items()}
        if self.feedback:
            row["reward"] = given["reward"].unsqueeze(1)
        q, following = self.policy(row, given)
        if self.state:
            following["age"] = given["age"] + 1
        return q, *(following[name] for name in self.state)

    def forward(self, *tensors: Tensor, **named: Tensor) -> Tensor | tuple[Tensor, ...]:
        given = dict(zip(self.inputs, tensors, strict=False)) | named
        if len(tensors) + len(named) != len(self.inputs) or given.keys() != set(self.inputs):
            raise UsageError(f"This network takes {', '.join(self.inputs)}. Pass each once.")
        outputs = self.all_outputs(given)
        return outputs if self.state else outputs[0]
