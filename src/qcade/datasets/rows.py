"""One episode, between Minari's arrays and rows. T steps have T + 1 observations, and as many rows.

An episode is a tree of mappings with arrays for leaves, or an HDF5 group, which reads the same.
"""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from qcade.errors import UsageError
from qcade.spec import Field, Spec
from qcade.state import Array

Path = tuple[str | int, ...]
Tree = dict[str, Any]

_LARGEST = float(np.finfo(np.float32).max)


class BadEpisode(Exception):
    """It says what is wrong, as a clause."""


def _key(step: str | int) -> str:
    return step if isinstance(step, str) else f"_index_{step}"


def find(tree: Any, *path: str | int) -> Any:
    """None where the path leads nowhere."""
    for step in path:
        if isinstance(tree, tuple) and isinstance(step, int):
            tree = tree[step]
        else:
            tree = tree.get(_key(step)) if isinstance(tree, Mapping) else None
    return tree


def _array(stored: Any, what: str, count: int, shape: tuple[int, ...] | None = ()) -> Array:
    """Its size is checked before it is read. A `shape` of None allows any."""
    if stored is None or not len(getattr(stored, "shape", ())):
        raise BadEpisode(f"it has no {what}")
    if len(stored) != count:
        raise BadEpisode(f"it is cut short or padded: it has {len(stored):,} {what}, not {count:,}")
    if stored.dtype.kind not in "biuf" or shape not in (None, stored.shape[1:]):
        raise BadEpisode(f"its {what} are {stored.dtype} {stored.shape[1:]}, not numbers {shape}")
    return np.asarray(stored)


def _refuse_where(wrong: Array, cause: str) -> None:
    if wrong.any():
        raise BadEpisode(f"at step {np.nonzero(wrong)[0][0]:,}, {cause}")


def _observations(episode: Any, field: Field, count: int, jpeg: bool) -> Array:
    stored = find(episode, "observations", *field.path)
    if jpeg and stored is not None and stored.shape[1:] != field.shape:
        from PIL import Image

        stored = np.array([Image.open(io.BytesIO(frame)) for frame in stored[: count + 1]])
    values = _array(stored, "observations", count, field.shape)
    if field.sizes:
        offsets = values.reshape(count, -1) - np.array(field.starts)
        wrong = ~((offsets >= 0) & (offsets < field.sizes) & (offsets % 1 == 0))
        _refuse_where(wrong, f"observation {field.name} lies outside its space")
    elif np.dtype(field.dtype).kind == "f":
        _refuse_where(~(abs(values) <= _LARGEST), f"observation {field.name} is not finite")
    elif values.dtype != field.dtype:
        with np.errstate(invalid="ignore"):
            wrong = values.astype(field.dtype) != values
        _refuse_where(wrong, f"observation {field.name} does not fit its space's {field.dtype}")
    return values


def _read_tree(stored: Any, space: Any, what: str, count: int) -> list[Any]:
    """A value of `space` for each step."""
    if isinstance(space, spaces.Dict):
        parts = [_read_tree(find(stored, key), part, what, count) for key, part in space.items()]
        return [dict(zip(space.keys(), values, strict=True)) for values in zip(*parts, strict=True)]
    if isinstance(space, spaces.Tuple):
        parts = [_read_tree(find(stored, n), part, what, count) for n, part in enumerate(space)]
        return list(zip(*parts, strict=True))
    return list(_array(stored, what, count, space.shape))


def _actions(episode: Any, spec: Spec, space: Any, steps: int) -> Array:
    stored, actions = episode.get("actions"), spec.actions
    if isinstance(space, spaces.Discrete):
        numbers = _array(stored, "actions", steps).astype(float) - actions.starts[0]
    else:
        numbers = np.full(steps, -1.0)
        for step, value in enumerate(_read_tree(stored, space, "actions", steps)):
            try:
                numbers[step] = actions.index(value)
            except UsageError:
                break
    wrong = ~((numbers >= 0) & (numbers < actions.count) & (numbers == numbers.round()))
    _refuse_where(wrong, "the action is illegal: it lies outside the action space")
    return np.asarray(numbers, np.int64)


def stored_masks(episode: Any) -> Any:
    in_infos = find(episode, "infos", "action_mask")
    return find(episode, "observations", "action_mask") if in_infos is None else in_infos


def _masks(episode: Any, spec: Spec, taken: Array) -> Array:
    count = len(taken) + 1
    if (stored := stored_masks(episode)) is None:
        return np.ones((count, spec.actions.count), bool)
    masks = _array(stored, "action masks", count, None).astype(bool)
    if masks.shape[1:] != (spec.actions.count,):
        masks = np.array([spec.actions.allowed(mask) for mask in masks])
    _refuse_where(~masks[np.arange(count - 1), taken], "the action is illegal: its mask forbids it")
    if not masks[-1].any():  # a truncated episode still bootstraps from this row
        masks[-1] = True
    return masks


