"""An environment described as JSON data. Networks and presets are built from this alone."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from qcade.errors import UsageError
from qcade.state import Array

# ALE runs the names of its buttons together; other games put a sign between theirs.
_BUTTON = r"UP|DOWN|LEFT|RIGHT|FIRE|[^\s+,|]+"
MOST_ACTIONS = 4_096
MOST_FIELDS = 64
MOST_NESTING = 8
MOST_VALUES = 2**23
MOST_CATEGORIES = 100_000

Family = Literal["atari", "mario", "other"]

# How an action is nested: ("dict", ((key, layout), ...)), ("tuple", (layout, ...)), or
# ("array", shape, dtype), where the shape is None for a plain int.
Layout = tuple[Any, ...]


def height_axis(shape: tuple[int, ...]) -> int:
    """In a stack of pictures, the first of the two neighbouring axes that are longest."""
    return max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))


@dataclass(frozen=True)
class Field:
    """One named array of an observation."""

    name: str
    path: tuple[str | int, ...]  # the keys that lead to it in a nested observation
    kind: Literal["vector", "image", "discrete"]
    shape: tuple[int, ...]
    dtype: str
    sizes: tuple[int, ...] = ()  # discrete: how many values each entry takes
    starts: tuple[int, ...] = ()  # discrete: each entry's first value
    spans: tuple[float, ...] = ()  # vector: each entry's declared range, 0 where it has none
    channels_first: bool = False
    categories: int = 0  # image: its cells seem to hold ids below this number, not brightnesses

    def __post_init__(self) -> None:
        if not 0 < self.size <= MOST_VALUES or min(self.shape, default=1) < 1:
            raise UsageError(
                f"Observation {self.name} has shape {self.shape}, but must hold 1 to "
                f"{MOST_VALUES:,} values. Resize it in the environment."
            )
        if sum(self.sizes) > MOST_CATEGORIES or min(self.sizes, default=1) < 1:
            raise UsageError(
                f"Observation {self.name} has {sum(self.sizes):,} categories; the limit is "
                f"{MOST_CATEGORIES:,}. Split it into a MultiDiscrete, or make it a Box."
            )
        if np.dtype(self.dtype).kind not in "biuf":
            raise UsageError(f"Observation {self.name} is of {self.dtype}. Use numbers.")

    @functools.cached_property
    def key(self) -> str:
        """Its column in a row."""
        return f"obs.{self.name}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_table(self) -> bool:
        """Whether it may hold a row of features for each of several entities."""
        return self.kind == "vector" and len(self.shape) == 2 and min(self.shape) > 1

    @property
    def _height_axis(self) -> int:
        if len(self.shape) == 4:
            return height_axis(self.shape)
        return 1 if self.channels_first else 0

    @property
    def picture(self) -> tuple[int, int, int]:
        """An image's height, width and channels. The frames of a stack count as channels."""
        height, width = self.shape[self._height_axis :][:2]
        return height, width, self.size // (height * width)

    def has_a_place_for(self, actions: int) -> bool:
        """Whether an image has a column for each action, or a cell for each but a last pass."""
        height, width, _ = self.picture
        return actions in (width, height * width, height * width + 1)

    def channels_last(self, frames: Any) -> Any:
        """An array or tensor of images, from [..., *shape] to [..., *picture]."""
        batch, first = frames.ndim - len(self.shape), self._height_axis
        for axis in reversed(range(batch, batch + first)):
            frames = frames.swapaxes(axis, axis + 1).swapaxes(axis + 1, axis + 2)
        return frames.reshape(*frames.shape[:batch], *self.picture)

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


def _nest(layout: Layout, entries: Iterator[int], plain: bool) -> Any:
    kind, content = layout[:2]
    if kind == "dict":
        return {key: _nest(part, entries, plain) for key, part in content}
    if kind == "tuple":
        return tuple(_nest(part, entries, plain) for part in content)
    if content is None:
        return next(entries)
    array = np.fromiter(entries, layout[2], math.prod(content)).reshape(content)
    return array.tolist() if plain else array


def _flatten(layout: Layout, value: Any) -> list[Any]:
    """The entries of a nested action, or of a flat list that already holds them."""
    kind, content = layout[:2]
    if kind == "dict" and isinstance(value, dict):
        return [entry for key, part in content for entry in _flatten(part, value[key])]
    if kind == "tuple" and len(value) == len(content):
        return [entry for pair in zip(content, value, strict=True) for entry in _flatten(*pair)]
    return list(np.ravel(value))


