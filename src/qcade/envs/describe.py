"""From a live environment to its Spec."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from qcade import user_code
from qcade.envs.source import Env, Source, layers
from qcade.envs.writer import OLD_API, Misbehaved, unpack_reset
from qcade.errors import RunError, UsageError
from qcade.spec import MOST_NESTING, Actions, Field, Spec

SMALLEST_IMAGE = 5

# PyTorch cannot index the wide unsigned types.
_STORED_AS = {"uint16": "int32", "uint32": "int64", "uint64": "float64", "float128": "float64"}
_ACTION_NAMES = {
    "CartPoleEnv": ("left", "right"),
    "LunarLander": ("nothing", "left engine", "main engine", "right engine"),
    "MountainCarEnv": ("left", "coast", "right"),
    "AcrobotEnv": ("torque -1", "no torque", "torque +1"),
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "TaxiEnv": ("south", "north", "east", "west", "pick up", "drop off"),
}

Path = tuple[str | int, ...]


def _leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if len(path) > MOST_NESTING:
        raise UsageError(f"The observation is nested more than {MOST_NESTING} deep. Flatten it.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _categories(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each entry's number of values, and its first value."""
    if isinstance(space, spaces.MultiBinary):
        count = int(np.prod(space.shape))
        return (2,) * count, (0,) * count
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _field(name: str, path: Path, space: Any) -> Field:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Field(name, path, "discrete", space.shape or (), "int64", *_categories(space))
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        raise UsageError(
            f"Observations of {type(space).__module__}.{type(space).__name__} are not supported. "
            "Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
        )
    shape, dtype = space.shape, _STORED_AS.get(str(space.dtype), str(space.dtype))
    channels_first = len(shape) == 3 and shape[0] < shape[2]
    sides = shape[1:] if channels_first else shape[:2]
    if len(shape) in (2, 3) and min(sides) >= SMALLEST_IMAGE:
        return Field(name, path, "image", shape, dtype, channels_first=channels_first)
    spans: tuple[float, ...] = ()
    if isinstance(space, spaces.Box) and space.low.size <= 4096:
        with np.errstate(over="ignore"):
            ranges = np.ravel(space.high.astype(float) - space.low.astype(float))
        spans = tuple(np.where(ranges < 1e9, ranges, 0).tolist())
    return Field(name, path, "vector", shape, dtype, spans=spans)


def _fields(space: Any, unobserved: tuple[str, ...]) -> tuple[Field, ...]:
    fields: dict[str, Field] = {}
    for path, leaf in _leaves(space):
        if path and path[0] in unobserved:
            continue
        name = re.sub(r"\W", "_", "_".join(map(str, path))) or "obs"
        while name in fields:
            name += "_"
        fields[name] = _field(name, path, leaf)
    return tuple(fields.values())


def _actions(env: Env) -> Actions:
    space, game = env.action_space, env.unwrapped
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        if type(space).__module__.startswith("gym."):
            raise UsageError(f"The environment's spaces come from the old gym package. {OLD_API}")
        kind = "continuous" if isinstance(space, spaces.Box) else "not discrete"
        raise UsageError(
            f"The environment's actions are {kind} ({type(space).__name__}). Q-learning needs "
            "Discrete, MultiDiscrete or MultiBinary ones: wrap it to offer a few fixed actions."
        )
    sizes, starts = _categories(space)
    meanings = getattr(game, "get_action_meanings", None)
    names = tuple(map(str, meanings() if meanings else _ACTION_NAMES.get(type(game).__name__, ())))
    shape = None if isinstance(space, spaces.Discrete) else space.shape
    return Actions(sizes, starts, shape, str(space.dtype), names if (len(names),) == sizes else ())


def describe(env: Env, source: Source | None = None) -> Spec:
    """Resets `env` once, to learn whether it masks actions."""
    for name in ("action_space", "observation_space"):
        if not hasattr(env, name):
            raise UsageError(f"The environment has no {name}. Set it in __init__.")
    actions, fields = (
        _actions(env),
        _fields(env.observation_space, getattr(env.unwrapped, "qcade_unobserved", ())),
    )
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise UsageError(f"The environment's reset takes no seed. {OLD_API}")
    try:
        _, info = unpack_reset(env.reset(seed=0))
    except Misbehaved as error:
        raise UsageError(f"At step 0 the environment broke its contract: {error}") from None
    except Exception as error:
        trace = user_code.user_traceback(error)
        raise RunError(f"The environment failed in its first reset.\n{trace}") from None
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    return Spec(
        fields,
        actions,
        masked=info.get("action_mask") is not None,
        parts=getattr(env.unwrapped, "qcade_games", ("reward",)),
        family=getattr(env.unwrapped, "qcade_family", "other"),
        episode_limit=min(limits, default=None),
        players=getattr(env.unwrapped, "qcade_players", 1),
    )


def build_and_describe(source: Source, slot: int = 0) -> tuple[Env, Spec]:
    env = source.make(slot)
    try:
        return env, describe(env)
    except BaseException:
        env.close()
        raise
