"""The wrappers that qcade puts around an environment, and the two that it takes off."""

import contextlib
import copy
import inspect
import reprlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorWrapper

from qcade.errors import UsageError

Env = gymnasium.Env[Any, Any]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]

_MASK_METHODS = ("action_masks", "action_mask")
# The wrappers that would rework what a normalizer has scaled, for each normalizer.
_NORMALIZERS = {
    "NormalizeReward": ("RewardWrapper", "VectorRewardWrapper"),
    "NormalizeObservation": ("ObservationWrapper", "VectorObservationWrapper"),
}


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the environment."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def without_normalizers(env: Any) -> tuple[Any, list[str]]:
    """Takes off Gymnasium's wrappers that scale by running statistics, and names them.

    Each copy would keep statistics of its own, which a copy made for evaluation lacks.
    """
    *outer, rebuilt = layers(env)
    removed: list[str] = []
    for layer in reversed(outer):
        kinds = {kind.__name__ for kind in type(layer).__mro__ if "gymnasium" in kind.__module__}
        for name in removed:
            if kinds.intersection(_NORMALIZERS[name]) and name not in kinds:
                raise UsageError(
                    f"{name} keeps running statistics that differ in every copy, so scores would "
                    f"be wrong, and {type(layer).__name__} depends on it. Take both off: qcade "
                    "scales observations and returns itself, and saves the scales in the model."
                )
        if (found := kinds & _NORMALIZERS.keys()) and layer.update_running_mean:
            removed += found
        elif removed:
            inner, rebuilt = rebuilt, copy.copy(layer)  # the user's own objects stay as they are
            rebuilt.env = inner
        else:
            rebuilt = layer
    return rebuilt, removed


class DuckTyped(Env):
    """Lets Gymnasium's wrappers hold an environment that does not derive from its class."""

    def __init__(self, game: Any) -> None:
        if game is None or isinstance(game, type | int | str | tuple) or inspect.isfunction(game):
            raise UsageError(
                f"The factory returned {reprlib.repr(game)}, which is no environment. Make it "
                "return a new one, as in: return MyEnv()"
            )
        if hasattr(game, "step_async") and hasattr(game, "env_method"):
            raise UsageError(
                f"{type(game).__name__} is a VecEnv of Stable-Baselines3. Pass the function that "
                "builds one of its environments, or a gymnasium.vector.VectorEnv."
            )
        needed = ("observation_space", "action_space", "reset", "step")
        if missing := [name for name in needed if not hasattr(game, name)]:
            raise UsageError(
                f"{type(game).__name__} is no environment: it lacks {', '.join(missing)}. "
                "Derive it from gymnasium.Env."
            )
        self.game = game
        optional = ("close", "render", "render_mode", "state_dict", "load_state_dict")
        for name in (*needed, *optional, *_MASK_METHODS):
            if hasattr(game, name):
                setattr(self, name, getattr(game, name))


class FreshMinAtar(Wrapper):
    """MinAtar keeps its sticky action over a reset, which would tie an episode to the last."""

    def reset(self, **keywords: Any) -> Any:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(**keywords)


def _takes_no_arguments(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except (TypeError, ValueError):
        return False
    return True


def with_mask_in_info(env: Env) -> Env:
    """Wraps an environment that gives its mask in the observation, or from a method."""
    observations, actions = (getattr(env, f"{x}_space", None) for x in ("observation", "action"))
    if getattr(env.unwrapped, "qcade_players", 1) == 2 or isinstance(env, MaskInInfo):
        return env
    if isinstance(observations, spaces.Dict) and "action_mask" in observations.spaces:
        fits = not isinstance(actions, spaces.Discrete)
        if fits or np.prod(observations["action_mask"].shape or ()) == actions.n:  # type: ignore[union-attr]
            return MaskInInfo(env, None)
    for layer in layers(env):
        # A mask from below a wrapper that changes the actions is about other actions.
        for name in _MASK_METHODS if getattr(layer, "action_space", None) == actions else ():
            if _takes_no_arguments(getattr(layer, name, None)):
                return MaskInInfo(env, name)
    return env


class MaskInInfo(Wrapper):
    """Adds `info["action_mask"]`, from the named method, or else from the observation."""

    def __init__(self, env: Env, method: str | None) -> None:
        super().__init__(env)
        self.method = method

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)  # so that its user still finds their own attributes

    def _mask(self, observation: Any) -> Any:
        if self.method is None:
            return observation["action_mask"]
        mask, space = self.env.get_wrapper_attr(self.method)(), self.action_space
        if isinstance(space, spaces.MultiDiscrete) and len(mask) == space.nvec.sum():
            return np.split(np.asarray(mask), np.cumsum(space.nvec)[:-1])  # one for each entry
        return mask

    def _with_mask(self, result: Any, length: int) -> Any:
        whole = isinstance(result, tuple) and len(result) == length and isinstance(result[-1], dict)
        if not whole or result[-1].get("action_mask") is not None:
            return result
        # Other libraries never ask for a mask once the episode has ended, so there may be none.
        with contextlib.suppress(*[Exception] if any(result[2:4]) else []):
            return *result[:-1], {**result[-1], "action_mask": self._mask(result[0])}
        return result

    def reset(self, **keywords: Any) -> Any:
        return self._with_mask(self.env.reset(**keywords), 2)

    def step(self, action: Any) -> Any:
        return self._with_mask(self.env.step(action), 5)


def _with_blank(space: spaces.Space[Any]) -> tuple[spaces.Space[Any], Any]:
    """The space widened to hold a blank observation, and that observation."""
    if isinstance(space, spaces.Dict):
        parts = {key: _with_blank(part) for key, part in space.items()}
        widened = spaces.Dict([(key, part) for key, (part, _) in parts.items()])
        return widened, {key: blank for key, (_, blank) in parts.items()}
    if isinstance(space, spaces.Tuple):
        inner, blanks = zip(*map(_with_blank, space), strict=True)
        return spaces.Tuple(inner), blanks
    # A blank category is a new one, so that it cannot be taken for a real observation.
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n + 1, start=space.start), space.start + space.n
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec + 1, start=space.start), space.start + space.nvec
    zeros = np.zeros(space.shape or (), space.dtype)
    if isinstance(space, spaces.Box):
        low, high = np.minimum(space.low, zeros), np.maximum(space.high, zeros)
        space = spaces.Box(low, high, space.shape, space.dtype.type)
    return space, zeros


class Obscured(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Makes any environment partly observable."""

    def __init__(self, env: Env, flicker: float, hide: tuple[int, ...]) -> None:
        super().__init__(env)
        self.flicker, self.hide = flicker, list(hide)
        self.observation_space, self.blank = _with_blank(env.observation_space)
        self.generator = np.random.default_rng()
        if hide and (not isinstance(self.blank, np.ndarray) or self.blank.ndim != 1):
            raise UsageError("hide needs an observation that is one vector. Use flicker instead.")
        if hide and max(hide) >= len(self.blank):
            raise UsageError(f"hide names entry {max(hide)}. Use 0 to {len(self.blank) - 1}.")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.generator = np.random.default_rng([seed, 1])  # not the environment's own stream
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Any:
        if self.flicker and self.generator.random() < self.flicker:
            return self.blank
        if self.hide:
            observation = np.array(observation)
            observation[self.hide] = self.blank[self.hide]
        return observation
