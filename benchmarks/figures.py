"""Reads the saved figures, and sums up a group of runs."""

from statistics import median

from benchmarks import record


def figures(name):
    return record.load(name)["figures"]


def group(name, prefix):
    return [figure for key, figure in figures(name).items() if key.startswith(prefix + "/")]


def middle(runs, key):
    return median(run[key] for run in runs)


def each(runs, key, form=",.0f"):
    return ", ".join(format(run[key], form) for run in runs)


def solved(runs):
    return f"{sum(run['solved'] for run in runs)} of {len(runs)}"
