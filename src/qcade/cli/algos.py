"""List the presets that --algo takes."""

import argparse

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.presets import ABOUT


def add_arguments(parser: flags.Parser) -> None:
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    return Result("\n".join(f"{name:<12}{about}" for name, about in ABOUT.items()), dict(ABOUT))
