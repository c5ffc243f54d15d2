"""A report's plots, drawn with Matplotlib."""

import contextlib
import io
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from qcade.errors import printable
from qcade.report.cells import spelled
from qcade.report.comparison import Band, Comparison, Effect
from qcade.runs.curves import Panel

# Middle tones, which show on white and on black.
COLOURS = (
    "#3b82f6", "#f08c00", "#12a578", "#e5484d", "#9b6ef3", "#0ea5c6", "#d6409f", "#86a313",
    "#a9744f", "#7d8799",
)  # fmt: skip
DASHES = ("solid", "dashed", "dotted", "dashdot")
COLUMNS = 3
LONGEST_TICK = 24
LEGEND_LETTERS = 170
_INK, _GRID = "#566070", "#e3e6eb"
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a run's name is only that
    "svg.fonttype": "none",
    "svg.hashsalt": "qcade",
    "font.size": 9,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.05,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": _INK,
    "grid.color": _GRID,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.labelcolor": _INK for axis in "xy"},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
}


def line_style(index: int) -> tuple[str, Any]:
    return COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]


def _short(value: float, _: object = None) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1000:
            return f"{value / size:.6g}{suffix}"
    return f"{value:.6g}"


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _draw(axes: Axes, panel: Panel, bands: list[Band | None]) -> None:
    drawn = [(index, band) for index, band in enumerate(bands) if band]
    unit, label = 1, "steps"
    if panel.against == "seconds":
        longest = max(band.x[-1] for _, band in drawn)
        units = ((3600, "hours"), (60, "minutes"))
        unit, label = next((each for each in units if longest > 3 * each[0]), (1, "seconds"))
    for index, (x, mean, _) in drawn:
        colour, dashes = line_style(index)
        marker = "o" if len(x) <= 25 else ""
        axes.plot(
            x / unit, mean, color=colour, linestyle=dashes, linewidth=1.5, marker=marker, ms=3
        )
    lowest, highest = axes.dataLim.intervaly
    if panel.key == "loss" and 0 < lowest * 100 < highest:
        axes.set_yscale("log")
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    low, high = axes.get_ylim()
    for index, (x, mean, margin) in drawn:
        colour = line_style(index)[0]
        if len(x) == 1:
            axes.vlines(x / unit, mean - margin, mean + margin, colour, alpha=0.3, linewidth=5)
        elif (margin >= 0).any():
            axes.fill_between(
                x / unit, mean - margin, mean + margin, color=colour, alpha=0.16, lw=0
            )
    if axes.get_yscale() == "log":
        axes.set_ylim(low, high)
    elif any(len(band.x) > 1 for _, band in drawn):
        # The interval of two or three seeds can be wide enough to flatten the lines.
        room, (bottom, top) = (high - low) / 4, axes.get_ylim()
        axes.set_ylim(max(bottom, low - room), min(top, high + room))
    axes.set_xlim(left=0)
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(_short))


def _draw_effect(axes: Axes, effect: Effect) -> None:
    axes.set_ylabel("test score")
    if effect.continuous:
        axes.scatter(effect.values, effect.scores, 14, COLOURS[0], alpha=0.7, lw=0)
        if 0 < 20 * min(effect.values) < max(effect.values):
            axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(_short))
        return
    numbers = all(isinstance(value, int | float) for value in effect.values)
    names = list(dict.fromkeys(map(spelled, sorted(effect.values) if numbers else effect.values)))
    for place, name in enumerate(names):
        pairs = zip(effect.values, effect.scores, strict=True)
        scores = [score for value, score in pairs if spelled(value) == name]
        spread = np.linspace(-0.25, 0.25, len(scores) + 2)[1:-1]
        axes.scatter(place + spread, scores, 14, COLOURS[0], alpha=0.6, lw=0)
        axes.hlines(np.mean(scores), place - 0.3, place + 0.3, COLOURS[1], lw=2.5)
    labels = [_fitted(name, LONGEST_TICK) for name in names]
    axes.set_xticks(range(len(names)), labels)
    if sum(map(len, labels)) > 2 * LONGEST_TICK:
        axes.tick_params("x", labelrotation=30)
    axes.grid(False, axis="x")


def _fitted(text: str, length: int) -> str:
    return printable(text if len(text) <= length else text[: length - 1] + "…")


def svg(panel: Panel, bands: list[Band | None]) -> str:
    return _svg(lambda axes: _draw(axes, panel, bands))


def effect_svg(effect: Effect) -> str:
    return _svg(lambda axes: _draw_effect(axes, effect))


def _svg(draw: Callable[[Axes], None]) -> str:
    """For a page, whose theme gives the text and the grid their colours."""
    with _styled():
        figure, text = Figure((4.2, 2.6), layout="constrained"), io.StringIO()
        draw(figure.add_subplot())
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    drawing = "<svg" + text.getvalue().partition("<svg")[2]
    return drawing.replace(_INK, "var(--muted)").replace(_GRID, "var(--line)")


def picture(comparisons: list[Comparison]) -> bytes:
    """Every plot in one PNG."""
    comparisons = [comparison for comparison in comparisons if comparison.lines]
    plots = [
        [(f"Effect of {x.setting}", partial(_draw_effect, effect=x)) for x in comparison.effects]
        + [(x.title, partial(_draw, panel=x, bands=bands)) for x, bands in comparison.plots()]
        for comparison in comparisons
    ]
    rows = [max(1, math.ceil(len(own) / COLUMNS)) for own in plots]
    heights = [
        2.8 * count + 0.6 + 0.22 * math.ceil(len(comparison.lines) / COLUMNS)
        for count, comparison in zip(rows, comparisons, strict=True)
    ]
    with _styled():
        figure = Figure((4.2 * COLUMNS, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(plots), squeeze=False, height_ratios=heights)[:, 0]
        for part, comparison, own, count in zip(parts, comparisons, plots, rows, strict=True):
            title = comparison.env + ("" if own else ": no metrics yet")
            part.suptitle(title, x=0.008, ha="left", size=14, weight="bold")
            for place, (heading, draw) in enumerate(own, 1):
                axes = part.add_subplot(count, COLUMNS, place)
                axes.set_title(heading, loc="left", size=10, weight="bold")
                draw(axes)
            styles = map(line_style, range(len(comparison.lines)))
            handles = [Line2D([], [], color=colour, linestyle=dashes) for colour, dashes in styles]
            labels = [
                _fitted(line.label, LEGEND_LETTERS)
                + f" ({len(line.runs)} seeds, 95% interval)" * (len(line.runs) > 1)
                for line in comparison.lines
            ]
            columns = max(1, min(COLUMNS, LEGEND_LETTERS // max(map(len, labels))))
            part.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
        content = io.BytesIO()
        figure.savefig(
            content,
            format="png",
            dpi=min(120, 30_000 / sum(heights)),
            bbox_inches="tight",
            pad_inches=0.2,
        )
    return content.getvalue()
