"""What qcade makes of an environment, found out in seconds and without training."""

import contextlib
import logging
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from qcade.acting import random_actions
from qcade.config.settings import Settings
from qcade.envs.runner import Episode, Runner
from qcade.envs.terms import step_cap
from qcade.errors import RunError, notes
from qcade.spec import Spec
from qcade.training.environments import Environments
from qcade.training.request import Request

PLAY_SECONDS = 2.0
MOST_SECONDS = 8.0  # while no episode has ended
MOST_EPISODES = 100
RESUME_TICKS = 5


@dataclass
class Checkup:
    settings: Settings
    spec: Spec
    repeatable: bool | None  # None where finding out would step a live game twice
    resumes_exactly: bool | None = None
    steps_per_second: float = 0.0  # of one copy
    random_score: float | None = None
    episodes: int = 0
    warnings: list[str] = field(default_factory=list)


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self.messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    handler = _Collector([])
    notes.addHandler(handler)
    try:
        yield handler.messages
    finally:
        notes.removeHandler(handler)


def _random_tick(runner: Runner, generator: np.random.Generator) -> tuple[int, list[Episode]]:
    spec = runner.plan.spec
    mask = runner.rows["mask"] if spec.masked else None
    runner.send(random_actions(generator.random(runner.count), spec.actions.count, mask))
    tick = runner.receive()
    for cause in tick.failures.values():
        raise RunError(f"The environment failed in random play: {cause}")
    if tick.warning:
        runner.warn_once("space", f"In random play, {tick.warning}")
    return tick.steps, tick.episodes


def _play_randomly(runner: Runner, checkup: Checkup) -> None:
    generator, returns, steps = np.random.default_rng(checkup.settings.seed), list[float](), 0
    started = time.perf_counter()
    while True:
        stepped, episodes = _random_tick(runner, generator)
        steps, seconds = steps + stepped, time.perf_counter() - started
        returns += [sum(episode.returns) for episode in episodes]
        out_of_time = seconds > (PLAY_SECONDS if returns else MOST_SECONDS)
        if len(returns) >= MOST_EPISODES or (steps and out_of_time):
            break
    checkup.steps_per_second, checkup.episodes = steps / seconds, len(returns)
    checkup.random_score = statistics.fmean(returns) if returns else None


def _resumes_exactly(runner: Runner) -> bool:
    def play() -> list[bytes]:
        generator = np.random.default_rng(0)
        return [
            _random_tick(runner, generator) and runner.rows.tobytes() for _ in range(RESUME_TICKS)
        ]

    runner.start(0)
    play()
    state = runner.state_dict()
    expected = play()
    runner.load_state_dict(state)
    return play() == expected


def check_environment(request: Request) -> Checkup:
    """Runs the checks that training runs, and then plays at random on one copy."""
    with contextlib.ExitStack() as stack:
        environments = Environments(request, stack)
        settings, spec = environments.new_settings(thorough=True)
        checkup = Checkup(settings, spec, environments.findings.repeatable)
        plan = replace(environments.plan(settings, spec), step_cap=step_cap(spec, settings))
        if spec.vector_size:
            plan = replace(plan, step_cap=None)
        runner = environments.runner(plan, spec.vector_size or 1, request.given.get("workers", 0))
        runner.start(settings.seed)
        _play_randomly(runner, checkup)
        if settings.restore_steps:
            checkup.resumes_exactly = not spec.vector_size and _resumes_exactly(runner)
    return checkup
