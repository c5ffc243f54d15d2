"""Checkpoints and priorities on large replays, filled synthetically."""

import tempfile
import time
import timeit

import numpy as np
import torch

from benchmarks import record
from qcade.config.resolve import resolve
from qcade.learning.learner import Learner
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring, row_bytes
from qcade.replay.sampling import Weighted
from qcade.spec import Actions, Field, Spec
from qcade.training.prepare import prepare
from qcade.training.recorder import CHECKPOINT_SECONDS
from qcade.training.request import gather
from qcade.training.signals import StopSignals

FRAMES = 1_000_000
STEPS_PER_SECOND = 1_000  # about the fastest that 84x84 frames arrive on 2 cores
ACTIONS = Actions((6,), (0,), None, "int64")
ATARI = Spec((Field("obs", (), "image", (84, 84), "uint8"),), ACTIONS, family="atari")


def fill(ring, spec, steps):
    rows = spec.blank_rows(ring.envs)
    rows["obs.obs"] = np.random.default_rng(0).integers(256, size=rows["obs.obs"].shape)
    rows["last"] = False
    for _ in range(steps // ring.envs):
        ring.append(rows)


def checkpoints():
    """Each timed checkpoint follows the rows that arrive between two of them."""
    fresh, seconds, sizes = int(CHECKPOINT_SECONDS * STEPS_PER_SECOND), [], []
    with tempfile.TemporaryDirectory() as folder:
        request = gather(
            "Pong", dict(algo="dqn", replay_size=FRAMES, device="cpu"), out=folder, resume=True
        )
        with prepare(request, StopSignals()) as trainer:
            trainer.experience.runner.send(trainer.experience.act())
            trainer.experience.runner.receive()
            for _ in range(FRAMES // fresh + 3):
                fill(trainer.experience.ring, ATARI, fresh)
                seconds.append(timeit.timeit(trainer.recorder.save_checkpoint, number=1))
                sizes.append(sum(file.stat().st_size for file in trainer.folder.own_files()))
        del trainer
        start = time.perf_counter()
        with prepare(request, StopSignals()) as trainer:
            resume_seconds = time.perf_counter() - start
            assert trainer.experience.ring.count > trainer.experience.ring.capacity
    share = float(np.mean(seconds)) / CHECKPOINT_SECONDS
    figure = {"seconds": seconds, "share": share, "bytes": sizes, "resume_seconds": resume_seconds}
    record.save("replay", "checkpoints", figure)


def _milliseconds(work, times):
    return min(timeit.repeat(work, number=times, repeat=3)) / times * 1e3


def _sample_and_update(rows):
    spec = Spec((Field("obs", (), "vector", (1,), "uint8"),), ACTIONS)
    ring = Ring(spec, rows, 16)
    fill(ring, spec, rows)
    sampler = Weighted(ring, resolve({"algo": "rainbow", "device": "cpu"}, spec, 2))
    sampler.tree.set(torch.arange(rows), torch.rand(rows) ** 4)
    bounds = torch.tensor(sampler.bounds())

    def work():
        windows = sampler.sample(torch.rand(256, dtype=torch.float64), bounds, torch.tensor(0.5))
        sampler.update(windows.slots, torch.rand(256))

    return _milliseconds(work, 100)


def priorities():
    figure = {str(rows): _sample_and_update(rows) for rows in (100_000, FRAMES)}
    for batch_size in (32, 256):
        given = {"algo": "dqn", "optimizer": "adam", "device": "cpu", "batch_size": batch_size}
        settings = resolve(given, ATARI, 2)
        ring = Ring(ATARI, 1_000, 4)
        fill(ring, ATARI, 1_000)
        learner = Learner(QNetwork(ATARI, settings).place("cpu"), ring, settings)
        figure[f"update {batch_size}"] = _milliseconds(lambda learner=learner: learner.update(0), 3)
    record.save("replay", "priorities", figure)
    shares = {}
    for algo in ("r2d2", "dqn", "auto"):
        settings = resolve({"algo": algo, "memory": "lstm", "device": "cpu"}, ATARI, 2)
        held = row_bytes(ATARI, QNetwork(ATARI, settings).state_size, settings.state_stride)
        shares[algo] = held / row_bytes(ATARI) - 1
    record.save("replay", "recurrent state", shares)
