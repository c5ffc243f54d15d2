"""Stable-Baselines3, sb3-contrib and SBX, with RL Zoo's settings.

python -m benchmarks.stable_baselines LIBRARY ALGORITHM ENV SEED runs one entrant of the race.
"""

import importlib
import os
import sys
import time

import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks import record
from benchmarks.tasks import CARTPOLE, FIRST_SEED, LANDER, PEER_SEEDS, PONG, RACES, Stopwatch, seeds

NAME = "stable_baselines"
WIDE = {"net_arch": [256, 256]}


def _falling(start):
    return LinearSchedule(start, 0.0, 1.0)


# On small tasks DQN explores for as many steps as in the Zoo, but may run past the Zoo's budget.
ZOO = {
    ("DQN", CARTPOLE): dict(
        steps=150_000, learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
        learning_starts=1_000, target_update_interval=10, train_freq=256, gradient_steps=128,
        exploration_fraction=8_000 / 150_000, exploration_final_eps=0.04, policy_kwargs=WIDE,
    ),
    ("DQN", LANDER): dict(
        steps=300_000, learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0,
        target_update_interval=250, train_freq=4, gradient_steps=-1,
        exploration_fraction=12_000 / 300_000, exploration_final_eps=0.1, policy_kwargs=WIDE,
    ),
    ("DQN", PONG): dict(
        steps=10**7, learning_rate=1e-4, batch_size=32, buffer_size=100_000,
        learning_starts=100_000, target_update_interval=1_000, train_freq=4, gradient_steps=1,
        exploration_fraction=0.1, exploration_final_eps=0.01,
    ),
    ("PPO", CARTPOLE): dict(
        steps=100_000, envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=_falling(1e-3), clip_range=_falling(0.2),
    ),
    ("PPO", LANDER): dict(
        steps=10**6, envs=16, n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999,
        n_epochs=4, ent_coef=0.01,
    ),
    ("PPO", PONG): dict(
        steps=10**7, envs=8, n_steps=128, batch_size=256, n_epochs=4, ent_coef=0.01,
        learning_rate=_falling(2.5e-4), clip_range=_falling(0.1),
    ),
}  # fmt: skip
ZOO["QRDQN", CARTPOLE] = ZOO["DQN", CARTPOLE] | {"policy_kwargs": WIDE | {"n_quantiles": 10}}


def _copies(race, count, seed):
    if race is not PONG:
        # Its default mode makes LunarLander simulate its exhaust, which is several times slower.
        return make_vec_env(race.env, count, seed, env_kwargs={"render_mode": None})
    gymnasium.register_envs(importlib.import_module("ale_py"))
    return VecFrameStack(make_atari_env("PongNoFrameskip-v4", count, seed), 4)


class StopAtGoal(BaseCallback):
    def __init__(self, race, seed):
        super().__init__()
        self.tests = {x: _copies(race, x, seed + 10_000) for x in (race.probe, race.episodes)}
        self.period, self.watch = race.eval_every, Stopwatch(race)
        self.evaluated_updates = None

    def _play(self, count):
        return evaluate_policy(self.model, self.tests[count], count, return_episode_rewards=True)[0]

    def _on_step(self):
        due = self.num_timesteps % self.period < self.model.n_envs
        # A rollout of PPO can span several periods, and the same weights need only one test.
        if not due or self.model._n_updates == self.evaluated_updates:
            return True
        self.evaluated_updates = self.model._n_updates
        return not self.watch.solved(self.num_timesteps, self._play)


def run_race(library, algorithm, race, seed):
    torch.set_num_threads(os.cpu_count() if race is PONG else 1)  # more slow a small network
    settings = dict(ZOO[algorithm, race])
    steps, envs = settings.pop("steps"), _copies(race, settings.pop("envs", 1), seed)
    policy = "CnnPolicy" if race is PONG else "MlpPolicy"
    model = getattr(importlib.import_module(library), algorithm)(
        policy, envs, seed=seed, **settings
    )
    stop = StopAtGoal(race, seed)
    model.learn(steps, callback=stop)
    return stop.watch.figure


def pong_speed(num_envs, threads):
    """Batch 32 per 4 steps, timed once learning has started and the policy is nearly greedy."""
    torch.set_num_threads(threads)
    envs = _copies(PONG, num_envs, FIRST_SEED)
    model = DQN(
        "CnnPolicy", envs, buffer_size=10_000, learning_starts=400, batch_size=32,
        train_freq=4 // num_envs, target_update_interval=1_000,
        exploration_initial_eps=0.01, exploration_final_eps=0.01,
    )  # fmt: skip
    model.learn(500)
    start = time.perf_counter()
    model.learn(1_600, reset_num_timesteps=False)
    speed = 1_600 / (time.perf_counter() - start)
    replay = model.replay_buffer
    frames = replay.observations.nbytes + replay.next_observations.nbytes
    return {"steps_per_second": speed, "bytes_per_transition": frames / 10_000}


def speed():
    for envs, threads in ((1, 1), (1, 2), (4, 2)):
        record.save(NAME, f"Pong/{envs} envs, {threads} threads", pong_speed(envs, threads))


def main():
    """What the presets are compared with."""
    for seed in seeds(PEER_SEEDS):
        record.once(
            NAME, f"{LANDER.env}/{seed}", run_race, "stable_baselines3", "DQN", LANDER, seed
        )
        record.once(NAME, f"qrdqn/{seed}", run_race, "sb3_contrib", "QRDQN", CARTPOLE, seed)


if __name__ == "__main__":
    if sys.argv[1:] == ["speed"]:
        speed()
    else:
        run_race(*sys.argv[1:3], RACES[sys.argv[3]], int(sys.argv[4]))
