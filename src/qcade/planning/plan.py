"""`qcade.plan`."""

import contextlib
import functools
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qcade.config.values import PathLike, read_settings
from qcade.envs.seeding import seeded_globals
from qcade.envs.source import Source
from qcade.envs.terms import Terms, episode_count
from qcade.errors import notes
from qcade.machine import usable_cores
from qcade.planning import outputs
from qcade.planning.episodes import Move, Observer, Played, Task, play_all, summarize_played
from qcade.planning.jobs import Job, Player, as_agent, prepare_job, read_opponent
from qcade.planning.options import PLAYOUTS, read_budgets, read_options

if TYPE_CHECKING:
    from qcade.agent import Agent


def _collect(
    job: Job, episodes: Generator[Played, None, None], count: int, records: Path | None
) -> list[Played]:
    finished: list[Played] = []
    try:
        with contextlib.closing(episodes):
            for played in episodes:
                finished.append(played)
                notes.info(
                    f"{len(finished)}/{count}  playouts {played.playouts:,}  episode "
                    f"{played.episode.number}  return {sum(played.episode.returns):,.2f}  "
                    f"length {played.episode.length:,}"
                )
    finally:  # the episodes that ended before a failure or a signal are kept
        finished.sort(key=lambda played: (played.playouts, played.episode.number))
        if records and finished:
            outputs.save_records(records, job, finished)
    return finished


def _observe(observer: Observer, move: Move) -> None:
    with seeded_globals(0):
        observer(move)


def plan(
    env: Any,
    playouts: int | Sequence[int] = PLAYOUTS,
    episodes: int | None = None,
    seed: int = 0,
    *,
    env_args: dict[str, Any] | None = None,
    guide: "Agent | PathLike | None" = None,
    opponent: "Agent | PathLike | None" = None,
    method: str = "uct",
    depth: int | None = None,
    gamma: float | None = None,
    exploration: float | None = None,
    batch_size: int | None = None,
    max_steps: int | None = None,
    workers: int | None = None,
    threads: int = 1,
    records: PathLike | None = None,
    video: PathLike | None = None,
    plot: PathLike | None = None,
    overwrite: bool = False,
    observer: Observer | None = None,
) -> Any:
    """Play whole episodes, choosing each move by `playouts` playouts in copies of `env`.

    Gives an Evaluation, or for a list of budgets a dict from each to its own. In a game for two, it
    plays `opponent`. `observer` sees every real move, and keeps the episodes in this process.
    """
    budgets = read_budgets(playouts)
    terms, count = Terms.read(seed, None, max_steps, env_args), episode_count(episodes)
    chosen = read_options(method, depth, gamma, exploration, batch_size, guide is not None)
    given = read_settings(dict(workers=workers, threads=threads))
    files = outputs.Outputs.checked(records, video, plot, overwrite)
    threads = given.get("threads", 1)
    player = Player(playouts=budgets[0], given_options=chosen)
    if guide is None:
        source = Source.chosen(env).with_args(terms.env_args)
    else:
        from qcade.planning.guide import Guide

        agent = as_agent("guide", guide)
        source = agent._source(env, terms.env_args, evaluation=True)
        player = replace(player, guide=Guide(agent._network, threads))
    job = prepare_job(source, player, read_opponent(opponent, threads), terms)
    if files.video:
        outputs.check_it_draws(job)

    tasks = [Task(budget, episode) for budget in budgets for episode in range(count)]
    if observer:  # whatever it draws, the game's random numbers stay as they were
        observer = functools.partial(_observe, observer)
    playing = play_all(job, tasks, given.get("workers", usable_cores()), observer)
    finished = _collect(job, playing, len(tasks), files.records)
    results = {
        budget: summarize_played(job, [played for played in finished if played.playouts == budget])
        for budget in budgets
    }
    if files.plot:
        outputs.save_plot(files.plot, Path(source.name.text).name, results)
    if files.video:
        outputs.save_video(files.video, job, finished[-count])
    several = len(budgets) > 1 or isinstance(playouts, list | tuple | range)
    return results if several else results[budgets[0]]
