"""Snake by search, by learning and by both: python -m benchmarks.planning [FIGURE...]

Everything runs in this process, and seconds are its CPU time. Seeds below 100 are for tuning.
"""

import argparse
import copy
import random
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium

import qcade
from benchmarks.record import save
from qcade.planning.options import DEPTH, GAMMA
from qcade.planning.simulators import SnakeSimulator

SEED = 100
RUN = Path("runs/benchmark-snake")


def summary(evaluation):
    return {
        "mean": evaluation.mean,
        "ci95": [round(end, 2) for end in evaluation.ci95],
        "returns": evaluation.returns,
        "mean_length": statistics.fmean(evaluation.lengths),
        "capped": evaluation.capped,
    }


def planned(env, playouts, episodes=20, **keywords):
    started = time.process_time()
    evaluation = qcade.plan(env, playouts, episodes, SEED, workers=0, **keywords)
    return {**summary(evaluation), "cpu_seconds": round(time.process_time() - started, 1)}


def snake(size, playouts, **keywords):
    episodes = 5 if playouts == 1000 else 20
    return planned("Snake", playouts, episodes, env_args={"size": size}, **keywords)


def trained():
    started = time.process_time()
    run = qcade.train("Snake", seed=SEED, out=RUN, overwrite=True)
    seconds = round(time.process_time() - started, 1)
    evaluation = qcade.evaluate(run.agent, 20, SEED)
    return {**summary(evaluation), "steps": run.steps, "cpu_seconds": seconds}


def playouts_per_second(playout, count):
    started = time.process_time()
    for _ in range(count):
        playout()
    return count / (time.process_time() - started)


def speed():
    """From the start of a 10x10 game: a copy and DEPTH steps, and then the whole search."""
    env = qcade.make("Snake")
    env.reset(seed=SEED)
    simulator, picks = SnakeSimulator(env, SEED), random.Random(SEED)

    def bare():
        simulator.restart()
        simulator.roll_out(DEPTH, GAMMA)

    def through_deepcopy():
        twin, turn = copy.deepcopy(env), picks.choice((0, 2))
        for _ in range(DEPTH):
            twin.step(turn)  # circling, which survives without looking

    def searches_per_second(game, playouts, moves=20):
        started = time.process_time()
        evaluation = qcade.plan(game, playouts, 5, SEED, max_steps=moves, workers=0)
        return playouts * sum(evaluation.lengths) / (time.process_time() - started)

    def wrapped():
        return gymnasium.Wrapper(qcade.make("Snake"))

    rates = {
        "playout": playouts_per_second(bare, 200_000),
        "playout_through_deepcopy": playouts_per_second(through_deepcopy, 4_000),
        "search": searches_per_second("Snake", 100),
        "search_through_deepcopy": searches_per_second(wrapped, 100),
    }
    ratios = {
        f"{kind}_ratio": round(rates[kind] / rates[f"{kind}_through_deepcopy"], 1)
        for kind in ("playout", "search")
    }
    return {f"{name}_per_second": round(rate) for name, rate in rates.items()} | ratios


FIGURES = {
    "speed": speed,
    "uct-5x5-100": partial(snake, 5, 100),
    "uct-10x10-10": partial(snake, 10, 10),
    "uct-10x10-100": partial(snake, 10, 100),
    "flat-5x5-100": partial(snake, 5, 100, method="flat"),
    "flat-10x10-100": partial(snake, 10, 100, method="flat"),
    "uct-10x10-1000": partial(snake, 10, 1000),
    "uct-15x15-1000": partial(snake, 15, 1000),
    "agent-10x10": trained,
    "guided-10x10-100": partial(snake, 10, 100, guide=RUN),
    # The guide brings its own discount, so this shows how much of its gain is only that.
    "uct-10x10-100-gamma-0.99": partial(snake, 10, 100, gamma=0.99),
    "uct-cartpole-20": partial(planned, "CartPole-v1", 20, 3),
}


def main(words=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", metavar="FIGURE", help=", ".join(FIGURES))
    names = parser.parse_args(list(words)).figures or FIGURES
    if unknown := set(names) - FIGURES.keys():
        parser.error(f"there is no figure {min(unknown)}")
    for name in names:
        save("planning", name, FIGURES[name]())


if __name__ == "__main__":
    main(sys.argv[1:])
