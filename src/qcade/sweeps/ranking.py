"""Ranks settings by their mean over seeds, and says how sure that is."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qcade.config.presets import Choices
from qcade.scores import confidence_interval, student_factor
from qcade.state import Array
from qcade.sweeps.design import VARIANT, canonical
from qcade.sweeps.ledger import Setup, Trial

RESAMPLES = 2_000

Interval = tuple[float, float]
NO_INTERVAL = (math.nan, math.nan)


@dataclass(frozen=True)
class Standing:
    """One setup's trials, of which at least one is done."""

    trials: list[Trial]

    @property
    def setup(self) -> Setup:
        return self.trials[0].setup

    @property
    def scores(self) -> list[float]:
        return [trial.outcome.score for trial in self.trials if trial.outcome.score is not None]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def ci95(self) -> Interval:
        return confidence_interval(self.scores)

    @property
    def complete(self) -> bool:
        return len(self.scores) == len(self.trials)

    @property
    def reached(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome.stopped_by == "score"]

    def to_goal(self, name: str) -> float | None:
        """The median steps or train_seconds of the seeds that reached stop_at."""
        values = [getattr(trial.outcome, name) for trial in self.reached]
        return float(statistics.median(values)) if values else None


def rank(trials: Sequence[Trial]) -> dict[str, list[Standing]]:
    """For each environment, the best first. Settings that lost a seed come after the others,
    since those that are left may be the lucky ones. Fewer steps break a tie."""
    by_env: dict[str, list[Standing]] = {}
    for _, own in itertools.groupby(trials, lambda trial: trial.setup.number):
        standing = Standing(list(own))
        by_env.setdefault(standing.setup.env, []).extend([standing] * bool(standing.scores))

    def order(standing: Standing) -> tuple[bool, float, int]:
        steps = sum(trial.outcome.steps or 0 for trial in standing.trials)
        return not standing.complete, -standing.mean, steps

    return {env: sorted(standings, key=order) for env, standings in by_env.items()}


def difference_interval(first: Sequence[float], second: Sequence[float]) -> Interval:
    """Welch's 95% interval for the difference of the means."""
    if min(len(first), len(second)) < 2:
        return NO_INTERVAL
    gap = statistics.fmean(first) - statistics.fmean(second)
    parts = [(statistics.variance(x) / len(x), len(x) - 1) for x in (first, second)]
    if not (variance := sum(part for part, _ in parts)):
        return gap, gap
    freedom = 1 / sum((part / variance) ** 2 / own for part, own in parts)
    margin = student_factor(int(freedom + 1e-9)) * math.sqrt(variance)  # rounded down, to be safe
    return gap - margin, gap + margin


def interquartile_mean(values: Array) -> Array:
    """The mean of the middle half along the last axis, with edge values weighed by their share."""
    count = values.shape[-1]
    weights = np.diff(np.clip(np.arange(count + 1), count / 4, 3 * count / 4))
    means: Array = np.sort(values) @ weights / weights.sum()
    return means


@dataclass(frozen=True)
class Overall:
    """Settings that were tried on every environment."""

    chosen: Choices
    standings: list[Standing]
    iqm: float
    ci95: Interval

    @property
    def complete(self) -> bool:
        return all(standing.complete for standing in self.standings)


def _overall(chosen: Choices, standings: list[Standing], spans: dict[str, Interval]) -> Overall:
    """Seeds are resampled within each environment (Agarwal et al. 2021)."""
    normalised = []
    for standing in standings:
        low, high = spans[standing.setup.env]
        scores = np.array(standing.scores)
        normalised.append((scores - low) / (high - low) if high > low else scores * 0 + 0.5)
    interval, generator = NO_INTERVAL, np.random.default_rng(0)
    if min(map(len, normalised)) > 1:
        resampled = np.hstack([generator.choice(x, (RESAMPLES, len(x))) for x in normalised])
        interval = tuple(np.percentile(interquartile_mean(resampled), [2.5, 97.5]).tolist())
    return Overall(chosen, standings, float(interquartile_mean(np.hstack(normalised))), interval)


def across(by_env: dict[str, list[Standing]]) -> list[Overall]:
    """On each environment, the sweep's worst trial counts as 0 and its best as 1."""
    by_env = {env: standings for env, standings in by_env.items() if standings}
    if len(by_env) < 2:
        return []
    scores = {env: [x for each in own for x in each.scores] for env, own in by_env.items()}
    spans = {env: (min(own), max(own)) for env, own in scores.items()}
    everyone = [standing for own in by_env.values() for standing in own]
    # Variants that each bring their own environment are another way to list environments.
    pairs = {(standing.setup.env, standing.setup.chosen.get(VARIANT)) for standing in everyone}
    one_each = len(pairs) == len(by_env) == len({variant for _, variant in pairs})
    groups: dict[str, list[Standing]] = defaultdict(list)
    common: dict[str, Choices] = {}
    for standing in everyone:
        dropped = ("env", VARIANT) if one_each else ("env",)
        chosen = {name: x for name, x in standing.setup.chosen.items() if name not in dropped}
        groups[canonical(chosen)].append(standing)
        common[canonical(chosen)] = chosen
    found = [
        _overall(common[key], own, spans) for key, own in groups.items() if len(own) == len(by_env)
    ]
    return sorted(found, key=lambda overall: (not overall.complete, -overall.iqm))
