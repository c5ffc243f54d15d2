"""Fits a network's scales to the replay: after the warm-up and, if they adapt, as the run goes."""

import torch
from torch import Tensor

from qcade.learning.returns import discounts_between, lambda_returns
from qcade.nets.encoders import Encoder
from qcade.nets.heads import Head, rescale
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from qcade.rewards import shaped_rewards
from qcade.state import State

MOST_SAMPLES = 5_000
MOST_SAMPLED_VALUES = 2**25
MOST_RETURN_ROWS = 2_000
LARGEST_SCALED_REWARD = 2.0
TOLERATED_FACTOR = 2.0  # a scale that is off by less stays as it is
REVIEW_GROWTH = 1.2
UNLIKELY_LOGIT = -12.0
GRADUAL_WIDENING = 1.01  # for each block
MOST_GRADUAL_WIDENING = 8.0  # beside a range this much wider, the old values hardly matter


class Scales:
    """Nothing here is random. It runs between blocks, so no stored target goes stale."""

    def __init__(self, networks: list[QNetwork], ring: Ring) -> None:
        """`networks` are the online one and, if there is one, its target."""
        self.networks, self.online, self.ring = networks, networks[0], ring
        self.settings = self.online.settings
        self.rewarded = False  # whether the scale of values rests on a real reward
        self.seen = self.reviewed = 0  # rows
        self.widening = False  # whether the last review took one small step of many

    def _encoders(self) -> list[tuple[str, Encoder]]:
        member = self.online.each[0]
        named = zip(member.torsos, member.towers, strict=True)
        return [(name, encoder) for name, torso in named for encoder in torso.inputs]

    def _share(self) -> None:
        """Gives every member of every network the first one's statistics."""
        ours = [encoder for _, encoder in self._encoders()]
        for network in self.networks:
            for member in network.each:
                theirs = (encoder for torso in member.towers for encoder in torso.inputs)
                for encoder, source in zip(theirs, ours, strict=True):
                    encoder.load_state_dict(source.state_dict())
            for name, buffer in network.named_buffers(recurse=False):
                buffer.copy_(self.online.get_buffer(name))

    def _observations(self, encoder: Encoder, since: int = 0) -> Tensor:
        count = max(2, min(MOST_SAMPLES, MOST_SAMPLED_VALUES // encoder.field.size))
        return self.ring.spread_sample(encoder.key, count, since).cpu()

    def calibrate(self, keep: set[str], gamma: float) -> None:
        """`keep` names what came from another run: torsos, and "head" for the scale of values."""
        for name, encoder in self._encoders():
            if name not in keep:
                encoder.calibrate(self._observations(encoder))
        self.seen = self.reviewed = self.ring.count
        if "head" in keep:
            self.rewarded = True
        else:
            self._fit_values(gamma)
        self._share()

    def follow(self, gamma: float) -> None:
        """Looks at the rows that have arrived since the last call, before any is trained on."""
        ring, changed = self.ring, False
        if ring.count <= self.seen:
            self.seen = self.reviewed = ring.count  # the replay may have been left behind
            return
        fresh = ring.since(max(self.seen, ring.oldest))
        grown = min(self.reviewed * REVIEW_GROWTH, self.reviewed + MOST_RETURN_ROWS)
        review = ring.count >= grown
        for _, encoder in self._encoders():
            if encoder.standardizer is None:
                continue
            if encoder.standardizer.has_constants():
                values = ring.read([encoder.key], *fresh)[encoder.key].flatten(0, 1).cpu()
                changed |= encoder.standardizer.wake(encoder.entries_last(values))
            if review:
                recent = self._observations(encoder, since=ring.count * 3 // 4)
                changed |= encoder.standardizer.recentre(encoder.entries_last(recent))
        largest = float(self._rewards(*fresh)[0].abs().max())
        limit = LARGEST_SCALED_REWARD * TOLERATED_FACTOR if self.rewarded else 0
        surprising = self.settings.normalize_returns and largest * self._own_scale() > limit
        if review or surprising:
            self.widening = False
            changed |= self._fit_values(gamma, largest)
            if not self.widening:  # or else the next block looks again
                self.reviewed = ring.count
        self.seen = ring.count
        if changed:
            self._share()

    def _own_scale(self) -> float:
        return float(self.online.reward_scale) / self.settings.reward_scale

    def _rewards(self, rows: Tensor, envs: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        names = ["reward", "life_lost", "last", "terminal", *{"player"} & self.ring.columns.keys()]
        flags = {name: x.cpu() for name, x in self.ring.read(names, rows, envs).items()}
        return *shaped_rewards(flags, self.settings, torch), flags

    def _rewards_and_returns(self, gamma: float) -> tuple[Tensor, Tensor]:
        """Of each recent transition: its reward, and the discounted rewards seen after it."""
        found = []
        for rows, envs in self.ring.stretches(MOST_RETURN_ROWS):
            rewards, terminal, flags = self._rewards(rows, envs)
            rewards = rewards[1:].double()
            discounts = discounts_between(gamma, terminal | flags["last"], flags.get("player"))
            returns = lambda_returns(rewards, discounts, rewards * 0, torch.ones_like(rewards))
            found.append(torch.stack([rewards, returns])[:, ~flags["last"][:-1]])
        rewards, returns = torch.cat(found, 1)
        return rewards, returns

    def _fit_values(self, gamma: float, newest: float = 0.0) -> bool:
        """Returns whether anything moved. `newest` is the size of a reward that has just come."""
        settings, first = self.settings, not self.rewarded
        rewards, returns = self._rewards_and_returns(gamma)
        self.rewarded |= bool(rewards.any())
        if not (rewards.any() or first) or (settings.value_rescaling and not first):
            return False  # value rescaling needs no scale to follow, and could not keep its outputs
        moved = first
        if settings.normalize_returns and rewards.any():
            # The largest reward guards against a rare one that the typical return hides.
            largest = max(newest, float(rewards.abs().max()) if first else self._largest_held())
            size = max(float(returns.square().mean().sqrt()), largest / LARGEST_SCALED_REWARD)
            factor = 1 / (size * self._own_scale())
            if first:  # the outputs mean nothing yet, so there is nothing to preserve
                self.online.reward_scale.fill_(settings.reward_scale / size)
            elif not 1 / TOLERATED_FACTOR <= factor <= TOLERATED_FACTOR:
                # A step up multiplies the outputs' errors too, so it is taken slowly.
                self._rescale(min(factor, TOLERATED_FACTOR))
                moved = True
        if settings.head == "categorical":
            moved |= self._fit_support(rewards, returns, gamma, first)
        return moved

    def _largest_held(self) -> float:
        """A reward keeps its say for as long as it can be drawn."""
        everything = self.ring.stretches(self.ring.capacity)
        return max(float(self._rewards(*each)[0].abs().max()) for each in everything)

    def _heads(self) -> list[Head]:
        return [member.head for network in self.networks for member in network.each]

    def _output_weights(self) -> list[Tensor]:
        heads = self._heads()
        streams = [x for head in heads for x in (head.advantage, head.value, head.by_place) if x]
        return [weight.detach() for stream in streams for weight in stream.output.parameters()]

    def _rescale(self, factor: float) -> None:
        """Van Hasselt et al. 2016: the last layer moves with the scale, so no Q-value changes."""
        self.online.reward_scale.mul_(factor)
        if self.settings.head == "categorical":
            self.online.support.mul_(factor)
        else:
            for weight in self._output_weights():
                weight.mul_(factor)

    def _fit_support(self, rewards: Tensor, returns: Tensor, gamma: float, first: bool) -> bool:
        settings, network = self.settings, self.online
        low, high = settings.value_min, settings.value_max
        if low is None or high is None:
            one_step = bool((returns == rewards).all())  # as every episode was
            forever = 0.0 if one_step else abs(float(rewards.mean())) / max(1 - gamma, 1e-3)
            high = max(2 * float(returns.abs().max()), 1.1 * forever) if rewards.any() else 10.0
            low = -high
        edges = torch.tensor([low, high]) * network.reward_scale.cpu()
        low, high = (rescale(edges) if settings.value_rescaling else edges).tolist()
        support, old = torch.linspace(low, high, settings.atoms), network.support.cpu()
        if not first:
            growth = float((support[-1] - support[0]) / (old[-1] - old[0]))
            if growth <= 1.5:
                return False
            if settings.value_smoothing and growth < MOST_GRADUAL_WIDENING:
                # The blur grows with the atoms' spacing. After a jump, refitting every histogram
                # to it would wipe out the small gaps between actions.
                support, self.widening = old * GRADUAL_WIDENING, True
            self._move_logits(old, support)
        network.support.copy_(support)
        return True

    def _move_logits(self, old: Tensor, new: Tensor) -> None:
        """Atoms within the old range interpolate their neighbours' logits. Others are unlikely."""
        place = ((new - old[0]) / (old[1] - old[0])).clamp(0, len(old) - 1)
        shares = (1 - (place.unsqueeze(1) - torch.arange(len(old))).abs()).clamp(min=0)
        shares = shares.to(self.online.device)
        for weight in self._output_weights():
            per_atom = weight.view(-1, len(old), weight[0].numel())
            per_atom.copy_(shares @ per_atom)
        outside = (new - new.clamp(old[0], old[-1])).abs() > (new[1] - new[0]) / 2
        for head in self._heads():
            head.shift_atoms(torch.where(outside, UNLIKELY_LOGIT, 0.0).to(self.online.device))

    def state_dict(self) -> State:
        return {"rewarded": self.rewarded, "seen": self.seen, "reviewed": self.reviewed}

    def load_state_dict(self, state: State) -> None:
        self.rewarded, self.seen, self.reviewed = (
            state["rewarded"],
            state["seen"],
            state["reviewed"],
        )
