"""One learner for every preset: sample a block, value it, deal it, and fit each batch."""

import copy
from concurrent.futures import Executor

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.learning import dealing, losses
from qcade.learning.calibration import calibrate
from qcade.learning.capture import Captured, on_device
from qcade.learning.next_values import at_action
from qcade.learning.optimizer import Optimizer, flatten
from qcade.learning.targets import Targets
from qcade.nets.chunks import helped_by
from qcade.nets.heads import midpoints
from qcade.nets.layers import SpectralConv
from qcade.nets.network import Member, QNetwork, Tensors
from qcade.replay.ring import Ring
from qcade.replay.sampling import build_sampler
from qcade.state import State, derived_seed

FLUSH_UPDATES = 128


def progress(step: int, over: int) -> float:
    """How far a linear schedule has come; one of no length never moves."""
    return min(1.0, step / over) if over else 0.0


class Learner:
    """`_refill` and `_fit` have fixed shapes and never read the device, so CUDA can capture them.

    All their random numbers are drawn on the host, which lets a run move between devices.
    """

    def __init__(
        self, online: QNetwork, ring: Ring, settings: Settings, threads: Executor | None = None
    ) -> None:
        """`threads` share the work of valuing a block of images."""
        self.threads = threads
        self.online, self.ring, self.settings = online, ring, settings
        self.target = copy.deepcopy(online) if settings.has_target else online
        self.optimizers = [Optimizer(member, settings) for member in online.each]
        self.target_weights = [
            flatten(member) for member in self.target.each if settings.has_target
        ]
        self.acting = self.target if settings.act_with == "target" else online
        self.spectral = [
            layer for layer in online.modules()
            if isinstance(layer, SpectralConv) and layer.weight.requires_grad
        ]  # fmt: skip
        self.sampler = build_sampler(ring, settings)
        self.targets = Targets(online, self.target, ring, settings)
        self.generator = torch.Generator().manual_seed(derived_seed(settings.seed, "learning"))
        self.updates = 0
        self.block: Tensors = {}
        self.used = settings.block_updates
        device = online.device
        self.by_hand = device.type == "cpu" and not settings.freeze
        self.midpoints = midpoints(settings.atoms, device)
        names = [f"{name}{member}" for member in range(settings.members) for name in ("loss", "q")]
        self.sums = {
            name: torch.zeros((), device=device) for name in (*names, "target_0_lower", "edge_mass")
        }
        self.summed = {"fits": 0, "blocks": 0}
        capture = settings.capture and ring.device.type == "cuda"
        changed = [*self._tensors().values(), *self.target_weights]
        changed += [optimizer.all_weights for optimizer in self.optimizers]
        self.refill = Captured(self._refill, ring.device, changed, capture)
        self.fit = Captured(self._fit, device, changed, capture)

    def calibrate(self, keep: set[str]) -> None:
        calibrate(self.online, self.ring, self.settings, keep)
        for copied, buffer in zip(self.target.buffers(), self.online.buffers(), strict=True):
            copied.copy_(buffer)

    def copy_to_target(self) -> None:
        for weights, optimizer in zip(self.target_weights, self.optimizers, strict=True):
            weights.copy_(optimizer.all_weights)

    def learning_rate(self, step: int) -> float:
        settings = self.settings
        return settings.lr * (
            1 - (1 - settings.lr_end_fraction) * progress(step, settings.lr_steps)
        )

    def update(self, step: int) -> None:
        settings = self.settings
        self.online.resample_noise(self.generator)
        if self.used == settings.block_updates:
            self.target.resample_noise(self.generator)
            with helped_by(self.threads):
                self.block, self.used = self.refill(self._block_inputs(step)), 0
            self.summed["blocks"] += 1
        batch = {name: column[:, self.used] for name, column in self.block.items()}
        batch["lr"] = torch.tensor(self.learning_rate(step))
        self.fit(
            batch
            | self._fractions(settings.window if settings.recurrent else 1, settings.batch_size)
        )
        self.used += 1
        self.updates += 1
        self.summed["fits"] += 1
        for optimizer in self.optimizers if self.updates % FLUSH_UPDATES == 0 else ():
            optimizer.flush_tiny_moments()

    def _fractions(self, *shape: int) -> Tensors:
        if self.settings.head != "implicit":
            return {}
        return {"fractions": torch.rand(*shape, self.settings.atoms, generator=self.generator)}

    def _block_inputs(self, step: int) -> Tensors:
        settings, windows = self.settings, self.settings.windows_per_block
        start = settings.importance_exponent
        return {
            "windows": torch.rand(windows, generator=self.generator, dtype=torch.float64),
            "deal": torch.rand(dealing.uniforms_needed(settings), generator=self.generator),
            "bounds": torch.tensor(self.sampler.bounds()),
            "importance": torch.tensor(
                start + (1 - start) * progress(step, settings.importance_steps)
            ),
            **self._fractions(1, windows),
        }

    def _refill(self, inputs: Tensors) -> Tensors:
        windows = self.sampler.sample(inputs["windows"], inputs["bounds"], inputs["importance"])
        inputs = on_device(inputs, self.online.device)
        block = self.targets(windows, inputs.get("fractions"))
        for name, value in block.measures.items():
            self.sums[name] += value
        slots = windows.slots
        if slots is not None and not self.settings.recurrent and self.settings.window > 1:
            # These windows are dealt as rows, so this is the last time that they are whole.
            assert block.errors is not None
            self.sampler.update(
                slots, losses.window_errors(block.errors, block.trained["weight"] > 0)
            )
            slots = None
        return dealing.deal(block, slots, inputs["deal"], self.settings)

    def _predict(self, member: Member, index: int, batch: Tensors) -> Tensor:
        """The atoms of the actions taken, [T, B, atoms]."""
        state = batch["state"][0, :, index] if "state" in batch else None
        inputs, burn_in = batch, self.settings.burn_in
        if burn_in:
            names = self.ring.observations + self.online.input_names()
            with torch.no_grad():
                _, state = member({name: batch[name][:burn_in] for name in names}, state)
            inputs = {name: batch[name][burn_in:] for name in names}
        return at_action(member(inputs, state, batch.get("fractions"))[0], batch["action"])

    def _losses(self, predicted: Tensor, target: Tensor, fractions: Tensor | None) -> Tensor:
        if self.settings.head == "scalar":
            return losses.scalar_loss(predicted, target, self.settings.loss)
        if self.settings.head == "categorical":
            return losses.categorical_loss(predicted, target)
        fractions = self.midpoints if fractions is None else fractions
        return losses.quantile_loss(predicted, target, fractions)

    def _differentiate(self, index: int, batch: Tensors, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Fills a member's gradient. Returns its predictions and their unreduced losses."""
        member, optimizer = self.online.each[index], self.optimizers[index]
        target = batch[f"target{index}"]
        if member.plain and self.by_hand:
            q, visits = member.plain.forward(batch)
            actions = batch["action"].reshape(-1, 1)
            predicted = q.gather(1, actions).view_as(target)
            slopes = losses.scalar_slope(predicted - target, self.settings.loss).view(-1, 1)
            member.plain.backward(
                visits, actions, slopes * weights.view(-1, 1), optimizer.gradients
            )
            return predicted, self._losses(predicted, target, None)
        with torch.enable_grad():
            predicted = self._predict(member, index, batch)
            each = self._losses(predicted, target, batch.get("fractions"))
            optimizer.differentiate((each * weights).sum())
        return predicted.detach(), each.detach()

    @torch.no_grad()
    def _fit(self, batch: Tensors) -> Tensors:
        settings, valid = self.settings, batch["weight"] > 0
        shares = valid / valid.sum().clamp(min=1)
        weights = batch["weight"] * shares
        for index, optimizer in enumerate(self.optimizers):
            predicted, each = self._differentiate(index, batch, weights)
            optimizer.step(batch["lr"])
            self.sums[f"loss{index}"] += (each * weights).sum()
            self.sums[f"q{index}"] += (self.online.atoms(predicted).mean() * shares).sum()
            if index == 0 and "slot" in batch:
                scalar = settings.head == "scalar"
                errors = ((predicted - batch["target0"]).squeeze(-1) if scalar else each).abs()
                self.sampler.update(batch["slot"][0], losses.window_errors(errors, valid))
        for layer in self.spectral:
            layer.refine()
        if settings.target_tau:
            for target, optimizer in zip(self.target_weights, self.optimizers, strict=True):
                target.lerp_(optimizer.all_weights, settings.target_tau)
        return {}

    def recent(self) -> dict[str, float]:
        """Means since `forget_recent`. This reads the device."""
        fits, blocks = self.summed["fits"], self.summed["blocks"]
        if not fits:
            return {}
        means = {name: float(total) / fits for name, total in self.sums.items()}
        each = {f"loss_{member}": means[f"loss{member}"] for member in range(self.settings.members)}
        recent = {"loss": sum(each.values()) / len(each)}
        recent["q_mean"] = means["q0"] / float(self.online.reward_scale)
        if self.settings.members > 1:
            recent |= each
            if blocks:
                lower = float(self.sums["target_0_lower"]) / blocks
                recent |= {"target_0_lower": lower, "target_1_lower": 1 - lower}
        if blocks and self.settings.head == "categorical":
            recent["edge_mass"] = float(self.sums["edge_mass"]) / blocks
        return recent

    def forget_recent(self) -> None:
        self.summed = dict.fromkeys(self.summed, 0)
        for total in self.sums.values():
            total.zero_()

    def _tensors(self) -> Tensors:
        owners = {"sums": self.sums, "sampler": self.sampler.tensors()}
        owners |= {
            f"optimizer{i}": optimizer.tensors() for i, optimizer in enumerate(self.optimizers)
        }
        return {
            f"{owner}.{name}": x for owner, named in owners.items() for name, x in named.items()
        }

    def _everything(self) -> Tensors:
        networks = self.online.state_dict(prefix="online.") | self.target.state_dict(
            prefix="target."
        )
        return networks | self._tensors()

    def state_dict(self) -> State:
        half_used = self.block if self.used < self.settings.block_updates else {}
        return {
            "tensors": {name: x.cpu().numpy().copy() for name, x in self._everything().items()},
            "block": {name: x.cpu().numpy().copy() for name, x in half_used.items()},
            "generator": self.generator.get_state().numpy(),
            "used": self.used,
            "updates": self.updates,
            "summed": dict(self.summed),
        }

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self._everything().items():
            tensor.copy_(torch.from_numpy(state["tensors"][name]).view_as(tensor))
        block = {name: torch.from_numpy(array) for name, array in state["block"].items()}
        self.block = on_device(block, self.online.device)
        self.generator.set_state(torch.from_numpy(state["generator"]))
        self.used, self.updates, self.summed = state["used"], state["updates"], state["summed"]

    def forget_replay(self) -> None:
        """After loading a state whose rows were not kept."""
        for name, tensor in self.sampler.tensors().items():
            tensor.fill_(name == "highest")
