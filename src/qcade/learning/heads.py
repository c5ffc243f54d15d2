"""What each kind of head is trained towards, and by which loss. Outputs are [..., atoms]."""

import torch
from torch import Tensor

from qcade.learning import extension, losses
from qcade.nets.heads import Atoms, midpoints, rescale
from qcade.nets.network import QNetwork, Tensors


class Head:
    """A head whose outputs are returns themselves."""

    def __init__(self, network: QNetwork) -> None:
        self.network, self.settings = network, network.settings

    def draw_fractions(self, generator: torch.Generator, *shape: int) -> Tensors:
        """The random inputs that the network needs, if any."""
        return {}

    def target(self, returns: Atoms) -> Tensor:
        return rescale(returns.values) if self.settings.value_rescaling else returns.values

    def loss(self, predicted: Tensor, target: Tensor, fractions: Tensor | None) -> Tensor:
        """One for each row."""
        raise NotImplementedError

    def priority_error(self, predicted: Tensor, target: Tensor, loss: Tensor) -> Tensor:
        return loss.abs()

    def measures(self, target: Tensor, weights: Tensor) -> Tensors:
        return {}


class Scalar(Head):
    def __init__(self, network: QNetwork) -> None:
        super().__init__(network)
        name = self.settings.loss
        self.function = losses.SCALAR.get(name) or extension.Loss(name)

    def loss(self, predicted: Tensor, target: Tensor, fractions: Tensor | None) -> Tensor:
        return self.function(predicted.squeeze(-1), target.squeeze(-1))

    def priority_error(self, predicted: Tensor, target: Tensor, loss: Tensor) -> Tensor:
        return (predicted - target).squeeze(-1).abs()


class Categorical(Head):
    """Its outputs are logits over the network's support."""

    def target(self, returns: Atoms) -> Tensor:
        scaled = returns._replace(values=super().target(returns))
        return losses.project(scaled, self.network.support)

    def loss(self, predicted: Tensor, target: Tensor, fractions: Tensor | None) -> Tensor:
        return losses.categorical_loss(predicted, target)

    def measures(self, target: Tensor, weights: Tensor) -> Tensors:
        at_edge = target[..., 0] + target[..., -1]
        return {"edge_mass": (at_edge * weights).sum() / weights.sum().clamp(min=1e-6)}


class Histogram(Categorical):
    """Regression by classification: HL-Gauss (Farebrother et al. 2024)."""

    def target(self, returns: Atoms) -> Tensor:
        means = Head.target(self, Atoms(returns.mean().unsqueeze(-1)))
        return losses.gaussian_histogram(means, self.network.support, self.settings.value_smoothing)


class Quantile(Head):
    def __init__(self, network: QNetwork) -> None:
        super().__init__(network)
        self.midpoints = midpoints(self.settings.atoms, network.device)

    def loss(self, predicted: Tensor, target: Tensor, fractions: Tensor | None) -> Tensor:
        return losses.quantile_loss(
            predicted, target, self.midpoints if fractions is None else fractions
        )


class Implicit(Quantile):
    def draw_fractions(self, generator: torch.Generator, *shape: int) -> Tensors:
        return {"fractions": torch.rand(*shape, self.settings.atoms, generator=generator)}


def build_head(network: QNetwork) -> Head:
    kinds = {
        "scalar": Scalar,
        "categorical": Histogram if network.settings.value_smoothing else Categorical,
        "quantile": Quantile,
        "implicit": Implicit,
    }
    return kinds[network.settings.head](network)
