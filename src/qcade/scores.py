"""What a set of episodes scored, and how sure that is."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from qcade.envs.runner import Episode

_STUDENT_T = {1: 12.7062, 2: 4.3027, 3: 3.1824, 4: 2.7764, 5: 2.5706}


def student_factor(freedom: int) -> float:
    """How many standard errors make half of a 95% interval."""
    # Beyond the table, the Cornish-Fisher series is within 0.001.
    terms = (1.959964, 2.372272, 2.822499, 2.55585, 1.6)
    return _STUDENT_T.get(freedom) or sum(x / freedom**power for power, x in enumerate(terms))


def confidence_interval(values: Sequence[float]) -> tuple[float, float]:
    """Student's 95% interval for the mean. One value gives none: both ends are NaN."""
    if len(values) < 2:
        return math.nan, math.nan
    margin = student_factor(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return statistics.fmean(values) - margin, statistics.fmean(values) + margin


@dataclass(frozen=True)
class Evaluation:
    """Raw returns of whole episodes."""

    episodes: int
    mean: float
    std: float
    ci95: tuple[float, float]  # Student's 95% interval for the mean
    returns: list[float]
    lengths: list[int]
    capped: int  # episodes cut by the step cap
    clipped_mean: float | None = None  # on Atari, with each reward clipped to 1
    games: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each game of a pair
    info: dict[str, float] = field(default_factory=dict)  # the mean of each number in log_info
    wins: int | None = None  # in a match, from the agent's side
    draws: int | None = None
    losses: int | None = None
    seats: dict[str, dict[str, int]] = field(default_factory=dict)  # those, as first and second
    distinct_games: int | None = None
    opening_moves: int | None = None  # random ones, at the start of each game


def summarize(episodes: Sequence[Episode], games: Sequence[str] = ()) -> Evaluation:
    returns = [sum(episode.returns) for episode in episodes]
    per_game = {
        game: {
            "mean": statistics.fmean(episode.returns[index] for episode in episodes),
            "returns": [episode.returns[index] for episode in episodes],
            "clipped_mean": statistics.fmean(episode.clipped[index] for episode in episodes),
        }
        for index, game in enumerate(games if len(games) > 1 else ())
    }
    numbers: dict[str, list[float]] = {}
    for episode in episodes:
        for key, value in episode.info.items():
            if isinstance(value, int | float):
                numbers.setdefault(key, []).append(value)
    clipped = [sum(episode.clipped) for episode in episodes if episode.clipped]
    return Evaluation(
        episodes=len(episodes),
        mean=statistics.fmean(returns),
        std=statistics.stdev(returns) if len(returns) > 1 else 0.0,
        ci95=confidence_interval(returns),
        returns=returns,
        lengths=[episode.length for episode in episodes],
        capped=sum(episode.capped for episode in episodes),
        clipped_mean=statistics.fmean(clipped) if clipped else None,
        games=per_game,
        info={key: statistics.fmean(values) for key, values in numbers.items()},
    )


def _tally(returns: Sequence[float]) -> dict[str, Any]:
    wins, losses = sum(value > 0 for value in returns), sum(value < 0 for value in returns)
    return {"wins": wins, "draws": len(returns) - wins - losses, "losses": losses}


def as_match(evaluation: Evaluation, checksums: Sequence[int], opening_moves: int) -> Evaluation:
    """The agent had the first seat in the even games. Equal games have equal checksums."""
    returns = evaluation.returns
    return replace(
        evaluation,
        **_tally(returns),
        seats={"first": _tally(returns[::2]), "second": _tally(returns[1::2])},
        distinct_games=len(set(checksums[::2])) + len(set(checksums[1::2])),
        opening_moves=opening_moves,
    )


def evaluation_json(evaluation: Evaluation) -> dict[str, Any]:
    """Without the keys that do not apply."""
    return {key: value for key, value in asdict(evaluation).items() if value not in (None, {})}
