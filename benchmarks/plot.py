"""Draws the race and Atari's learning curves from the saved figures."""

import contextlib
import math
from statistics import median

from matplotlib.figure import Figure

from benchmarks import record
from benchmarks.tables import RUNNERS, atari_runs, figures, group
from benchmarks.tasks import CARTPOLE, LANDER

COLOURS = ("#3b82f6", "#b8bfca", "#b8bfca")
COLUMNS = 3


def _label(axes, title, unit):
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_xlabel(unit)
    axes.spines[["top", "right"]].set_visible(False)


def _bars(axes, title, unit, values):
    bars = axes.barh(list(RUNNERS), values, color=COLOURS)
    axes.invert_yaxis()
    _label(axes, title, unit)
    return bars


def race():
    figure = Figure((11, 2.3), layout="constrained")
    *races, speed = figure.subplots(1, 3, sharey=True)
    for axes, task in zip(races, (CARTPOLE, LANDER), strict=True):
        times = [[x["train_seconds"] for x in group(name, task.env)] for name in RUNNERS.values()]
        title, unit = f"{task.env} to {task.goal}", "training seconds: median and seeds"
        _bars(axes, title, unit, list(map(median, times)))
        for place, own in enumerate(times):
            axes.scatter(own, [place] * len(own), 9, "#222831")
            axes.annotate(
                f"{median(own):.1f}", (max(own), place), (6, -3), textcoords="offset points"
            )
        axes.set_xlim(0, 1.2 * max(map(max, times)))
    speeds = [figures("atari")["equal settings"]["steps_per_second"]]
    speeds += [
        max(x["steps_per_second"] for x in group(name, "Pong")) for name in [*RUNNERS.values()][1:]
    ]
    speed.bar_label(_bars(speed, "Pong at equal settings", "steps per second", speeds), fmt=" %.0f")
    speed.margins(x=0.15)
    figure.savefig(record.DOCS / "images/race.png", dpi=110)


def atari_curves():
    runs = atari_runs()
    rows = math.ceil(len(runs) / COLUMNS)
    figure = Figure((11, 2.3 * rows), layout="constrained")
    for place, (game, run) in enumerate(runs.items(), 1):
        axes, curve = figure.add_subplot(rows, COLUMNS, place), run["curve"]
        part = run["steps"] / len(curve) / 1e6
        points = [((at + 0.5) * part, mean) for at, mean in enumerate(curve) if mean is not None]
        axes.plot(*zip(*points, strict=True), color=COLOURS[0], label="training games")
        axes.scatter(run["steps"] / 1e6, run["test"], 16, "#222831", label="fresh games")
        _label(axes, game, "million steps")
    figure.axes[0].legend(frameon=False)
    figure.savefig(record.DOCS / "images/atari.png", dpi=110)


def main():
    for draw in (race, atari_curves):
        with contextlib.suppress(LookupError, ValueError):  # some of its figures are missing
            draw()
