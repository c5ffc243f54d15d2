"""`qcade.plan`."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qcade.config.values import PathLike, number, read_settings
from qcade.envs.describe import describe
from qcade.envs.source import Source, default_step_cap
from qcade.errors import UsageError, notes
from qcade.machine import usable_cores
from qcade.planning import outputs
from qcade.planning.episodes import (
    Job,
    Played,
    Task,
    blamed_on_environment,
    built,
    runs_on_bare_board,
)
from qcade.planning.options import (
    DEPTH,
    EPISODES,
    GUIDED_EXPLORATION,
    PLAYOUTS,
    Options,
    read_budgets,
    read_options,
)
from qcade.planning.trial import faithful_copier
from qcade.planning.workers import play_all
from qcade.scores import summarize

if TYPE_CHECKING:
    from qcade.agent import Agent
    from qcade.planning.guide import Guide


def _guided(guide: Any, env: Any, env_args: dict[str, Any], threads: int) -> tuple["Guide", Source]:
    """The guide, and the environment with the keywords that it was trained with."""
    from qcade.agent import Agent
    from qcade.api import load
    from qcade.planning.guide import Guide

    if not isinstance(guide, Agent | str | os.PathLike):
        raise UsageError(
            f"guide must be an agent, a run's folder or a weights file, not {guide!r}."
        )
    agent = guide if isinstance(guide, Agent) else load(guide)
    return Guide(agent._network, threads), agent._source(env, env_args, evaluation=True)


def _examined(
    source: Source, guide: "Guide | None", chosen: dict[str, Any], seed: int, max_steps: int | None
) -> Job:
    defaults: dict[str, Any] = {}
    with blamed_on_environment("before the first episode"), built(source, 0) as env:
        spec = describe(env)
        if guide:
            from qcade.episodes import check_fits

            check_fits(guide.spec, spec, source.name.text)
            # A roll-out's crash tells the guide something only if it tried not to crash.
            depth = DEPTH if runs_on_bare_board(env, guide) else 0
            defaults = dict(gamma=guide.settings.gamma, exploration=GUIDED_EXPLORATION, depth=depth)
        copier = faithful_copier(env, source, spec)
    options = Options(**defaults | chosen)
    return Job(source, spec, copier, options, guide, seed, max_steps or default_step_cap(spec))


def _play(job: Job, tasks: list[Task], workers: int, records: Path | None) -> list[Played]:
    finished: list[Played] = []
    try:
        with contextlib.closing(play_all(job, tasks, workers)) as episodes:
            for played in episodes:
                finished.append(played)
                notes.info(
                    f"{len(finished)}/{len(tasks)}  playouts {played.playouts:,}  episode "
                    f"{played.episode.number}  return {sum(played.episode.returns):,.2f}  "
                    f"length {played.episode.length:,}"
                )
    finally:  # the episodes that ended before a failure or a signal are kept
        finished.sort(key=lambda played: (played.playouts, played.episode.number))
        if records and finished:
            outputs.save_records(records, job, finished)
    return finished


def plan(
    env: Any,
    playouts: int | Sequence[int] = PLAYOUTS,
    episodes: int | None = None,
    seed: int = 0,
    *,
    env_args: dict[str, Any] | None = None,
    guide: "Agent | PathLike | None" = None,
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
) -> Any:
    """Play whole episodes, choosing each move by `playouts` playouts in copies of `env`.

    Gives an Evaluation, or for a list of budgets a dict from each to its own.
    """
    budgets = read_budgets(playouts)
    count = EPISODES if episodes is None else number("episodes", episodes, int, 1, 10**6)
    chosen = read_options(method, depth, gamma, exploration, batch_size, guide is not None)
    if max_steps is not None:
        max_steps = number("max_steps", max_steps, int, 1)
    given = read_settings(dict(seed=seed, env_args=env_args, workers=workers, threads=threads))
    files = outputs.Outputs.checked(records, video, plot, overwrite)
    args = given.get("env_args", {})
    if guide is None:
        rater, source = None, replace(Source.chosen(env), args=args)
    else:
        rater, source = _guided(guide, env, args, given.get("threads", 1))
    job = _examined(source, rater, chosen, given.get("seed", 0), max_steps)
    if files.video:
        outputs.check_it_draws(job)

    tasks = [Task(budget, episode) for budget in budgets for episode in range(count)]
    finished = _play(job, tasks, given.get("workers", usable_cores()), files.records)
    results = {
        budget: summarize([p.episode for p in finished if p.playouts == budget], job.spec.parts)
        for budget in budgets
    }
    if files.plot:
        outputs.save_plot(files.plot, Path(source.name.text).name, results)
    if files.video:
        outputs.save_video(files.video, job, finished[-count])
    several = len(budgets) > 1 or isinstance(playouts, list | tuple | range)
    return results if several else results[budgets[0]]
