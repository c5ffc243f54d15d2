"""Train an agent. Every setting defaults to the preset's choice for the environment."""

import argparse
import math
from typing import TYPE_CHECKING, Any

from qcade.cli import flags
from qcade.cli.output import Result, command_line
from qcade.cli.watch import add_page_flags
from qcade.config.values import FIELDS, read_settings
from qcade.errors import UsageError, tell

if TYPE_CHECKING:
    from qcade.training.request import Request

_SETTINGS = [name for name in FIELDS if name != "env"]
_RESULT_KEYS = (
    "steps",
    "updates",
    "seconds",
    "train_seconds",
    "score",
    "stopped_by",
    "resumed_from",
)


def add_viewing_flags(parser: flags.Parser) -> None:
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--watch", action=switch, default=False, help="serve a live page of it")
    add_page_flags(parser)
    parser.add_argument(
        "--tensorboard", action=switch, default=False, help="also log to RUN/tensorboard"
    )


def add_arguments(parser: flags.Parser) -> None:
    parser.usage = "qcade train ENV [settings]\n       qcade train --config FILE [settings]"
    parser.add_argument("name", nargs="?", metavar="ENV", help=FIELDS["env"].metadata["about"])
    parser.add_argument(
        "--config", metavar="FILE", help="a TOML file of settings; flags win over it"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="the run's folder; by default a new one in runs/"
    )
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--overwrite", action=switch, help="replace a run that is there")
    parser.add_argument("--resume", action=switch, help="continue a run that is there, or start it")
    add_viewing_flags(parser)
    flags.add_ray(parser)
    flags.add_trust(parser)
    flags.add_json(parser)
    flags.add_settings(parser, FIELDS, sections=True)


def run(args: argparse.Namespace) -> Result:
    settings = flags.given_settings(args, _SETTINGS)
    read_settings(settings)  # a typing mistake is reported before the wait for PyTorch
    if args.name and args.env:
        raise UsageError("The environment is named twice. Leave out --env.")
    from qcade.training.request import gather

    env = args.name or args.env
    return train_and_report(
        gather(
            env,
            settings,
            args.config,
            None,
            args.out,
            args.overwrite,
            args.resume,
            args.trust,
            args.ray,
        ),
        args,
    )


def _interval(metrics: list[dict[str, Any]]) -> str:
    """Of the last evaluation, in words."""
    from qcade.scores import student_factor

    row: dict[str, Any] = next((row for row in reversed(metrics) if "eval_mean" in row), {})
    if (count := row.get("eval_episodes", 0)) < 2 or row.get("eval_std") is None:
        return ""
    margin = student_factor(count - 1) * row["eval_std"] / math.sqrt(count)
    low, high = row["eval_mean"] - margin, row["eval_mean"] + margin
    return f" (95% interval {low:,.2f} to {high:,.2f}, from {count:,} episodes)"


def train_and_report(request: "Request", args: argparse.Namespace) -> Result:
    from qcade.api import run_training
    from qcade.monitors import MonitorOptions
    from qcade.training.signals import StopSignals

    viewing = MonitorOptions.read(args.watch, args.host, args.port, args.browser, args.tensorboard)
    signals = StopSignals()
    done = run_training(request, signals, progress=True, viewing=viewing)
    summary = {"run": str(done.path), **{key: getattr(done, key) for key in _RESULT_KEYS}}
    path = done.path.absolute() if str(done.path).startswith("-") else done.path
    score = "" if done.score is None else f" Score {done.score:,.2f}{_interval(done.metrics)}."
    text = (
        f"{done.steps:,} steps and {done.updates:,} updates in {done.seconds:,.1f} s "
        f"({done.train_seconds:,.1f} s training), stopped by {done.stopped_by}.{score}\n"
        f"Saved in {done.path}"
    )
    if done.stopped_by == "signal":
        tell(f"Saved. To carry on: {command_line('resume', path)}")
        return Result(text, summary, signals.status)
    if done.resumed_from == done.steps:
        extend = command_line("resume", path, "--steps", 2 * done.steps)
        tell(f"This run is done. To extend it: {extend}")
    return Result(text, summary)
