"""A sweep's result in tables and sentences, for the terminal and for reports."""

import math
from collections import Counter

from rich.cells import cell_len

from qcade.errors import printable
from qcade.sweeps.display import gist
from qcade.sweeps.ledger import label
from qcade.sweeps.results import Record, Sweep
from qcade.training.resources import size_text

SHOWN_ROWS = 20

Table = list[list[str]]  # the headings, then the rows


def name_of(record: Record, with_env: bool = False) -> str:
    chosen = {"variant": record["variant"]} if record["variant"] else {}
    return label(chosen | {k: x for k, x in record["varied"].items() if with_env or k != "env"})


def _interval(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{low:,.2f} to {high:,.2f}"


def ranking_table(records: list[Record]) -> Table:
    goal = any("stop_at" in record["settings"] for record in records)
    table = [["Settings", "Mean", "95% interval", "Seeds", *["Reached", "Steps", "Seconds"] * goal]]
    for record in records:
        seeds = str(record["seeds"]) + " only" * (not record["complete"])
        row = [name_of(record), f"{record['mean']:,.2f}", _interval(*record["ci95"]), seeds]
        if record["reached"]:
            row += [str(record["reached"]), f"{record['steps_to_goal']:,.0f}"]
            row += [f"{record['seconds_to_goal']:,.1f}"]
        table.append(row + ["0", "", ""] * (goal and not record["reached"]))
    return table


def overall_table(records: list[Record]) -> Table:
    return [
        ["Settings", "Interquartile mean", "95% interval"],
        *(
            [
                name_of(x) + " (seeds missing)" * (not x["complete"]),
                f"{x['iqm']:.2f}",
                _interval(*x["ci95"]),
            ]
            for x in records
        ),
    ]


def verdict(records: list[Record]) -> str:
    """Which of one environment's settings is best, and how sure that is."""
    best, *others = records
    if not others:
        return f"Only one set of settings has a score: {name_of(best)}."
    start = f"Best: {name_of(best)}."
    if best["seeds"] < 2:
        return f"{start} With one seed, that may be luck: add seeds to find out."
    close = sum(not record["behind_ci95"][0] > 0 for record in others)
    if close:
        return f"{start} But {close} of the {len(others)} others may be as good: add seeds to tell."
    lead = _interval(*others[0]["behind_ci95"])
    return f"{start} It is clearly ahead: by {lead} of the next (95% interval)."


def by_env(sweep: Sweep) -> dict[str, list[Record]]:
    envs = dict.fromkeys(record["env"] for record in sweep.ranking)
    return {env: [record for record in sweep.ranking if record["env"] == env] for env in envs}


def _lines(table: Table, most: int = SHOWN_ROWS) -> list[str]:
    rows = [list(map(printable, row)) for row in table[: most + 1]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]
        lines.append("  " + "  ".join(cells).rstrip())
    return lines + [f"  and {len(table) - len(rows):,} more"] * (len(table) > len(rows))


def result_text(sweep: Sweep) -> str:
    lines = []
    for env, records in by_env(sweep).items():
        lines += [printable(env), *_lines(ranking_table(records)), printable(verdict(records)), ""]
    if sweep.overall:
        lines += ["All environments, each scaled from its worst trial (0) to its best (1)"]
        lines += [*_lines(overall_table(sweep.overall)), ""]
    failed = [trial for trial in sweep.trials if trial["status"] == "failed"]
    lines += [
        printable(f"Failed: {name_of(trial, True)}, seed {trial['seed']}: {gist(trial['cause'])}")
        for trial in failed[:SHOWN_ROWS]
    ]
    counts = Counter(trial["status"] for trial in sweep.trials)
    tally = [f"{count:,} {status}" for status, count in counts.items()]
    tally += [f"{len(sweep.skipped):,} combinations skipped"] * bool(sweep.skipped)
    return "\n".join([*lines, f"Trials in {sweep.path}: {', '.join(tally)}."])


def plan_text(sweep: Sweep, at_once: int | None) -> str:
    """For a dry run."""
    table = [["Settings", "Seed", "Memory", "Status"]]
    table += [
        [
            name_of(trial, True),
            str(trial["seed"]),
            size_text(trial["memory_bytes"]),
            trial["status"],
        ]
        for trial in sweep.trials
    ]
    needs = sorted(trial["memory_bytes"] for trial in sweep.trials if trial["status"] == "pending")
    summary = f"Trials: {len(needs):,} of {len(sweep.trials):,} to run."
    if needs and at_once:
        together = needs[-at_once:]
        summary += f" Memory with {len(together)} at a time: up to {size_text(sum(together))}."
    return "\n".join([*_lines(table, len(table)), f"{summary} Nothing was written."])
