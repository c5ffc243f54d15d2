"""Draws the race from the saved figures."""

from statistics import median

from matplotlib.figure import Figure

from benchmarks import record
from benchmarks.tables import RUNNERS, figures, group
from benchmarks.tasks import CARTPOLE, LANDER

COLOURS = ("#3b82f6", "#b8bfca", "#b8bfca")


def _bars(axes, title, unit, values):
    bars = axes.barh(list(RUNNERS), values, color=COLOURS)
    axes.invert_yaxis()
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_xlabel(unit)
    axes.spines[["top", "right"]].set_visible(False)
    return bars


def main():
    figure = Figure((11, 2.3), layout="constrained")
    *races, speed = figure.subplots(1, 3, sharey=True)
    for axes, race in zip(races, (CARTPOLE, LANDER), strict=True):
        times = [[x["train_seconds"] for x in group(name, race.env)] for name in RUNNERS.values()]
        title, unit = f"{race.env} to {race.goal}", "training seconds: median and seeds"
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
