"""What a sweep file asks for, checked before anything is built."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from qcade import user_code
from qcade.config.files import check_format, code_names, read_toml
from qcade.config.presets import Choices
from qcade.config.resolve import overlay
from qcade.config.values import (
    FIELDS,
    merged,
    nested,
    number,
    plain_key,
    read_settings,
    switch,
    value_type,
)
from qcade.envs.terms import DEFAULT_EPISODES
from qcade.errors import UsageError, suggestion
from qcade.training.request import with_absolute_paths

MOST_TRIALS = 10_000
MOST_SEARCHED = 1_000
VARIANT = "variant"

_OWN_KEYS = ("seeds", "grid", "search", VARIANT, "test_episodes", "out", "format")
_RANGE_KEYS = ("low", "high", "log")


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


# A setting's name, or a path into a table such as env_args.size, and what it may be.
Axes = dict[str, list[Any] | Range]


def canonical(value: Any) -> str:
    """The same text for the same settings, whatever their order and wherever they were stored."""
    return json.dumps(value, sort_keys=True)


@dataclass(frozen=True)
class SweepFile:
    shared: Choices
    axes: Axes
    variants: dict[str, Choices]
    seeds: list[int]
    test_episodes: int
    searched: int  # how many sets of settings a search tries; 0 for a grid
    prune: bool
    out: str | None
    trusted: bool = False  # whether it may name code that the user has not named before

    def given(self, chosen: Choices) -> Choices:
        """All that the file says of the trials with this value on each axis."""
        varied = self.variants.get(chosen.get(VARIANT, ""), {})
        for name in chosen.keys() - {VARIANT}:
            varied = merged(varied, nested(name, chosen[name]))
        return overlay(self.shared, varied)

    def grid(self) -> Iterator[Choices]:
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    def mentions(self, name: str) -> list[Any]:
        """Every value that the file gives a setting."""
        tables, axis = (self.shared, *self.variants.values()), self.axes.get(name, [])
        varied = [axis.low, axis.high] if isinstance(axis, Range) else axis
        return [table[name] for table in tables if name in table] + varied


def _table(name: str, raw: Any) -> dict[str, Any]:
    if not isinstance(raw, Mapping) or not all(isinstance(key, str) for key in raw):
        raise UsageError(f"{name} must be a table of settings, under the heading [{name}].")
    return dict(raw)


def _take(table: dict[str, Any], name: str, default: Any = None) -> Any:
    keys = [key for key in table if plain_key(key) == name]
    if len(keys) > 1:
        raise UsageError(f"{name} is given twice, in two spellings. Keep one.")
    return table.pop(keys[0]) if keys else default


def _refuse_unknown(table: dict[str, Any], own: tuple[str, ...]) -> None:
    for key in table:
        if plain_key(key).partition(".")[0] not in FIELDS:
            hint = suggestion(key, [*own, *FIELDS]) or " See qcade train --help."
            raise UsageError(f"There is no setting {key}.{hint}")


def _settings(raw: Choices, folder: Path) -> Choices:
    return with_absolute_paths(read_settings(raw), folder)


def _value(path: str, raw: Any, folder: Path) -> Any:
    value: Any = _settings(nested(path, raw), folder)
    if not value:
        raise UsageError(f"{path} has None among its values. Give a value, or use a variant.")
    for key in path.split("."):
        value = value[key]
    return json.loads(json.dumps(value))  # as it will be when read back


def _listed(path: str, raw: Any, folder: Path) -> list[Any]:
    if not isinstance(raw, list | tuple | range):
        raise UsageError(
            f"{path} needs a list of values. A single one goes at the top of the file."
        )
    if not raw:
        raise UsageError(f"{path} is an empty list. Give it a value, or leave it out.")
    if len(raw) > MOST_TRIALS:
        raise UsageError(
            f"{path} has {len(raw):,} values, and the limit is {MOST_TRIALS:,} trials."
        )
    values = (_value(path, each, folder) for each in raw)
    return list({canonical(value): value for value in values}.values())


def _range(path: str, raw: dict[str, Any], folder: Path) -> Range:
    low, high, log = (_take(raw, key) for key in _RANGE_KEYS)
    if raw or low is None or high is None:
        raise UsageError(
            f"{path} must be a list of choices, or a range such as "
            "{ low = 1e-4, high = 1e-2, log = true }."
        )
    low, high = _value(path, low, folder), _value(path, high, folder)
    if not {type(low), type(high)} <= {int, float}:
        raise UsageError(f"{path} is no number, so it has no range. Give a list of choices.")
    if not -math.inf < low < high < math.inf:
        raise UsageError(f"{path} needs low below high, not {low} and {high}.")
    log = switch("log", log or False)
    if log and low <= 0:
        raise UsageError(f"{path} cannot start at {low} on a log scale. Raise low above 0.")
    return Range(low, high, log, whole=type(low) is type(high) is int)


def _leaves(path: str, raw: Any, ranges: bool) -> Iterator[tuple[str, Any]]:
    """A table such as env_args has an axis for each of its keys."""
    in_table = get_origin(value_type(path.partition(".")[0])) is dict
    if "." in path and not in_table:
        raise UsageError(f"{path} names a key, but that setting is no table. Remove the dot.")
    is_range = ranges and "." in path and isinstance(raw, Mapping) and "low" in raw
    if in_table and raw and isinstance(raw, Mapping) and not is_range:
        for key, inner in raw.items():
            yield from _leaves(f"{path}.{key}", inner, ranges)
    else:
        yield path, raw


def _axes(table: dict[str, Any], ranges: bool, folder: Path) -> Axes:
    _refuse_unknown(table, ("trials", "prune") if ranges else ())
    axes: Axes = {}
    for key, entry in table.items():
        name, dot, rest = key.partition(".")
        for path, raw in _leaves(plain_key(name) + dot + rest, entry, ranges):
            if any(f"{a}.".startswith(f"{b}.") for x in axes for a, b in ((x, path), (path, x))):
                raise UsageError(f"{path} is varied twice. Keep one.")
            is_range = ranges and isinstance(raw, Mapping)
            axes[path] = _range(path, dict(raw), folder) if is_range else _listed(path, raw, folder)
    return axes


def _holds(table: Any, path: str) -> bool:
    key, _, rest = path.partition(".")
    return isinstance(table, dict) and key in table and (not rest or _holds(table[key], rest))


def _variants(raw: Any, axes: Axes, folder: Path) -> dict[str, Choices]:
    if not isinstance(raw, list | tuple) or not raw:
        raise UsageError("Each variant is a table under the heading [[variant]], with a name.")
    variants: dict[str, Choices] = {}
    for table in (_table("[variant]", each) for each in raw):
        name = _take(table, "name")
        if not isinstance(name, str) or not name.strip() or name in variants:
            raise UsageError(f"Each variant needs a name of its own, in quotes, not {name!r}.")
        variants[name] = _settings(table, folder)
        if clash := next((x for x in (*axes, "seed") if _holds(variants[name], x)), None):
            raise UsageError(f"{clash} is varied, so the variant {name!r} cannot set it too.")
    return variants


def _seeds(top: dict[str, Any], varied: dict[str, Any]) -> list[int]:
    single, *lists = _take(top, "seed", 0), _take(top, "seeds"), _take(varied, "seed")
    lists = [each for each in (*lists, _take(varied, "seeds")) if each is not None]
    if len(lists) > 1:
        raise UsageError("The seeds are given twice. Keep the list at the top of the file.")
    raw = lists[0] if lists else single if isinstance(single, list) else [single]
    if not isinstance(raw, list | tuple | range) or not raw:
        raise UsageError(f"seeds must be a list that is not empty, such as [0, 1, 2], not {raw!r}.")
    return _listed("seed", raw, Path())


def _check(sweep: SweepFile) -> None:
    named = "env" in sweep.shared or "env" in sweep.axes
    if not (named or (sweep.variants and all("env" in x for x in sweep.variants.values()))):
        raise UsageError('No environment was given. Name one, as in env = "CartPole-v1".')
    if sweep.searched and len(set(sweep.mentions("env"))) > 1:
        raise UsageError("A search compares scores, so it takes one env. Use [grid] for several.")
    sizes = [sweep.searched] if sweep.searched else list(map(len, sweep.axes.values()))
    if (count := math.prod(sizes) * len(sweep.seeds)) > MOST_TRIALS:
        raise UsageError(
            f"This is {count:,} trials, and the limit is {MOST_TRIALS:,}. Vary fewer values, or "
            "sample them with [search]."
        )


def parse(raw: Any, folder: Path = Path()) -> SweepFile:
    top = _table("sweep", raw)
    grid, search = _take(top, "grid"), _take(top, "search")
    if grid is not None and search is not None:
        raise UsageError("A sweep has [grid] or [search], not both. A search takes lists too.")
    varied = (
        _table("grid", {} if grid is None else grid) if search is None else _table("search", search)
    )
    searched, prune = 0, False
    if search is not None:
        if (count := _take(varied, "trials") or _take(top, "trials")) is None:
            raise UsageError("[search] needs a number of trials above 0, as in trials = 20.")
        searched = number("trials", count, int, 1, MOST_SEARCHED)
        prune = switch("prune", _take(varied, "prune", True))
    seeds = _seeds(top, varied)
    axes, variants = _axes(varied, search is not None, folder), {}
    if (listed := _take(top, VARIANT)) is not None:
        variants = _variants(listed, axes, folder)
        axes = {VARIANT: list(variants), **axes}
    if searched and not axes:
        raise UsageError(
            "[search] varies nothing. Add a range, as in gamma = { low = 0.9, high = 1 }."
        )
    episodes = number("test_episodes", _take(top, "test_episodes", DEFAULT_EPISODES), int, 0, 10**6)
    check_format(_take(top, "format", 1), Path("it"))
    if not isinstance(out := _take(top, "out"), str | None):
        raise UsageError(f"out must be a folder's path, not {out!r}.")
    _refuse_unknown(top, _OWN_KEYS)
    sweep = SweepFile(_settings(top, folder), axes, variants, seeds, episodes, searched, prune, out)
    _check(sweep)
    return sweep


def read_sweep_file(file: Path | Mapping[str, Any], trust: bool) -> SweepFile:
    """A mapping was written by the caller, who thereby trusts the code that it names."""
    if isinstance(file, Mapping):
        sweep, trust = parse(file), True
    else:
        raw = read_toml(file)
        try:
            sweep = parse(raw, file.parent)
        except UsageError as error:
            raise UsageError(f"{file}: {error}") from None
    for setting in FIELDS:
        for value in sweep.mentions(setting):
            for name in code_names({setting: value}).values():
                user_code.require_trust(name, trust)
    return replace(sweep, trusted=trust)
