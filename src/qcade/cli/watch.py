"""See an agent play in a browser, with its Q-values. Ctrl-C stops."""

import argparse
import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.values import number
from qcade.errors import import_extra
from qcade.watch.address import FIRST_PORT, Address

if TYPE_CHECKING:
    from qcade.video.playthrough import Playthrough


def add_page_flags(parser: flags.Parser) -> None:
    parser.add_argument(
        "--port", metavar="N", help=f"the page's port (the first free one from {FIRST_PORT})"
    )
    parser.add_argument("--host", metavar="ADDRESS", help="where it listens (this machine only)")
    parser.add_argument(
        "--browser",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="open it, where there is a desktop",
    )


def add_play_flags(parser: flags.Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or weights file")
    parser.add_argument("--seed", default="0", metavar="N", help="of the first episode (0)")
    flags.add_episode_flags(parser)


def start_playing(args: argparse.Namespace) -> "Playthrough":
    terms = flags.episode_terms(args)
    number("seed", terms.seed, int, 0, 2**31)  # it goes to the game as it is, so it must be small
    agent = flags.load_agent(args.run, args)
    from qcade.video.playthrough import Playthrough
    from qcade.watch.saved import is_training

    network, source = agent._network, agent._source(None, terms.env_args, evaluation=True)
    # Past the slots of training, its evaluation and its own page, so that ports never clash.
    busy = is_training(Path(args.run).expanduser())
    slot = 2 * network.settings.num_envs + 1 if busy else 0
    return Playthrough(network, source, terms, slot)


def add_arguments(parser: flags.Parser) -> None:
    add_play_flags(parser)
    add_page_flags(parser)


def run(args: argparse.Namespace) -> Result:
    address = Address.read(args.host, args.port, args.browser)
    import_extra("aiohttp", "watch")
    from qcade.watch.server import Server

    with contextlib.closing(Server(address)) as server:
        from qcade.runs.folder import find_weights
        from qcade.training.signals import StopSignals
        from qcade.watch.saved import await_first_weights, watch

        path = Path(args.run).expanduser()
        await_first_weights(path)
        with contextlib.closing(start_playing(args)) as play, StopSignals() as signals:
            watch(play, path, find_weights(path, args.weights), server, lambda: signals.received)
    return Result("Stopped watching.", status=signals.status)
