"""The LunarLander study, and what a sweep costs beyond its trials."""

import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomli_w

from benchmarks import record, running
from benchmarks.tasks import seeds

PICTURE = record.DOCS / "images/lander-study.png"
# With no evaluation and no test, so that all but training counts as overhead.
WORK = dict(env="CartPole-v1", eval_episodes=0)
LONG_STEPS = 300_000
SHORT_TRIALS = 21


def study():
    with tempfile.TemporaryDirectory() as folder:
        seconds, output = running.command(
            "sweep", "examples/lander_study.toml", "--out", folder, "--json"
        )
        kept = ("varied", "status", "score", "steps", "stopped_by")
        trials = [{key: trial[key] for key in kept} for trial in json.loads(output)["trials"]]
        record.save("study", "study", {"seconds": seconds, "trials": trials})
        running.command("report", folder, "--out", PICTURE)


def _sweep(count, steps, workers):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "sweep.toml")
        file.write_text(
            tomli_w.dumps(dict(WORK, steps=steps, seeds=[*seeds(count)], test_episodes=0))
        )
        words = ("sweep", file, "--out", Path(folder, "out"), "--workers", workers, "--json")
        seconds, output = running.command(*words)
    return seconds, [trial["train_seconds"] for trial in json.loads(output)["trials"]]


def _alone(seed):
    with tempfile.TemporaryDirectory() as folder:
        flags = ("--steps", LONG_STEPS, "--seed", seed, "--eval-episodes", 0)
        return running.train_command(WORK["env"], folder, *flags)["train_seconds"]


def overhead():
    start = time.perf_counter()
    with ThreadPoolExecutor(2) as both:
        training = list(both.map(_alone, seeds(2)))
    figure = {"seconds": time.perf_counter() - start, "train_seconds": statistics.fmean(training)}
    record.save("sweeps", "independent", figure)
    seconds, training = _sweep(2, LONG_STEPS, workers=2)
    record.save(
        "sweeps", "swept", {"seconds": seconds, "train_seconds": statistics.fmean(training)}
    )
    one, many = (
        seconds - sum(training)
        for seconds, training in (_sweep(count, 2_000, workers=1) for count in (1, SHORT_TRIALS))
    )
    record.save("sweeps", "overhead", {"once": one, "each": (many - one) / (SHORT_TRIALS - 1)})
