"""Runs qcade in a scratch folder, and keeps the figures that every table needs."""

import compileall
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import qcade
from benchmarks.limits import LAPTOP_SPEED, bare_speed
from benchmarks.tasks import FIRST_SEED

TEST_SEED = 10_000
CURVE_POINTS = 10


@contextlib.contextmanager
def trained(env=None, **settings):
    with tempfile.TemporaryDirectory() as folder:
        yield qcade.train(env, out=folder, **settings)


def figures(run):
    names = ("steps", "updates", "seconds", "train_seconds", "score")
    return {name: getattr(run, name) for name in names} | {"solved": run.stopped_by == "score"}


def means_by_part(scores, steps, points):
    """The mean in each equal part of `steps`, from pairs of a step and a score. None if empty."""
    parts = [[] for _ in range(points)]
    for step, score in scores:
        parts[min(points - 1, step * points // steps)].append(score)
    return [round(statistics.fmean(part), 2) if part else None for part in parts]


def training_curve(run, points=CURVE_POINTS):
    """The mean score of the training episodes that ended in each of the run's equal parts."""
    episodes = map(json.loads, (run.path / "episodes.jsonl").read_text().splitlines())
    return means_by_part(((x["step"], x["return"]) for x in episodes), run.steps, points)


@contextlib.contextmanager
def trained_for(minutes, env, **settings):
    """The run and its figures. The minutes are scaled to this machine's speed."""
    # The best of three, so that a moment's slowness buys no time.
    speed = max(bare_speed()["bare_steps_per_second"] for _ in range(3))
    minutes *= LAPTOP_SPEED / speed
    with trained(env, minutes=minutes, seed=FIRST_SEED, eval_episodes=0, **settings) as run:
        yield run, figures(run) | {"bare_steps_per_second": speed, "curve": training_curve(run)}


def measure(env, test_episodes=0, curve=None, **settings):
    """`test` is the mean of fresh episodes, which no stop rule has selected.

    `curve` makes the learning curve from the run.
    """
    used = time.process_time()
    with trained(env, **settings) as run:
        found = figures(run) | {"processor_seconds": time.process_time() - used}
        if test_episodes:
            found["test"] = qcade.evaluate(run.agent, test_episodes, TEST_SEED).mean
        if curve:
            found["curve"] = curve(run)
        return found


def compile_qcade():
    """pip leaves a package compiled, as the peers are. A source tree may never be."""
    compileall.compile_dir(Path(qcade.__file__).parent, quiet=1)


def command(*words):
    """The whole command in a new process: its wall time and its standard output."""
    compile_qcade()
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "qcade", *map(str, words)],
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    return time.perf_counter() - start, done.stdout


def train_command(env, folder, *flags):
    seconds, output = command("train", env, "--out", folder, "--overwrite", "--json", *flags)
    result = json.loads(output)
    del result["run"]
    return result | {"command_seconds": seconds, "solved": result["stopped_by"] == "score"}


def learning_speed(run):
    """Steps per second from the first row of metrics that follows an update."""
    first, *_, last = (row for row in run.metrics if row["updates"])
    return (last["step"] - first["step"]) / (last["train_seconds"] - first["train_seconds"])
