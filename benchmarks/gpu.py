"""The targets for one GPU and about 16 cores. docs/devices.md lists them."""

import statistics
import tempfile
import time

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from benchmarks import record, running
from benchmarks.tasks import FIRST_SEED, seeds
from qcade import devices, machine
from qcade.report.atari import RANDOM_AND_HUMAN

GAMES = ("Breakout", "SpaceInvaders", "Qbert", "MsPacman", "Seaquest", "Boxing")
LOWEST_NORMALISED = 0.01


def pong(device="cuda", steps=10_000_000, runs=3):
    for seed in seeds(runs):
        flags = ("--device", device, "--steps", steps, "--stop-at", 18, "--seed", seed)
        with tempfile.TemporaryDirectory() as folder:
            record.save("gpu", f"Pong/{seed}", running.train_command("Pong", folder, *flags))


def six_games(device="cuda", steps=2_500_000, episodes=30):
    """The geometric mean of human-normalised scores, so that one game cannot carry the rest."""
    normalised = []
    for game in GAMES:
        settings = dict(device=device, steps=steps, seed=FIRST_SEED, eval_episodes=0)
        figure = running.measure(f"ALE/{game}-v5", episodes, **settings)
        random, human = RANDOM_AND_HUMAN[game]
        normalised.append(max(LOWEST_NORMALISED, (figure["test"] - random) / (human - random)))
        record.save("gpu", game, figure | {"normalised": normalised[-1]})
    record.save("gpu", "six games", {"geometric_mean": statistics.geometric_mean(normalised)})


def _bare_speed(copies, steps):
    """ALE's own vector environment on every core, with nothing that learns."""
    envs = AtariVectorEnv("pong", copies, num_threads=machine.usable_cores())
    actions = np.random.default_rng(0).integers(6, size=(steps // copies, copies))
    envs.reset()
    start = time.perf_counter()
    for row in actions:
        envs.step(row)
    return actions.size / (time.perf_counter() - start)


def speed(device="cuda", steps=500_000, copies=128):
    with running.trained("Pong", device=device, steps=steps, eval_episodes=0) as run:
        learning = running.learning_speed(run)
    bare = _bare_speed(copies, steps)
    record.save("gpu", "speed", {"learning": learning, "bare": bare, "share": learning / bare})


def main():
    if not devices.is_available("cuda"):
        cause = devices.cuda_problem() or "PyTorch finds none."
        print(f"The gpu benchmark needs a CUDA GPU, so nothing was measured. {cause}")
        return
    pong()
    six_games()
    speed()
