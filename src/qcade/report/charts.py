"""A report's plots, each drawn on one of Matplotlib's axes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from qcade.errors import printable
from qcade.report.aggregate import Aggregate
from qcade.report.atari import random_and_human
from qcade.report.cells import spelled
from qcade.report.comparison import Band, Comparison, Effect, Line
from qcade.report.statistics import Estimate
from qcade.runs.curves import Panel

# Middle tones, which show on white and on black.
COLOURS = (
    "#3b82f6", "#f08c00", "#12a578", "#e5484d", "#9b6ef3", "#0ea5c6", "#d6409f", "#86a313",
    "#a9744f", "#7d8799",
)  # fmt: skip
DASHES = ("solid", "dashed", "dashdot")
INK, GRID = "#566070", "#e3e6eb"
LONGEST_TICK = 24
PLOTTED_ESTIMATES = 10


class Key(NamedTuple):
    """One entry of a legend."""

    label: str
    colour: str
    dashes: Any  # or "dot"


class Plot(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    legend: list[Key]


def key_of(line: Line) -> Key:
    dashes = DASHES[line.style // len(COLOURS) % len(DASHES)] if line.finished else "dotted"
    return Key(line.legend, COLOURS[line.style % len(COLOURS)], dashes)


def fitted(text: str, length: int) -> str:
    """Long names tend to differ at their ends, so the middle goes."""
    half = (length - 1) // 2
    return printable(text if len(text) <= length else f"{text[:half]}…{text[-half:]}")


def _short(value: float, _: object = None) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1000:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"


def _plain_ticks(axis: Axis) -> None:
    """Matplotlib labels a log axis in TeX, which is turned off for the sake of users' names."""
    if axis.get_scale() == "log":
        low, high = axis.get_data_interval()
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=6))
    else:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(FuncFormatter(_short))
    axis.set_minor_formatter(NullFormatter())


def _mark_random_and_human(axes: Axes, scores: tuple[float, float]) -> None:
    """One that is so far off that it would flatten the curves is named at the plot's edge."""
    low, high = axes.get_ylim()
    reach = 3 * max(high - low, high - scores[0])
    near = [score for score in scores if low - reach <= score <= high + reach]
    low, high = min([low, *near]), max([high, *near])
    axes.set_ylim(low - (high - low) / 8, high + (high - low) / 8)
    for name, score in zip(("random", "human"), scores, strict=True):
        text, edge = f"{name} {score:,.1f}", min(max(score, low), high)
        if score in near:
            axes.axhline(score, color=INK, linewidth=0.8, linestyle=(0, (6, 4)))
        else:
            text += " (above)" if score > high else " (below)"
        # Curves rise from the lower left, so these corners are free.
        x, side, points = (0.01, "left", 3) if name == "human" else (0.99, "right", -9)
        place = axes.get_yaxis_transform(), "offset points"
        axes.annotate(text, (x, edge), (0, points), *place, ha=side, color=INK, size=8)


def _draw_curves(axes: Axes, env: str, panel: Panel, bands: list[tuple[Line, Band]]) -> None:
    unit, label = 1, "steps"
    if panel.against == "seconds":
        longest = max(band.x[-1] for _, band in bands)
        units = ((3600, "hours"), (60, "minutes"))
        unit, label = next((each for each in units if longest > 3 * each[0]), (1, "seconds"))
    for line, (x, mean, _, ends) in bands:
        _, colour, dashes = key_of(line)
        marker, fill = "o" if len(x) <= 25 else "", colour if line.finished else "none"
        axes.plot(x / unit, mean, c=colour, ls=dashes, lw=1.5, marker=marker, ms=3, mfc=fill)
        if len(x) > 1 and panel.against == "step":
            axes.plot(ends, np.interp(ends, x, mean), "|", color=colour, markersize=10)
    lowest, highest = axes.dataLim.intervaly
    if panel.key == "loss" and 0 < lowest * 100 < highest:
        axes.set_yscale("log")
    low, high = axes.get_ylim()
    for line, (x, mean, margin, _) in bands:
        colour = key_of(line).colour
        if np.isfinite(margin).all() and len(x) == 1:
            axes.errorbar(x / unit, mean, margin, color=colour, capsize=4, linewidth=1.2)
        elif np.isfinite(margin).all():
            axes.fill_between(x / unit, mean - margin, mean + margin, fc=colour, alpha=0.16, lw=0)
    if axes.get_yscale() == "log":
        axes.set_ylim(low, high)
    elif all(len(band.x) > 1 for line, band in bands if len(line.runs) > 1):
        # The interval of two or three seeds can be wide enough to flatten the lines.
        room, (bottom, top) = (high - low) / 4, axes.get_ylim()
        axes.set_ylim(max(bottom, low - room), min(top, high + room))
    game, _, key = panel.key.rpartition("/")
    if key in ("return_mean", "eval_mean") and (scores := random_and_human(game or env)):
        _mark_random_and_human(axes, scores)
    axes.set_xlim(left=0)
    axes.set_xlabel(label)
    _plain_ticks(axes.xaxis)
    _plain_ticks(axes.yaxis)


