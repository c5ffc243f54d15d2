"""Checks what an environment returns, and copies it into a row."""

import contextlib
import math
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from qcade import user_code
from qcade.errors import RunError, UsageError
from qcade.spec import Field, Spec
from qcade.state import Array

OLD_API = (
    "That is the old Gym API. Follow Gymnasium's: reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
)
HUGE = 1e18  # its square is near the end of float32
TOO_LARGE = "which is large enough to overflow a network."
_LARGEST = float(np.finfo(np.float32).max)


class Misbehaved(Exception):
    """The environment returned something that it must not."""


@contextlib.contextmanager
def blame_environment(when: str = "") -> Iterator[None]:
    """Reports whatever is raised inside as the environment's failure, such as `while drawing`."""
    failed = f"The environment failed {when}".strip()
    try:
        yield
    except (UsageError, RunError):
        raise
    except Misbehaved as error:
        raise RunError(f"{failed}: {error}") from None
    except Exception as error:
        raise RunError(f"{failed}.\n{user_code.user_traceback(error)}") from None


def unpack_reset(result: Any) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        remedy = OLD_API
        if result is None:
            remedy = "Return (observation, info) from it."
        elif isinstance(result, tuple | list) and len(result) == 2 and not np.isscalar(result[1]):
            remedy = (
                "Return the tuple (observation, info), where info is a dict, even an empty one."
            )
        raise Misbehaved(f"reset returned {reprlib.repr(result)}. {remedy}")
    return result


def write_observation(field: Field, observation: Any, column: Array, index: int) -> None:
    try:
        value = np.asarray(field.pick(observation))
    except (LookupError, TypeError, ValueError):
        raise Misbehaved(
            f"the observation {reprlib.repr(observation)} has no array for {field.name}. "
            "Make it match observation_space."
        ) from None
    if value.shape != column.shape[1:] or value.dtype.kind not in "biuf":
        raise Misbehaved(
            f"observation {field.name} is {reprlib.repr(value.tolist())} with shape {value.shape}, "
            f"but its space declares numbers of shape {column.shape[1:]}. Make them agree."
        )
    if value.dtype == column.dtype or column.dtype.kind == "f":
        column[index] = value
        return
    with np.errstate(invalid="ignore"):
        column[index] = value.astype(column.dtype)
    if (changed := column[index] != value).any():
        raise Misbehaved(
            f"observation {field.name} holds {value[changed].flat[0]}, which its space's "
            f"{column.dtype} cannot. Make them agree."
        )


class Bounds:
    """Checks a whole column of observations at once, which costs far less than each alone."""

    def __init__(self, field: Field, space: Any) -> None:
        self.field = field
        self.strict = not isinstance(space, spaces.Box)
        if field.kind == "discrete":
            self.low = np.reshape(field.starts, field.shape)
            self.high = self.low + np.reshape(field.sizes, field.shape) - 1
        elif self.strict:
            self.low, self.high = np.array(0), np.array(1)
        else:
            self.low = np.maximum(space.low.astype(float), -HUGE)
            self.high = np.minimum(space.high.astype(float), HUGE)

    @property
    def needed(self) -> bool:
        whole_range = (self.low <= 0).all() and (self.high >= 255).all()
        return self.field.dtype != "bool" and not (self.field.dtype == "uint8" and whole_range)

    def problems(self, column: Array) -> list[tuple[int, str, bool]]:
        """Each offending row, what is wrong, and whether it is fatal."""
        inside = (column >= self.low) & (column <= self.high)
        if inside.all():
            return []
        found = []
        for index in np.flatnonzero(~inside.reshape(len(column), -1).all(1)).tolist():
            values = np.ravel(column[index]).astype(float)
            unusable = ~(np.abs(values) <= _LARGEST)
            if unusable.any():
                wrong, fault = unusable, "not a finite number that float32 can hold"
            elif (wrong := np.abs(values) > HUGE).any():
                fault = f"{TOO_LARGE} If it stands for 'none', return a small number instead"
            else:
                wrong, fault = ~np.ravel(inside[index]), "outside its declared space"
            entry = int(np.argmax(wrong))
            value = np.ravel(column[index])[entry]
            message = f"entry {entry} of observation {self.field.name} is {value!s}, {fault}."
            found.append((index, message, self.strict or bool(unusable.any())))
        if not self.strict:
            # Many real environments overshoot a Box, and its bounds are not used: say so once.
            limit = _LARGEST if any(TOO_LARGE in message for _, message, _ in found) else HUGE
            self.low, self.high = np.array(-limit), np.array(limit)
        return found


