"""Play a game yourself in a browser, and keep the games that you choose. Ctrl-C stops."""

import argparse
import contextlib
import secrets

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.cli.watch import add_page_flags, check_seed
from qcade.watch.address import Address, open_server


def add_arguments(parser: flags.Parser) -> None:
    parser.add_argument("environment", metavar="ENV", help="any name that train takes")
    parser.add_argument("--out", metavar="DATASET", help="a new one, or one to add to")
    parser.add_argument("--seed", metavar="N", help="of the first game (a random one)")
    parser.add_argument("--max-steps", metavar="N", help="cut each game here")
    flags.add_settings(parser, ["env_args"])
    add_page_flags(parser)
    flags.add_json(parser)
    parser.set_defaults(epsilon=None)


def run(args: argparse.Namespace) -> Result:
    from qcade.envs.source import Source
    from qcade.training.signals import StopSignals
    from qcade.video.game import Game
    from qcade.watch.modes import Demonstration, play

    if args.seed is None:  # a second sitting must not repeat the first one's games
        args.seed = secrets.randbelow(2**30)
    terms = flags.episode_terms(args)
    check_seed(terms.seed)
    source = Source.chosen(args.environment).with_args(terms.env_args)
    with (
        open_server(Address.read(args.host, args.port, args.browser)) as server,
        contextlib.closing(Game(source, terms)) as game,
    ):
        writer = None
        if args.out is not None:
            from qcade.datasets.writer import DatasetWriter

            writer = DatasetWriter(args.out, source, game.spec, game.env, "person")
        playback = Demonstration(game, writer.add if writer else None)
        with StopSignals() as signals:
            play(playback, server, lambda: signals.received)
    lengths, returns = playback.kept_lengths, playback.kept_returns
    mean = sum(returns) / len(returns) if returns else None
    found = {"episodes": len(lengths), "steps": sum(lengths), "mean": mean}
    text = "Stopped playing."
    if writer:
        text += f" Games kept: {len(lengths)}. {writer.path} now holds {writer.episode_count:,}."
    return Result(text, {"dataset": writer and str(writer.path), **found}, signals.status)
