"""Speed and memory as a run gets longer, and as its replay gets larger."""

import tempfile
import time

import psutil

from benchmarks import record, running
from benchmarks.replay import fill
from benchmarks.tasks import CARTPOLE, FIRST_SEED
from qcade.training.prepare import prepare
from qcade.training.request import gather
from qcade.training.signals import StopSignals

TIMED_STEPS = 16_000


def _resident():
    return psutil.Process().memory_info().rss


def _cartpole(steps):
    """Its replay is full at 100,000 steps."""
    held = []

    def note(row):
        held.extend([_resident()] * (row["step"] >= 100_000))

    settings = dict(steps=steps, seed=FIRST_SEED, eval_episodes=0, on_metrics=note)
    # A small budget would otherwise get more updates a step.
    with running.trained(CARTPOLE.env, steps_per_update=16, **settings) as run:
        speed = running.learning_speed(run)
    return {"steps_per_second": speed, "bytes": held[:1] + held[-1:]}


def _pong(rows):
    with tempfile.TemporaryDirectory() as folder:
        given = dict(
            replay_size=rows,
            learning_starts=1_000,
            seed=FIRST_SEED,
            eval_episodes=0,
            checkpoint_replay=False,
        )
        with prepare(gather("Pong", given, out=folder), StopSignals()) as trainer:
            experience, progress, loop = trainer.experience, trainer.progress, trainer.run()
            fill(experience.ring, experience.spec, rows)
            while experience.learner.updates < 50:
                next(loop)
            before, first, start = _resident(), progress.steps, time.perf_counter()
            while progress.steps < first + TIMED_STEPS:
                next(loop)
            speed = (progress.steps - first) / (time.perf_counter() - start)
            return {"steps_per_second": speed, "bytes": [before, _resident()]}


def main():
    for steps in (50_000, 500_000):
        record.save("scaling", f"CartPole/{steps}", _cartpole(steps))
    for rows in (100_000, 1_000_000):
        record.save("scaling", f"Pong/{rows}", _pong(rows))
