"""`auto` with only a time budget, beside peers that get the same time.

python -m benchmarks.untuned [TASK ...] runs qcade alone on those tasks, where `main` runs all.
"""

import os
import sys
from typing import Any, NamedTuple

import qcade
from benchmarks import record, running
from benchmarks.tasks import DeepSea, seeds

EPISODES = 100
SEEDS = 3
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


def _peers(name, task, seed):
    from benchmarks import untuned_peers

    if name.startswith("MinAtar"):
        yield "pqn", _qcade(task, seed, algo="pqn")
    for peer in ("RecurrentPPO",) if task.settings else ("PPO", "DQN"):
        yield peer, untuned_peers.run(peer, task, seed, EPISODES)


def _best_constant(task):
    actions = range(qcade.make(task.env).action_space.n)
    results = [
        qcade.evaluate(f"constant:{x}", EPISODES, running.TEST_SEED, env=task.env) for x in actions
    ]
    return _score(max(results, key=lambda result: result.mean))


def main(names=tuple(TASKS), peers=True):
    for seed in seeds(SEEDS):
        for name in names:
            record.save("untuned", f"{name}/qcade/{seed}", _qcade(TASKS[name], seed))
            for peer, figure in _peers(name, TASKS[name], seed) if peers else ():
                record.save("untuned", f"{name}/{peer}/{seed}", figure)
    if peers and "highway" in names:
        record.save("untuned", "highway/constant/0", _best_constant(TASKS["highway"]))


if __name__ == "__main__":
    main(sys.argv[1:] or tuple(TASKS), peers=False)