def _draw_effect(axes: Axes, effect: Effect, measure: str) -> None:
    axes.set_ylabel(measure)
    _plain_ticks(axes.yaxis)
    if effect.continuous:
        axes.scatter(effect.values, effect.scores, 14, COLOURS[0], alpha=0.7, lw=0)
        if 0 < 20 * min(effect.values) < max(effect.values):
            axes.set_xscale("log")
        _plain_ticks(axes.xaxis)
        return
    numbers = all(isinstance(value, int | float) for value in effect.values)
    names = list(dict.fromkeys(map(spelled, sorted(effect.values) if numbers else effect.values)))
    for place, name in enumerate(names):
        pairs = zip(effect.values, effect.scores, strict=True)
        scores = [score for value, score in pairs if spelled(value) == name]
        spread = np.linspace(-0.25, 0.25, len(scores) + 2)[1:-1]
        axes.hlines(np.mean(scores), place - 0.3, place + 0.3, COLOURS[1], lw=2.5)
        axes.scatter(place + spread, scores, 14, COLOURS[0], alpha=0.7, lw=0, zorder=3)
    labels = [fitted(name, LONGEST_TICK) for name in names]
    axes.set_xticks(range(len(names)), labels)
    if sum(map(len, labels)) > 2 * LONGEST_TICK:
        axes.tick_params("x", labelrotation=30)
    axes.grid(False, axis="x")


def _draw_estimates(axes: Axes, estimates: dict[str, Estimate], even: float | None = None) -> None:
    shown = list(estimates.items())[:PLOTTED_ESTIMATES]
    for place, (_, (value, (low, high))) in enumerate(shown):
        axes.plot([low, high], [place, place], color=COLOURS[0], linewidth=2)
        axes.plot(value, place, "o", color=COLOURS[1], markersize=5)
    if even is not None:
        axes.axvline(even, color=INK, linewidth=0.8)
        axes.set_xlim(-0.03, 1.03)
    axes.set_yticks(range(len(shown)), [name for name, _ in shown], size=8)
    axes.set_ylim(len(shown) - 0.5, -0.5)
    axes.grid(False, axis="y")
    _plain_ticks(axes.xaxis)


def curve_plots(comparison: Comparison) -> list[Plot]:
    return [
        Plot(
            panel.title,
            partial(_draw_curves, env=comparison.env, panel=panel, bands=bands),
            list(dict.fromkeys(key_of(line) for line, _ in bands)),
        )
        for panel, bands in comparison.plots()
    ]


def effect_plots(comparison: Comparison) -> list[Plot]:
    dots = Key("one set of settings, as the mean of its seeds", COLOURS[0], "dot")
    bars = Key("the mean of the dots", COLOURS[1], "solid")
    return [
        Plot(
            f"Effect of {effect.setting}",
            partial(_draw_effect, effect=effect, measure=comparison.measure),
            [dots] if effect.continuous else [dots, bars],
        )
        for effect in comparison.effects
    ]


def aggregate_plots(across: Aggregate) -> list[Plot]:
    """Variants are numbered by rank, since their names can be too long for an axis."""
    legend = [Key("estimate", COLOURS[1], "dot"), Key("95% interval", COLOURS[0], "solid")]
    ranks = {name: rank for rank, name in enumerate(across.means, 1)}
    means = {f"{ranks[name]}. {fitted(name, LONGEST_TICK)}": x for name, x in across.means.items()}
    plots = [Plot(across.measure, partial(_draw_estimates, estimates=means), legend)]
    if across.improvements:
        pairs = {
            f"{ranks[first]} over {ranks[second]}": estimate
            for (first, second), estimate in across.improvements.items()
        }
        draw = partial(_draw_estimates, estimates=pairs, even=0.5)
        plots.append(Plot("Probability of improvement, by rank", draw, legend))
    return plots
