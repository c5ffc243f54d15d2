"""Store the episodes of an agent, a random policy or the planner, as a Minari dataset."""

import argparse
import contextlib
import statistics
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.values import number
from qcade.errors import UsageError

if TYPE_CHECKING:
    from qcade.agent import Agent
    from qcade.datasets.collector import Collector
    from qcade.envs.terms import Terms
    from qcade.planning.episodes import Move
    from qcade.training.signals import StopSignals


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument(
        "run", metavar="RUN", help="a run or a weights file; with --policy, an environment"
    )
    parser.add_argument(
        "--out", required=True, metavar="DATASET", help="a new one, or one to add to"
    )
    parser.add_argument(
        "--policy", metavar="random|plan:N", help="random play, or a search with N playouts"
    )
    parser.add_argument("--episodes", metavar="N", help="how many (20)")
    parser.add_argument("--seed", default="0", metavar="N", help="picks the episodes (0)")
    flags.add_episode_flags(parser)
    flags.add_json(parser)


def _playouts(args: argparse.Namespace) -> int:
    """0 where there is no search."""
    if args.policy is None:
        if not Path(args.run).expanduser().exists():
            raise UsageError(
                f"There is no run at {args.run}. Give a run's folder or a weights file, or for "
                "an environment add --policy random."
            )
        return 0
    for flag in ("epsilon", "weights", "env", "torso"):
        if getattr(args, flag) is not None:
            raise UsageError(f"--{flag} is for a run's agent, not for --policy. Leave it out.")
    kind, colon, count = args.policy.strip().lower().partition(":")
    if (kind, colon) not in (("random", ""), ("plan", ":")):
        raise UsageError(f"policy must be random or plan:N, such as plan:100, not {args.policy!r}.")
    return int(number("N in plan:N", count, int, 1)) if colon else 0


def _play(
    collector: "Collector", agent: "Agent | None", terms: "Terms", signals: "StopSignals"
) -> None:
    from qcade.episodes import Evaluator, baseline_evaluator

    source = collector.writer.source
    if agent:
        settings, trained = agent._network.settings, agent._network.spec
        settings = replace(settings, eval_max_steps=terms.max_steps or settings.eval_max_steps)
        evaluator = Evaluator(source, settings, collector.wanted, trained)
    else:
        evaluator = baseline_evaluator(source, terms, collector.wanted)
    with contextlib.closing(evaluator):
        evaluator.observer = lambda: collector.observe(evaluator.runner)
        if agent:
            epsilon = settings.eval_epsilon if terms.epsilon is None else terms.epsilon
            player = evaluator.agent(agent._network, epsilon, terms.seed)
        else:
            player = evaluator.baseline("random", terms.seed)
        evaluator.run(player, terms.seed, lambda: signals.received)


def _plan(collector: "Collector", playouts: int, terms: "Terms", signals: "StopSignals") -> None:
    from qcade.episodes import Interrupted
    from qcade.planning.plan import plan

    def record(move: "Move") -> None:
        if not collector.open:
            collector.begin(0, move.seed)
        collector.add_row(0, move.row, last=move.action is None)
        if signals.received:
            raise Interrupted

    writer = collector.writer
    plan(
        writer.source.name.text,
        playouts,
        collector.wanted,
        terms.seed,
        env_args=terms.env_args,
        opponent=f"plan:{playouts}" if writer.spec.players == 2 else None,
        max_steps=terms.max_steps,
        observer=record,
    )


def run(args: argparse.Namespace) -> Result:
    from qcade.datasets.collector import Collector
    from qcade.datasets.writer import DatasetWriter
    from qcade.envs.describe import build_and_describe
    from qcade.envs.source import Source
    from qcade.envs.terms import episode_count
    from qcade.episodes import Interrupted
    from qcade.report.cells import counted
    from qcade.training.signals import StopSignals

    playouts, terms = _playouts(args), flags.episode_terms(args)
    wanted, signals = episode_count(args.episodes), StopSignals()
    agent = None if args.policy else flags.load_agent(args.run, args)
    source = (agent._source() if agent else Source.chosen(args.run)).with_args(terms.env_args)
    env, spec = build_and_describe(source)
    with contextlib.closing(env):
        writer = DatasetWriter(args.out, source, spec, env, args.policy or "agent")
    collector = Collector(writer, wanted)
    terms = replace(terms, seed=collector.fresh_seed(terms.seed))
    with signals, contextlib.suppress(Interrupted):
        try:
            if playouts:
                _plan(collector, playouts, terms, signals)
            else:
                _play(collector, agent, terms, signals)
        finally:  # the episodes that ended before a failure or a signal are kept
            collector.save()
    returns = collector.returns
    mean = statistics.fmean(returns) if returns else None
    text = f"Added {counted(len(returns), 'episode')} ({counted(collector.steps, 'step')})"
    text += f" to {writer.path}, which now holds {writer.episode_count:,}."
    if mean is not None:
        side = " for the first player" if spec.players == 2 else ""
        text += f" Their mean return{side} is {mean:,.2f}."
    found = {"episodes": len(returns), "steps": collector.steps, "mean": mean}
    totals = {"total_episodes": writer.episode_count}
    return Result(text, {"dataset": str(writer.path), **found, **totals}, signals.status)
