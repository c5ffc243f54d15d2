"""Stable-Baselines3 and sb3-contrib with RL Zoo's settings, measured once per machine."""

import time

import ale_py
import gymnasium
import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, __version__
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks import record
from benchmarks.tasks import CARTPOLE, EVAL_EPISODES, FIRST_SEED, LANDER, PEER_SEEDS, seeds

NAME = "stable_baselines"
ZOO = {
    CARTPOLE.env: dict(
        learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1_000,
        target_update_interval=10, train_freq=256, gradient_steps=128, exploration_final_eps=0.04,
    ),
    LANDER.env: dict(
        learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0,
        target_update_interval=250, train_freq=4, gradient_steps=-1, exploration_final_eps=0.1,
    ),
}  # fmt: skip
# The Zoo's fraction of its own budget, in steps, so that a slow seed may run past that budget.
EPSILON_STEPS = {CARTPOLE.env: 8_000, LANDER.env: 12_000}


class StopAtGoal(BaseCallback):
    def __init__(self, race, seed):
        super().__init__()
        self.race = race
        self.envs = make_vec_env(race.env, EVAL_EPISODES, seed=seed + 10_000)
        self.score = None
        self.eval_seconds = 0.0

    def _on_step(self):
        if self.num_timesteps % self.race.eval_every:
            return True
        start = time.perf_counter()
        self.score = float(evaluate_policy(self.model, self.envs, EVAL_EPISODES)[0])
        self.eval_seconds += time.perf_counter() - start
        return self.score < self.race.goal


def build(race, seed, algorithm=DQN):
    torch.set_num_threads(1)
    return algorithm(
        "MlpPolicy",
        race.env,
        seed=seed,
        exploration_fraction=EPSILON_STEPS[race.env] / race.most_steps,
        policy_kwargs={"net_arch": [256, 256]}
        | ({"n_quantiles": 10} if algorithm is QRDQN else {}),
        **ZOO[race.env],
    )


def run_race(race, seed, algorithm=DQN):
    model = build(race, seed, algorithm)
    stop = StopAtGoal(race, seed)
    start = time.perf_counter()
    model.learn(race.most_steps, callback=stop)
    return {
        "train_seconds": time.perf_counter() - start - stop.eval_seconds,
        "eval_seconds": stop.eval_seconds,
        "steps": model.num_timesteps,
        "score": stop.score,
        "solved": stop.score >= race.goal,
        "version": __version__,
    }


def pong_speed(num_envs, threads):
    """Batch 32 per 4 steps, timed once learning has started and the policy is nearly greedy."""
    gymnasium.register_envs(ale_py)
    torch.set_num_threads(threads)
    envs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", num_envs, seed=FIRST_SEED), 4)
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
        record.once(NAME, f"Pong/{envs} envs, {threads} threads", pong_speed, envs, threads)
    record.once(NAME, "start-up", record.start_up, NAME, "build(CARTPOLE, 0)")


def main():
    speed()
    for seed in seeds(PEER_SEEDS):
        for race in (CARTPOLE, LANDER):
            record.once(NAME, f"{race.env}/{seed}", run_race, race, seed)
        record.once(NAME, f"qrdqn/{seed}", run_race, CARTPOLE, seed, QRDQN)
