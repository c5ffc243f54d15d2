"""How sure a comparison is. The measures across games are those of Agarwal et al. 2021.

`games` holds one array for each game, with a score for each seed. Games may differ in their
number of seeds, and still count equally.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qcade.scores import student_factor
from qcade.state import Array

RESAMPLES = 2_000

Interval = tuple[float, float]
NO_INTERVAL = (math.nan, math.nan)


class Estimate(NamedTuple):
    value: float
    ci95: Interval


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


def normalised(scores: Sequence[float], zero: float, one: float) -> Array:
    if one == zero:
        return np.full(len(scores), 0.5)
    return np.array([(score - zero) / (one - zero) for score in scores])


def _resampled(games: Sequence[Array], generator: np.random.Generator) -> list[Array]:
    """The stratified bootstrap: seeds are drawn within each game. Row 0 is the sample itself."""
    return [np.vstack([x, generator.choice(x, (RESAMPLES, len(x)))]) for x in games]


def _estimate(values: Array, games: Sequence[Array]) -> Estimate:
    if min(map(len, games)) < 2:  # resampling one seed would claim certainty
        return Estimate(float(values[0]), NO_INTERVAL)
    low, high = np.percentile(values[1:], [2.5, 97.5]).tolist()
    return Estimate(float(values[0]), (low, high))


def interquartile_mean(games: Sequence[Array]) -> Estimate:
    """The mean without the lowest and the highest quarter, rounded down, of all the scores."""
    scores = np.hstack(_resampled(games, np.random.default_rng(0)))  # [resamples + 1, count]
    count, cut = scores.shape[1], scores.shape[1] // 4
    weights = np.hstack([np.full(len(x), count / len(games) / len(x)) for x in games])
    order = scores.argsort(axis=1)
    kept = np.diff(weights[order].cumsum(axis=1).clip(cut, count - cut), prepend=cut)
    means = (np.take_along_axis(scores, order, axis=1) * kept).sum(axis=1) / (count - 2 * cut)
    return _estimate(means, games)


def probability_of_improvement(first: Sequence[Array], second: Sequence[Array]) -> Estimate:
    """How often a seed of `first` beats one of `second` on the same game. A tie counts half."""
    generator = np.random.default_rng(0)

    def shares(count: int) -> Array:
        """How much each seed counts, in the sample and then in each resample."""
        even = np.full(count, 1 / count)
        return np.vstack([even, generator.multinomial(count, even, RESAMPLES) / count])

    chances = []
    for own, other in zip(first, second, strict=True):
        wins = (np.sign(np.subtract.outer(own, other)) + 1) / 2
        chances.append((shares(len(own)) @ wins * shares(len(other))).sum(axis=1))
    return _estimate(np.mean(chances, axis=0), [*first, *second])
