"""Play whole episodes with a run's agent, every trial of a sweep, or a baseline policy."""

import argparse
from pathlib import Path

from qcade.cli import flags
from qcade.cli.output import Result, evaluation_result
from qcade.cli.sweep import evaluate_sweep
from qcade.errors import UsageError


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a run, a weights file or a sweep; with --policy, an environment"
    )
    parser.add_argument(
        "--policy", metavar="random|constant:ACTION", help="a baseline in place of an agent"
    )
    parser.add_argument("--episodes", metavar="N", help="how many (20)")
    parser.add_argument("--seed", default="0", metavar="N", help="picks the episodes (0)")
    parser.add_argument(
        "--opponent", metavar="random|plan:N|RUN", help="in a game for two (the run's own)"
    )
    parser.add_argument("--playouts", metavar="N", help="let the agent guide a search (0)")
    parser.add_argument(
        "--opening-moves",
        metavar="N",
        help="random moves that start each game (a few between two runs, otherwise 0)",
    )
    parser.add_argument("--workers", metavar="N", help="for a sweep, trials at a time")
    flags.add_episode_flags(parser)
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    env_args = flags.given_settings(args, ["env_args"]).get("env_args", {})
    if args.policy and args.policy.lower().partition(":")[0] not in ("random", "constant"):
        raise UsageError(f"policy must be random or constant:ACTION, not {args.policy!r}.")
    if not args.policy and not Path(args.run).expanduser().exists():
        raise UsageError(
            f"There is no run at {args.run}. Give a run's folder or a weights file, or for a "
            "baseline on an environment add --policy random."
        )
    from qcade.runs.folder import Folder

    if not args.policy and Folder(path := Path(args.run).expanduser()).holds_sweep():
        return evaluate_sweep(path, args)
    if args.workers:
        raise UsageError("--workers is for a sweep's folder. Leave it out.")
    from qcade import api

    evaluation = api.evaluate(
        args.policy or flags.load_agent(args.run, args),
        args.episodes,
        args.seed,
        env=args.run if args.policy else None,
        env_args=env_args,
        epsilon=args.epsilon,
        max_steps=args.max_steps,
        threads=args.threads,
        opponent=args.opponent,
        playouts=args.playouts,
        opening_moves=args.opening_moves,
    )
    return evaluation_result(evaluation)
