"""An environment described as JSON data. Networks and presets are built from this alone."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from qcade.errors import UsageError
from qcade.state import Array

MOST_ACTIONS = 4_096
MOST_FIELDS = 64
MOST_NESTING = 8
MOST_VALUES = 2**23
MOST_CATEGORIES = 100_000

Family = Literal["atari", "mario", "other"]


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

    @cached_property
    def key(self) -> str:
        """Its column in a row."""
        return f"obs.{self.name}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def picture(self) -> tuple[int, int, int]:
        """An image's height, width and channels."""
        if len(self.shape) == 2:
            return (*self.shape, 1)
        first, second, third = self.shape
        return (second, third, first) if self.channels_first else (first, second, third)

    def pick(self, observation: Any) -> Any:
        for key in self.path:
            observation = observation[key]
        return observation


@dataclass(frozen=True)
class Actions:
    """Every combination of the action space, numbered from 0 with the last entry fastest."""

    sizes: tuple[int, ...]
    starts: tuple[int, ...]
    shape: tuple[int, ...] | None  # None for Discrete, whose action is a plain int
    dtype: str
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.count <= MOST_ACTIONS or min(self.sizes, default=0) < 1:
            count = f"{self.count:,}" if self.count < 10**18 else "over a billion billion"
            raise UsageError(
                f"The action space has {count} combinations; the limit is {MOST_ACTIONS:,}. "
                "Wrap the environment so that it offers only the useful ones."
            )

    @cached_property
    def count(self) -> int:
        return math.prod(self.sizes)

    def value(self, index: int) -> Any:
        """What `env.step` takes for action number `index`."""
        if self.shape is None:
            return index + self.starts[0]
        entries = np.add(np.unravel_index(index, self.sizes), self.starts)
        return entries.astype(self.dtype).reshape(self.shape)

    def index(self, value: Any) -> int:
        try:
            entries = np.ravel(value) - np.array(self.starts)
            return int(np.ravel_multi_index(tuple(entries), self.sizes))
        except (TypeError, ValueError):
            first, last = self.value(0), self.value(self.count - 1)
            raise UsageError(f"{value!r} is no action here. Use {first} to {last}.") from None

    def name(self, index: int) -> str:
        return self.names[index] if self.names else str(self.value(index))

    def allowed(self, mask: Any) -> Array:
        """One flag per action, from a flag per combination or Gymnasium's mask per entry."""
        if self.shape is not None and len(mask) == len(self.sizes) and np.ndim(mask[0]) == 1:
            flags: Array = np.ones((), bool)
            for entry in mask:
                flags = np.logical_and.outer(flags, np.asarray(entry, bool))
            mask = flags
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

    def __post_init__(self) -> None:
        if not 0 < len(self.fields) <= MOST_FIELDS or not 0 < len(self.parts) <= 2:
            raise UsageError(
                f"The observation has {len(self.fields)} parts, but must have 1 to "
                f"{MOST_FIELDS}. Join some into one Box."
            )

    @property
    def images(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.kind == "image")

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
        def frozen(item: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(v) if isinstance(v, list) else v for key, v in item.items()}

        fields = tuple(Field(**frozen(field)) for field in data["fields"])
        actions = Actions(**frozen(data["actions"]))
        return cls(**{**frozen(data), "fields": fields, "actions": actions})
