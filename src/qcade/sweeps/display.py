"""A sweep in tables and sentences: its progress, its result, and what a dry run would do."""

import contextlib
import datetime
import time
from collections import Counter

from rich.progress_bar import ProgressBar
from rich.table import Table as LiveTable
from rich.text import Text

from qcade.errors import UsageError, printable, tell
from qcade.report.cells import Record, Table, counted, interval_text
from qcade.runs.curves import History
from qcade.runs.folder import Folder
from qcade.sweeps.ledger import Outcome, Trial, label
from qcade.sweeps.ranking import Sweep
from qcade.terminal import LiveArea, table_text
from qcade.training.resources import size_text

RANKED_ROWS = 20
LISTED_TRIALS = 1_000


def short_cause(cause: str) -> str:
    """What failed, and the last line of its traceback if it has one."""
    first, *rest = cause.strip().splitlines()
    errors = [line for line in rest if not line.startswith((" ", "Traceback", "The run is saved"))]
    opening = [] if first.startswith("Traceback") else [first]
    return printable(" ".join(opening + errors[-1:]))


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


class Display:
    """On standard error: a line for each trial that ends, over a live table of the running."""

    def __init__(self, shown: bool, ended: int, total: int) -> None:
        """`ended` trials need no more work."""
        self.shown, self.ended, self.total = shown, ended, total
        self.started = time.monotonic()
        self.histories: dict[tuple[int, int], History] = {}
        self.area = LiveArea(shown, transient=True)

    def close(self) -> None:
        self.area.close()

    def announce(self, trial: Trial, outcome: Outcome) -> None:
        self.histories.pop(trial.key, None)
        self.ended += 1
        what = f"score {_number(outcome.score, 2)} after {_number(outcome.steps, 0)} steps"
        if outcome.status == "pruned":
            what = f"pruned at {_number(outcome.steps, 0)} steps"
        elif outcome.cause:
            what = f"failed: {short_cause(outcome.cause)}"
        name = printable(label(trial.setup.chosen))
        if self.shown:
            tell(f"{self.ended}/{self.total} {name}, seed {trial.seed}: {what}")

    def _row(self, trial: Trial) -> list[Text | ProgressBar]:
        history = self.histories.setdefault(trial.key, History(Folder(trial.run).metrics))
        with contextlib.suppress(UsageError):
            history.refresh()
        step, speed = history.last("step"), history.last("steps_per_second")
        scores = (_number(history.last(key), 1) for key in ("return_mean", "eval_mean"))
        return [
            Text(printable(label(trial.setup.chosen))),
            Text(str(trial.seed)),
            ProgressBar(trial.setup.settings.steps, step or 0, width=12),
            *map(Text, (_number(step, 0), _number(speed, 0), *scores)),
        ]

    def show(self, running: list[Trial]) -> None:
        if not self.area.active:
            return
        elapsed = datetime.timedelta(seconds=round(time.monotonic() - self.started))
        table = LiveTable(box=None, caption=f"{self.ended} of {self.total} trials, {elapsed}")
        table.add_column("settings")
        for heading in ("seed", "", "step", "steps/s", "return", "eval"):
            table.add_column(heading, justify="right", no_wrap=True)
        for trial in running:
            table.add_row(*self._row(trial))
        self.area.draw(table)


def name_of(record: Record, with_env: bool = False) -> str:
    chosen = {"variant": record["variant"]} if record["variant"] else {}
    return label(chosen | {k: x for k, x in record["varied"].items() if with_env or k != "env"})


def by_env(records: list[Record]) -> dict[str, list[Record]]:
    envs = dict.fromkeys(record["env"] for record in records)
    return {env: [record for record in records if record["env"] == env] for env in envs}


def tally(statuses: list[str]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).items())


