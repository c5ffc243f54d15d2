"""A sweep's part of a report: its ranking, what is not done, each setting's effect, and curves."""

import itertools
from pathlib import Path

from qcade.errors import UsageError
from qcade.report.cells import Table, counted
from qcade.report.comparison import Comparison, Effect, Result, lines_of
from qcade.report.logged import FINISHED, LoggedRun, read_run
from qcade.runs.folder import Folder
from qcade.sweeps import display
from qcade.sweeps.file import canonical
from qcade.sweeps.ledger import Ledger, Setup, Trial, label
from qcade.sweeps.ranking import Standing, choices_across_envs, rank, summarize

MOST_CURVES = 8
_RUN_STATUS = {"done": FINISHED, "pending": "unfinished"}


def _name(setup: Setup) -> str:
    return label({name: x for name, x in setup.chosen.items() if name != "env"})


def _has_started(trial: Trial) -> bool:
    return Folder(trial.run).config.is_file()


def _tally(trials: list[Trial]) -> str:
    return display.tally([trial.outcome.status for trial in trials])


def _effects(ranked: list[Standing], ranges: list[str]) -> list[Effect]:
    """Of the settings that have every seed, since the others' means are less sure."""
    whole = sorted((x for x in ranked if x.complete), key=lambda standing: standing.setup.number)
    effects = []
    for name in whole[0].setup.chosen if whole else ():
        values = [standing.setup.chosen[name] for standing in whole]
        if len(set(map(canonical, values))) > 1:
            effects.append(Effect(name, values, [x.mean for x in whole], name in ranges))
    return effects


def _result(standing: Standing, variant: str) -> Result:
    outcomes = [trial.outcome for trial in standing.scored]
    status = FINISHED if standing.complete else _tally(standing.trials)
    costs = [x.steps or 0.0 for x in outcomes], [x.train_seconds or 0.0 for x in outcomes]
    return Result(
        _name(standing.setup), status, standing.scores, *costs, variant, standing.complete
    )


def _not_done(standings: list[Standing]) -> Table:
    """Failures first."""
    rows = []
    for standing in (standing for standing in standings if not standing.complete):
        cause = next((x.outcome.cause for x in standing.trials if x.outcome.cause), None)
        failure = display.short_cause(cause) if cause else ""
        rows.append([_name(standing.setup), _tally(standing.trials), failure])
    rows.sort(key=lambda row: not row[-1])
    return [["Settings", "Trials", "Cause of failure"], *rows] if rows else []


def _read_runs(standing: Standing, root: Path, warnings: list[str]) -> list[LoggedRun]:
    runs = []
    for trial in filter(_has_started, standing.trials):
        name, status = trial.run.relative_to(root).as_posix(), trial.outcome.status
        try:
            runs.append(read_run(trial.run, name, _RUN_STATUS.get(status, status)))
        except UsageError as error:
            warnings.append(f"A trial has no curve: {error}")
    return runs


def _warnings(trials: list[Trial]) -> list[str]:
    warnings = []
    if any(trial.outcome.status in ("pending", "failed") for trial in trials):
        warnings.append(f"Not every trial is done: {_tally(trials)}.")
    done = [trial for trial in trials if trial.outcome.status == "done"]
    if gone := sum(not Folder(trial.run).model.exists() for trial in done):
        missing = counted(gone, "finished trial")
        warnings.append(f"The weights of {missing} are missing. The recorded scores still count.")
    return warnings


def sweep_comparisons(path: Path) -> tuple[list[Comparison], list[Path]]:
    """One for each environment, and the runs that they cover."""
    ledger = Ledger(path)
    trials = ledger.trials()
    if not any(trial.outcome.status != "pending" or _has_started(trial) for trial in trials):
        raise UsageError(f"No trial in {path} has started. Report on it when some have.")
    sweep, ranked_by_env = summarize(path, trials), rank(trials)
    rankings, variants = display.by_env(sweep.ranking), choices_across_envs(ledger.active)
    comparisons = []
    for env, records in display.by_env(sweep.trials).items():
        own, ranked = [x for x in trials if x.setup.env == env], ranked_by_env.get(env, [])
        groups = [Standing(list(x)) for _, x in itertools.groupby(own, lambda x: x.setup.number)]
        standings = ranked + [standing for standing in groups if not standing.scores]
        started = [x for x in standings if any(map(_has_started, x.trials))]
        warnings, drawn = _warnings(own), started[:MOST_CURVES]
        runs = [_read_runs(standing, path, warnings) for standing in drawn]
        episodes = rankings[env][0]["test_episodes"] if ranked else 0
        findings = []
        if ranked:
            tested = f"over {counted(episodes, 'fresh episode')}" if episodes else "in its own run"
            findings.append(display.verdict(rankings[env], records))
            findings.append(f"Each mean is over seeds, of a seed's mean return {tested}.")
        if len(started) > MOST_CURVES:
            findings.append(f"Curves are of the first {MOST_CURVES} sets of settings.")
        comparison = Comparison(
            env,
            lines_of(runs, [_name(standing.setup) for standing in drawn]),
            [_result(x, label(variants[x.setup.number])) for x in standings],
            "test return" if episodes else "final return",
            warnings,
            str(path),
            findings,
            display.ranking_table(rankings[env]) if ranked else [],
            _not_done(standings),
            _effects(ranked, ledger.ranges),
        )
        comparisons.append(comparison)
    return comparisons, [trial.run for trial in trials if _has_started(trial)]
