"""The report as one HTML file, with no script and nothing to fetch."""

import datetime
import statistics
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources

from qcade.report import charts
from qcade.report.aggregate import Aggregate
from qcade.report.cells import Table, interval_text, spelled
from qcade.report.charts import Key, Plot, key_of
from qcade.report.comparison import Comparison, Line
from qcade.report.pictures import BANDS, svg
from qcade.report.report import Report
from qcade.scores import confidence_interval

OPEN_ROWS = 10
MOST_TEXT_COLUMNS = 5
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _swatch(key: Key) -> str:
    if key.dashes == "dot":
        return f'<i class="swatch dot" style="background: {key.colour}"></i>'
    dashes = "double" if key.dashes == "dashdot" else key.dashes
    return f'<i class="swatch" style="border-top: 3px {key.colour} {dashes}"></i>'


def _table(table: Table, keys: Sequence[Key] = (), kind: str = "") -> str:
    """Each cell carries its heading, for where a narrow screen stacks the cells of a row."""
    headings, *rows = table
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = []
    for index, (name, *cells) in enumerate(rows):
        body.append(f"<tr><th>{_swatch(keys[index]) if keys else ''}{escape(name)}</th>")
        for heading, cell in zip(headings[1:], cells, strict=True):
            body.append(f'<td data-heading="{escape(heading)}">{escape(cell)}</td>')
        body.append("</tr>")
    return (
        f'<div class="card table"><table class="{kind}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{''.join(body)}</tbody></table></div>"
    )


def _folded_table(table: Table, kind: str = "") -> str:
    first, rest = _table(table[: OPEN_ROWS + 1], kind=kind), table[OPEN_ROWS + 1 :]
    if not rest:
        return first
    folded = _table([table[0], *rest], kind=kind)
    return f"{first}<details><summary>The other {len(rest):,}</summary>{folded}</details>"


def _paragraph(sentences: list[str], kind: str = "") -> str:
    return f'<p class="{kind}">{escape(" ".join(sentences))}</p>' if sentences else ""


def _figures(plots: Iterable[Plot], owner: str = "") -> str:
    figures = []
    for plot in plots:
        legend = "".join(f"<li>{_swatch(key)}{escape(key.label)}</li>" for key in plot.legend)
        figures.append(
            f'<figure class="card"><small>{escape(owner)}</small><h2>{escape(plot.title)}</h2>'
            f'{svg(plot)}<ul class="legend">{legend}</ul></figure>'
        )
    return f'<div class="plots">{"".join(figures)}</div>' if figures else ""


def _score(line: Line, key: str) -> str:
    if not (values := line.last(key)):
        return "none"
    mean = statistics.fmean(values)
    text = f"{mean:,.2f}"
    if len(values) > 1:
        text += f" ± {confidence_interval(values)[1] - mean:,.2f}"
    return text if len(values) == len(line.runs) else f"{text} ({len(values)} of {len(line.runs)})"


def _results(line: Line) -> list[str]:
    steps, seconds = (statistics.fmean(line.last(key) or [0]) for key in ("step", "seconds"))
    time = str(datetime.timedelta(seconds=round(seconds)))
    return [_score(line, "eval_mean"), _score(line, "return_mean"), f"{steps:,.0f}", time]


def _differing(comparison: Comparison) -> str:
    """With whichever are fewer as its columns, the settings or the lines."""
    keys, lines = comparison.differing, {x.style: x for x in reversed(comparison.lines)}
    table = [["", *keys]] + [
        [line.label, *(spelled(line.runs[0].settings[key]) for key in keys)]
        for _, line in sorted(lines.items())
    ]
    if len(lines) < min(len(keys), MOST_TEXT_COLUMNS + 1):
        table = list(map(list, zip(*table, strict=True)))
    return _table(table, kind="text stacked" if len(table[0]) > MOST_TEXT_COLUMNS + 1 else "text")


