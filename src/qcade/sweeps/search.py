"""Optuna's part: what to try next, and when to give up on it.

Each question builds a study from the ledger, so a search has no state of its own to lose.
"""

import statistics
from collections.abc import Iterator, Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial, TrialState, create_trial

from qcade.config.presets import Choices
from qcade.state import derived_seed
from qcade.sweeps.file import Axes, Range
from qcade.sweeps.ledger import Trial

RANDOM_TRIALS = 6
LEAST_RIVALS = 3
ATTEMPTS = 100

Curve = Sequence[tuple[int, float]]


def _study(trials: list[FrozenTrial], **parts: object) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", **parts)  # type: ignore[arg-type]
    optuna.logging.set_verbosity(verbosity)
    study.add_trials(trials)
    return study


def _distribution(axis: list[object] | Range) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(range(len(axis)))  # a choice may be a list or a table
    if axis.whole:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


def _as_tried(axes: Axes, seeds: list[Trial]) -> FrozenTrial:
    """Settings that fail count as pruned, or the sampler would keep coming back to them."""
    chosen, statuses = seeds[0].setup.chosen, {trial.outcome.status for trial in seeds}
    scores = [trial.outcome.score for trial in seeds if trial.outcome.score is not None]
    state = TrialState.RUNNING if "pending" in statuses else TrialState.PRUNED
    complete = statuses == {"done"} and scores
    return create_trial(
        state=TrialState.COMPLETE if complete else state,
        value=statistics.fmean(scores) if complete else None,
        params={
            name: chosen[name] if isinstance(axis, Range) else axis.index(chosen[name])
            for name, axis in axes.items()
        },
        distributions={name: _distribution(axis) for name, axis in axes.items()},
    )


def proposals(axes: Axes, tried: list[list[Trial]]) -> Iterator[Choices]:
    """The most promising untried choice, then random ones in case that cannot work."""
    distributions = {name: _distribution(axis) for name, axis in axes.items()}
    history = [_as_tried(axes, seeds) for seeds in tried]
    seed, seen = derived_seed(0, "search", len(tried)), [seeds[0].setup.chosen for seeds in tried]
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)
    study = _study(history, sampler=sampler)
    for attempt in range(ATTEMPTS):
        if attempt == 1:
            study = _study([], sampler=optuna.samplers.RandomSampler(seed + 1))
        params, chosen = study.ask(distributions).params, {}
        for name, axis in axes.items():
            chosen[name] = (
                _rounded(params[name], axis) if isinstance(axis, Range) else axis[params[name]]
            )
        if chosen not in seen:
            seen.append(chosen)
            yield chosen


def _rounded(value: float, axis: Range) -> float:
    """To a few digits, for people to read and type, unless the range is too narrow for that."""
    short = float(f"{value:.4g}")
    near = abs(short - value) <= (axis.high - axis.low) / 1000
    return short if not axis.whole and near and short in axis else value


def is_hopeless(curve: Curve, rivals: Sequence[Curve]) -> bool:
    """Whether its best so far is below what half of the finished trials had by now."""
    finished = [create_trial(value=0.0, intermediate_values=dict(rival)) for rival in rivals]
    pruner = optuna.pruners.MedianPruner(LEAST_RIVALS, n_min_trials=LEAST_RIVALS)
    trial = _study(finished, pruner=pruner, sampler=optuna.samplers.RandomSampler(0)).ask()
    for step, value in curve:
        trial.report(value, step)
    return trial.should_prune()
