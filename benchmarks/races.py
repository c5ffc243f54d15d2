"""CartPole and LunarLander with defaults, evaluated as the peer is, and the time to start."""

import statistics
import subprocess
import tempfile

from benchmarks import record, running
from benchmarks.tasks import CARTPOLE, EVAL_EPISODES, LANDER, seeds


def tianshou():
    subprocess.run([".venv/tianshou/bin/python", "-m", "benchmarks.tianshou"], check=True)


def main():
    times = [running.command("--help")[0] for _ in range(5)]
    record.save("races", "help", {"seconds": statistics.median(times)})
    for race in (CARTPOLE, LANDER):
        flags = ["--stop-at", race.goal, "--steps", race.most_steps]
        flags += ["--eval-every", race.eval_every, "--eval-episodes", EVAL_EPISODES]
        for seed in seeds(race.seeds):
            with tempfile.TemporaryDirectory() as folder:
                figure = running.train_command(race.env, folder, "--seed", seed, *flags)
            record.save("races", f"{race.env}/{seed}", figure)
