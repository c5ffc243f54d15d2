"""Runs gathered for a report: one line for each set of settings, over its finished seeds."""

import json
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qcade.errors import UsageError
from qcade.report.cells import Table, counted, spelled
from qcade.report.logged import FINISHED, LoggedRun, read_run
from qcade.runs.curves import Panel, panels, thinned
from qcade.scores import student_factor
from qcade.state import Array

POINTS = 400
LONGEST_LABEL = 48
MEASURES = {"eval_mean": "last evaluation", "return_mean": "last training return"}


class Band(NamedTuple):
    x: Array
    mean: Array
    margin: Array  # half of the 95% interval, NaN where there is one run
    ends: Array  # where a run ended well before the others


@dataclass(frozen=True)
class Line:
    """The finished runs of one set of settings, or a single one that did not finish."""

    label: str
    runs: list[LoggedRun]
    style: int  # the same for all lines of those settings

    @property
    def finished(self) -> bool:
        return self.runs[0].status == FINISHED

    @property
    def name(self) -> str:
        run = self.runs[0]
        return self.label if self.finished else f"{self.label}, seed {run.seed} ({run.status})"

    @property
    def legend(self) -> str:
        if not self.finished:
            return f"{self.label} ({self.runs[0].status})"
        return f"{self.label} ({len(self.runs)} seeds)" if len(self.runs) > 1 else self.label

    def band(self, panel: Panel) -> Band | None:
        """The mean of the same runs all along: one that has ended keeps its last value.

        Without that, the best seeds would leave the mean as stop_at ends them.
        """
        curves = [thinned(run.history.curve(panel), POINTS) for run in self.runs]
        if not (curves := [curve for curve in curves if len(curve.x)]):
            return None
        x = np.unique(np.concatenate([curve.x for curve in curves]))
        x = x[x >= max(curve.x[0] for curve in curves)]
        x = x[np.linspace(0, len(x) - 1, min(len(x), POINTS)).astype(int)]
        values, count = np.array([np.interp(x, *curve) for curve in curves]), len(curves)
        margin = np.full(len(x), np.nan)
        if count > 1:
            margin = student_factor(count - 1) * values.std(axis=0, ddof=1) / count**0.5
        ends = np.array([curve.x[-1] for curve in curves])
        return Band(x, values.mean(axis=0), margin, ends[(ends >= x[0]) & (ends < 0.95 * x[-1])])

    def last(self, key: str) -> list[float]:
        return [value for run in self.runs if (value := run.history.last(key)) is not None]


class Result(NamedTuple):
    """What one set of settings scored on one environment."""

    name: str
    status: str
    scores: list[float]  # one for each seed
    steps: list[float]
    seconds: list[float]
    variant: str | None  # its name on every environment; None keeps it out of their comparison
    complete: bool = True  # whether no seed is missing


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
    results: list[Result]
    measure: str  # what the results' scores are
    warnings: list[str]
    # Of a sweep: its folder, what it found, its tables, and each setting's effect.
    sweep: str = ""
    findings: list[str] = field(default_factory=list)
    ranking: Table = field(default_factory=list)
    not_done: Table = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)

    @property
    def title(self) -> str:
        env = self.env or "No environment"
        return f"{env}, in the sweep {self.sweep}" if self.sweep else env

    @property
    def differing(self) -> list[str]:
        return _differing([line.runs[0] for line in self.lines])

    def plots(self) -> list[tuple[Panel, list[tuple[Line, Band]]]]:
        keys = (key for line in self.lines for run in line.runs for key in run.history.columns)
        plots = [
            (panel, [(line, band) for line in self.lines if (band := line.band(panel))])
            for panel in panels(keys)
        ]
        return [(panel, bands) for panel, bands in plots if bands]


def lines_of(groups: list[list[LoggedRun]], labels: list[str]) -> list[Line]:
    """Each group's finished runs as one line, and after all those each other run alone."""
    lines = []
    for style, (runs, label) in enumerate(zip(groups, labels, strict=True)):
        if finished := [run for run in runs if run.status == FINISHED]:
            lines.append(Line(label, finished, style))
        lines += [Line(label, [run], style) for run in runs if run.status != FINISHED]
    return sorted(lines, key=lambda line: not line.finished)