def bounds_for(spec: Spec, space: Any) -> list[Bounds]:
    every = [Bounds(field, field.pick(space)) for field in spec.fields]
    return [bounds for bounds in every if bounds.needed]


class RowWriter:
    def __init__(self, spec: Spec, rows: Array) -> None:
        self.spec = spec
        self.columns = {name: rows[name] for name in rows.dtype.names or ()}
        self.arcade = spec.family != "other"

    def reset(self, index: int, result: Any) -> None:
        observation, info = unpack_reset(result)
        for name in ("prev_action", "reward", "life_lost", "age", "last", "terminal"):
            self.columns[name][index] = 0
        self._arrive(index, observation, info, last=False)

    def step(self, index: int, action: int, result: Any) -> dict[str, Any]:
        """Returns the step's `info`."""
        if not isinstance(result, tuple | list) or len(result) != 5:
            is_old = isinstance(result, tuple | list) and len(result) == 4
            remedy = "Return (observation, reward, terminated, truncated, info)."
            raise Misbehaved(
                f"step returned {reprlib.repr(result)}, not five values. "
                f"{OLD_API if is_old else remedy}"
            )
        observation, reward, terminated, truncated, info = result
        if not isinstance(info, dict):
            raise Misbehaved(f"info is {reprlib.repr(info)}. Return a dict, even an empty one.")
        try:
            paid = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        except (TypeError, ValueError):
            paid = math.nan
        if not abs(paid) <= _LARGEST:
            raise Misbehaved(f"the reward is {reprlib.repr(reward)}. Return one finite number.")
        try:
            columns, last = self.columns, bool(terminated or truncated)
        except ValueError:
            raise Misbehaved(
                f"terminated and truncated are {reprlib.repr((terminated, truncated))}. Return "
                "True or False for each, or derive from gymnasium.vector.VectorEnv for many copies."
            ) from None
        columns["prev_action"][index] = action
        columns["reward"][index] = info["game_rewards"] if len(self.spec.parts) > 1 else paid
        columns["age"][index] += 1
        columns["last"][index] = last
        columns["terminal"][index] = bool(terminated)
        if self.arcade:
            columns["life_lost"][index] = info["life_lost"]
        self._arrive(index, observation, info, last)
        return info

    def _arrive(self, index: int, observation: Any, info: dict[str, Any], last: bool) -> None:
        for field in self.spec.fields:
            write_observation(field, observation, self.columns[field.key], index)
        if self.spec.players == 2:
            if info.get("player") not in (0, 1):
                raise Misbehaved('info["player"] must be 0 or 1, the player about to move.')
            self.columns["player"][index] = info["player"]
        mask = info.get("action_mask")
        if not self.spec.masked:
            if mask is not None:
                raise Misbehaved(
                    "info has an action_mask now, but had none at reset. Add it there."
                )
            return
        try:
            allowed = np.True_ if mask is None else self.spec.actions.allowed(mask)
        except (TypeError, ValueError) as error:
            raise Misbehaved(f"{error}. Give one flag per action.") from None
        if not allowed.any() and not last:
            raise Misbehaved("action_mask allows no action. Allow one, or end the episode.")
        # A truncated episode still bootstraps from this row, so it needs some action.
        self.columns["mask"][index] = allowed if allowed.any() else True
