"""Plot runs or sweeps, as one self-contained page or as a picture."""

import argparse
from pathlib import Path

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.errors import import_extra


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument(
        "runs",
        nargs="+",
        metavar="RUN_OR_SWEEP",
        help="a run's or a sweep's folder, or one of runs",
    )
    parser.add_argument("--out", required=True, metavar="FILE.html|.png", help="the report")
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    from qcade.report.comparison import compare, find_runs
    from qcade.runs.files import output_kind, replacing
    from qcade.runs.folder import Folder

    out = Path(args.out).expanduser()
    kind = output_kind(out, ".html", ".png")
    import_extra("matplotlib", "report")
    from qcade.report import charts, report

    paths = list(dict.fromkeys(Path(run).expanduser() for run in args.runs))
    sweeps = [path for path in paths if Folder(path).holds_sweep()]
    runs = find_runs([path for path in paths if path not in sweeps])
    comparisons = compare(runs) if runs else []
    for path in sweeps:
        from qcade.sweeps.report import sweep_comparisons

        own, trials = sweep_comparisons(path)
        comparisons, runs = comparisons + own, runs + trials
    content = (charts.picture if kind == ".png" else report.page)(comparisons)
    with replacing(out) as partial:
        partial.write_bytes(content)
    text = f"Wrote {out}: {len(runs):,} run{'s' * (len(runs) > 1)}"
    return Result(text, {"out": str(out), "runs": [str(run) for run in runs]})
