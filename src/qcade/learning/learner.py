"""One learner for every preset: sample a block, value it, deal it, and fit each batch."""

import copy
import dataclasses
from concurrent.futures import Executor

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.learning import dealing, losses, schedules
from qcade.learning.averages import Averages
from qcade.learning.capture import Captured, on_device
from qcade.learning.extension import Auxiliary
from qcade.learning.next_values import at_action
from qcade.learning.optimizer import Optimizer, differentiate, flatten
from qcade.learning.scales import Scales
from qcade.learning.targets import Targets
from qcade.nets.fast_paths import SLOPES
from qcade.nets.layers import SpectralConv
from qcade.nets.network import QNetwork, Tensors
from qcade.nets.torsos import sharing_chunks
from qcade.replay.ring import Ring
from qcade.replay.sampling import StoredWindows, Uniform, build_sampler
from qcade.state import State, derived_seed

FLUSH_UPDATES = 128
CONSERVATIVE_TEMPERATURE = 0.05  # about the gap between actions, in scaled units
_USERS_RULES = ("loss", "next_value", "optimizer", "auxiliary")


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
        online.choose_products()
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
        self.stored = StoredWindows(ring, settings) if settings.demos or settings.offline else None
        self.scales = Scales([online, self.target] if settings.has_target else [online], ring)
        self.targets = Targets(online, self.target, ring, settings)
        self.head = self.targets.head
        self.generator = torch.Generator().manual_seed(derived_seed(settings.seed, "learning"))
        # While rewards are rare, this share of the windows lead up to one of them, by row and env.
        self.rare_share, self.rare_rewards = 0.0, list[list[int]]()
        self.updates = 0
        self.block: Tensors = {}
        self.used = settings.block_updates
        device = online.device
        self.auxiliaries = [
            Auxiliary(
                settings.auxiliary,
                member.width,
                online.spec.actions.count,
                derived_seed(settings.seed, "auxiliary", index),
                device,
            )
            for index, member in enumerate(online.each)
            if settings.auxiliary != "none"
        ]
        self.auxiliary_optimizers = [
            Optimizer(each.module, settings)
            for each in self.auxiliaries
            if any(parameter.requires_grad for parameter in each.module.parameters())
        ]
        self.all_optimizers = self.optimizers + self.auxiliary_optimizers
        one_loss = device.type == "cpu" and not (
            settings.freeze or self.auxiliaries or self.targets.imitates
        )
        self.slope = SLOPES.get(settings.loss) if one_loss else None
        self.averages = Averages(settings, device)
        self.sums = self.averages.sums
        capture = settings.capture and ring.device.type == "cuda"
        capture &= not any(":" in getattr(settings, name) for name in _USERS_RULES)
        changed = [*self._tensors().values(), *self.target_weights]
        changed += [optimizer.all_weights for optimizer in self.all_optimizers]
        self.refill = Captured(self._refill, ring.device, changed, capture)
        self.fit = Captured(self._fit, device, changed, capture)

    def calibrate(self, keep: set[str], step: int = 0) -> None:
        self.scales.calibrate(keep, schedules.gamma_at(step, self.settings))

    def copy_to_target(self) -> None:
        for weights, optimizer in zip(self.target_weights, self.optimizers, strict=True):
            weights.copy_(optimizer.all_weights)

    @torch.no_grad()
    def reset_weights(self) -> None:
        """The scales of observations and values stay, and so does the replay."""
        seed = derived_seed(self.settings.seed, "reset", self.updates)
        fresh = QNetwork(self.online.spec, dataclasses.replace(self.settings, seed=seed))
        for ours, new in zip(self.online.parameters(), fresh.parameters(), strict=True):
            ours.copy_(new)
        for optimizer in self.optimizers:
            optimizer.forget()
        if self.settings.has_target:
            self.copy_to_target()
        self.used = self.settings.block_updates

    def _before_block(self, step: int) -> None:
        self.target.resample_noise(self.generator)
        if self.settings.adaptive_scales:
            before = float(self.online.reward_scale)
            self.scales.follow(schedules.gamma_at(step, self.settings))
            self.sums["q0"] *= float(self.online.reward_scale) / before  # it is in scaled units

    def update(self, step: int) -> None:
        settings = self.settings
        self.online.resample_noise(self.generator)
        if self.used == settings.block_updates:
            self._before_block(step)
            with sharing_chunks(self.threads):
                self.block, self.used = self.refill(self._block_inputs(step)), 0
            self.averages.counts["blocks"] += 1
        batch = {name: column[:, self.used] for name, column in self.block.items()}
        batch["lr"] = torch.tensor(schedules.learning_rate_at(step, settings))
        if settings.demos:
            batch["margin_weight"] = torch.tensor(schedules.margin_weight_at(step, settings))
        rows = settings.window if settings.recurrent else 1
        self.fit(batch | self.head.draw_fractions(self.generator, rows, settings.batch_size))
        self.used += 1
        self.updates += 1
        self.averages.counts["fits"] += 1
        if self.updates % FLUSH_UPDATES == 0:
            for optimizer in self.all_optimizers:
                optimizer.flush_tiny_moments()

    def _block_inputs(self, step: int) -> Tensors:
        settings, windows, bounds = (
            self.settings,
            self.settings.windows_per_block,
            self.sampler.bounds(),
        )
        inputs = {
            "windows": torch.rand(windows, generator=self.generator, dtype=torch.float64),
            "deal": torch.rand(dealing.uniforms_needed(settings), generator=self.generator),
            "bounds": torch.tensor(bounds),
            "importance": torch.tensor(schedules.importance_at(step, settings)),
            "gamma": torch.tensor(schedules.gamma_at(step, settings)),
            **self.head.draw_fractions(self.generator, 1, windows),
        }
        if self.rare_rewards and type(self.sampler) is Uniform:
            share = inputs["windows"][: round(self.rare_share * windows)]
            picks = torch.randint(len(self.rare_rewards), share.shape, generator=self.generator)
            share.copy_(self.sampler.leading_to(torch.tensor(self.rare_rewards)[picks], share))
        if self.stored:
            inputs["stored"] = torch.rand(windows, generator=self.generator, dtype=torch.float64)
            inputs["share"] = torch.tensor(settings.demo_share if bounds[1] else 1.0)
        return inputs

    def _refill(self, inputs: Tensors) -> Tensors:
        windows = self.sampler.sample(inputs["windows"], inputs["bounds"], inputs["importance"])
        if self.stored:
            windows = self.stored.mix(windows, inputs["stored"], inputs["share"])
        inputs = on_device(inputs, self.online.device)
        block = self.targets(windows, inputs.get("fractions"), inputs["gamma"])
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

    def _burned_in(self, index: int, batch: Tensors) -> tuple[Tensors, Tensor | None]:
        """The trained rows' inputs, and the memory that enters the first of them."""
        state, burn_in = (
            batch["state"][0, :, index] if "state" in batch else None,
            self.settings.burn_in,
        )
        if not burn_in:
            return batch, state
        names = self.ring.observations + self.online.input_names()
        _, state = self.online.each[index]({name: batch[name][:burn_in] for name in names}, state)
        return {name: batch[name][burn_in:] for name in names}, state

    def _differentiate(self, index: int, batch: Tensors, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Fills a member's gradient. Returns the atoms of the actions taken, and their losses."""
        member, optimizers = self.online.each[index], [self.optimizers[index]]
        target, fractions = batch[f"target{index}"], batch.get("fractions")
        if member.by_hand and self.slope:
            q, activations = member.by_hand.forward(batch)
            actions = batch["action"].reshape(-1, 1)
            predicted = q.gather(1, actions).view_as(target)
            slopes = self.slope(predicted - target).view(-1, 1) * weights.view(-1, 1)
            member.by_hand.backward(activations, actions, slopes, optimizers[0].gradients)
            return predicted, self.head.loss(predicted, target, None)
        inputs, state = self._burned_in(index, batch)
        with torch.enable_grad():
            features = member.features(inputs, state)[0]
            outputs = member.outputs(features, fractions)
            predicted = at_action(outputs, batch["action"])
            each = self.head.loss(predicted, target, fractions)
            loss = (each * weights).sum()
            if self.targets.imitates:
                loss = loss + (self._imitation_losses(outputs, batch) * weights).sum()
            if self.auxiliaries:
                loss = loss + self._auxiliary_loss(index, batch, features)
                optimizers += self.auxiliary_optimizers[index : index + 1]
            differentiate(loss, optimizers)
        return predicted.detach(), each.detach()

    def _imitation_losses(self, outputs: Tensor, batch: Tensors) -> Tensor:
        """What draws each row's values towards the action that the data shows."""
        settings, q = self.settings, self.online.atoms(outputs).mean()
        shown = q, batch["action"], batch.get("legal")
        each = settings.conservative * losses.conservative_loss(*shown, CONSERVATIVE_TEMPERATURE)
        if settings.demos:
            margins = batch["margin_weight"] * losses.margin_loss(*shown, settings.margin)
            each = each + torch.where(batch["shown"], margins, 0)
        return each

    def _auxiliary_loss(self, index: int, batch: Tensors, features: Tensor) -> Tensor:
        columns = {
            "features": features,
            "next_features": batch[f"next_features{index}"],
            "action": batch["action"],
            "reward": batch["paid"],
            "terminated": batch["terminated"],
            "valid": batch["weight"] > 0,
        }
        flat = {name: x.flatten(0, 1).clone() for name, x in columns.items()}
        loss = self.auxiliaries[index](flat, self.updates)
        self.sums["auxiliary_loss"] += loss.detach() / self.settings.members
        return loss

    @torch.no_grad()
    def _fit(self, batch: Tensors) -> Tensors:
        valid = batch["weight"] > 0
        shares = valid / valid.sum().clamp(min=1)
        weights = batch["weight"] * shares
        for index in range(self.settings.members):
            predicted, each = self._differentiate(index, batch, weights)
            self.sums[f"loss{index}"] += (each * weights).sum()
            self.sums[f"q{index}"] += (self.online.atoms(predicted).mean() * shares).sum()
            if index == 0 and "slot" in batch:
                errors = self.head.priority_error(predicted, batch["target0"], each)
                self.sampler.update(batch["slot"][0], losses.window_errors(errors, valid))
        for optimizer in self.all_optimizers:
            optimizer.step(batch["lr"])
        for layer in self.spectral:
            layer.refine()
        if self.settings.target_tau:
            for target, optimizer in zip(self.target_weights, self.optimizers, strict=True):
                target.lerp_(optimizer.all_weights, self.settings.target_tau)
        return {}

    def recent(self) -> dict[str, float]:
        """Means since the averages were cleared, with Q in reward units."""
        found = self.averages.read()
        if found:
            found["q_mean"] /= float(self.online.reward_scale)
        return found

    def _tensors(self) -> Tensors:
        owners = {"sums": self.sums, "sampler": self.sampler.tensors()}
        owners |= {
            f"optimizer{i}": optimizer.tensors() for i, optimizer in enumerate(self.all_optimizers)
        }
        return {
            f"{owner}.{name}": x for owner, named in owners.items() for name, x in named.items()
        }

    def _everything(self) -> Tensors:
        networks = self.online.state_dict(prefix="online.") | self.target.state_dict(
            prefix="target."
        )
        for index, each in enumerate(self.auxiliaries):
            networks |= each.module.state_dict(prefix=f"auxiliary{index}.")
        return networks | self._tensors()

    def state_dict(self) -> State:
        half_used = self.block if self.used < self.settings.block_updates else {}
        return {
            "tensors": {name: x.cpu().numpy().copy() for name, x in self._everything().items()},
            "block": {name: x.cpu().numpy().copy() for name, x in half_used.items()},
            "generator": self.generator.get_state().numpy(),
            "own_optimizers": [x.own.state_dict() for x in self.all_optimizers if x.own],
            "scales": self.scales.state_dict(),
            "used": self.used,
            "updates": self.updates,
            "summed": dict(self.averages.counts),
        }

    def load_state_dict(self, state: State) -> None:
        for name, tensor in self._everything().items():
            tensor.copy_(torch.from_numpy(state["tensors"][name]).view_as(tensor))
        for index, optimizer in enumerate(self.all_optimizers):
            if optimizer.own:
                optimizer.own.load_state_dict(state["own_optimizers"][index])
        block = {name: torch.from_numpy(array) for name, array in state["block"].items()}
        self.block = on_device(block, self.online.device)
        if "scales" in state:
            self.scales.load_state_dict(state["scales"])
        self.generator.set_state(torch.from_numpy(state["generator"]))
        self.used, self.updates = state["used"], state["updates"]
        self.averages.counts = state["summed"]

    def forget_replay(self) -> None:
        """After loading a state whose rows were not kept."""
        for name, tensor in self.sampler.tensors().items():
            tensor.fill_(name == "highest")
