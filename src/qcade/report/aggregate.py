"""Variants compared across several games, as Agarwal et al. 2021 recommend."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from qcade.report.atari import random_and_human
from qcade.report.comparison import Comparison, Result
from qcade.report.statistics import (
    Estimate,
    interquartile_mean,
    normalised,
    probability_of_improvement,
)

PAIRED_VARIANTS = 6
FEW_SEEDS = 5

Results = dict[str, dict[str, Result]]  # by variant, then by game


@dataclass(frozen=True)
class Aggregate:
    games: list[str]
    measure: str
    means: dict[str, Estimate]  # by variant, best first
    improvements: dict[tuple[str, str], Estimate]  # that the first beats the second
    notes: list[str]
    warnings: list[str]

    @property
    def title(self) -> str:
        return f"Across {len(self.games)} environments"


def _by_variant(comparisons: list[Comparison]) -> Results:
    # Sweeps that share an environment may also share a variant's name.
    overlap = max(Counter(each.env for each in comparisons).values(), default=0) > 1
    results: Results = defaultdict(dict)
    for each in comparisons:
        for result in each.results:
            if result.variant and result.scores:
                prefix = f"{each.sweep}: " if overlap and each.sweep else ""
                results[prefix + result.variant].setdefault(each.env, result)
    return results


def _shared_games(results: Results, games: list[str]) -> list[str]:
    """Every variant must be scored on the same games. This picks those that keep most scores."""
    played = [frozenset(games).intersection(own) for own in results.values()]
    common = frozenset(games).intersection(*played)
    candidates = [x for x in dict.fromkeys([common, *played]) if len(x) > 1]
    best = max(candidates, key=lambda x: len(x) * sum(x <= own for own in played), default=())
    return [game for game in games if game in best]


def _left_out(what: str, names: list[str]) -> list[str]:
    shown = "; ".join(names[:10]) + (f"; and {len(names) - 10:,} more" if names[10:] else "")
    return [f"Left out, {what}: {shown}."] if names else []


def aggregate(comparisons: list[Comparison]) -> Aggregate | None:
    """None unless some variant has finished runs on two games, and a scale to place them on."""
    results, envs = _by_variant(comparisons), list(dict.fromkeys(x.env for x in comparisons))
    spans = {env: span for env in envs if (span := random_and_human(env))}
    games = _shared_games(results, list(spans))
    measure = "Human-normalised interquartile mean"
    scale = "On each game, 0 is a random player's score and 1 a professional tester's."
    if not games:
        games, measure = _shared_games(results, envs), "Interquartile mean"
        scale = "Each environment is scaled from its worst run (0) to its best (1)."
        for game in games:
            scores = [x for own in results.values() if game in own for x in own[game].scores]
            spans[game] = min(scores), max(scores)
    kept = {name: own for name, own in results.items() if own.keys() >= set(games)}
    if not games or (len(kept) == 1 and not all(map(random_and_human, games))):
        return None

    scaled = {}
    for name, own in kept.items():
        mark = "" if all(own[game].complete for game in games) else " (seeds missing)"
        scaled[name + mark] = [normalised(own[game].scores, *spans[game]) for game in games]
    means = {name: interquartile_mean(own) for name, own in scaled.items()}
    order = sorted(means, key=lambda name: -means[name].value)
    improvements = {
        (first, second): probability_of_improvement(scaled[first], scaled[second])
        for first, second in itertools.combinations(order[:PAIRED_VARIANTS], 2)
    }

    measures = " or ".join(dict.fromkeys(x.measure for x in comparisons if x.env in games))
    notes = [
        f"A finished run's score is its {measures}. {scale} The interquartile mean leaves out the "
        "lowest and the highest quarter of the scores. Intervals come from resampling the seeds "
        "within each environment."
    ]
    if min(len(seeds) for own in scaled.values() for seeds in own) < FEW_SEEDS:
        notes.append(f"With under {FEW_SEEDS} seeds they are too narrow, and one seed gives none.")
    other_envs = [env for env in envs if env not in games]
    partial = [name for name in results if name not in kept and results[name].keys() & set(games)]
    warnings = _left_out("for lack of finished runs or of a human score", other_envs)
    warnings += _left_out("for lack of a finished run on every environment", partial)
    if scaled.keys() != kept.keys():
        warnings.append(
            "Where seeds are missing, only the finished ones count, so figures may change."
        )
    ranked = {name: means[name] for name in order}
    return Aggregate(games, measure, ranked, improvements, notes, warnings)
