"""Tianshou's DQN with the settings of its own examples, measured once per machine.

Its pins conflict with qcade's, so it runs in a virtual environment of its own.
"""

import time
from typing import NamedTuple

import ale_py
import gymnasium
import numpy as np
import tianshou
import torch
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, ShmemVectorEnv
from tianshou.env.atari.atari_network import DQNet
from tianshou.env.atari.atari_wrapper import wrap_deepmind
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

from benchmarks import record
from benchmarks.tasks import CARTPOLE, EVAL_EPISODES, FIRST_SEED, LANDER, PEER_SEEDS, seeds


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
# From its test/discrete/test_dqn.py and examples/box2d/lunarlander_dqn.py. The first is for
# CartPole-v0, and solved v1 on one seed of three, so its gamma, n-step and target period are tuned.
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
}  # fmt: skip
PONG = Recipe(4, 4, 32, 1e-4, 0.99, 1, 250, lambda step: 0.01, 10_000, {})


class Training:
    def __init__(self, recipe, envs, network, seed, **replay):
        self.recipe, self.steps = recipe, 0
        envs.seed(seed)
        self.policy = DiscreteQLearningPolicy(model=network, action_space=envs.action_space[0])
        self.algorithm = DQN(
            policy=self.policy, optim=AdamOptimizerFactory(lr=recipe.lr), gamma=recipe.gamma,
            n_step_return_horizon=recipe.n_step, target_update_freq=recipe.target_updates,
            is_double=recipe is not PONG,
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


def _copies(race, count):
    return DummyVectorEnv([lambda: gymnasium.make(race.env)] * count)


def build(race, seed):
    recipe = RECIPES[race.env]
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    np.random.seed(seed)
    envs = _copies(race, recipe.envs)
    shapes = dict(state_shape=envs.observation_space[0].shape, action_shape=envs.action_space[0].n)
    return Training(recipe, envs, Net(**shapes, **recipe.network), seed)


def run_race(race, seed):
    training, tests = build(race, seed), _copies(race, EVAL_EPISODES)
    tests.seed(seed + 10_000)
    tester = Collector(training.policy, tests, raise_on_nan_in_buffer=False)
    figure = {"train_seconds": 0, "eval_seconds": 0, "version": tianshou.__version__}
    for until in range(race.eval_every, race.most_steps + 1, race.eval_every):
        figure["train_seconds"] += training.advance(until)
        start = time.perf_counter()
        result = tester.collect(n_episode=EVAL_EPISODES, reset_before_collect=True)
        figure["eval_seconds"] += time.perf_counter() - start
        if (score := float(result.returns.mean())) >= race.goal:
            break
    return figure | {"steps": training.steps, "score": score, "solved": score >= race.goal}


def _pong():
    gymnasium.register_envs(ale_py)
    return wrap_deepmind(gymnasium.make("PongNoFrameskip-v4"))


def pong_speed(vector, threads):
    """Batch 32 per 4 steps, timed once learning has started and the policy is nearly greedy."""
    torch.set_num_threads(threads)
    envs = vector([_pong] * PONG.envs)
    replay = dict(ignore_obs_next=True, save_only_last_obs=True, stack_num=4)
    training = Training(PONG, envs, DQNet(4, 84, 84, 6), FIRST_SEED, **replay)
    training.advance(400)
    speed = 1_600 / training.advance(2_000)
    envs.close()
    return {"steps_per_second": speed}


def speed():
    for vector, threads in ((DummyVectorEnv, 1), (DummyVectorEnv, 2), (ShmemVectorEnv, 2)):
        record.once(NAME, f"Pong/{vector.__name__}, {threads} threads", pong_speed, vector, threads)
    record.once(NAME, "start-up", record.start_up, NAME, "build(CARTPOLE, 0)")


def races():
    for race in (CARTPOLE, LANDER):
        for seed in seeds(PEER_SEEDS):
            record.once(NAME, f"{race.env}/{seed}", run_race, race, seed)


if __name__ == "__main__":
    speed()
    races()
