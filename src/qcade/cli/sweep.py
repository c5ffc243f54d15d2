"""Train many settings over several seeds, and rank them. The same command again carries on."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.values import number, torso_name
from qcade.errors import tell

if TYPE_CHECKING:
    from qcade.sweeps.ranking import Sweep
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
    from qcade.sweeps.display import result_text
    from qcade.sweeps.ranking import as_json

    return Result(result_text(sweep), as_json(sweep), signals.status or int(not sweep.ranking))


def evaluate_sweep(path: Path, args: argparse.Namespace) -> Result:
    """qcade eval, on a sweep's folder."""
    from qcade.envs.terms import episode_count
    from qcade.planning.matches import read_match_terms
    from qcade.sweeps.sweep import retest, worker_count
    from qcade.sweeps.trial import Test
    from qcade.training.signals import StopSignals

    torso, signals = args.torso and torso_name(args.torso), StopSignals()
    terms = flags.episode_terms(args)
    terms = read_match_terms(terms, args.opponent, args.playouts, args.opening_moves)
    sweep = retest(
        path,
        Test(episode_count(args.episodes), terms, args.weights, torso),
        signals,
        env=args.env,
        device=args.device,
        threads=number("threads", args.threads, int, 1, 1024),
        workers=worker_count(args.workers),
        trust=args.trust,
    )
    return sweep_result(sweep, signals)


def run(args: argparse.Namespace) -> Result:
    from qcade.sweeps.display import dry_run_text
    from qcade.sweeps.ranking import as_json
    from qcade.sweeps.sweep import SweepRequest
    from qcade.training.signals import StopSignals

    request = SweepRequest.read(
        args.file, args.out, args.workers, args.ray, args.retry_failed, args.trust
    )
    if args.dry_run:
        if request.file.searched:
            tell("A search chooses as it goes, so these trials are only a sample.")
        sweep, at_once = request.dry_run()
        return Result(dry_run_text(sweep, at_once), as_json(sweep) | {"workers": at_once})
    signals = StopSignals()
    sweep = request.run(signals, progress=True)
    if signals.received:
        tell("Saved. The same command carries on.")
    return sweep_result(sweep, signals)
