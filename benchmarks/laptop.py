"""What a user meets on a machine of their own: the wait to start, and other programs."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks import record, running

FIRST_STEP = """
import os, sys, gymnasium

class Leaves(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low, {}

    def step(self, action):
        if os.path.exists("run/config.toml"):  # earlier steps only check the environment
            os._exit(0)
        return self.observation_space.low, 0.0, False, False, {}
"""
PONG = "--algo dqn --learning-starts 400 --steps 1200 --replay-size 2000 --eval-episodes 0"


def _seconds(*words, files=()):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files:
            Path(folder, name).write_text(text)
        start = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, cwd=folder, capture_output=True)
        return time.perf_counter() - start


def start_up():
    """Both processes leave at once, so neither's time includes shutting down."""
    running.compile_qcade()
    train = "-m", "qcade", "train", "game.py:Leaves", "--out", "run"
    pairs = [
        (
            _seconds("-c", "import os, torch; os._exit(0)"),
            _seconds(*train, files=[("game.py", FIRST_STEP)]),
        )
        for _ in range(5)
    ]
    torch, ours = map(statistics.median, zip(*pairs, strict=True))
    record.save("laptop", "start-up", {"torch": torch, "qcade": ours})


@contextlib.contextmanager
def _every_core_busy():
    spin = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(spin) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for process in others:
            process.kill()
            process.wait()


def _pong(*flags):
    with tempfile.TemporaryDirectory() as folder:
        figure = running.train_command("Pong", folder, *PONG.split(), *flags)
        return figure["train_seconds"], load_file(Path(folder, "model.safetensors"))


def busy():
    quiet, expected = _pong()
    with _every_core_busy():
        (default, weights), (one_thread, _) = _pong(), _pong("--threads", 1)
    same = all((weights[name] == x).all() for name, x in expected.items())
    figure = {"quiet": quiet, "default": default, "one thread": one_thread, "same_weights": same}
    record.save("laptop", "busy", figure)
