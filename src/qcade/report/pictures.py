"""Plots as pictures: one SVG for a page, or a whole report as one PNG."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib.image
import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from qcade.report import charts
from qcade.report.charts import GRID, INK, Key, Plot, fitted
from qcade.report.report import Report
from qcade.state import Array

COLUMNS = 3
PLOT_INCHES = 4.2, 2.6
LINE_INCHES = 0.17
LEGEND_LETTERS = 56
NOTE_LETTERS = 170
MOST_PIXELS = 30_000  # from top to bottom
BANDS = (
    "A curve is the mean of its seeds, and a band or bar is that mean's 95% confidence interval. "
    "A seed that ended early, at a tick, keeps its last value."
)
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a run's name is only that
    "svg.fonttype": "none",
    "svg.hashsalt": "qcade",
    "font.size": 9,
    "figure.constrained_layout.hspace": 0.06,
    "figure.constrained_layout.wspace": 0.05,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "grid.color": GRID,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
}


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def svg(plot: Plot) -> str:
    """For a page, whose theme gives the text and the grid their colours."""
    with _styled():
        figure, text = Figure(PLOT_INCHES, layout="constrained"), io.StringIO()
        plot.draw(figure.add_subplot())
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=blank)
    drawing = "<svg" + text.getvalue().partition("<svg")[2]
    return drawing.replace(INK, "var(--muted)").replace(GRID, "var(--line)")


def _legend_text(key: Key) -> str:
    return textwrap.fill(fitted(key.label, 3 * LEGEND_LETTERS), LEGEND_LETTERS)


def _handle(key: Key) -> Line2D:
    if key.dashes == "dot":
        return Line2D([], [], color=key.colour, linestyle="none", marker="o", markersize=4)
    return Line2D([], [], color=key.colour, linestyle=key.dashes)


class _Section(NamedTuple):
    title: str
    notes: list[str]
    plots: list[Plot]

    @property
    def note_lines(self) -> list[str]:
        return [x for note in self.notes for x in textwrap.wrap(fitted(note, 900), NOTE_LETTERS)]

    @property
    def heading_inches(self) -> float:
        return 0.65 + LINE_INCHES * len(self.note_lines)

    @property
    def inches(self) -> float:
        legends = ["\n".join(map(_legend_text, plot.legend)).count("\n") for plot in self.plots]
        rows = [legends[start : start + COLUMNS] for start in range(0, len(legends), COLUMNS)]
        plots = sum(PLOT_INCHES[1] + 0.5 + LINE_INCHES * max(row) for row in rows)
        return self.heading_inches + plots + 0.2

    def pixels(self, dpi: float) -> Array:
        height = self.inches
        figure = Figure((PLOT_INCHES[0] * COLUMNS, height), dpi)
        room = 1 - (self.heading_inches + 0.2) / height
        figure.set_layout_engine("constrained", rect=(0, 0.2 / height, 1, room))
        figure.add_artist(Line2D([0, 1], [1, 1], color=INK, linewidth=4))
        title = fitted(self.title, 100)
        figure.text(0.008, 1 - 0.15 / height, title, va="top", size=14, weight="bold")
        figure.text(0.008, 1 - 0.48 / height, "\n".join(self.note_lines), va="top", color=INK)
        for place, plot in enumerate(self.plots, 1):
            axes = figure.add_subplot(math.ceil(len(self.plots) / COLUMNS), COLUMNS, place)
            axes.set_title(fitted(plot.title, 40), loc="left", size=10, weight="bold")
            plot.draw(axes)
            slanted = any(label.get_rotation() for label in axes.get_xticklabels())
            below = ScaledTranslation(-0.4, -1.0 if slanted else -0.35, figure.dpi_scale_trans)
            axes.legend(
                list(map(_handle, plot.legend)),
                list(map(_legend_text, plot.legend)),
                loc="upper left",
                bbox_to_anchor=(0, 0),
                bbox_transform=axes.transAxes + below,
                fontsize=8,
                frameon=False,
            )
        canvas = FigureCanvasAgg(figure)
        canvas.draw()  # type: ignore[no-untyped-call]
        return np.array(canvas.buffer_rgba())  # type: ignore[no-untyped-call]


def png(report: Report) -> bytes:
    sections = [_Section("Warnings", report.warnings, [])] if report.warnings else []
    if across := report.aggregate:
        notes = across.warnings + across.notes
        sections.append(_Section(across.title, notes, charts.aggregate_plots(across)))
    for each in report.comparisons:
        plots = charts.effect_plots(each) + charts.curve_plots(each)
        notes = each.warnings + each.findings
        if not plots:
            notes.append("No metrics yet.")
        elif any(len(line.runs) > 1 for line in each.lines):
            notes.append(BANDS)
        sections.append(_Section(each.title, notes, plots))
    dpi, content = min(120, MOST_PIXELS / sum(x.inches for x in sections)), io.BytesIO()
    with _styled():
        pixels = np.vstack([section.pixels(dpi) for section in sections])
    matplotlib.image.imsave(content, pixels, format="png")
    return content.getvalue()
