"""Plays a job's episodes, here or in workers. Each depends on its number, never on the process."""

import contextlib
import math
import queue
import random
import sys
import time
import zlib
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qcade.envs.runner import Episode
from qcade.envs.seeding import Randomness, seeded_globals
from qcade.envs.source import Env
from qcade.envs.writer import RowWriter, blame_environment
from qcade.errors import RunError
from qcade.planning.copies import legal_actions
from qcade.planning.jobs import Job, Player, opened
from qcade.planning.search import Choice, Flat, GuidedTree, Simulator, Tree
from qcade.planning.simulators import CopySimulator, mover_sign, native_simulator
from qcade.processes import CannotTravel, Worker, WorkerLost
from qcade.scores import Evaluation, as_match, summarize
from qcade.state import Array, derived_seed


class Task(NamedTuple):
    playouts: int
    number: int


@dataclass(frozen=True)
class Played:
    """With two players, the episode's return is that of the job's `player`."""

    playouts: int
    episode: Episode
    actions: list[int]
    checksum: int  # of its actions and observations, to tell games apart
    cpu_seconds: float


class Move(NamedTuple):
    """A position of the real episode, and what is about to be done there."""

    job: Job
    playouts: int
    number: int  # the episode's
    seed: int  # its reset's
    env: Env
    row: Array  # of length 1, and overwritten by the next step
    result: tuple[Any, ...]  # what reset or step returned
    action: int | None  # None at the episode's end
    values: Array  # for each action, from the mover's side; NaN where it has none
    visits: Array


Observer = Callable[[Move], object]


class Game:
    """One real episode."""

    def __init__(
        self, job: Job, number: int, seed: int, cleanup: contextlib.ExitStack, render: bool = False
    ) -> None:
        self.job, self.number, self.seed, self.cleanup = job, number, seed, cleanup
        self.row, self.actions = job.spec.blank_rows(1), list[int]()
        self.writer, source = RowWriter(job.spec, self.row), job.source
        self.env = cleanup.enter_context(opened(source, self.seed_for("globals"), job.slot, render))
        # As the runner does, so that these are the episodes that `qcade eval` plays.
        own = Randomness() if source.reading > 1 and not source.follows_its_seed else None
        self.randomness = own or contextlib.nullcontext()
        with self.randomness:
            if own:
                own.begin_episode(self.env, seed)
            self.result: tuple[Any, ...] = self.env.reset(seed=seed)
        self.writer.reset(0, self.result)

    def seed_for(self, purpose: str) -> int:
        return self.job.seed_for(purpose, self.number)

    def step(self, action: int) -> Array:
        """Gives each game's reward, which with two players is that of the job's `player`."""
        sign = self.side * mover_sign(self.job.spec, self.row)
        self.actions.append(action)
        with self.randomness:
            self.result = self.env.step(self.job.spec.actions.value(action))
        self.writer.step(0, action, self.result)
        rewards: Array = sign * self.row["reward"][0]
        return rewards

    @property
    def side(self) -> int:
        """-1 where the job's `player` has the second seat."""
        return -1 if self.job.opponent and self.number % 2 else 1

    def chooser(self, player: Player, role: str = "") -> Callable[[], Choice]:
        """`role` gives each player random numbers of their own."""
        if player.guide:
            self.cleanup.enter_context(player.guide.configured())
        if not player.playouts:
            picks = random.Random(self.seed_for(role + "actions"))
            return lambda: self._without_search(player, picks)
        options, seed = player.options(self.env, self.job.spec), self.seed_for(role + "ties")
        shared = (self._simulator(player, role), options, player.playouts, seed)
        unguided = Flat if options.method == "flat" else Tree
        search = GuidedTree(*shared, player.guide) if player.guide else unguided(*shared)
        searches = self.seed_for("searches")

        def choose() -> Choice:
            with seeded_globals(derived_seed(searches, "move", len(self.actions))):
                return search.choose(self.row)

        return choose

    def _simulator(self, player: Player, role: str) -> Simulator:
        job, seed = self.job, self.seed_for(role + "playouts")
        if native := native_simulator(self.env, job.spec, player.learned):
            return native(self.env, seed)
        assert job.copier is not None
        copier = job.copier(self.env, job.source, self.seed_for(role + "copies"))
        self.cleanup.callback(copier.close)
        return CopySimulator(copier, job.spec, seed, player.learned)

    def _without_search(self, player: Player, picks: random.Random) -> Choice:
        legal = legal_actions(self.job.spec, self.row)
        if player.guide is None:
            return Choice(picks.choice([player.constant] if player.constant in legal else legal))
        q = player.guide.rate(self.row, [None])[0][0].tolist()
        values = {action: q[action] for action in legal}
        explores = picks.random() < player.epsilon
        return Choice(picks.choice(legal) if explores else max(legal, key=q.__getitem__), values)

    def move(self, choice: Choice | None) -> Move:
        count = self.job.spec.actions.count
        values, visits = np.full(count, math.nan), np.zeros(count, np.int64)
        if choice:
            values[list(choice.values)] = list(choice.values.values())
            visits[list(choice.visits)] = list(choice.visits.values())
        position = (self.number, self.seed, self.env, self.row, self.result)
        action = choice.action if choice else None
        return Move(self.job, self.job.player.playouts, *position, action, values, visits)


