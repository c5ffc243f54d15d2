"""The targets for one GPU and about 16 cores. docs/devices.md lists them."""

import statistics
import tempfile

from benchmarks import record, running
from benchmarks.atari import SIX_GAMES, normalised
from benchmarks.limits import bare_speed
from benchmarks.tasks import FIRST_SEED, seeds
from qcade import devices


def pong(device="cuda", steps=10_000_000, runs=3):
    for seed in seeds(runs):
        flags = ("--device", device, "--steps", steps, "--stop-at", 18, "--seed", seed)
        with tempfile.TemporaryDirectory() as folder:
            record.save("gpu", f"Pong/{seed}", running.train_command("Pong", folder, *flags))


def six_games(device="cuda", steps=2_500_000, episodes=30):
    """The geometric mean of human-normalised scores, so that one game cannot carry the rest."""
    scores = []
    for game in SIX_GAMES:
        settings = dict(device=device, steps=steps, seed=FIRST_SEED, eval_episodes=0)
        figure = running.measure(f"ALE/{game}-v5", episodes, **settings)
        scores.append(normalised(game, figure["test"]))
        record.save("gpu", game, figure | {"normalised": scores[-1]})
    record.save("gpu", "six games", {"geometric_mean": statistics.geometric_mean(scores)})


def speed(device="cuda", steps=500_000):
    with running.trained("Pong", device=device, steps=steps, eval_episodes=0) as run:
        learning = running.learning_speed(run)
    bare = bare_speed()["bare_steps_per_second"]
    record.save("gpu", "speed", {"learning": learning, "bare": bare, "share": learning / bare})


def main():
    if not devices.is_available("cuda"):
        cause = devices.cuda_problem() or "PyTorch finds none."
        print(f"The gpu benchmark needs a CUDA GPU, so nothing was measured. {cause}")
        return
    pong()
    six_games()
    speed()
