"""A sweep's part of a report: its ranking, each setting's effect, and the leaders' curves."""

from dataclasses import replace
from pathlib import Path

from qcade.errors import UsageError
from qcade.report.comparison import Comparison, Effect, Line, differing, read_run
from qcade.runs.folder import Folder
from qcade.sweeps import display
from qcade.sweeps.file import canonical
from qcade.sweeps.ledger import Ledger, Trial, label
from qcade.sweeps.ranking import Standing, rank, summarize

MOST_LINES = 8


def _effects(standings: list[Standing], ranges: list[str]) -> list[Effect]:
    in_file_order = sorted(standings, key=lambda standing: standing.setup.number)
    effects = []
    for name in in_file_order[0].setup.chosen if standings else ():
        values = [standing.setup.chosen[name] for standing in in_file_order]
        if len(set(map(canonical, values))) > 1:
            scores = [standing.mean for standing in in_file_order]
            effects.append(Effect(name, values, scores, continuous=name in ranges))
    return effects


def _line(trials: list[Trial], root: Path) -> Line:
    runs = [trial.run for trial in trials if Folder(trial.run).config.is_file()]
    chosen = {name: x for name, x in trials[0].setup.chosen.items() if name != "env"}
    return Line(label(chosen), [read_run(run, run.relative_to(root).as_posix()) for run in runs])


def sweep_comparisons(path: Path) -> tuple[list[Comparison], list[Path]]:
    """One for each environment, and the runs that they cover."""
    ledger = Ledger(path)
    trials = list(ledger.trials())
    started = [trial for trial in trials if Folder(trial.run).config.is_file()]
    if not started:
        raise UsageError(f"No trial in {path} has started. Report on it when some have.")
    sweep = summarize(path, trials, [])
    records, comparisons = display.by_env(sweep.ranking), []
    for env, standings in rank(trials).items():
        ranked = [standing.setup.number for standing in standings]
        numbers = list(
            dict.fromkeys(ranked + [x.setup.number for x in started if x.setup.env == env])
        )
        lines = [_line(ledger.trials_of(ledger.setups[n]), path) for n in numbers[:MOST_LINES]]
        if not (lines := [line for line in lines if line.runs]):
            continue
        comparison = Comparison(env, lines, differing([line.runs[0] for line in lines]))
        if standings:
            findings = [display.verdict(records[env], display.by_env(sweep.trials)[env])]
            findings += [f"Curves are of the best {MOST_LINES}."] * (len(numbers) > MOST_LINES)
            table, effects = display.ranking_table(records[env]), _effects(standings, ledger.ranges)
            comparison = replace(comparison, findings=findings, ranking=table, effects=effects)
        comparisons.append(comparison)
    if sweep.overall:
        about = "Each environment is scaled from its worst trial (0) to its best (1)."
        table = [
            ["Settings", "Interquartile mean", "95% interval"],
            *map(display._overall_row, sweep.overall),
        ]
        comparisons.insert(0, Comparison("All environments", [], [], [about], table))
    return comparisons, [trial.run for trial in started]
