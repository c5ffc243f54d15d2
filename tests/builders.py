"""Specs, rings and runs that several test files need."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from qcade.config.resolve import resolve
from qcade.replay.ring import Ring
from qcade.spec import Actions, Field, Spec

# A run that reaches every stage of training in a fraction of a second.
QUICK = dict(
    steps=400, num_envs=4, learning_starts=100, epsilon_steps=200, hidden=[16], batch_size=16,
    eval_every=200, eval_episodes=2, log_every=100, device="cpu", threads=1,
)  # fmt: skip


def as_flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def spec_of(shape=(2,), kind="vector", dtype="float32", actions=2, **more):
    field = Field("obs", (), kind, shape, dtype)
    return Spec((field,), Actions((actions,), (0,), None, "int64"), **more)


def settings_for(spec, **given):
    return resolve({"device": "cpu", **given}, spec, cores=2)


def ring_of(spec, rows, size=None):
    """A ring of one environment, from a dict of columns for each row."""
    ring = Ring(spec, size or len(rows), 1)
    for row in rows:
        record = np.zeros(1, spec.row_dtype())
        for name, value in row.items():
            record[name] = value
        ring.append(record)
    return ring


def weights(run, name="model.safetensors"):
    return {key: array.tobytes() for key, array in load_file(Path(run, name)).items()}


def rows(run, name):
    lines = Path(run, name).read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if "second" not in k} for line in lines]


def results(run):
    """All that must be equal between two runs that are the same run."""
    return weights(run), rows(run, "metrics.jsonl"), rows(run, "episodes.jsonl")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
