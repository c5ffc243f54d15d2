"""A network playing a game: its Q-values at each step, and which inputs they depend on."""

import math

import numpy as np
import torch

from qcade.acting import epsilon_greedy
from qcade.envs.source import Source
from qcade.envs.terms import Terms, step_cap
from qcade.nets.encoders import AdaptiveVector, Vector
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import Policy
from qcade.spec import Field
from qcade.state import Array, derived_seed
from qcade.video.game import Game, Saliency, TimeStep

PATCHES_A_SIDE = 14
MOST_VECTOR_PARTS = 256
OCCLUSION_BATCH = 32


def consult(policy: Policy, now: TimeStep, state: Tensors) -> tuple[Array, Tensors]:
    """Gives the Q-values and the next state, and notes in `now` what the network saw."""
    q, following = policy.q_values(now.row, state)
    now.state = state
    for field in now.spec.fields if policy.stack > 1 else ():
        now.stacks[field.name] = following[f"frames.{field.name}"][0].cpu().numpy()
    return q[0], following


def _occlusions(network: QNetwork, field: Field, stack: Array) -> tuple[Array, Array]:
    """For each entry of a flat frame, the number of its part and the value that hides it."""
    parts = np.arange(field.size) * min(field.size, MOST_VECTOR_PARTS) // field.size
    if field.kind == "discrete":
        return parts, (stack[-1].ravel() - field.starts + 1) % field.sizes + field.starts
    if field.kind == "vector":
        encoders = (x for x in network.modules() if isinstance(x, Vector | AdaptiveVector))
        encoder = next(x for x in encoders if x.key == field.key)
        means = encoder.mean if isinstance(encoder, Vector) else encoder.standardizer.mean
        mean = means[: field.size].cpu().numpy()
        return parts, mean if stack.dtype.kind == "f" else mean.round()
    height, width, _ = field.picture
    rows, columns = np.indices((height, width)) // math.ceil(max(height, width) / PATCHES_A_SIDE)
    places, background = _pixel_places(field), np.zeros(field.size)
    parts[places] = (rows * PATCHES_A_SIDE + columns)[..., None]
    pixels = field.channels_last(stack).astype(np.float32)
    background[places] = np.quantile(pixels, 0.5, (0, 1, 2), method="lower")
    return parts, background


def _pixel_places(field: Field) -> Array:
    """[height, width, channels]: where each lies in a flat frame."""
    places: Array = field.channels_last(np.arange(field.size).reshape(field.shape))
    return places


def _values_with(policy: Policy, now: TimeStep, field: Field, stacks: Array) -> Array:
    """The chosen action's Q-value with each of `stacks`, [N, frames, size], as the field."""
    stacks = stacks.reshape(*stacks.shape[:2], *field.shape)
    rows = now.row.repeat(len(stacks))
    rows[field.key] = stacks[:, -1]
    state = {name: x.repeat_interleave(len(rows), 0) for name, x in now.state.items()}
    if policy.stack > 1:  # the policy drops the state's first frame, and appends the row's
        state[f"frames.{field.name}"].copy_(torch.from_numpy(np.roll(stacks, 1, axis=1)))
    return policy.q_values(rows, state)[0][:, now.action]


def occlusion_map(policy: Policy, now: TimeStep) -> Saliency:
    """How far the chosen action's Q-value moves when each part of the observation is hidden
    (Zeiler and Fergus 2014). Unlike a gradient, this is defined for categories too."""
    q, changes = policy.q_values(now.row, now.state)[0][0], {}
    for field in now.spec.fields:
        stack = now.stacks[field.name]
        parts, blank = _occlusions(policy.network, field, stack)
        frames, blank = stack.reshape(len(stack), -1), blank.astype(stack.dtype)
        visible, change = np.unique(parts[(frames != blank).any(0)]), np.zeros(parts.max() + 1)
        for first in range(0, len(visible), OCCLUSION_BATCH):
            hidden = visible[first : first + OCCLUSION_BATCH]
            occluded = np.where(parts == hidden[:, None, None], blank, frames)
            change[hidden] = abs(_values_with(policy, now, field, occluded) - q[now.action])
        shown = parts[_pixel_places(field)[..., 0]] if field.kind == "image" else parts
        changes[field.name] = np.nan_to_num(change[shown])
    # Changes that are all far too small to alter the choice stay faint.
    scale = max(1e-6, 0.1 * np.ptp(q[now.allowed]), *(x.max() for x in changes.values()))
    return {name: change / scale for name, change in changes.items()}


class Playthrough(Game):
    def __init__(self, network: QNetwork, source: Source, terms: Terms, slot: int = 0) -> None:
        network.resample_noise(None)
        self.network, self.policy = network, Policy(network)
        self.epsilon = network.settings.eval_epsilon if terms.epsilon is None else terms.epsilon
        super().__init__(source, terms, slot, network.spec)
        self.cap = terms.max_steps or step_cap(self.spec, network.settings)

    def reset(self, seed: int) -> None:
        self.generator = np.random.default_rng(derived_seed(seed, "actions"))
        self.state = self.policy.initial_state(1)
        super().reset(seed)

    def _arrive(self, before: TimeStep | None) -> None:
        super()._arrive(before)
        q, self.state = consult(self.policy, self.now, self.state)
        actions = epsilon_greedy(q[None], self.now.allowed[None], self.epsilon, self.generator)
        self.now.decide(q, int(actions[0]))

    def saliency(self, now: TimeStep) -> Saliency:
        return occlusion_map(self.policy, now)
