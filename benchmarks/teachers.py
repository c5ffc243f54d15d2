"""Datasets played by scripts, for the benchmarks and tests of learning from stored data."""

import contextlib

import numpy as np

from qcade.datasets.writer import DatasetWriter, Recorded
from qcade.envs.describe import describe
from qcade.envs.source import Source
from qcade.envs.writer import RowWriter


def write_dataset(path, env, player, episodes=None, steps=None, keep=None, **env_args):
    """`player(env, obs, generator)` gives each action. Returns the scores of the kept episodes."""
    source, generator = Source.chosen(env).with_args(env_args), np.random.default_rng(0)
    with contextlib.closing(source.make()) as game:
        spec, kept, total, seed = describe(game), [], 0, 0
        row = spec.blank_rows(1)
        writer = RowWriter(spec, row)
        while len(kept) < episodes if episodes else total < steps:
            seed += 1
            result = game.reset(seed=seed)
            writer.reset(0, result)
            rows = [row.copy()]
            while not row["last"][0]:
                action = int(player(game, result[0], generator))
                result = game.step(action)
                writer.step(0, action, result)
                rows.append(row.copy())
            episode = np.concatenate(rows)
            if keep is None or keep(episode["reward"].sum()):
                kept.append(Recorded(episode, seed))
                total += len(rows) - 1
        DatasetWriter(path, source, spec, game, "scripted").add_all(kept)
    return [float(each.rows["reward"].sum()) for each in kept]
