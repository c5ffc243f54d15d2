"""How fast the environments step with no learner, which no training can beat."""

import os
import time

import gymnasium
import numpy as np
from ale_py import AtariVectorEnv

from benchmarks import record
from benchmarks.tasks import CARTPOLE, LANDER


def _speed(envs, steps):
    envs.reset(seed=0)
    shape = (steps // envs.num_envs, envs.num_envs)
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=shape)
    start = time.perf_counter()
    for row in actions:
        envs.step(row)
    speed = actions.size / (time.perf_counter() - start)
    envs.close()
    return {"steps_per_second": speed}


def main():
    for race, steps in ((CARTPOLE, 400_000), (LANDER, 40_000)):
        record.save("limits", race.env, _speed(gymnasium.make_vec(race.env, 16), steps))
    cores = os.cpu_count()
    emulators = AtariVectorEnv("pong", 8 * cores, num_threads=cores)
    record.save("limits", "Pong", _speed(emulators, 20_000 * cores))
