"""The whole Q-network. Its weights are named members.i.{torsos.NAME, trunk, memory, head}."""

import math

import torch
from torch import Tensor, nn

from qcade.config.settings import Settings
from qcade.nets import products
from qcade.nets.encoders import is_plain_host_tensor
from qcade.nets.fast_paths import DenseByHand
from qcade.nets.heads import Atoms, Head, unrescale
from qcade.nets.layers import Hidden, NoisyLinear, dense
from qcade.nets.memory import Memory
from qcade.nets.torsos import Torso, build_torsos
from qcade.spec import Spec
from qcade.state import Array, derived_seed

Tensors = dict[str, Tensor]


class Member(nn.Module):
    """One complete network. Clipped double Q-learning has two."""

    def __init__(self, spec: Spec, settings: Settings) -> None:
        super().__init__()
        torsos = build_torsos(spec, settings)
        self.torsos = nn.ModuleDict(torsos)
        self.towers: list[Torso] = list(torsos.values())
        widths = [sum(torso.features for torso in self.towers)]
        if len(torsos) > 1 or self.towers[0].shared:
            widths += settings.hidden[-1:] or [settings.memory_size]
        self.trunk = dense(widths, settings) if len(widths) > 1 else None
        actions = spec.actions.count
        self.fed_actions = actions if settings.feedback else 0
        features = widths[-1] + (actions + 1 if settings.feedback else 0)
        self.memory = Memory(features, settings) if settings.recurrent else None
        self.width = self.memory.size if self.memory else features
        factors = spec.actions.factors() if settings.factored_actions else None
        places = self.towers[0].places
        self.head = Head(self.width, actions, settings, factors, places)
        self.width += math.prod(places) if places else 0
        self.by_hand = DenseByHand.of(self)

    def _feedback(self, inputs: Tensors) -> Tensor:
        """The action and the squashed reward that led to each row; zeros at an episode's start."""
        reward = inputs["reward"].sum(-1, keepdim=True).float()
        choices = torch.arange(self.fed_actions, device=reward.device)
        action = (inputs["prev_action"].unsqueeze(-1) == choices).float()
        both = torch.cat([action, reward.sign() * reward.abs().log1p()], -1)
        return torch.where((inputs["age"] > 0).unsqueeze(-1), both, 0).flatten(0, 1)

    def forward(
        self, inputs: Tensors, state: Tensor | None = None, fractions: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Rows as [T, B, ...], frames stacked, to [T, B, actions, atoms] and the new state."""
        first = inputs[self.towers[0].inputs[0].key]
        if self.by_hand and not torch.is_grad_enabled() and is_plain_host_tensor(first):
            return self.by_hand.forward(inputs)[0].view(*first.shape[:2], -1, 1), None
        features, state = self.features(inputs, state)
        return self.outputs(features, fractions), state

    def features(self, inputs: Tensors, state: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The head's input, [T, B, width], and the new state."""
        rows, batch = inputs[self.towers[0].inputs[0].key].shape[:2]
        features = [torso(inputs) for torso in self.towers]
        places = None
        if self.towers[0].places:  # they go to the head as they are
            whole = self.towers[0].features
            features[0], places = features[0][:, :whole], features[0][:, whole:]
        x = features[0] if self.trunk is None else self.trunk(torch.cat(features, 1))
        if self.fed_actions:
            x = torch.cat([x, self._feedback(inputs)], 1)
        x = x.unflatten(0, (rows, batch))
        if self.memory is not None:
            state = x.new_zeros(batch, self.memory.state_size) if state is None else state
            x, state = self.memory(x, inputs["age"], state)
        return x if places is None else torch.cat([x, places.unflatten(0, (rows, batch))], 2), state

    def outputs(self, features: Tensor, fractions: Tensor | None) -> Tensor:
        flat = None if fractions is None else fractions.flatten(0, 1)
        output: Tensor = self.head(features.flatten(0, 1), flat).unflatten(0, features.shape[:2])
        return output


class QNetwork(nn.Module):
    """Always in evaluation mode: a user's dropout would make runs unrepeatable."""

    reward_scale: Tensor
    support: Tensor

    def __init__(self, spec: Spec, settings: Settings) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derived_seed(settings.seed, "weights"))
            self.each = [Member(spec, settings) for _ in range(settings.members)]
        self.members = nn.ModuleList(self.each)
        self.register_buffer("reward_scale", torch.tensor(settings.reward_scale))
        if settings.head == "categorical":
            self.register_buffer("support", torch.zeros(settings.atoms))
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]
        self.eval()
        for module in self.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN differentiates one only in training mode
                module.train().dropout = 0.0

    @property
    def device(self) -> torch.device:
        return self.reward_scale.device

    @property
    def state_size(self) -> int:
        return self.each[0].memory.state_size if self.each[0].memory else 0

    def place(self, device: str, bfloat16: bool = False) -> "QNetwork":
        self.to(device)
        for torso in (torso for member in self.each for torso in member.towers):
            torso.in_bfloat16 = bfloat16 and torso.convolutional
            if ":" not in self.settings.torso:
                torso.body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def choose_products(self) -> None:
        """Speeds up the hidden layers of a network that will be neither moved nor traced."""
        if self.device.type != "cpu" or not products.onednn_is_faster():
            return
        for layer in self.modules():
            if isinstance(layer, Hidden) and type(layer.linear) is nn.Linear:
                layer.linear.__class__ = products.OnednnLinear
        for member in self.each:
            if member.by_hand:
                member.by_hand.product = products.product

    def arrays(self) -> dict[str, Array]:
        """A copy of its weights, for a file or another process."""
        return {name: x.cpu().numpy().copy() for name, x in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})

    def resample_noise(self, generator: torch.Generator | None) -> None:
        """Draw new noise, or with None turn it off."""
        for layer in self.noisy_layers:
            if generator is None:
                layer.noise.zero_()
            else:
                layer.resample(generator)

    def atoms(self, output: Tensor) -> Atoms:
        """An output, [..., atoms], as returns in the learner's units."""
        atoms = Atoms(output)
        if self.settings.head == "categorical":
            atoms = Atoms(self.support, output.softmax(-1))
        if self.settings.value_rescaling:
            atoms = atoms._replace(values=unrescale(atoms.values))
        return atoms

    def input_names(self) -> list[str]:
        """The columns that it reads besides observations."""
        if self.settings.feedback:
            return ["age", "prev_action", "reward"]
        return ["age"] if self.settings.recurrent else []
