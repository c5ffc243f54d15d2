"""Plays one whole episode by planning. It depends on its number alone, never on the process."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from qcade import user_code
from qcade.envs.runner import Episode
from qcade.envs.source import Env, Source
from qcade.envs.writer import Misbehaved, RowWriter
from qcade.errors import RunError, UsageError
from qcade.planning.copied import CopiedSimulator, reshapes_rewards
from qcade.planning.copying import CopierClass
from qcade.planning.flat import Flat
from qcade.planning.guided import GuidedTree
from qcade.planning.luck import global_luck
from qcade.planning.options import Options
from qcade.planning.simulator import Simulator
from qcade.planning.snake import SnakeSimulator, is_plain_snake
from qcade.planning.tree import Tree
from qcade.spec import Spec
from qcade.state import derived_seed

if TYPE_CHECKING:
    from qcade.planning.guide import Guide


@dataclass(frozen=True)
class Job:
    """All that the episodes of one call share."""

    source: Source
    spec: Spec
    copier: CopierClass
    options: Options
    guide: "Guide | None"
    seed: int
    step_cap: int | None

    def seed_for(self, purpose: str, number: int) -> int:
        """An "episode" gets the seed that `qcade eval` gives it."""
        return derived_seed(derived_seed(self.seed, "evaluation"), purpose, number)


class Task(NamedTuple):
    playouts: int
    number: int


@dataclass(frozen=True)
class Played:
    playouts: int
    episode: Episode
    actions: list[int]
    cpu_seconds: float


@contextlib.contextmanager
def blamed_on_environment(when: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, RunError):
        raise
    except Misbehaved as error:
        raise RunError(f"The environment failed {when}: {error}") from None
    except Exception as error:
        raise RunError(f"Planning failed {when}.\n{user_code.user_traceback(error)}") from None


@contextlib.contextmanager
def built(source: Source, seed: int, render: bool = False) -> Iterator[Env]:
    """An environment for one episode, with the luck that `reset` does not seed made repeatable."""
    with global_luck(seed):
        env = source.make(render=render)
        try:
            env.action_space.seed(seed)
            yield env
        finally:
            if not source.is_instance:
                env.close()


def runs_on_bare_board(env: Env, guide: "Guide | None") -> bool:
    return is_plain_snake(env) and not (guide and reshapes_rewards(guide.settings))


def _simulator(job: Job, env: Env, number: int, cleanup: contextlib.ExitStack) -> Simulator:
    seed, learned = job.seed_for("playouts", number), job.guide.settings if job.guide else None
    if runs_on_bare_board(env, job.guide):
        return SnakeSimulator(env, seed)
    copier = job.copier(env, job.source, job.seed_for("copies", number))
    cleanup.callback(copier.close)
    return CopiedSimulator(copier, job.spec, seed, learned)


def _planner(job: Job, task: Task, env: Env, cleanup: contextlib.ExitStack) -> Tree | Flat:
    simulator = _simulator(job, env, task.number, cleanup)
    shared = (simulator, job.options, task.playouts, job.seed_for("ties", task.number))
    if job.guide:
        cleanup.enter_context(job.guide.configured())
        return GuidedTree(*shared, job.guide)
    return Flat(*shared) if job.options.method == "flat" else Tree(*shared)


def play(job: Job, task: Task) -> Played:
    started, spec, number = time.process_time(), job.spec, task.number
    row, actions = spec.blank_rows(1), list[int]()
    writer = RowWriter(spec, row)
    returns, clipped = np.zeros((2, len(spec.parts)))
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(blamed_on_environment(f"in episode {number}"))
        env = cleanup.enter_context(built(job.source, job.seed_for("globals", number)))
        writer.reset(0, env.reset(seed=job.seed_for("episode", number)))
        planner = _planner(job, task, env, cleanup)
        searches = job.seed_for("searches", number)
        while not row["last"][0] and len(actions) != job.step_cap:
            with global_luck(derived_seed(searches, "move", len(actions))):
                actions.append(planner.act(row))
            writer.step(0, actions[-1], env.step(spec.actions.value(actions[-1])))
            returns += row["reward"][0]
            clipped += row["reward"][0].clip(-1, 1)
    episode = Episode(
        number,
        len(actions),
        tuple(returns.tolist()),
        tuple(clipped.tolist()) if spec.family != "other" else (),
        capped=len(actions) == job.step_cap and not row["terminal"][0],
    )
    return Played(task.playouts, episode, actions, time.process_time() - started)