def _training(comparison: Comparison, owner: str) -> Iterator[str]:
    lines, headings = comparison.lines, ["Last evaluation", "Last training return", "Steps", "Time"]
    rows = [[line.name, str(len(line.runs)), *_results(line)] for line in lines]
    yield _table([["", "Seeds", *headings], *rows], list(map(key_of, lines)))
    if any(len(line.runs) > 1 for line in lines):
        about = "Each figure is the mean of a row's seeds, ± half its 95% confidence interval."
        yield _paragraph([about, BANDS])
    yield _figures(charts.curve_plots(comparison), owner) or "<p>No metrics yet.</p>"
    if differing := comparison.differing:
        yield f"<h3>Settings that differ</h3>{_differing(comparison)}"
    alone = [Line(run.name, [run], line.style) for line in lines for run in line.runs]
    rows = [[x.label, str(x.runs[0].seed), x.runs[0].status, *_results(x)] for x in alone]
    yield "<details><summary>Each run</summary>"
    yield _table([["", "Seed", "Status", *headings], *rows], list(map(key_of, alone)))
    yield "</details><details><summary>Shared settings</summary><dl class='card'>"
    for key, value in lines[0].runs[0].settings.items():
        if key not in differing:
            yield f"<div><dt>{key}</dt><dd>{escape(spelled(value))}</dd></div>"
    yield "</dl></details>"


def _comparison(comparison: Comparison, owner: str) -> Iterator[str]:
    yield _paragraph(comparison.warnings, "warning")
    if comparison.ranking:
        yield _folded_table(comparison.ranking)
    yield _paragraph(comparison.findings)
    if comparison.not_done:
        yield "<h3>Settings with trials that are not done</h3>"
        yield _folded_table(comparison.not_done, "text")
    yield _figures(charts.effect_plots(comparison), owner)
    if comparison.lines:
        yield "<h3>Training</h3>" if comparison.sweep else ""
        yield from _training(comparison, owner)


def _aggregate(across: Aggregate) -> Iterator[str]:
    yield _paragraph(across.warnings, "warning")
    rows = [[name, f"{x.value:.3f}", interval_text(*x.ci95, 3)] for name, x in across.means.items()]
    yield _folded_table([["Variant", across.measure, "95% interval"], *rows])
    yield _paragraph(across.notes)
    if across.improvements:
        rows = [
            [f"{first} over {second}", f"{x.value:.3f}", interval_text(*x.ci95, 3)]
            for (first, second), x in across.improvements.items()
        ]
        yield _folded_table([["Pair", "Probability of improvement", "95% interval"], *rows])
        about = (
            "This is the chance that a run of the first scores higher than a run of the second, on "
            "an environment picked at random. An interval that holds 0.5 shows no difference."
        )
        yield _paragraph([about])
    yield _figures(charts.aggregate_plots(across))


def page(report: Report) -> bytes:
    sheets = ("watch/page/theme.css", "report/report.css")
    style = "".join((resources.files("qcade") / name).read_text("utf-8") for name in sheets)
    owners, across = report.short_titles(), report.aggregate
    parts = [(across.title, _aggregate(across))] if across else []
    for each, owner in zip(report.comparisons, owners, strict=True):
        parts.append((each.title, _comparison(each, owner if len(owners) > 1 else "")))
    sections = "".join(
        f'<section id="part-{index}"><h1>{escape(title)}</h1>{"".join(content)}</section>'
        for index, (title, content) in enumerate(parts)
    )
    names = [across.title, *owners] if across else owners
    links = "".join(f'<a href="#part-{n}">{escape(name)}</a>' for n, name in enumerate(names))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(", ".join(owners))} · qcade report</title><link rel="icon" href="data:,">'
        f'<style>{style}</style></head><body><header><b class="brand">qcade</b> report</header>'
        f"<nav>{links if len(names) > 1 else ''}</nav>"
        f"{_paragraph(report.warnings, 'warning')}{sections}</body></html>\n"
    ).encode(errors="replace")
