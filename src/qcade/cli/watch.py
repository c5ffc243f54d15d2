"""See an agent play in a browser, with its Q-values. Ctrl-C stops."""

import argparse
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from qcade.cli import flags
from qcade.cli.output import Result
from qcade.config.values import number
from qcade.watch.address import FIRST_PORT, Address, open_server, optional_address

if TYPE_CHECKING:
    from qcade.planning.episodes import Move, Observer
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


def add_watch_flags(parser: flags.Parser) -> None:
    """For a command that serves the page only if asked."""
    switch = argparse.BooleanOptionalAction
    parser.add_argument("--watch", action=switch, default=False, help="serve a live page of it")
    add_page_flags(parser)


@contextlib.contextmanager
def search_page(args: argparse.Namespace) -> Iterator["Observer | None"]:
    """With --watch, an observer that shows a planner's moves on the page."""
    address = optional_address(args.watch, args.host, args.port, args.browser)
    if address is None:
        yield None
        return
    from qcade.envs.terms import Terms
    from qcade.video.game import Game
    from qcade.watch.modes import SearchView

    with open_server(address) as server, contextlib.ExitStack() as stack:
        view = None

        def observe(move: "Move") -> None:
            nonlocal view
            if view is None:
                game = Game(move.job.source, Terms(), move.job.slot + 1)
                view = SearchView(stack.enter_context(contextlib.closing(game)), server)
            view.show(move.seed, move.row, move.action, move.values, move.visits)

        yield observe


def add_play_flags(parser: flags.Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or weights file")
    parser.add_argument("--seed", default="0", metavar="N", help="of the first episode (0)")
    flags.add_episode_flags(parser)


def check_seed(seed: int) -> None:
    number("seed", seed, int, 0, 2**31)  # it goes to the game as it is, so it must be small


def start_playing(args: argparse.Namespace) -> "Playthrough":
    terms = flags.episode_terms(args)
    check_seed(terms.seed)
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
    with open_server(Address.read(args.host, args.port, args.browser)) as server:
        from qcade.planning.matches import advise
        from qcade.runs.folder import find_weights
        from qcade.training.signals import StopSignals
        from qcade.watch.saved import await_first_weights, watch

        def search(seed: int, actions: list[int], playouts: int) -> int | None:
            return advise(play.network, play.source, seed, actions, playouts).action

        path = Path(args.run).expanduser()
        await_first_weights(path)
        with contextlib.closing(start_playing(args)) as play, StopSignals() as signals:
            weights = find_weights(path, args.weights)
            watch(play, path, weights, server, search, lambda: signals.received)
    return Result("Stopped watching.", status=signals.status)
