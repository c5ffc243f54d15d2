"""An agent's games against an opponent, and its advice on one position."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from qcade.envs.source import Source
from qcade.envs.terms import Terms, step_cap
from qcade.envs.writer import blame_environment
from qcade.episodes import Interrupted
from qcade.machine import usable_cores
from qcade.nets.network import QNetwork
from qcade.planning.copies import choose_copier
from qcade.planning.episodes import Game, Move, Task, play_all, summarize_played
from qcade.planning.guide import Guide
from qcade.planning.jobs import (
    Job,
    Player,
    needs_copies,
    prepare_job,
    read_opponent,
    seeded_env,
)
from qcade.scores import Evaluation

# Fewer playouts than this in a match are done sooner than workers can start.
PLAYOUTS_WORTH_WORKERS = 20_000


def play_match(job: Job, games: int, stopped: Callable[[], object] | None = None) -> Evaluation:
    """With `stopped`, which is asked at every move, all games are played in this process."""

    def check(_move: Move) -> None:
        if stopped and stopped():
            raise Interrupted

    playouts = games * sum(player.playouts for player in job.players)
    workers = usable_cores() if playouts >= PLAYOUTS_WORTH_WORKERS else 0
    tasks = [Task(job.player.playouts, number) for number in range(games)]
    with contextlib.closing(play_all(job, tasks, workers, check if stopped else None)) as played:
        return summarize_played(job, sorted(played, key=lambda game: game.episode.number))


def prepare_match(
    network: QNetwork,
    source: Source,
    terms: Terms,
    threads: int | None = None,
    opponent: Any = None,
    playouts: int = 0,
    opening_moves: int | None = None,
    trust: bool = False,
    slot: int = 0,
) -> Job:
    """`opponent` is the run's own unless given. With `playouts`, the network guides a search."""
    settings = network.settings
    epsilon = settings.eval_epsilon if terms.epsilon is None else terms.epsilon
    player = Player(Guide(network, threads), playouts, epsilon=epsilon)
    rival = read_opponent(settings.opponent if opponent is None else opponent, threads, trust)
    cap = terms.max_steps or step_cap(network.spec, settings)
    job = prepare_job(source, player, rival, terms.seed, cap, opening_moves, slot)
    return replace(job, log_info=settings.log_info)


def advise(
    network: QNetwork, source: Source, seed: int, moves: Sequence[int], playouts: int
) -> Move:
    """The agent's move, and its value for each legal one, after `reset(seed=seed)` and `moves`.

    It plays in an environment of its own. With no playouts, these are the bare network's.
    """
    player = Player(Guide(network, None), playouts)
    job = Job(source, network.spec, player, seed)
    with blame_environment("while choosing a move"), contextlib.ExitStack() as cleanup:
        with seeded_env(source, 0) as env:
            if needs_copies(player, env, job.spec):
                job = replace(job, copier=choose_copier(env, source, job.spec))
        game = Game(job, 0, seed, cleanup)
        for action in moves:
            game.step(action)
        return game.move(game.chooser(player)())