@dataclass(frozen=True)
class Actions:
    """Every combination of the action space, numbered from 0 with the last entry fastest."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] | None  # None for Discrete, whose action is a plain int
    dtype: str
    names: tuple[str, ...] = ()
    nesting: Layout = ()  # for a Tuple or Dict space

    def __post_init__(self) -> None:
        if not 0 < self.count <= MOST_ACTIONS or min(self.sizes, default=0) < 1:
            count = f"{self.count:,}" if self.count < 10**18 else "over a billion billion"
            raise UsageError(
                f"The action space has {count} combinations; the limit is {MOST_ACTIONS:,}. "
                "Wrap the environment so that it offers only the useful ones."
            )

    @functools.cached_property
    def count(self) -> int:
        return math.prod(self.sizes)

    @property
    def _layout(self) -> Layout:
        return self.nesting or ("array", self.shape, self.dtype)

    def value(self, index: int, plain: bool = False) -> Any:
        """What `env.step` takes for action number `index`. `plain` gives lists for arrays."""
        if self.shape is None:
            return index + self.starts[0]
        entries = np.add(np.unravel_index(index, self.sizes), self.starts)
        return _nest(self._layout, iter(entries.tolist()), plain)

    def index(self, value: Any) -> int:
        try:
            entries = np.array(_flatten(self._layout, value)) - np.array(self.starts)
            return int(np.ravel_multi_index(tuple(entries), self.sizes))
        except (TypeError, ValueError, KeyError):
            first, last = self.value(0), self.value(self.count - 1)
            raise UsageError(f"{value!r} is no action here. Use {first} to {last}.") from None

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(self.value(index))

    def factors(self) -> Array:
        """[actions, factors]: the buttons that each action presses, or its entries' values."""
        if len(self.sizes) > 1:
            entries = zip(np.unravel_index(range(self.count), self.sizes), self.sizes, strict=True)
            return np.hstack([np.eye(size, dtype=bool)[values] for values, size in entries])
        pressed = [re.findall(_BUTTON, self.name(index)) for index in range(self.count)]
        counts = Counter(button for buttons in pressed for button in set(buttons))
        shared = sorted(button for button, count in counts.items() if count > 1)
        return np.array([[button in buttons for button in shared] for buttons in pressed], bool)

    def allowed(self, mask: Any) -> Array:
        """One flag per action, from a flag per combination or from a mask for each entry.

        Those masks come apart, as Gymnasium gives them, or end to end, as Stable-Baselines3 does.
        """
        if isinstance(mask, dict) and self._layout[0] == "dict":
            mask = [mask.get(key) for key, _ in self._layout[1]]
        if self.shape is not None:
            if len(mask) == sum(self.sizes) != self.count and np.ndim(mask[0]) == 0:
                mask = np.split(np.asarray(mask), np.cumsum(self.sizes[:-1]))
            if len(mask) == len(self.sizes) and np.ndim(mask[0]) == 1:
                mask = functools.reduce(np.logical_and.outer, mask)
        flags = np.asarray(mask, bool).ravel()
        if flags.size != self.count:
            raise ValueError(f"action_mask has {flags.size} entries for {self.count} actions")
        return flags


@dataclass(frozen=True)
class Spec:
    fields: tuple[Field, ...]
    actions: Actions
    masked: bool = False
    parts: tuple[str, ...] = ("reward",)  # one reward for each game
    family: Family = "other"
    episode_limit: int | None = None
    players: int = 1  # with 2, a row shows the player about to move, and what the mover was paid
    ignored: tuple[str, ...] = ()  # the parts of the observation that hold no numbers
    vector_size: int = 0  # how many copies the user's own vector environment steps at once

    def __post_init__(self) -> None:
        if not 0 < len(self.fields) <= MOST_FIELDS or not 0 < len(self.parts) <= 2:
            raise UsageError(
                f"The observation has {len(self.fields)} parts, but must have 1 to "
                f"{MOST_FIELDS}. Join some into one Box."
            )

    @property
    def images(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.kind == "image")

    @property
    def tables(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.is_table)

    def row_dtype(self) -> np.dtype[np.void]:
        """What is known on arriving at an observation."""
        parts = (len(self.parts),)
        columns: list[tuple[str, Any, tuple[int, ...]]] = [
            *((field.key, field.dtype, field.shape) for field in self.fields),
            ("prev_action", np.int64, ()),
            ("reward", np.float64, parts),
            ("life_lost", bool, parts),
            ("age", np.int64, ()),
            ("last", bool, ()),
            ("terminal", bool, ()),
        ]
        if self.masked:
            columns.append(("mask", bool, (self.actions.count,)))
        if self.players == 2:
            columns.append(("player", np.int8, ()))
        return np.dtype(columns, align=True)

    def blank_rows(self, count: int) -> Array:
        """Rows that any network can read, marked as the end of an episode."""
        rows = np.zeros(count, self.row_dtype())
        rows["last"] = True
        for field in self.fields:
            if field.kind == "discrete":
                rows[field.key] = np.reshape(field.starts, field.shape)
        if self.masked:
            rows["mask"] = True
        return rows

    def difference(self, other: "Spec") -> str | None:
        """Why a network built for this spec cannot play `other`, if it cannot."""

        def observations(spec: Spec) -> str:
            return ", ".join(
                f"{field.name} {field.dtype} {field.shape}"
                + (f" of {field.sizes} values from {field.starts}" if field.sizes else "")
                for field in spec.fields
            )

        if observations(self) != observations(other):
            return f"its observations are {observations(other)}, not {observations(self)}"
        if self.actions.sizes != other.actions.sizes:
            return f"it has {other.actions.count} actions, not {self.actions.count}"
        if self.players != other.players:
            return f"the number of its players is {other.players}, not {self.players}"
        return None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spec":
        def tuples(value: Any) -> Any:
            return tuple(map(tuples, value)) if isinstance(value, list) else value

        def frozen(item: dict[str, Any]) -> dict[str, Any]:
            return {key: tuples(value) for key, value in item.items()}

        fields = tuple(Field(**frozen(field)) for field in data["fields"])
        actions = Actions(**frozen(data["actions"]))
        return cls(**{**frozen(data), "fields": fields, "actions": actions})
