"""Compare runs or sweeps, as one self-contained page, as a picture or as a table."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.errors import UsageError, import_extra, notes, printable

if TYPE_CHECKING:
    from qcade.report.report import Report


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN_OR_SWEEP",
        help="a run's or a sweep's folder, or one of runs",
    )
    parser.add_argument("--out", required=True, metavar="FILE.html|.png|.csv", help="the report")
    flags.add_json(parser)


def _read(paths: list[Path]) -> tuple["Report", list[Path]]:
    """What cannot be read is named and left out, unless that leaves nothing."""
    from qcade.report.comparison import compare
    from qcade.report.logged import find_runs
    from qcade.report.report import Report
    from qcade.runs.folder import Folder

    sweeps = [path for path in paths if Folder(path).holds_sweep()]
    runs, problems = find_runs([path for path in paths if path not in sweeps])
    comparisons, unreadable = compare(runs)
    runs, problems = [x for x in runs if x not in unreadable], [*problems, *unreadable.values()]
    for path in sweeps:
        from qcade.sweeps.report import sweep_comparisons

        try:
            own, trials = sweep_comparisons(path)
        except UsageError as error:
            problems.append(str(error))
        else:
            comparisons, runs = comparisons + own, runs + trials
    if not comparisons:
        raise UsageError(problems[0])
    return Report(comparisons, [f"Left out: {problem}" for problem in problems]), runs


def run(args: argparse.Namespace) -> Result:
    from qcade.report.cells import counted, to_csv
    from qcade.runs.files import output_kind, replacing

    out = Path(args.out).expanduser()
    kind = output_kind(out, ".html", ".png", ".csv")
    if kind != ".csv":
        import_extra("matplotlib", "report")
    report, runs = _read(list(dict.fromkeys(Path(run).expanduser() for run in args.runs)))
    warnings = [f"{each.title}: {x}" for each in report.comparisons for x in each.warnings]
    warnings = report.warnings + warnings + (report.aggregate.warnings if report.aggregate else [])
    for warning in warnings:
        notes.warning(printable(warning))
    table = report.records()
    if kind == ".csv":
        content = to_csv(table)
    else:
        from qcade.report import page, pictures

        content = pictures.png(report) if kind == ".png" else page.page(report)
    with replacing(out) as partial:
        partial.write_bytes(content)
    found = {"out": str(out), "runs": list(map(str, runs)), "table": table, "warnings": warnings}
    return Result(f"Wrote {out}: {counted(len(runs), 'run')}", found)
