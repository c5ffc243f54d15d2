"""A sweep's result as plain data, and as JSON and CSV files."""

import csv
import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qcade.config.presets import Choices
from qcade.report.comparison import spelled
from qcade.runs.files import strict_json, write_atomically
from qcade.sweeps.design import VARIANT
from qcade.sweeps.ledger import Trial
from qcade.sweeps.ranking import Overall, Standing, across, difference_interval, rank

FILES = ("results.json", "trials.csv", "ranking.csv", "overall.csv")

Record = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """What a sweep found. docs/sweeps.md lists the keys of its records."""

    path: Path
    best: Record | None
    trials: list[Record] = field(repr=False)
    ranking: list[Record] = field(repr=False)
    overall: list[Record] = field(repr=False)
    skipped: list[Record] = field(repr=False)


def _named(chosen: Choices, given: Choices) -> Record:
    varied = {name: value for name, value in chosen.items() if name != VARIANT}
    return {"variant": chosen.get(VARIANT), "varied": varied, "settings": given}


def _trial(trial: Trial) -> Record:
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


def _standing(place: int, standing: Standing, best: Standing) -> Record:
    return {
        **_named(standing.setup.chosen, standing.setup.given),
        "env": standing.setup.env,
        "rank": place,
        "mean": standing.mean,
        "ci95": standing.ci95,
        "behind_ci95": None if place == 1 else difference_interval(best.scores, standing.scores),
        "seeds": len(standing.scores),
        "complete": standing.complete,
        "reached": len(standing.reached),
        "steps_to_goal": standing.to_goal("steps"),
        "seconds_to_goal": standing.to_goal("train_seconds"),
        "runs": [str(trial.run) for trial in standing.trials if trial.outcome.score is not None],
    }


def _overall(place: int, overall: Overall) -> Record:
    first, *others = (standing.setup.given for standing in overall.standings)
    shared = {key: x for key, x in first.items() if all(own.get(key) == x for own in others)}
    return {
        **_named(overall.chosen, shared),
        "rank": place,
        "iqm": overall.iqm,
        "ci95": overall.ci95,
        "complete": overall.complete,
    }


def summarize(path: Path, trials: list[Trial], skipped: list[tuple[Choices, str]]) -> Sweep:
    by_env = rank(trials)
    ranking = [
        _standing(place, standing, standings[0])
        for standings in by_env.values()
        for place, standing in enumerate(standings, 1)
    ]
    overall = [_overall(place, each) for place, each in enumerate(across(by_env), 1)]
    several = sum(map(bool, by_env.values())) > 1
    best = next(iter(overall if several else ranking), None)
    left_out = [{"varied": chosen, "reason": reason} for chosen, reason in skipped]
    return Sweep(path, best, list(map(_trial, trials)), ranking, overall, left_out)


def as_json(sweep: Sweep) -> Record:
    return vars(sweep) | {"path": str(sweep.path)}


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = spelled(value)
    # A spreadsheet would run it as a formula.
    formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return "'" + text if formula else text


def _flat(record: Record) -> Record:
    row = {"variant": record["variant"], **record["varied"]}
    for key, value in record.items():
        if key.endswith("ci95"):
            row[f"{key}_low"], row[f"{key}_high"] = value or (None, None)
        elif key == "steps" and key in row:  # the budget is varied
            row["steps_taken"] = value
        elif key not in ("varied", "settings", "runs"):
            row[key] = value
    return {key: _cell(value) for key, value in row.items()}


def _csv(records: list[Record]) -> bytes:
    rows, text = list(map(_flat, records)), io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(errors="replace")


def write_results(sweep: Sweep) -> None:
    write_atomically(sweep.path / FILES[0], strict_json(as_json(sweep)).encode() + b"\n")
    for name, records in zip(FILES[1:], (sweep.trials, sweep.ranking, sweep.overall), strict=True):
        if records:
            write_atomically(sweep.path / name, _csv(records))
        else:
            (sweep.path / name).unlink(missing_ok=True)
