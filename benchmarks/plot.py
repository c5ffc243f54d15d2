"""Draws the race and the learning curves from the saved figures."""

import contextlib
import math
from functools import partial
from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks import record
from benchmarks.atari_tables import atari_runs, pong_preset_runs
from benchmarks.curves import PICTURES
from benchmarks.figures import figures, group
from benchmarks.tables import equal_speeds, race_results
from benchmarks.tasks import RACES

OURS, THEIRS, DOTS = "#3b82f6", "#b8bfca", "#222831"
COLUMNS = 3


def _label(axes, title, unit):
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_xlabel(unit)
    axes.spines[["top", "right"]].set_visible(False)


def _bars(axes, title, unit, values):
    colours = [OURS if who.startswith("qcade") else THEIRS for who in values]
    bars = axes.barh(list(values), list(values.values()), color=colours)
    axes.invert_yaxis()
    _label(axes, title, unit)
    return bars


def race():
    results = race_results()
    figure = Figure((10, 5), layout="constrained")
    *panels, speed = (figure.add_subplot(2, 2, place + 1) for place in range(len(results) + 1))
    for axes, (env, entrants) in zip(panels, results.items(), strict=True):
        times = {who: [x["command_seconds"] for x in runs] for who, runs in entrants.items()}
        medians = {who: median(own) for who, own in times.items()}
        _bars(axes, f"{env} to {RACES[env].goal}", "seconds in all; x was stopped", medians)
        for place, runs in enumerate(entrants.values()):
            for run in runs:
                axes.scatter(run["command_seconds"], place, 14, DOTS, marker="x."[run["solved"]])
    bars = _bars(speed, "Pong at equal settings", "steps per second", equal_speeds())
    speed.bar_label(bars, fmt=" %.0f")
    speed.margins(x=0.15)
    figure.savefig(record.DOCS / "images/race.png", dpi=100)


def _curves(games, image, played="training games"):
    """A panel for each game, with a line and a dot for each of its runs."""
    columns = len(games) if 1 < len(games) <= COLUMNS + 1 else COLUMNS  # no lone panel
    rows = math.ceil(len(games) / columns)
    figure = Figure((11, 2.3 * rows), layout="constrained")
    for place, (name, runs) in enumerate(games.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        for run in runs:
            part = run["steps"] / len(run["curve"])
            points = [((at + 0.5) * part, x) for at, x in enumerate(run["curve"]) if x is not None]
            axes.plot(*zip(*points, strict=True), color=OURS, linewidth=1.2)
        ends = [run["steps"] for run in runs], [run["test"] for run in runs]
        axes.scatter(*ends, 16, DOTS, zorder=3)
        axes.set_xlim(left=0)
        axes.locator_params("x", nbins=5)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        _label(axes, name, "steps")
    first = figure.axes[0]
    first.legend([first.lines[0], first.collections[0]], [played, "fresh games"], frameon=False)
    figure.savefig(record.DOCS / "images" / image, dpi=110)


def _one_seed(runs):
    return {name: [run] for name, run in runs.items()}


def atari_curves():
    longer = {f"{game}, --steps 4M": run for game, run in atari_runs("4M").items()}
    timed = {"Mario 1-1": figures("mario")["auto"], **figures("pair")}
    _curves(_one_seed(atari_runs() | longer | timed), "atari.png")


def pong_curves():
    _curves(_one_seed(pong_preset_runs()), "pong-presets.png")


def other_curves(picture):
    games = {name: runs for name in PICTURES[picture] if (runs := group("curves", name))}
    played = "evaluations" if picture == "selfplay" else "training games"
    _curves(games, f"{picture}.png", played)


def main():
    for draw in (race, atari_curves, pong_curves, *(partial(other_curves, x) for x in PICTURES)):
        with contextlib.suppress(LookupError, ValueError):  # some of its figures are missing
            draw()
