"""A trained agent, one observation at a time."""

from typing import Any

import numpy as np

from qcade import user_code
from qcade.acting import epsilon_greedy
from qcade.config.values import number
from qcade.envs.source import Env, Source
from qcade.envs.writer import Misbehaved, write_observation
from qcade.errors import UsageError
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import Policy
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

    def q_values(self, obs: Any, *, reward: float = 0.0, prev_action: Any = None) -> Array:
        """One value per action, in reward units. This does not advance the memory."""
        return self._rate(obs, reward, prev_action)[0].ravel()

    def act(
        self,
        obs: Any,
        mask: Any = None,
        *,
        reward: float = 0.0,
        prev_action: Any = None,
        epsilon: float | None = None,
    ) -> Any:
        """An action for `env.step`. `reward` is what the last step paid."""
        actions = self._network.spec.actions
        epsilon = self._network.settings.eval_epsilon if epsilon is None else epsilon
        epsilon = number("epsilon", epsilon, float, 0, 1)
        try:
            allowed = None if mask is None else actions.allowed(mask)[None]
        except (TypeError, ValueError) as error:
            raise UsageError(f"{error}. Give one flag per action.") from None
        if allowed is not None and not allowed.any():
            raise UsageError("The mask allows no action. If the episode has ended, reset first.")
        q, self._state = self._rate(obs, reward, prev_action)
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
        settings = self._network.settings
        if env is not None:
            source = Source.chosen(env).in_place_of(settings, self._network.spec, evaluation)
        elif self._given_source:
            source = self._given_source.in_place_of(settings, self._network.spec, evaluation)
        else:
            user_code.require_trust(settings.env, self._trust)
            source = Source.of(settings.env).configured(settings, evaluation)
        return source.with_args(env_args or {})

    def _rate(self, obs: Any, reward: float, prev_action: Any) -> tuple[Array, Tensors]:
        spec = self._network.spec
        rows = spec.blank_rows(1)
        for field in spec.fields:
            try:
                write_observation(field, obs, rows[field.key], 0)
            except Misbehaved as error:
                raise UsageError(
                    f"{error} Pass one observation from agent.make_env(), with no batch axis."
                ) from None
            values = rows[field.key].ravel()
            offsets = values - np.array(field.starts or 0)
            inside = (
                (offsets >= 0) & (offsets < field.sizes) if field.sizes else np.isfinite(values)
            )
            if not inside.all():
                bad = values[~inside][0]
                raise UsageError(f"Observation {field.name} holds {bad}. Pass one from its space.")
        rows["age"], rows["reward"][0, 0] = self._age, np.sum(reward or 0)
        rows["prev_action"] = (
            self._action if prev_action is None else spec.actions.index(prev_action)
        )
        return self._policy.q_values(rows, self._state)
