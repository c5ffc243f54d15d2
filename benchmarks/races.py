"""qcade and its peers in turn, seed by seed, each in a new process with the whole machine.

python -m benchmarks.races ENV [SEED ...] [--resume] runs a part of it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

from benchmarks import record, running
from benchmarks.figures import figures
from benchmarks.tasks import FIRST_SEED, LANDER, RACES, seeds
from qcade.nets.fast_paths import cpu_has_bfloat16

PATIENCE = 10  # a peer gets this many times qcade's whole command
BASELINES = [sys.executable, "-m", "benchmarks.stable_baselines"]
TIANSHOU = [".venv/tianshou/bin/python", "-m", "benchmarks.tianshou"]
PEERS = {
    "Stable-Baselines3 DQN": [*BASELINES, "stable_baselines3", "DQN"],
    "Stable-Baselines3 PPO": [*BASELINES, "stable_baselines3", "PPO"],
    "SBX DQN": [*BASELINES, "sbx", "DQN"],
    "SBX PPO": [*BASELINES, "sbx", "PPO"],
    "Tianshou DQN": TIANSHOU,
}


def _to_goal(race, seed, *flags):
    flags = "--seed", seed, "--stop-at", race.goal, *flags
    with tempfile.TemporaryDirectory() as folder:
        figure = running.train_command(race.env, folder, *flags)
    return figure | {"eval_seconds": figure["seconds"] - figure["train_seconds"]}


def _qcade(race, seed):
    episodes = "--eval-episodes", race.episodes, "--eval-probe", race.probe
    return _to_goal(race, seed, "--eval-every", race.eval_every, *episodes)


def _peer(command, deadline):
    """One that is stopped has the figures of its last evaluation, and no score before the first."""
    start = time.perf_counter()
    try:
        output = subprocess.run(
            command, check=True, stdout=subprocess.PIPE, timeout=deadline
        ).stdout
    except subprocess.TimeoutExpired as stop:
        output = stop.stdout or b""
    figure = dict(steps=0, solved=False, train_seconds=0, eval_seconds=0, deadline=deadline)
    for line in output.splitlines():
        figure |= json.loads(line) if line.startswith(b"{") else {}
    return figure | {"command_seconds": time.perf_counter() - start}


def run(race, chosen_seeds=(), resume=False):
    for seed in chosen_seeds or seeds(race.seeds):
        ours = f"{race.env}/qcade/{seed}"
        if not (resume and record.measured_here("races", ours)):
            record.save("races", ours, _qcade(race, seed))
        saved = figures("races")
        deadline = PATIENCE * saved[ours]["command_seconds"]
        for name, command in PEERS.items():
            key = f"{race.env}/{name}/{seed}"
            # A figure with another deadline is left from a race against another run of qcade.
            if saved.get(key, {}).get("deadline") != deadline:
                record.save("races", key, _peer([*command, race.env, str(seed)], deadline))


def lander_as_typed():
    """The race's schedule of evaluations turns off the default's, which skips some."""
    for seed in seeds(LANDER.seeds):
        record.save("lander", str(seed), _to_goal(LANDER, seed))


def equal_settings():
    for command in (BASELINES, TIANSHOU):
        subprocess.run([*command, "speed"], check=True)
    equal = dict(
        algo="dqn", optimizer="adam", optimizer_epsilon=1e-8, lr=1e-4, clip_grad_norm=10,
        batch_size=32, steps_per_update=4, replay_size=10_000, learning_starts=400,
        target_every=1_000, epsilon_start=0.01, steps=3_000, log_every=500, eval_episodes=0,
    )  # fmt: skip
    for precision in ("float32", "bfloat16")[: 1 + cpu_has_bfloat16()]:
        with running.trained("Pong", seed=FIRST_SEED, precision=precision, **equal) as trained:
            speed = running.learning_speed(trained)
        record.save("atari", f"equal settings/{precision}", {"steps_per_second": speed})


def main():
    for race in RACES.values():
        run(race)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=RACES)
    parser.add_argument("seeds", nargs="*", type=int)
    parser.add_argument(
        "--resume", action="store_true", help="keep the entrants that have run on this machine"
    )
    args = parser.parse_args()
    run(RACES[args.env], args.seeds, args.resume)