def ranking_table(ranking: list[Record]) -> Table:
    mean = "Mean test return" if ranking[0]["test_episodes"] else "Mean final return"
    goal = ["Reached goal", "Median steps", "Median seconds"]
    table = [["Settings", mean, "95% interval", "Seeds", *goal]]
    for record in ranking:
        seeds = str(record["seeds"]) if record["complete"] else f"{record['seeds']} only"
        row = [name_of(record), _number(record["mean"], 2), interval_text(*record["ci95"]), seeds]
        to_goal = _number(record["steps_to_goal"], 0), _number(record["seconds_to_goal"], 1)
        table.append([*row, str(record["reached"]), *to_goal])
    has_goal = any("stop_at" in record["settings"] for record in ranking)
    return table if has_goal else [row[:4] for row in table]


def verdict(ranking: list[Record], trials: list[Record]) -> str:
    """Which of one environment's settings is best, and how sure that is."""
    best, *others = ranking
    statuses = Counter(trial["status"] for trial in trials)
    if statuses["pending"]:
        return (
            f"Unfinished: {statuses['pending']:,} of {len(trials):,} trials are pending, so the "
            f"order may change. First so far: {name_of(best)}."
        )
    if not others:
        return f"Only one set of settings has a score: {name_of(best)}."
    start = f"Best: {name_of(best)}."
    if statuses["failed"]:
        start = f"{counted(statuses['failed'], 'trial')} failed. Best of the rest: {name_of(best)}."
    if best["seeds"] < 2:
        return f"{start} With one seed, that may be luck: add seeds to find out."
    if close := sum(not record["behind_ci95"][0] > 0 for record in others):
        return f"{start} But {close} of the {len(others)} others may be as good: add seeds to tell."
    lead = interval_text(*others[0]["behind_ci95"])
    ahead = "leads" if statuses["failed"] else "is clearly ahead of"
    return f"{start} It {ahead} the next by {lead} (95% interval)."


def _first_rows(table: Table, most: int) -> str:
    text, more = table_text(table[1 : most + 1], table[0]), len(table) - 1 - most
    return f"{text}\n  and {more:,} more, which --json lists" if more > 0 else text


def _overall_row(record: Record) -> list[str]:
    name = name_of(record) if record["complete"] else f"{name_of(record)} (seeds missing)"
    return [name, _number(record["iqm"], 2), interval_text(*record["ci95"])]


def result_text(sweep: Sweep) -> str:
    lines, trials = [], by_env(sweep.trials)
    for env, ranking in by_env(sweep.ranking).items():
        table = _first_rows(ranking_table(ranking), RANKED_ROWS)
        lines += [printable(env), table, printable(verdict(ranking, trials[env])), ""]
    if sweep.overall:
        headings = ["Settings", "Interquartile mean", "95% interval"]
        lines += ["All environments, each scaled from its worst trial (0) to its best (1)"]
        lines += [_first_rows([headings, *map(_overall_row, sweep.overall)], RANKED_ROWS), ""]
    failed = [trial for trial in sweep.trials if trial["status"] == "failed"]
    lines += [
        printable(f"Failed: {name_of(x, True)}, seed {x['seed']}: {short_cause(x['cause'])}")
        for x in failed[:RANKED_ROWS]
    ]
    counts = tally([trial["status"] for trial in sweep.trials])
    if sweep.skipped:
        counts += f", {counted(len(sweep.skipped), 'combination')} skipped"
    return "\n".join([*lines, f"Trials in {sweep.path}: {counts}."])


def dry_run_text(sweep: Sweep, at_once: int | None) -> str:
    table = [["Settings", "Seed", "Memory", "Status"]] + [
        [name_of(x, True), str(x["seed"]), size_text(x["memory_bytes"]), x["status"]]
        for x in sweep.trials
    ]
    needs = sorted(trial["memory_bytes"] for trial in sweep.trials if trial["status"] == "pending")
    summary = f"Trials: {len(needs):,} of {len(sweep.trials):,} to run."
    if needs and at_once:
        together = needs[-at_once:]
        summary += f" Memory with {len(together)} at a time: up to {size_text(sum(together))}."
    return f"{_first_rows(table, LISTED_TRIALS)}\n{summary} Nothing was written."
