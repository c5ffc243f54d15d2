"""Ranks settings by their mean over seeds, as plain data and as JSON and CSV files."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qcade.config.presets import Choices
from qcade.report.cells import Record, to_csv
from qcade.report.statistics import difference_interval, interquartile_mean, normalised
from qcade.runs.files import strict_json, write_atomically
from qcade.scores import confidence_interval
from qcade.sweeps.file import VARIANT, canonical
from qcade.sweeps.ledger import Setup, Trial

FILES = ("results.json", "trials.csv", "ranking.csv", "overall.csv")


@dataclass(frozen=True)
class Sweep:
    """What a sweep found. docs/sweeps.md lists the keys of its records."""

    path: Path
    best: Record | None
    trials: list[Record] = field(repr=False)
    ranking: list[Record] = field(repr=False)
    overall: list[Record] = field(repr=False)
    skipped: list[Record] = field(repr=False)


@dataclass(frozen=True)
class Standing:
    """One setup's trials."""

    trials: list[Trial]

    @property
    def setup(self) -> Setup:
        return self.trials[0].setup

    @property
    def scored(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.outcome.score is not None]

    @property
    def scores(self) -> list[float]:
        return [trial.outcome.score for trial in self.trials if trial.outcome.score is not None]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def complete(self) -> bool:
        return len(self.scores) == len(self.trials)


def rank(trials: Sequence[Trial]) -> dict[str, list[Standing]]:
    """For each environment, the settings that have a score, best first.

    Those that lack a seed come after the others, since the seeds that are left may be the lucky
    ones. Fewer steps break a tie.
    """
    by_env: dict[str, list[Standing]] = {trial.setup.env: [] for trial in trials}
    for _, own in itertools.groupby(trials, lambda trial: trial.setup.number):
        if (standing := Standing(list(own))).scores:
            by_env[standing.setup.env].append(standing)

    def order(standing: Standing) -> tuple[bool, float, int]:
        steps = sum(trial.outcome.steps or 0 for trial in standing.trials)
        return not standing.complete, -standing.mean, steps

    return {env: sorted(standings, key=order) for env, standings in by_env.items() if standings}


def choices_across_envs(setups: Sequence[Setup]) -> dict[int, Choices]:
    """By each setup's number, the choices that it shares with its match on other environments."""
    # Variants that each bring their own environment are another way to list environments.
    pairs = {(setup.env, setup.chosen.get(VARIANT)) for setup in setups}
    envs, variants = {env for env, _ in pairs}, {variant for _, variant in pairs}
    dropped = ("env", VARIANT) if 1 < len(pairs) == len(envs) == len(variants) else ("env",)
    return {
        setup.number: {name: x for name, x in setup.chosen.items() if name not in dropped}
        for setup in setups
    }


def _named(chosen: Choices, given: Choices) -> Record:
    varied = {name: value for name, value in chosen.items() if name != VARIANT}
    return {"variant": chosen.get(VARIANT), "varied": varied, "settings": given}


def _trial_record(trial: Trial) -> Record:
    outcome = trial.outcome
    return {
        **_named(trial.setup.chosen, trial.setup.given),
        "env": trial.setup.env,
        "seed": trial.seed,
        "status": outcome.status,
        "score": outcome.score,
        "steps": outcome.steps,
        "train_seconds": outcome.train_seconds,
        "stopped_by": outcome.stopped_by,
        "memory_bytes": trial.setup.memory_bytes,
        "run": str(trial.run),
        "cause": outcome.cause,
    }


def _ranking_record(place: int, standing: Standing, best: Standing) -> Record:
    reached = [trial.outcome for trial in standing.trials if trial.outcome.stopped_by == "score"]

    def median(name: str) -> float | None:
        return float(statistics.median(getattr(x, name) for x in reached)) if reached else None

    return {
        **_named(standing.setup.chosen, standing.setup.given),
        "env": standing.setup.env,
        "rank": place,
        "mean": standing.mean,
        "ci95": confidence_interval(standing.scores),
        "behind_ci95": None if place == 1 else difference_interval(best.scores, standing.scores),
        "seeds": len(standing.scores),
        "complete": standing.complete,
        "reached": len(reached),
        "steps_to_goal": median("steps"),
        "seconds_to_goal": median("train_seconds"),
        "test_episodes": standing.scored[0].outcome.test_episodes,
        "runs": [str(trial.run) for trial in standing.scored],
    }


def _overall_records(by_env: dict[str, list[Standing]]) -> list[Record]:
    """Of the settings that have a score on every environment, whose worst trial counts as 0 and
    whose best as 1."""
    scores = {env: [x for each in own for x in each.scores] for env, own in by_env.items()}
    spans = {env: (min(own), max(own)) for env, own in scores.items()}
    everyone = [standing for own in by_env.values() for standing in own]
    chosen = choices_across_envs([standing.setup for standing in everyone])
    groups: dict[str, list[Standing]] = defaultdict(list)
    for standing in everyone:
        groups[canonical(chosen[standing.setup.number])].append(standing)
    records: list[Record] = []
    for group in (group for group in groups.values() if len(group) == len(by_env)):
        first, *others = (standing.setup.given for standing in group)
        shared = {key: x for key, x in first.items() if all(own.get(key) == x for own in others)}
        iqm, ci95 = interquartile_mean([normalised(x.scores, *spans[x.setup.env]) for x in group])
        found = {"rank": 0, "iqm": iqm, "ci95": ci95, "complete": all(x.complete for x in group)}
        records.append(_named(chosen[group[0].setup.number], shared) | found)
    records.sort(key=lambda record: (not record["complete"], -record["iqm"]))
    return [record | {"rank": place} for place, record in enumerate(records, 1)]


def summarize(
    path: Path, trials: list[Trial], skipped: Sequence[tuple[Choices, str]] = ()
) -> Sweep:
    by_env = rank(trials)
    ranking = [
        _ranking_record(place, standing, standings[0])
        for standings in by_env.values()
        for place, standing in enumerate(standings, 1)
    ]
    overall = _overall_records(by_env) if len(by_env) > 1 else []
    best = next(iter(overall if len(by_env) > 1 else ranking), None)
    left_out = [{"varied": chosen, "reason": reason} for chosen, reason in skipped]
    return Sweep(path, best, list(map(_trial_record, trials)), ranking, overall, left_out)


def as_json(sweep: Sweep) -> Record:
    return vars(sweep) | {"path": str(sweep.path)}


def _flat(record: Record) -> Record:
    row = {"variant": record["variant"], **record["varied"]}
    for key, value in record.items():
        if key == "steps" and key in row:  # the budget is varied
            row["steps_taken"] = value
        elif key not in ("varied", "settings", "runs"):
            row[key] = value
    return row


def write_results(sweep: Sweep) -> None:
    write_atomically(sweep.path / FILES[0], strict_json(as_json(sweep)).encode() + b"\n")
    for name, records in zip(FILES[1:], (sweep.trials, sweep.ranking, sweep.overall), strict=True):
        if records:
            write_atomically(sweep.path / name, to_csv(list(map(_flat, records))))
        else:
            (sweep.path / name).unlink(missing_ok=True)
