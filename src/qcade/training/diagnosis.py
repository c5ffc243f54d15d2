"""Notices a run that is not learning, and names the likeliest cause."""

import math
import statistics

from qcade.config.settings import Settings
from qcade.runs.logs import Row
from qcade.training.progress import Progress

PATIENCE_SECONDS = 60.0
FEWEST_UPDATES = 100  # before a score is held against a run
FEWEST_EPISODES = 5


def _no_update(progress: Progress) -> str:
    return (
        f"No update has been made in {progress.steps:,} steps, because the warm-up and the first "
        "whole windows take longer. Give it more --steps, lower --learning-starts or --num-envs, "
        "or give --minutes alone, which fits the recipe to this environment's speed."
    )


def _no_reward(progress: Progress, settings: Settings) -> str:
    remedy = "Give it more --steps" if settings.curiosity else "Try --curiosity 1"
    return (
        f"No reward has been seen in {progress.steps:,} steps, so there is nothing to learn from. "
        f"{remedy}, show it the way with --demos, or check that the environment pays any."
    )


def _diverging(row: Row, progress: Progress, settings: Settings) -> str | None:
    bound = progress.largest_reward / max(1 - settings.gamma, 1e-4)
    if not 0 < 3 * bound < abs(row.get("q_mean", 0)) or row["updates"] < FEWEST_UPDATES:
        return None
    remedy = "Lower --lr or --gamma" if settings.layer_norm else "Add --layer-norm, or lower --lr"
    return (
        f"The values are diverging: they average {row['q_mean']:.3g}, and the rewards seen allow "
        f"at most {bound:.3g}. {remedy}."
    )


def _poor_score(row: Row, progress: Progress, settings: Settings) -> str | None:
    recent, random = progress.recent.get("return", []), progress.random_returns
    score = row.get("eval_mean", statistics.fmean(recent) if recent else None)
    if score is None or row["updates"] < FEWEST_UPDATES:
        return None
    error = row.get("eval_std", 0) / math.sqrt(row.get("eval_episodes", 1))
    floor = statistics.fmean(random) if random else 0.0
    if progress.best is not None:
        # The best of many evaluations is also the luckiest, so the margin is wide.
        noise = 4 * row.get("eval_std", 0) / math.sqrt(max(1, settings.eval_episodes))
        if progress.best - score > max(noise, abs(progress.best - floor) / 2):
            return (
                f"The final weights score {score:,.2f}, far below the best, {progress.best:,.2f}. "
                "Use those with --weights best. A lower --lr makes the end of a run steadier."
            )
    if len(random) < FEWEST_EPISODES:
        return None
    error = math.hypot(error, statistics.stdev(random) / math.sqrt(len(random)))
    if score > floor + 2 * error:
        return None
    hidden = "" if settings.recurrent else ", or --memory gru if the observation hides something"
    return (
        f"The agent scores {score:,.2f}, no better than the {floor:,.2f} of random play. "
        f"Try more --steps{hidden}."
    )


def diagnose(row: Row, progress: Progress, settings: Settings, final: bool) -> str | None:
    """From a row of metrics. Only the `final` one is judged by its score."""
    left = progress.seconds_left(settings)
    half_spent = final or (left is not None and left <= progress.seconds)
    if not row["updates"] and (final or (progress.seconds > PATIENCE_SECONDS and half_spent)):
        return _no_update(progress)
    if not progress.largest_reward and half_spent and not (settings.demos or settings.offline):
        return _no_reward(progress, settings)
    return _diverging(row, progress, settings) or (
        _poor_score(row, progress, settings) if final else None
    )
