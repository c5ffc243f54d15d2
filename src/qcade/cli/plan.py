"""Play whole episodes, choosing each move by playouts in a copy of the environment."""

import argparse
import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from qcade.cli import flags
from qcade.cli.output import Result, evaluation_result
from qcade.cli.watch import add_watch_flags, search_page
from qcade.errors import UsageError, tell
from qcade.planning import options

if TYPE_CHECKING:
    from qcade.scores import Evaluation

BAR_WIDTH = 30

# Each is also a keyword of qcade.plan.
_FLAGS = {
    "episodes": ("N", "how many, for each budget (20)"),
    "seed": ("N", "picks the episodes, as for eval (0)"),
    "max_steps": ("N", "cut each episode here"),
    "opponent": ("random|plan:N|RUN", "in a game for two, whom the search plays (random)"),
    "method": ("uct|flat", "tree search, or flat Monte Carlo as a baseline (uct)"),
    "depth": ("N", f"random steps after a new leaf ({options.DEPTH}; guided, 0 outside Snake)"),
    "gamma": ("X", f"the discount ({options.GAMMA}, or the guide's)"),
    "exploration": (
        "X",
        f"UCT's constant ({options.EXPLORATION}; guided, {options.GUIDED_EXPLORATION})",
    ),
    "batch_size": ("N", f"playouts for each call of the guide ({options.GUIDE_BATCH})"),
    "workers": ("N", "processes for the episodes; 0 keeps them in this one (one a core)"),
    "records": ("FILE.jsonl", "save each episode's seed, return and actions"),
    "video": ("FILE.mp4|.gif", "save the first episode at the largest budget"),
    "plot": ("FILE.png|.svg|.pdf", "save return against budget"),
}


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument("environment", metavar="ENV", help="any name that train takes")
    parser.add_argument(
        "--playouts",
        action="extend",
        nargs="+",
        metavar="N",
        help=f"for each move ({options.PLAYOUTS}); several budgets give a table",
    )
    parser.add_argument("--guide", metavar="RUN", help="an agent to give priors and leaf values")
    for name, (metavar, about) in _FLAGS.items():
        parser.add_argument("--" + name.replace("_", "-"), metavar=metavar, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace those files")
    flags.add_settings(parser, ["env_args"])
    flags.add_agent_flags(parser)
    add_watch_flags(parser)
    flags.add_json(parser)


@contextlib.contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """So that the finished episodes' records are saved, as they are on Ctrl-C."""

    def leave(number: int, _frame: object) -> None:
        tell("qcade: Stopped by a signal.")
        raise SystemExit(128 + number)

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, leave)
            undo.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        yield


def _table(results: "dict[int, Evaluation]") -> Result:
    """Its JSON has the largest budget's keys, and every budget's under `budgets`."""
    from qcade.terminal import table_text

    means = [result.mean for result in results.values()]
    floor = min(0, *means)
    span = (max(means) - floor) or 1
    cells = []
    for playouts, result in results.items():
        low, high = result.ci95
        interval = f"{low:,.2f} to {high:,.2f}" if result.episodes > 1 else "-"
        length = f"{sum(result.lengths) / result.episodes:,.0f}"
        bar = ("#" * round(BAR_WIDTH * (result.mean - floor) / span)).ljust(
            BAR_WIDTH, "\N{NO-BREAK SPACE}"
        )
        cells.append(
            [f"{playouts:,}", f"{result.mean:,.2f}", interval, length, str(result.capped), bar]
        )
    headings = ["Playouts", "Mean return", "95% interval", "Length", "Cut", ""]
    rows = [{"playouts": n, **evaluation_result(result).json} for n, result in results.items()]
    return Result(table_text(cells, headings), {**rows[-1], "budgets": rows})


def run(args: argparse.Namespace) -> Result:
    budgets = options.read_budgets(args.playouts or options.PLAYOUTS)
    if args.guide is None and (args.weights or args.torso):
        raise UsageError("--weights and --torso describe a guide. Add --guide RUN.")
    keywords: dict[str, Any] = {
        name: value for name in _FLAGS if (value := getattr(args, name)) is not None
    }
    from qcade.planning.plan import plan

    with _unwinding_on_sigterm(), search_page(args) as observer:
        results = plan(
            args.env or args.environment,
            budgets,
            guide=None if args.guide is None else flags.load_agent(args.guide, args),
            threads=args.threads,
            overwrite=args.overwrite,
            observer=observer,
            **flags.given_settings(args, ["env_args"]),
            **keywords,
        )
    if len(budgets) > 1:
        return _table(results)
    single = evaluation_result(results[budgets[0]])
    return single._replace(json={"playouts": budgets[0], **single.json})
