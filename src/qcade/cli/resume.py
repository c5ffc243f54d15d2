"""Carry on from a run's checkpoint, exactly. A budget given here is the new total."""

import argparse

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.cli.train import add_viewing_flags, train_and_report
from qcade.config.settings import ADJUSTABLE, DATASETS, EXTENSIONS

_SETTINGS = (*ADJUSTABLE, "wrappers", *DATASETS, *EXTENSIONS)


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")
    parser.add_argument("--env", help="your environment's file, where it now is")
    add_viewing_flags(parser)
    flags.add_ray(parser)
    flags.add_trust(parser)
    flags.add_json(parser)
    flags.add_settings(parser, _SETTINGS)


def run(args: argparse.Namespace) -> Result:
    from qcade.api import resume_request

    settings = flags.given_settings(args, _SETTINGS)
    return train_and_report(
        resume_request(args.run, args.env, settings, trust=args.trust, ray=args.ray), args
    )