def _lives_lost(episode: Any, spec: Spec, count: int) -> Array:
    parts = len(spec.parts)
    if (lost := find(episode, "infos", "life_lost")) is not None:
        return _array(lost, "life_lost flags", count, None).reshape(count, parts)
    if (lives := find(episode, "infos", "lives")) is None:
        return np.zeros((count, parts), bool)
    lives = _array(lives, "counts of lives", count, None).reshape(count, parts).astype(int)
    return np.diff(lives, axis=0, prepend=lives[:1]) < 0


def step_count(episode: Any) -> int:
    rewards = episode.get("rewards")
    if not (getattr(rewards, "shape", None) and len(rewards)):
        raise BadEpisode("it has no steps")
    return len(rewards)


def to_rows(episode: Any, spec: Spec, action_space: Any, jpeg: bool) -> Array:
    steps = step_count(episode)
    rows = np.zeros(steps + 1, spec.row_dtype())
    for field in spec.fields:
        rows[field.key] = _observations(episode, field, steps + 1, jpeg)
    rows["prev_action"][1:] = _actions(episode, spec, action_space, steps)
    rewards = _array(episode["rewards"], "rewards", steps)[:, None]
    if len(spec.parts) > 1:
        stored = find(episode, "infos", "game_rewards")
        rewards = _array(stored, "rewards for each game", steps + 1, (len(spec.parts),))[1:]
    _refuse_where(~(abs(rewards) <= _LARGEST), "the reward is not finite")
    terminated, truncated = (
        _array(episode.get(name), name, steps).astype(bool)
        for name in ("terminations", "truncations")
    )
    _refuse_where((terminated | truncated)[:-1], "it ends, and yet more steps follow")
    if not (terminated[-1] or truncated[-1]):
        raise BadEpisode("it is cut short: its last step is neither terminated nor truncated")
    rows["reward"][1:], rows["age"] = rewards, np.arange(steps + 1)
    rows["last"][-1], rows["terminal"][-1] = True, terminated[-1]
    if spec.family != "other":
        rows["life_lost"] = _lives_lost(episode, spec, steps + 1)
    if spec.masked:
        rows["mask"] = _masks(episode, spec, rows["prev_action"][1:])
    if spec.players == 2:
        players = _array(find(episode, "infos", "player"), "players", steps + 1)
        _refuse_where((players != 0) & (players != 1), "the player is neither 0 nor 1")
        rows["player"] = players
    return rows


def _columns(spec: Spec) -> dict[Path, str]:
    """For each part of an observation that a row holds, its column."""
    unobserved: dict[Path, str] = {("action_mask",): "mask"} if spec.masked else {}
    if spec.players == 2:
        unobserved["player",] = "player"
    return unobserved | {field.path: field.key for field in spec.fields}


def kept_space(space: Any, spec: Spec, path: Path = ()) -> Any:
    """The observation space without the parts that rows lack, such as text."""
    if isinstance(space, spaces.Dict):
        parts = {key: kept_space(part, spec, (*path, key)) for key, part in space.items()}
        kept = [(key, part) for key, part in parts.items() if part is not None]
        return spaces.Dict(kept) if kept else None
    if isinstance(space, spaces.Tuple):
        # A constant keeps the place of a part that is left out.
        entries = [kept_space(part, spec, (*path, n)) for n, part in enumerate(space)]
        return spaces.Tuple([spaces.Discrete(1) if part is None else part for part in entries])
    column = _columns(spec).get(path)
    return space if column and spec.row_dtype()[column].shape == space.shape else None


def _tree(space: Any, leaf: Any, path: Path = ()) -> Any:
    """Nested as `space` is, with the array that `leaf` gives for each path."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return {_key(key): _tree(part, leaf, (*path, key)) for key, part in parts}
    return np.asarray(leaf(path), space.dtype)


def from_rows(rows: Array, spec: Spec, observation_space: Any, action_space: Any) -> Tree:
    """An episode that has not terminated is stored as truncated."""
    columns, steps = _columns(spec), rows[1:]
    actions = [spec.actions.value(number) for number in steps["prev_action"].tolist()]
    terminated, truncated = np.zeros((2, len(steps)), bool)
    terminated[-1], truncated[-1] = rows["terminal"][-1], not rows["terminal"][-1]
    infos = {}
    if spec.masked:
        infos["action_mask"] = rows["mask"].astype(np.int8)
    if spec.players == 2:
        infos["player"] = rows["player"]
    if spec.family != "other":
        infos["life_lost"] = rows["life_lost"] if len(spec.parts) > 1 else rows["life_lost"][:, 0]
    if len(spec.parts) > 1:
        infos["game_rewards"] = rows["reward"]

    def observed(path: Path) -> Array:
        return rows[columns[path]] if path in columns else np.zeros(len(rows))

    return {
        "observations": _tree(observation_space, observed),
        "actions": _tree(action_space, lambda path: [find(action, *path) for action in actions]),
        "rewards": steps["reward"].sum(axis=1),
        "terminations": terminated,
        "truncations": truncated,
        "infos": infos,
    }


def episode_return(rows: Array) -> float:
    """With two players, that of the one who moves first."""
    rewards = rows["reward"][1:].sum(axis=1)
    if "player" in (rows.dtype.names or ()):
        rewards = np.where(rows["player"][:-1] == rows["player"][0], rewards, -rewards)
    return float(rewards.sum())
