"""A trained agent, one observation at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from qcade import devices
from qcade.acting import epsilon_greedy
from qcade.config.values import PathLike, chosen_wrappers, number, torso_name
from qcade.envs.source import Env, Source
from qcade.envs.writer import Misbehaved, write_observation
from qcade.errors import UsageError
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import FlatPolicy, Policy
from qcade.runs.folder import find_weights
from qcade.runs.model import Model
from qcade.spec import Field, Spec
from qcade.state import Array, derived_seed


class Agent:
    """Comes from `qcade.load` or a run's `agent`."""

    def __init__(
        self, network: QNetwork, source: Source | None = None, trust: bool = False
    ) -> None:
        network.resample_noise(None)
        self._network, self._given_source, self._trust = network, source, trust
        self._policy = Policy(network)
        self._generator = np.random.default_rng(derived_seed(network.settings.seed, "agent"))
        self.reset()

    def reset(self) -> None:
        """Call this at the start of each episode. It clears the frame stack and the memory."""
        self._state = self._policy.initial_state(1)
        self._age = self._action = 0

    @cached_property
    def network(self) -> nn.Module:
        """The module that the ONNX export traces, with gradients. It shares the agent's weights.

        Its `inputs` and `outputs` list the names of the batched tensors that it takes and gives.
        """
        return FlatPolicy(self._network)

    def q_values(
        self,
        obs: Any,
        *,
        reward: float = 0.0,
        prev_action: Any = None,
        player: Any = None,
        batch: bool = False,
    ) -> Array:
        """One value per action, in reward units: scaling is undone, but clipping is not.

        This does not advance the frame stack or the memory.

        With `batch`, `obs` holds many observations, and the result has a row for each. Each is
        valued as the first of an episode, so a frame stack holds it alone.
        """
        if not batch:
            return self._rate(obs, reward, prev_action, player)[0].ravel()
        if self._network.settings.recurrent:
            raise UsageError(
                "This agent has a memory, so its values depend on the steps before. Call act for "
                "each step in order, or pass the memory to agent.network."
            )
        rows = self._rows(_unbatched(obs, self._network.spec), player)
        if not len(rows):
            return np.zeros((0, self._network.spec.actions.count), np.float32)
        return self._policy.q_values(rows, self._policy.initial_state(len(rows)))[0]

    def act(
        self,
        obs: Any,
        mask: Any = None,
        *,
        reward: float = 0.0,
        prev_action: Any = None,
        epsilon: float | None = None,
        player: int | None = None,
    ) -> Any:
        """An action for `env.step`. It advances the frame stack and the memory.

        `reward` is what the last step paid, and `prev_action` replaces the agent's own last choice.
        `player` is 0 or 1, for a two-player game whose observation does not say whose turn it is.
        """
        actions = self._network.spec.actions
        epsilon = self._network.settings.eval_epsilon if epsilon is None else epsilon
        epsilon = number("epsilon", epsilon, float, 0, 1)
        if mask is None and self._network.spec.masked and isinstance(obs, dict):
            mask = obs.get("action_mask")
        try:
            allowed = None if mask is None else actions.allowed(mask)[None]
        except (TypeError, ValueError) as error:
            raise UsageError(f"{error}. Give one flag per action.") from None
        if allowed is not None and not allowed.any():
            raise UsageError("The mask allows no action. If the episode has ended, reset first.")
        q, self._state = self._rate(obs, reward, prev_action, player)
        self._action = int(epsilon_greedy(q, allowed, epsilon, self._generator)[0])
        self._age += 1
        return actions.value(self._action)

    def make_env(self) -> Env:
        """A new environment, exactly as in training."""
        return self._source().make()

    def _source(
        self, env: Any = None, env_args: dict[str, Any] | None = None, evaluation: bool = False
    ) -> Source:
        """The training environment, or `env` with the keywords that still apply to it."""
        network, other = self._network, self._given_source if env is None else Source.chosen(env)
        source = Source.for_run(network.settings, network.spec, other, self._trust, evaluation)
        return source.with_args(env_args or {})

    def _rows(self, observations: Sequence[Any], player: Any) -> Array:
        spec = self._network.spec
        rows = spec.blank_rows(len(observations))
        if spec.players == 2:
            observations = [x if isinstance(x, dict) else {"observation": x} for x in observations]
            seated = player is not None or all("player" in x for x in observations)
            if not seated and any(field.path == ("player",) for field in spec.fields):
                raise UsageError(
                    "This game's observation does not say whose turn it is. Pass player=0 or 1."
                )
        for field in spec.fields:
            if spec.players == 2 and field.path == ("player",) and player is not None:
                rows[field.key] = player
            else:
                _write_column(field, observations, rows[field.key])
            values = rows[field.key].reshape(len(rows), field.size)
            offsets = values - np.array(field.starts or 0)
            inside = (
                (offsets >= 0) & (offsets < field.sizes) if field.sizes else np.isfinite(values)
            )
            if not inside.all():
                bad = values[~inside][0]
                raise UsageError(f"Observation {field.name} holds {bad}. Pass one from its space.")
        return rows

    def _rate(
        self, obs: Any, reward: float, prev_action: Any, player: Any
    ) -> tuple[Array, Tensors]:
        rows, actions = self._rows([obs], player), self._network.spec.actions
        rows["age"], rows["reward"][0, 0] = self._age, np.sum(reward or 0)
        rows["prev_action"] = self._action if prev_action is None else actions.index(prev_action)
        return self._policy.q_values(rows, self._state)


def _write_column(field: Field, observations: Sequence[Any], column: Array) -> None:
    try:
        for index, observation in enumerate(observations):
            write_observation(field, observation, column, index)
    except Misbehaved as error:
        raise UsageError(
            f"{error} Pass one observation from agent.make_env(), or many with batch=True."
        ) from None


def _unbatched(batch: Any, spec: Spec) -> Sequence[Any]:
    """From a list of observations, or from a vector environment's arrays."""
    nested = bool(spec.fields[0].path)
    if isinstance(batch, Tensor):
        batch = batch.detach().cpu().numpy()
    if not (nested and isinstance(batch, dict | tuple)):
        if np.isscalar(batch) or getattr(batch, "ndim", 1) == 0:
            raise UsageError("With batch=True, pass a list or an array of observations.")
        return list(batch)

    def at(part: Any, index: int) -> Any:
        if isinstance(part, dict):
            return {key: at(item, index) for key, item in part.items()}
        return tuple(at(item, index) for item in part) if isinstance(part, tuple) else part[index]

    try:
        return [at(batch, index) for index in range(len(spec.fields[0].pick(batch)))]
    except (LookupError, TypeError):
        raise UsageError(
            "With batch=True, every part of the observation needs the same leading axis."
        ) from None


def load_agent(
    run: PathLike,
    *,
    weights: str | int | None = None,
    device: str = "cpu",
    env: Any = None,
    torso: Any = None,
    wrappers: Any = None,
    trust: bool = False,
) -> Agent:
    """The agent in a run's folder or a weights file. `weights` is "latest", "best" or a step.

    `env`, `torso` and `wrappers` replace the user's own, which may have moved or been objects.
    """
    model = Model.read(find_weights(Path(run).expanduser(), weights))
    if wrappers is not None:
        model = replace(model, settings=replace(model.settings, wrappers=chosen_wrappers(wrappers)))
    network = model.network(trust, None if torso is None else torso_name(torso))
    network.place(devices.choose_device(device, worth_a_gpu=bool(model.spec.images)))
    return Agent(network, None if env is None else Source.chosen(env), trust)
