"""The report as one HTML file, with no script and nothing to fetch."""

import datetime
import statistics
from collections.abc import Iterable, Iterator
from html import escape
from importlib import resources

from qcade.report.cells import spelled
from qcade.report.charts import effect_svg, line_style, svg
from qcade.report.comparison import Comparison, Line
from qcade.scores import confidence_interval

OPEN_ROWS = 10
_RESULTS = ("Last evaluation", "Last training return", "Steps", "Time")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _table(headings: Iterable[str], rows: Iterable[str], kind: str = "") -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    head = _cells("th", headings)
    return f'<div class="card scroll"><table class="{kind}"><tr>{head}</tr>{body}</table></div>'


def _named(index: int, line: Line) -> str:
    colour, dashes = line_style(index)
    border = f"{colour} {'double' if dashes == 'dashdot' else dashes}"
    return f'<i class="swatch" style="border-top: 3px {border}"></i>{escape(line.label)}'


def _score(values: list[float]) -> str:
    if not values:
        return "none"
    mean = statistics.fmean(values)
    margin = confidence_interval(values)[1] - mean
    return f"{mean:,.2f}" + f" ± {margin:,.2f}" * (len(values) > 1)


def _results(line: Line) -> str:
    steps, seconds = (statistics.fmean(line.last(key) or [0]) for key in ("step", "seconds"))
    time = str(datetime.timedelta(seconds=round(seconds)))
    scores = (_score(line.last(key)) for key in ("eval_mean", "return_mean"))
    return _cells("td", (*scores, f"{steps:,.0f}", time))


def _figures(drawings: Iterable[tuple[str, str]]) -> str:
    figures = (
        f'<figure class="card"><h2>{escape(title)}</h2>{x}</figure>' for title, x in drawings
    )
    return f'<div class="plots">{"".join(figures)}</div>'


def _sweep(comparison: Comparison) -> Iterator[str]:
    headings, *rows = comparison.ranking
    cells = [_cells("th", row[:1]) + _cells("td", row[1:]) for row in rows]
    yield _table(headings, cells[:OPEN_ROWS])
    if cells[OPEN_ROWS:]:
        yield f"<details><summary>The other {len(cells) - OPEN_ROWS:,}</summary>"
        yield _table(headings, cells[OPEN_ROWS:]) + "</details>"
    yield f"<p>{escape(' '.join(comparison.findings))}</p>"
    if comparison.effects:
        yield "<h3>Each setting's effect</h3><p>A dot is the mean test score of one set of "
        yield "settings, and a bar is the mean of the dots.</p>"
        yield _figures((effect.setting, effect_svg(effect)) for effect in comparison.effects)
    yield "<h3>Training</h3>" * bool(comparison.lines)


def _section(comparison: Comparison) -> Iterator[str]:
    yield f"<h1>{escape(comparison.env)}</h1>"
    yield from _sweep(comparison) if comparison.ranking else ()
    yield from _training(comparison) if comparison.lines else ()


def _training(comparison: Comparison) -> Iterator[str]:
    lines = comparison.lines
    yield _table(
        ("", "Seeds", *_RESULTS),
        (
            f"<th>{_named(index, line)}</th><td>{len(line.runs)}</td>{_results(line)}"
            for index, line in enumerate(lines)
        ),
    )
    if any(len(line.runs) > 1 for line in lines):
        yield (
            "<p>A line is the mean of the seeds that got that far. "
            "Bands and ± are 95% confidence intervals of that mean.</p>"
        )
    drawings = [(panel.title, svg(panel, bands)) for panel, bands in comparison.plots()]
    yield _figures(drawings) if drawings else "<p>No metrics yet.</p>"
    if comparison.differing:
        yield "<h3>Settings that differ</h3>"
        yield _table(
            ("", *comparison.differing),
            (
                f"<th>{_named(index, line)}</th>"
                + _cells("td", (spelled(line.runs[0].settings[k]) for k in comparison.differing))
                for index, line in enumerate(lines)
            ),
            "differing",
        )
    yield "<details><summary>Each run</summary>"
    yield _table(
        ("", "Seed", *_RESULTS),
        (
            f"<th>{_named(index, Line(run.name, []))}</th><td>{run.seed}</td>"
            + _results(Line("", [run]))
            for index, line in enumerate(lines)
            for run in line.runs
        ),
    )
    yield "</details><details><summary>Shared settings</summary><dl class='card'>"
    for key, value in lines[0].runs[0].settings.items():
        if key not in comparison.differing:
            yield f"<div><dt>{key}</dt><dd>{escape(spelled(value))}</dd></div>"
    yield "</dl></details>"


def page(comparisons: list[Comparison]) -> bytes:
    files = resources.files("qcade.watch") / "page"
    style = "".join((files / name).read_text("utf-8") for name in ("theme.css", "report.css"))
    title = escape(", ".join(comparison.env for comparison in comparisons))
    sections = "".join(f"<section>{''.join(_section(each))}</section>" for each in comparisons)
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{title} · qcade report</title><link rel="icon" href="data:,">'
        f'<style>{style}</style></head><body><header><b class="brand">qcade</b> report</header>'
        f"{sections}</body></html>\n"
    ).encode(errors="replace")