def _differing(runs: list[LoggedRun]) -> list[str]:
    first = runs[0].settings if runs else {}
    return [key for key in first if any(run.settings[key] != first[key] for run in runs)]


def _spelled_keys(run: LoggedRun, keys: list[str]) -> str:
    return ", ".join(f"{key}={spelled(run.settings[key])}" for key in keys)


def _labels(groups: list[list[LoggedRun]]) -> list[str]:
    """The first kind of name that is short and tells all the groups apart."""
    firsts = [runs[0] for runs in groups]
    names = [f"{x[0].name} and {len(x) - 1} more" if len(x) > 1 else x[0].name for x in groups]
    if len(groups) == len(groups[0]) == 1:
        return names
    keys = _differing(firsts)
    by_settings = [_spelled_keys(run, keys) for run in firsts]
    for labels in (by_settings, [run.settings["algo"] for run in firsts]):
        if len(set(labels)) == len(labels) and all(0 < len(x) <= LONGEST_LABEL for x in labels):
            return labels
    return names


def _variant_namer(runs: list[LoggedRun]) -> Callable[[LoggedRun], str]:
    """Names runs by their preset, and the fewest other settings that tell an environment's apart.

    The rest may differ between environments, since presets fit themselves to each.
    """

    def count(keys: list[str]) -> int:
        return len({_spelled_keys(run, keys) for run in runs})

    chosen: list[str] = []
    for key in sorted(_differing(runs), key=lambda key: count([key])):
        if count(["env", "algo", *chosen, key]) > count(["env", "algo", *chosen]):
            chosen.append(key)
    return lambda run: f"{run.settings['algo']}, {_spelled_keys(run, chosen)}".removesuffix(", ")


def _comparison(runs: list[LoggedRun], variant_of: Callable[[LoggedRun], str]) -> Comparison:
    groups: dict[tuple[str, int], list[LoggedRun]] = {}
    repeats = Counter[tuple[str, int]]()
    for run in runs:
        # The same seed twice is no second sample, so it gets a line of its own.
        settings, repeat = json.dumps(run.settings, sort_keys=True), 0
        if run.status == FINISHED:
            repeat = repeats[settings, run.seed]
            repeats[settings, run.seed] += 1
        groups.setdefault((settings, repeat), []).append(run)
    lines = lines_of(list(groups.values()), _labels(list(groups.values())))
    finished = [run for run in runs if run.status == FINISHED]
    evaluated = all(run.history.last("eval_mean") is not None for run in finished or runs)
    key, results = "eval_mean" if evaluated else "return_mean", []
    for line in lines:
        scores, is_repeat = line.last(key), list(groups)[line.style][1] > 0
        variant = variant_of(line.runs[0]) if line.finished and not is_repeat else None
        complete = len(scores) == len(list(groups.values())[line.style])
        costs = line.last("step"), line.last("seconds")
        results.append(Result(line.name, line.runs[0].status, scores, *costs, variant, complete))
    warnings = []
    if len(finished) < len(runs):
        warnings.append(
            f"Unfinished: {len(runs) - len(finished):,} of {counted(len(runs), 'run')}. Each is "
            "listed apart, drawn dotted, and left out of every mean."
        )
    return Comparison(runs[0].settings["env"], lines, results, MEASURES[key], warnings)


def compare(paths: list[Path]) -> tuple[list[Comparison], dict[Path, str]]:
    """One for each environment, and the runs that cannot be read, each with the reason."""
    places = [path.resolve() for path in paths]
    by_env: dict[str, list[LoggedRun]] = {}
    unreadable, root = {}, places and os.path.commonpath([place.parent for place in places])
    for path, place in zip(paths, places, strict=True):
        name = os.fsencode(place.relative_to(str(root)).as_posix()).decode(errors="replace")
        try:
            run = read_run(path, name)
        except UsageError as error:
            unreadable[path] = str(error)
        else:
            by_env.setdefault(run.settings["env"], []).append(run)
    variant_of = _variant_namer([run for runs in by_env.values() for run in runs])
    return [_comparison(runs, variant_of) for runs in by_env.values()], unreadable
