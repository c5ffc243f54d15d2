"""What each shortcut in nets/ gains, by itself, on one whole update."""

import time
from unittest import mock

import numpy as np
import torch

from benchmarks import record
from qcade.config.resolve import resolve
from qcade.learning.learner import Learner
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from qcade.spec import Actions, Field, Spec

ACTIONS = Actions((4,), (0,), None, "int64")
VECTOR = Spec((Field("obs", (), "vector", (8,), "float32"),), ACTIONS)
SCREEN = Spec((Field("obs", (), "image", (84, 84), "uint8"),), ACTIONS)
NATURE = dict(algo="dqn", torso="nature", hidden=(512,), frame_stack=4, precision="float32")
AUTOGRAD = mock.patch("qcade.nets.fast_paths._norm_backward", None)
MKL = mock.patch("qcade.nets.products.onednn_is_faster", bool)
# What takes the shortcut away, and the work whose time is compared.
CASES = {
    "gradients by hand, `auto` on a vector": (AUTOGRAD, VECTOR, {}),
    "gradients by hand, `dqn` on a vector": (AUTOGRAD, VECTOR, {"algo": "dqn"}),
    "oneDNN's products, `auto` on a vector": (MKL, VECTOR, {}),
    "oneDNN's products, `dqn` with the Nature network": (MKL, SCREEN, NATURE),
}
ROUNDS = 15


def _learner(spec, given):
    settings, generator = resolve({"device": "cpu", **given}, spec, 1), np.random.default_rng(0)
    ring = Ring(spec, 100 * settings.num_envs, settings.num_envs)
    for _ in range(100):
        rows = spec.blank_rows(settings.num_envs)
        rows["obs.obs"], rows["last"] = generator.integers(256, size=rows["obs.obs"].shape), False
        rows["reward"] = generator.random(rows["reward"].shape)
        ring.append(rows)
    learner = Learner(QNetwork(spec, settings).place("cpu"), ring, settings)
    learner.calibrate(set())
    return learner


def _milliseconds(learner):
    started = time.process_time()
    for _ in range(8):
        learner.update(0)
    return (time.process_time() - started) / 8 * 1e3


def main():
    torch.set_num_threads(1)
    for name, (without, spec, given) in CASES.items():
        quick, times = _learner(spec, given), []
        with without:
            plain = _learner(spec, given)
        for _ in range(ROUNDS):  # in turn, so that both meet the same machine
            with without:
                slow = _milliseconds(plain)
            times.append((_milliseconds(quick), slow))
        quick_ms, plain_ms = np.median(times, 0).tolist()
        record.save("fast_paths", name, {"quick_ms": quick_ms, "plain_ms": plain_ms})