def play(job: Job, task: Task, observer: Observer | None = None) -> Played:
    started, spec, number = time.process_time(), job.spec, task.number
    job = replace(job, player=replace(job.player, playouts=task.playouts))
    returns, clipped = np.zeros((2, len(spec.parts)))
    # Each opening is played twice, once from each seat.
    opening = random.Random(job.seed_for("opening", number // 2))
    when, checksum = f"in episode {number}", 0

    with contextlib.ExitStack() as cleanup:
        with blame_environment(when):
            game = Game(job, number, job.seed_for("episode", number), cleanup)
            choose = {game.side: game.chooser(job.player)}
            if job.opponent:
                choose[-game.side] = game.chooser(job.opponent, "opponent's ")
        row, actions = game.row, game.actions
        while not row["last"][0] and len(actions) != job.step_cap:
            with blame_environment(when):
                if len(actions) < job.opening_moves:
                    choice = Choice(opening.choice(legal_actions(spec, row)))
                else:
                    choice = choose[mover_sign(spec, row)]()
            if observer:
                observer(game.move(choice))
            with blame_environment(when):
                returns += game.step(choice.action)
            clipped += row["reward"][0].clip(-1, 1)
            for name in ("prev_action", *(field.key for field in spec.fields)):
                checksum = zlib.crc32(row[name].tobytes(), checksum)
        if observer:
            observer(game.move(None))
    info = game.result[-1]
    episode = Episode(
        number,
        len(actions),
        tuple(returns.tolist()),
        tuple(clipped.tolist()) if spec.family != "other" else (),
        capped=len(actions) == job.step_cap and not row["terminal"][0],
        info={key: np.asarray(info[key]).tolist() for key in job.log_info if key in info},
    )
    return Played(task.playouts, episode, actions, checksum, time.process_time() - started)


class _HostedJob:
    def __init__(self, job: Job) -> None:
        self.job = job

    def play(self, task: Task) -> Played:
        played = play(self.job, task)
        sys.stdout.flush()  # the worker will be killed, and the game's prints must not be lost
        return played


def _play_in_workers(job: Job, tasks: list[Task], count: int) -> Generator[Played, None, None]:
    idle = queue.SimpleQueue[Worker]()

    def play_in_a_worker(task: Task) -> Played:
        worker = idle.get()
        try:
            played: Played = worker.call("play", task)
            return played
        except WorkerLost as error:
            raise RunError(
                f"The process playing episode {task.number} died with status {error.status}. "
                "Use --workers 0 to see the failure in this one."
            ) from None
        finally:
            idle.put(worker)

    with contextlib.ExitStack() as cleanup:
        workers = list[Worker]()
        for _ in range(count):
            workers.append(Worker(_HostedJob, job))
            cleanup.callback(workers[-1].stop, 0)  # it holds nothing that needs saving
        for worker in workers:
            with contextlib.suppress(WorkerLost):  # its first episode reports that
                worker.wait_until_built()
            idle.put(worker)
        threads = ThreadPoolExecutor(count)
        cleanup.callback(threads.shutdown, cancel_futures=True)
        for worker in workers:
            cleanup.callback(worker.kill)  # first of all, which frees the threads
        for future in as_completed([threads.submit(play_in_a_worker, task) for task in tasks]):
            yield future.result()


def play_all(
    job: Job, tasks: list[Task], workers: int, observer: Observer | None = None
) -> Generator[Played, None, None]:
    """Each episode as it ends. Closing this ends every worker."""
    count = min(workers, len(tasks))
    guides_travel = all(player.guide.can_travel for player in job.players if player.guide)
    if count > 1 and guides_travel and not (observer or job.source.is_instance):
        with contextlib.suppress(CannotTravel):  # raised before any episode is played
            yield from _play_in_workers(job, tasks, count)
            return
    for task in tasks:
        yield play(job, task, observer)


def summarize_played(job: Job, finished: list[Played]) -> Evaluation:
    """`finished` is in the order of the episodes' numbers."""
    evaluation = summarize([played.episode for played in finished], job.spec.parts)
    if job.opponent is None:
        return evaluation
    return as_match(evaluation, [played.checksum for played in finished], job.opening_moves)
