"""Where the main process spends its time while it learns Pong with the defaults."""

import cProfile
import pstats
import re
from pathlib import Path

from benchmarks import record, running
from benchmarks.tasks import FIRST_SEED

LINES = 10


def _name(file, function):
    built_in = re.search(r"method '?(?:\w+\.)*(\w+)", function)
    return built_in[1] if built_in else f"{Path(file).name}: {function}"


def main():
    def train(steps):
        with running.trained("Pong", seed=FIRST_SEED, steps=steps, eval_episodes=0):
            pass

    train(6_000)  # so that imports are not counted
    profile = cProfile.Profile()
    profile.runcall(train, 60_000)
    stats = pstats.Stats(profile)
    lines = sorted(stats.stats.items(), key=lambda line: -line[1][2])[:LINES]
    shares = [
        [_name(file, name), own / stats.total_tt] for (file, _, name), (_, _, own, *_) in lines
    ]
    record.save("profile", "Pong", {"shares": shares})
