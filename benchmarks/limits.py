"""How fast the emulators step with no learner: the unit in which machines' times compare."""

import time

import numpy as np
from ale_py import AtariVectorEnv

from qcade.machine import usable_cores

STEPS_PER_CORE = 20_000
LAPTOP_SPEED = 4_200  # the bare speed for which budgets in minutes are stated


def bare_speed():
    """Measured beside each timed run, since a shared machine's speed drifts."""
    cores = usable_cores()
    envs = AtariVectorEnv("pong", 8 * cores, num_threads=cores)
    envs.reset(seed=0)
    shape = (STEPS_PER_CORE * cores // envs.num_envs, envs.num_envs)
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=shape)
    start = time.perf_counter()
    for row in actions:
        envs.step(row)
    speed = actions.size / (time.perf_counter() - start)
    envs.close()
    return {"bare_steps_per_second": speed}
