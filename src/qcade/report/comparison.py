"""Runs gathered for a report: one line for each set of settings, over its seeds."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qcade.errors import UsageError, notes
from qcade.report.cells import spelled
from qcade.runs.curves import History, Panel, panels, thinned
from qcade.runs.folder import Folder
from qcade.scores import student_factor
from qcade.state import Array

POINTS = 400
DEEPEST_RUN = 3
LONGEST_LABEL = 48


@dataclass(frozen=True)
class LoggedRun:
    name: str
    seed: int
    settings: dict[str, Any]  # all but the seed
    history: History


class Band(NamedTuple):
    x: Array
    mean: Array
    margin: Array  # half of the 95% interval, NaN where there is one run


@dataclass(frozen=True)
class Line:
    label: str
    runs: list[LoggedRun]

    def band(self, panel: Panel) -> Band | None:
        """At each point, the mean of the runs that got that far."""
        curves = [thinned(run.history.curve(panel), POINTS) for run in self.runs]
        if not (curves := [curve for curve in curves if len(curve.x)]):
            return None
        x = np.unique(np.concatenate([curve.x for curve in curves]))
        x = x[np.linspace(0, len(x) - 1, min(len(x), POINTS)).astype(int)]
        # Seeds log a few steps apart, so a run counts a little beyond its own ends.
        slack = x[-1] * 0.01
        values = np.array([np.interp(x, *curve) for curve in curves])
        reached = np.array([(x >= own[0] - slack) & (x <= own[-1] + slack) for own, _ in curves])
        count = reached.sum(0)
        mean = (values * reached).sum(0) / count
        variance = ((values - mean) ** 2 * reached).sum(0) / np.maximum(count - 1, 1)
        factors = {
            n: student_factor(n - 1) / n**0.5 if n > 1 else np.nan for n in set(count.tolist())
        }
        return Band(x, mean, np.sqrt(variance) * [factors[n] for n in count.tolist()])

    def last(self, key: str) -> list[float]:
        return [value for run in self.runs if (value := run.history.last(key)) is not None]


class Effect(NamedTuple):
    """The scores that each value of one setting got in a sweep."""

    setting: str
    values: list[Any]  # one for each score
    scores: list[float]
    continuous: bool


@dataclass(frozen=True)
class Comparison:
    """The runs on one environment, whose returns can share an axis."""

    env: str
    lines: list[Line]
    differing: list[str]
    # Of a sweep: what it found, its ranking with the headings first, and each setting's effect.
    findings: list[str] = field(default_factory=list)
    ranking: list[list[str]] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    def plots(self) -> list[tuple[Panel, list[Band | None]]]:
        keys = (key for line in self.lines for run in line.runs for key in run.history.columns)
        plots = [(panel, [line.band(panel) for line in self.lines]) for panel in panels(keys)]
        return [(panel, bands) for panel, bands in plots if any(bands)]


def _runs_in(path: Path, depth: int) -> list[Path]:
    folder = Folder(path)
    if folder.holds_sweep():
        notes.warning(f"{path} is a sweep, and is left out. Name it by itself to report on it.")
        return []
    if folder.config.is_file() and (folder.metrics.exists() or folder.holds_run()):
        return [path]
    inner = sorted(child for child in path.iterdir() if child.is_dir()) if depth else []
    return [run for child in inner for run in _runs_in(child, depth - 1)]


def find_runs(paths: list[Path]) -> list[Path]:
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.is_dir():
            raise UsageError(f"{path} is not a folder. Give a run's folder, or one of runs.")
        try:
            runs = _runs_in(path, DEEPEST_RUN)
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from None
        if not runs:
            raise UsageError(f"{path} holds no runs. Give a run's folder, or one of runs.")
        for run in runs:
            found.setdefault(run.resolve(), run)
    return list(found.values())


def read_run(path: Path, name: str) -> LoggedRun:
    folder = Folder(path)
    settings, history = asdict(folder.read_settings()), History(folder.metrics)
    history.refresh()
    if history.damaged:
        notes.warning(f"{folder.metrics} has damaged lines ({history.damaged:,}), now left out.")
    return LoggedRun(name, settings.pop("seed"), settings, history)


def _labels(groups: list[list[LoggedRun]], keys: list[str]) -> list[str]:
    """The first kind of name that is short and tells all the lines apart."""
    firsts = [runs[0] for runs in groups]
    names = [runs[0].name + f" and {len(runs) - 1} more" * (len(runs) > 1) for runs in groups]
    by_settings = [
        ", ".join(f"{key}={spelled(run.settings[key])}" for key in keys) for run in firsts
    ]
    by_algo = [run.settings["algo"] for run in firsts]
    if len(groups) == 1 and len(groups[0]) == 1:
        return names
    for labels in (by_settings, by_algo):
        if len(set(labels)) == len(labels) and all(0 < len(x) <= LONGEST_LABEL for x in labels):
            return labels
    return names


def differing(runs: list[LoggedRun]) -> list[str]:
    first = runs[0].settings
    return [key for key in first if any(run.settings[key] != first[key] for run in runs)]


def _comparison(env: str, runs: list[LoggedRun]) -> Comparison:
    groups: dict[tuple[str, int], list[LoggedRun]] = {}
    repeats = Counter[tuple[str, int]]()
    for run in runs:
        # The same seed twice is no second sample, so it gets a line of its own.
        settings = json.dumps(run.settings, sort_keys=True)
        groups.setdefault((settings, repeats[settings, run.seed]), []).append(run)
        repeats[settings, run.seed] += 1
    keys = differing(runs)
    return Comparison(
        env, list(map(Line, _labels(list(groups.values()), keys), groups.values())), keys
    )


def compare(paths: list[Path]) -> list[Comparison]:
    places = [path.resolve() for path in paths]
    root = os.path.commonpath([place.parent for place in places])
    by_env: dict[str, list[LoggedRun]] = {}
    for path, place in zip(paths, places, strict=True):
        name = os.fsencode(place.relative_to(root).as_posix()).decode(errors="replace")
        run = read_run(path, name)
        by_env.setdefault(run.settings["env"], []).append(run)
    return [_comparison(env, runs) for env, runs in by_env.items()]
