"""List the presets that --algo takes."""

import argparse

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.presets import ABOUT
from qcade.terminal import table_text


def add_arguments(parser: flags.Parser) -> None:
    flags.add_json(parser)


def run(args: argparse.Namespace) -> Result:
    return Result(table_text(list(ABOUT.items())), dict(ABOUT))
