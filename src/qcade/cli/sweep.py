"""Train many settings over several seeds, and rank them. The same command again carries on."""

import argparse
from typing import TYPE_CHECKING

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.errors import tell

if TYPE_CHECKING:
    from qcade.sweeps.results import Sweep
    from qcade.training.signals import StopSignals


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument("file", metavar="FILE.toml", help="settings, seeds, and a grid or search")
    parser.add_argument("--out", metavar="DIR", help="the sweep's folder (runs/FILE)")
    parser.add_argument(
        "--workers", metavar="N", help="trials at a time (what cores, memory and GPUs allow)"
    )
    parser.add_argument("--ray", metavar="ADDRESS", help="a Ray cluster's HOST:PORT, or auto")
    parser.add_argument("--dry-run", action="store_true", help="list the trials and their memory")
    parser.add_argument("--retry-failed", action="store_true", help="resume failed trials too")
    flags.add_trust(parser)
    flags.add_json(parser)


def sweep_result(sweep: "Sweep", signals: "StopSignals") -> Result:
    """Some failures are part of a sweep; nothing but failures is an error."""
    from qcade.sweeps.results import as_json
    from qcade.sweeps.wording import result_text

    return Result(result_text(sweep), as_json(sweep), signals.status or int(not sweep.ranking))


def run(args: argparse.Namespace) -> Result:
    from qcade.sweeps.api import Order
    from qcade.sweeps.results import as_json
    from qcade.sweeps.wording import plan_text
    from qcade.training.signals import StopSignals

    order = Order.read(args.file, args.out, args.workers, args.ray, args.retry_failed, args.trust)
    if args.dry_run:
        if order.design.searched:
            tell("A search chooses as it goes, so these trials are only a sample.")
        sweep, at_once = order.rehearse()
        return Result(plan_text(sweep, at_once), as_json(sweep) | {"workers": at_once})
    signals = StopSignals()
    sweep = order.carry_out(signals, progress=True)
    if signals.received:
        tell("Saved. The same command carries on.")
    return sweep_result(sweep, signals)
