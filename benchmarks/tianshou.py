"""Tianshou's DQN with the settings of its own examples.

Its pins conflict with qcade's, so it runs in a virtual environment of its own.
"""

import importlib
import itertools
import os
import sys
import time
from typing import NamedTuple

import gymnasium
import numpy as np
import torch
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, ShmemVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

from benchmarks import record
from benchmarks.tasks import CARTPOLE, FIRST_SEED, LANDER, PONG, RACES, Stopwatch


class Recipe(NamedTuple):
    envs: int
    steps_per_update: int
    batch_size: int
    lr: float
    gamma: float
    n_step: int
    target_updates: int
    epsilon: object  # from the step
    replay_size: int
    network: dict


NAME = "tianshou"
STREAM = {"hidden_sizes": [128, 128]}
FRAMES_ONCE = dict(ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
# From its test_dqn.py, lunarlander_dqn.py and atari_dqn.py. The first is for CartPole-v0, and
# solved v1 on one seed of three, so its gamma, n-step and target period are tuned.
RECIPES = {
    CARTPOLE.env: Recipe(
        10, 10, 64, 1e-3, 0.99, 8, 50,
        lambda step: float(np.interp(step, [10_000, 50_000], [0.1, 0.01])),
        20_000, dict(hidden_sizes=[128] * 4),
    ),
    LANDER.env: Recipe(
        16, 16, 128, 0.013, 0.99, 4, 500,
        lambda step: max(0.01, 0.73 * (1 - 5e-6) ** step),
        100_000, dict(STREAM, dueling_param=(STREAM, STREAM)),
    ),
    PONG.env: Recipe(
        10, 10, 32, 1e-4, 0.99, 3, 500,
        lambda step: float(np.interp(step, [0, 10**6], [1, 0.05])), 100_000, {},
    ),
}  # fmt: skip
EQUAL = Recipe(4, 4, 32, 1e-4, 0.99, 1, 250, lambda step: 0.01, 10_000, {})


class Training:
    def __init__(self, recipe, envs, network, seed, **replay):
        self.recipe, self.steps = recipe, 0
        envs.seed(seed)
        self.policy = DiscreteQLearningPolicy(model=network, action_space=envs.action_space[0])
        self.algorithm = DQN(
            policy=self.policy, optim=AdamOptimizerFactory(lr=recipe.lr), gamma=recipe.gamma,
            n_step_return_horizon=recipe.n_step, target_update_freq=recipe.target_updates,
            is_double=recipe is not EQUAL,
        )  # fmt: skip
        self.replay = VectorReplayBuffer(recipe.replay_size, recipe.envs, **replay)
        self.collector = Collector(
            self.policy, envs, self.replay, exploration_noise=True, raise_on_nan_in_buffer=False
        )
        self.collector.reset()

    def advance(self, until):
        """Its trainer's loop, without the logging. Returns the seconds that it took."""
        recipe, start = self.recipe, time.perf_counter()
        with policy_within_training_step(self.policy):
            while self.steps < until:
                self.policy.set_eps_training(recipe.epsilon(self.steps))
                self.collector.collect(n_step=recipe.steps_per_update)
                self.steps += recipe.steps_per_update
                if self.steps > recipe.batch_size * recipe.envs:
                    self.algorithm.update(self.replay, recipe.batch_size)
        return time.perf_counter() - start


def _pong():
    from tianshou.env.atari.atari_wrapper import wrap_deepmind

    gymnasium.register_envs(importlib.import_module("ale_py"))
    return wrap_deepmind(gymnasium.make("PongNoFrameskip-v4"))


def _on_pong(recipe, vector, seed):
    from tianshou.env.atari.atari_network import DQNet

    return Training(recipe, vector([_pong] * recipe.envs), DQNet(4, 84, 84, 6), seed, **FRAMES_ONCE)


def _copies(race, count):
    return DummyVectorEnv([_pong if race is PONG else lambda: gymnasium.make(race.env)] * count)


def build(race, seed):
    recipe = RECIPES[race.env]
    torch.set_num_threads(os.cpu_count() if race is PONG else 1)  # more slow a small network
    torch.manual_seed(seed)
    np.random.seed(seed)
    if race is PONG:
        return _on_pong(recipe, DummyVectorEnv, seed)
    envs = _copies(race, recipe.envs)
    shapes = dict(state_shape=envs.observation_space[0].shape, action_shape=envs.action_space[0].n)
    return Training(recipe, envs, Net(**shapes, **recipe.network), seed)


def run_race(race, seed):
    training, testers = build(race, seed), {}
    for count in (race.probe, race.episodes):
        tests = _copies(race, count)
        tests.seed(seed + 10_000)
        testers[count] = Collector(training.policy, tests, raise_on_nan_in_buffer=False)

    def play(count):
        return testers[count].collect(n_episode=count, reset_before_collect=True).returns

    watch = Stopwatch(race)
    for until in itertools.count(race.eval_every, race.eval_every):  # the race has a deadline
        training.advance(until)
        if watch.solved(training.steps, play):
            return


def pong_speed(vector, threads):
    """Batch 32 per 4 steps, timed once learning has started and the policy is nearly greedy."""
    torch.set_num_threads(threads)
    training = _on_pong(EQUAL, vector, FIRST_SEED)
    training.advance(400)
    speed = 1_600 / training.advance(2_000)
    training.collector.env.close()
    held = training.replay.obs.nbytes / len(training.replay.obs)
    return {"steps_per_second": speed, "bytes_per_transition": held}


def speed():
    for vector, threads in ((DummyVectorEnv, 1), (DummyVectorEnv, 2), (ShmemVectorEnv, 2)):
        record.save(NAME, f"Pong/{vector.__name__}, {threads} threads", pong_speed(vector, threads))


if __name__ == "__main__":
    if sys.argv[1:] == ["speed"]:
        speed()
    else:
        run_race(RACES[sys.argv[1]], int(sys.argv[2]))
