"""`auto` with only a time budget, beside peers that get the same time.

python -m benchmarks.untuned [--tasks ...] [--who ...] [--seeds ...] runs a part of it.
"""

import argparse
import itertools
import os
import sys
from typing import Any, NamedTuple

import qcade
from benchmarks import record, running
from benchmarks.tasks import FIRST_SEED, DeepSea, seeds

EPISODES = 100
SEEDS = 3
ENTRANTS = ("qcade", "pqn", "PPO", "DQN", "RecurrentPPO", "constant")
MINATAR = ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")


class Task(NamedTuple):
    env: Any
    minutes: float
    goal: float | None = None  # None where only the peers set the bar
    settings: dict[str, Any] = {}


def _minigrid(name, minutes):
    return Task(f"minigrid:MiniGrid-{name}-v0", minutes, 0.9)


def _popgym(name):
    return Task(f"popgym-{name}Easy-v0", 2, 0.9, {"memory": "gru"})


TASKS = {
    "CliffWalking": Task("CliffWalking-v1", 0.5, -17),
    "MountainCar": Task("MountainCar-v0", 0.5, -110),
    "Taxi": Task("Taxi-v4", 0.5, 7.5),
    "Empty-8x8": _minigrid("Empty-8x8", 1),
    "DoorKey-5x5": _minigrid("DoorKey-5x5", 1),
    "DoorKey-8x8": _minigrid("DoorKey-8x8", 5),
    "Unlock": _minigrid("Unlock", 5),
    "DeepSea-20": Task(DeepSea, 2, 0.98),
    "highway": Task("highway_env:highway-fast-v0", 5),
    **{name: _popgym(name) for name in ("RepeatPrevious", "RepeatFirst", "PositionOnlyCartPole")},
    **{f"MinAtar-{game}": Task(f"MinAtar/{game}-v1", 5) for game in MINATAR},
}


def _score(result):
    return {"test": result.mean, "ci95": result.ci95}


def _qcade(task, seed, **more):
    load = os.getloadavg()[0]
    with running.trained(task.env, minutes=task.minutes, seed=seed, **task.settings, **more) as run:
        result = qcade.evaluate(run.agent, EPISODES, running.TEST_SEED)
        return running.figures(run) | _score(result) | {"load_before": round(load, 1)}


def _best_constant(task):
    actions = range(qcade.make(task.env).action_space.n)
    results = [
        qcade.evaluate(f"constant:{x}", EPISODES, running.TEST_SEED, env=task.env) for x in actions
    ]
    return _score(max(results, key=lambda result: result.mean))


def _entrants(name):
    peers = ["RecurrentPPO"] if TASKS[name].settings else ["PPO", "DQN"]
    return [
        "qcade",
        *["pqn"] * name.startswith("MinAtar"),
        *peers,
        *["constant"] * (name == "highway"),
    ]


def _measure(who, task, seed):
    if who == "qcade":
        return _qcade(task, seed)
    if who == "pqn":  # its preset's frequent evaluations would take up to half of its time
        return _qcade(task, seed, algo="pqn", eval_every=0)
    if who == "constant":
        return _best_constant(task)
    from benchmarks import untuned_peers

    return untuned_peers.run(who, task, seed, EPISODES)


def main(words=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--who", nargs="+", choices=ENTRANTS, default=ENTRANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=seeds(SEEDS))
    parser.add_argument(
        "--slowness", type=float, default=1, help="multiplies every time, to suit a slow machine"
    )
    args = parser.parse_args(list(words))
    for seed, name in itertools.product(args.seeds, args.tasks):
        task = TASKS[name]._replace(minutes=args.slowness * TASKS[name].minutes)
        for who in _entrants(name):
            if who in args.who and (who != "constant" or seed == FIRST_SEED):
                figure = _measure(who, task, seed) | {"minutes": task.minutes}
                record.save("untuned", f"{name}/{who}/{seed}", figure)


if __name__ == "__main__":
    main(sys.argv[1:])
