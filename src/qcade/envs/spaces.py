"""From Gymnasium's spaces to a Spec's fields and actions."""

import contextlib
import enum
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from qcade.envs.source import Source
from qcade.envs.wrappers import Env
from qcade.errors import UsageError, suggestion
from qcade.spec import MOST_NESTING, Actions, Field, Layout, height_axis

SMALLEST_IMAGE = 5
SMALLEST_FLOAT_IMAGE = 16  # of two axes; below this it is likelier a table of features
LARGEST_ID_GRID = 32
MOST_IDS = 16

# PyTorch cannot index the wide unsigned types.
_STORED_AS = {"uint16": "int32", "uint32": "int64", "uint64": "float64", "float128": "float64"}
_ACTION_NAMES = {
    "CartPoleEnv": ("left", "right"),
    "LunarLander": ("nothing", "left engine", "main engine", "right engine"),
    "MountainCarEnv": ("left", "coast", "right"),
    "AcrobotEnv": ("torque -1", "no torque", "torque +1"),
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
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
    if isinstance(space, spaces.Box):
        lows, highs = (tuple(map(int, np.ravel(end))) for end in (space.low, space.high))
        return tuple(high - low + 1 for low, high in zip(lows, highs, strict=True)), lows
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _is_table(space: Any) -> bool:
    """Rows of features, such as vehicles by their positions and speeds."""
    if len(space.shape) != 2 or space.dtype.kind != "f":
        return False
    own_ranges = (space.low != space.low.flat[0]).any() or (space.high != space.high.flat[0]).any()
    return bool(own_ranges or min(space.shape) < SMALLEST_FLOAT_IMAGE)


def _ids(space: Any, sides: tuple[int, ...], seen: Any) -> int:
    """How many ids a small grid's cells hold, or 0. MiniGrid declares 0 to 255 and uses 0 to 10."""
    if space.dtype.kind not in "iu" or max(sides) > LARGEST_ID_GRID:
        return 0
    if not isinstance(space, spaces.Box) or space.low.min() < 0 or space.high.max() < 2:
        return 0
    if space.high.max() < 2 * MOST_IDS:
        return int(space.high.max()) + 1
    with contextlib.suppress(TypeError, ValueError):
        return MOST_IDS if 1 < np.max(seen) < MOST_IDS else 0
    return 0


def _field(name: str, path: Path, space: Any, seen: Any, reading: int, tables: bool) -> Field:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return Field(name, path, "discrete", space.shape or (), "int64", *_categories(space))
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        remedy = " Or leave that part out with --observe." if path else ""
        raise UsageError(
            f"Observations of {type(space).__module__}.{type(space).__name__} are not supported. "
            f"Use Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict.{remedy}"
        )
    shape, dtype = space.shape, _STORED_AS.get(str(space.dtype), str(space.dtype))
    channels_first = len(shape) == 3 and shape[0] < shape[2]
    if reading > 1 and channels_first and shape[0] == shape[1] >= SMALLEST_IMAGE:
        channels_first = False  # a square board with many planes
    sides = shape[1:] if channels_first else shape[:2]
    if reading > 1 and len(shape) == 4:
        sides = shape[height_axis(shape) :][:2]
    pictured = len(shape) in ((2, 3, 4) if reading > 1 else (2, 3))
    if pictured and min(sides) >= SMALLEST_IMAGE and not (tables and _is_table(space)):
        ids = _ids(space, sides, seen) if reading > 1 else 0
        return Field(
            name, path, "image", shape, dtype, channels_first=channels_first, categories=ids
        )
    spans: tuple[float, ...] = ()
    if isinstance(space, spaces.Box) and space.low.size <= 4096:
        with np.errstate(over="ignore"):
            ranges = np.ravel(space.high.astype(float) - space.low.astype(float))
        spans = tuple(np.where(ranges < 1e9, ranges, 0).tolist())
    return Field(name, path, "vector", shape, dtype, spans=spans)


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _chosen(leaves: dict[Path, Any], observe: tuple[str, ...]) -> dict[Path, Any]:
    keys = {_dotted(path[:end]) for path in leaves for end in range(1, len(path) + 1)}
    for key in set(observe) - keys:
        if not keys:
            raise UsageError("observe picks parts of a Dict, and this observation is one array.")
        hint = suggestion(key, keys) or f" Choose from {', '.join(sorted(keys))}."
        raise UsageError(f"The observation has no part {key} to observe.{hint}")
    return {
        path: leaf
        for path, leaf in leaves.items()
        if any(_dotted(path[:end]) in observe for end in range(1, len(path) + 1))
    }


def _part(observation: Any, path: Path) -> Any:
    """None where it is missing, which writing the first row reports."""
    try:
        for key in path:
            observation = observation[key]
    except (LookupError, TypeError):
        return None
    return observation


def read_fields(
    space: Any, observation: Any, source: Source, unobserved: tuple[str, ...], players: int
) -> tuple[tuple[Field, ...], tuple[str, ...]]:
    """Those that the network sees, and the names of the parts that are text."""
    leaves = {path: leaf for path, leaf in _leaves(space) if not set(path[:1]) & set(unobserved)}
    if source.observe:
        seat = {path: leaves[path] for path in leaves if players == 2 and path == ("player",)}
        leaves = _chosen(leaves, source.observe) | seat
    texts = [
        path
        for path, leaf in leaves.items()
        if isinstance(leaf, spaces.Text) or isinstance(_part(observation, path), str | bytes)
    ]
    if texts and len(texts) == len(leaves):
        raise UsageError(
            "Observations that are only text are not supported. Wrap the environment so that it "
            "gives numbers, in a Box or a Discrete."
        )

    def read(tables: bool) -> dict[str, Field]:
        fields: dict[str, Field] = {}
        for path in (path for path in leaves if path not in texts):
            name = re.sub(r"\W", "_", "_".join(map(str, path))) or "obs"
            while name in fields:
                name += "_"
            seen = _part(observation, path)
            fields[name] = _field(name, path, leaves[path], seen, source.reading, tables)
        return fields

    fields = read(tables=source.reading > 1)
    if source.wants_image and not any(field.kind == "image" for field in fields.values()):
        fields = read(tables=False)
    return tuple(fields.values()), tuple(map(_dotted, texts))


def _layout(space: Any) -> Layout:
    if isinstance(space, spaces.Dict):
        return "dict", tuple((key, _layout(part)) for key, part in space.items())
    if isinstance(space, spaces.Tuple):
        return "tuple", tuple(map(_layout, space))
    return "array", None if isinstance(space, spaces.Discrete) else space.shape, str(space.dtype)


def _action_names(game: Any) -> tuple[str, ...]:
    if meanings := getattr(game, "get_action_meanings", None):
        return tuple(map(str, meanings()))
    if isinstance(members := getattr(game, "actions", None), enum.EnumType):
        named = {member.value: name for name, member in members.__members__.items()}  # type: ignore[var-annotated]
        return tuple(named[value] for value in range(len(named)) if value in named)
    return _ACTION_NAMES.get(type(game).__name__, ())


def read_actions(env: Env) -> Actions:
    space, sizes, starts = env.action_space, tuple[int, ...](), tuple[int, ...]()
    for path, leaf in _leaves(space):
        whole = isinstance(leaf, spaces.Box) and np.issubdtype(leaf.dtype, np.integer)
        if not whole and not isinstance(
            leaf, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
        ):
            if type(leaf).__module__.startswith("gym."):
                raise UsageError(
                    "The environment's spaces come from the old gym package. Import gymnasium in "
                    "its place, or wrap the environment with shimmy."
                )
            kind = "continuous" if isinstance(leaf, spaces.Box) else "not discrete"
            where = f" in {_dotted(path)}" if path else ""
            raise UsageError(
                f"The environment's actions are {kind} ({type(leaf).__name__}{where}). Q-learning "
                "needs Discrete, MultiDiscrete or MultiBinary ones: wrap it to offer a few fixed "
                "actions."
            )
        more_sizes, more_starts = _categories(leaf)
        sizes, starts = sizes + more_sizes, starts + more_starts
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return Actions(sizes, starts, (len(sizes),), "int64", nesting=_layout(space))
    names = _action_names(env.unwrapped)
    shape = None if isinstance(space, spaces.Discrete) else space.shape
    return Actions(sizes, starts, shape, str(space.dtype), names if (len(names),) == sizes else ())
