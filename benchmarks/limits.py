"""How fast the emulators step with no learner, which no training can beat."""

import os
import time

import numpy as np
from ale_py import AtariVectorEnv

from benchmarks import record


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
    cores = os.cpu_count()
    emulators = AtariVectorEnv("pong", 8 * cores, num_threads=cores)
    record.save("limits", "Pong", _speed(emulators, 20_000 * cores))
