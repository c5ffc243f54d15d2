"""Stable-Baselines3's agents on a time budget, with RL Zoo's settings where it has any."""

import time

import numpy as np
import torch
from gymnasium.wrappers import DtypeObservation, FlattenObservation, TimeLimit
from minigrid.wrappers import FlatObsWrapper
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

import qcade
from benchmarks import running
from qcade.scores import confidence_interval

ALGORITHMS = {"PPO": PPO, "DQN": DQN, "RecurrentPPO": RecurrentPPO}
STEP_CAP = 10_000  # as in qcade's evaluation
ZOO = {
    ("PPO", "MountainCar"): dict(
        n_envs=16, normalize=True, n_steps=16, gae_lambda=0.98, n_epochs=4
    ),
    ("PPO", "MiniGrid"): dict(n_envs=8, normalize=True, n_steps=128, learning_rate=2.5e-4),
    # The Zoo's entry for CartPoleNoVel, which is the same task under another name.
    ("RecurrentPPO", "PositionOnlyCartPole"): dict(
        n_envs=8, normalize=True, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98,
        n_epochs=20, falling={"learning_rate": 1e-3, "clip_range": 0.2},
        policy_kwargs=dict(ortho_init=False, activation_fn=torch.nn.ReLU, lstm_hidden_size=64,
                           net_arch={"pi": [64], "vf": [64]}),
    ),
    ("DQN", "MountainCar"): dict(
        learning_rate=4e-3, batch_size=128, buffer_size=10_000, learning_starts=1_000, gamma=0.98,
        target_update_interval=600, train_freq=16, gradient_steps=8, exploration_fraction=0.2,
        exploration_final_eps=0.07, policy_kwargs={"net_arch": [256, 256]},
    ),
}  # fmt: skip


class _Clock(BaseCallback):
    """Stops at the deadline, and makes the schedules follow the time in place of the steps."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.spent = seconds, 0.0

    def falling(self, start):
        return lambda _: start * (1 - self.spent)

    def _on_training_start(self):
        self.started = time.perf_counter()

    def _on_step(self):
        self.spent = (time.perf_counter() - self.started) / self.seconds
        self.model._total_timesteps = self.num_timesteps / max(self.spent, 1e-9)
        return self.spent < 1


def _make(task):
    env = qcade.make(task.env)
    if "MiniGrid" in str(task.env):
        # PPO's buffer has the space's dtype, and bytes would garble normalised observations.
        env = DtypeObservation(FlatObsWrapper(env), np.float32)
    elif len(env.observation_space.shape or ()) > 1:
        env = FlattenObservation(env)
    return TimeLimit(env, STEP_CAP)


def _score(model, tests, episodes, greedy):
    tests.seed(running.TEST_SEED)
    returns, _ = evaluate_policy(model, tests, episodes, greedy, return_episode_rewards=True)
    returns = [float(x) for x in returns]
    return {"test": float(np.mean(returns)), "ci95": confidence_interval(returns), "greedy": greedy}


def run(peer, task, seed, episodes):
    torch.set_num_threads(1)
    found = [x for (name, env), x in ZOO.items() if name == peer and env in str(task.env)]
    settings, clock = dict(*found), _Clock(60 * task.minutes)
    settings |= {name: clock.falling(start) for name, start in settings.pop("falling", {}).items()}
    envs = make_vec_env(lambda: _make(task), settings.pop("n_envs", 1), seed)
    tests = make_vec_env(lambda: _make(task), 10, running.TEST_SEED)
    if normalize := settings.pop("normalize", False):
        envs, tests = VecNormalize(envs), VecNormalize(tests, training=False, norm_reward=False)
    policy = "MlpLstmPolicy" if peer == "RecurrentPPO" else "MlpPolicy"
    model = ALGORITHMS[peer](policy, envs, seed=seed, **settings)
    model.learn(10**9, callback=clock)
    if normalize:
        sync_envs_normalization(envs, tests)
    # A greedy policy may go in circles where a sampled one does not, so the better of them counts.
    scores = [_score(model, tests, episodes, greedy) for greedy in (True, False)]
    return max(scores, key=lambda score: score["test"]) | {"steps": model.num_timesteps}
