"""An agent's games against an opponent, and its advice on one position."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from qcade.config.values import number
from qcade.envs.source import Source
from qcade.envs.terms import Terms, step_cap
from qcade.envs.writer import blame_environment
from qcade.episodes import Evaluator, Interrupted, constant_action, score_network
from qcade.errors import UsageError
from qcade.machine import usable_cores
from qcade.nets.network import QNetwork
from qcade.planning.copies import choose_copier
from qcade.planning.episodes import Game, Move, Task, play_all, summarize_played
from qcade.planning.guide import Guide
from qcade.planning.jobs import (
    Job,
    Player,
    needs_copies,
    opened,
    prepare_job,
    read_opponent,
)
from qcade.planning.options import MOST_PLAYOUTS
from qcade.scores import Evaluation
from qcade.spec import Spec

# Fewer playouts than this in a match are done sooner than workers can start.
PLAYOUTS_WORTH_WORKERS = 20_000

Stopped = Callable[[], object]


def read_match_terms(terms: Terms, opponent: Any, playouts: Any, opening_moves: Any) -> Terms:
    if playouts is not None:
        terms = replace(terms, playouts=number("playouts", playouts, int, 0, MOST_PLAYOUTS))
    if opening_moves is not None:
        terms = replace(terms, opening_moves=number("opening_moves", opening_moves, int, 0, 1_000))
    if terms.playouts and terms.epsilon:
        raise UsageError("A search makes no random moves. Leave out --epsilon or --playouts.")
    return replace(terms, opponent=opponent)


def _play(job: Job, games: int, stopped: Stopped | None) -> Evaluation:
    """With `stopped`, which is asked at every move, all games are played in this process."""

    def check(_move: Move) -> None:
        if stopped and stopped():
            raise Interrupted

    playouts = games * sum(player.playouts for player in job.players)
    workers = usable_cores() if playouts >= PLAYOUTS_WORTH_WORKERS else 0
    tasks = [Task(job.player.playouts, index) for index in range(games)]
    with contextlib.closing(play_all(job, tasks, workers, check if stopped else None)) as played:
        return summarize_played(job, sorted(played, key=lambda game: game.episode.number))


def _network_job(
    network: QNetwork, source: Source, terms: Terms, threads: int | None, trust: bool, slot: int = 0
) -> Job:
    settings, opponent = network.settings, terms.opponent
    if opponent is None and network.spec.players == 2:
        opponent = settings.opponent
    epsilon = settings.eval_epsilon if terms.epsilon is None else terms.epsilon
    player = Player(Guide(network, threads), terms.playouts, epsilon=epsilon)
    terms = replace(terms, max_steps=terms.max_steps or step_cap(network.spec, settings))
    job = prepare_job(source, player, read_opponent(opponent, threads, trust), terms, slot)
    return replace(job, log_info=settings.log_info)


def _needs_planning(spec: Spec, terms: Terms) -> bool:
    """Also where the terms do not suit the game, for `prepare_job` to refuse them."""
    return bool(spec.players == 2 or terms.playouts or terms.opponent or terms.opening_moves)


def score_agent(
    network: QNetwork,
    source: Source,
    episodes: int,
    terms: Terms,
    threads: int,
    stopped: Stopped | None = None,
    trust: bool = False,
) -> Evaluation:
    """`score_network` for any game and terms. The opponent is the run's own unless given."""
    if not _needs_planning(network.spec, terms):
        return score_network(network, source, episodes, terms, threads, stopped or bool)
    return _play(_network_job(network, source, terms, threads, trust), episodes, stopped)


def score_baseline(policy: str, evaluator: Evaluator, source: Source, terms: Terms) -> Evaluation:
    """Of `random` or `constant:ACTION`. This closes `evaluator`."""
    with contextlib.closing(evaluator):
        if not _needs_planning(evaluator.spec, terms):
            return evaluator.run(evaluator.baseline(policy, terms.seed), terms.seed)
    if terms.playouts:
        raise UsageError(
            "--playouts needs an agent as its guide. For search alone, use qcade plan."
        )
    player = Player(constant=constant_action(policy, evaluator.spec.actions))
    job = prepare_job(source, player, read_opponent(terms.opponent, 1), terms)
    return _play(job, evaluator.episodes, None)


def training_match(
    network: QNetwork, source: Source, trust: bool
) -> Callable[[QNetwork, int, Stopped], Evaluation]:
    """Checks the run's opponent now, and gives a function that plays it with a seed."""
    settings = network.settings
    job = _network_job(network, source, Terms(), None, trust, slot=settings.num_envs)

    def match(acting: QNetwork, seed: int, stopped: Stopped) -> Evaluation:
        player = replace(job.player, guide=Guide(acting, None))
        return _play(replace(job, player=player, seed=seed), settings.eval_episodes, stopped)

    return match


def advise(
    network: QNetwork, source: Source, seed: int, moves: Sequence[int], playouts: int
) -> Move:
    """The agent's move, and its value for each legal one, after `reset(seed=seed)` and `moves`.

    It plays in an environment of its own. With no playouts, these are the bare network's.
    """
    player = Player(Guide(network, None), playouts)
    job = Job(source, network.spec, player, seed)
    with blame_environment("while choosing a move"), contextlib.ExitStack() as cleanup:
        with opened(source) as env:
            if needs_copies(player, env, job.spec):
                job = replace(job, copier=choose_copier(env, source, job.spec))
        game = Game(job, 0, seed, cleanup)
        for action in moves:
            game.step(action)
        return game.move(game.chooser(player)())
