"""What qcade writes, as Minari and qcade read it."""

import json
import os
import shutil
from pathlib import Path

import minari
import numpy as np
import pytest

import qcade
from qcade.datasets.dataset import Dataset
from qcade.datasets.writer import DatasetWriter
from qcade.envs.describe import build_and_describe
from qcade.envs.source import Source
from tests.builders import QUICK, contents
from tests.datasets import games

MIXED = f"{games.__file__}:Mixed"


def episodes(path="data"):
    dataset = Dataset(path)
    return list(dataset.episodes(dataset.spec))


@pytest.mark.parametrize(
    ("name", "policy", "cap"),
    [
        (MIXED, "random", 9),
        ("CartPole-v1", "random", 14),
        ("CartPole-v1", "plan:2", 5),
        ("TicTacToe", "random", 99),
        ("TicTacToe", "plan:4", 99),
        pytest.param("Breakout+SpaceInvaders", "random", 50, marks=pytest.mark.slow),
    ],
)
def test_stored_rows_are_those_of_the_live_game(collect, name, policy, cap):
    result = collect(name, "--episodes", 3, "--max-steps", cap, policy=policy)
    env, spec = build_and_describe(Source.of(name))
    seeds = [
        x["seed"] for x in minari.MinariDataset("data/data").storage.get_episode_metadata(range(3))
    ]
    stored = list(Dataset("data").episodes(spec, Source.of(name)))
    for rows, seed in zip(stored, seeds, strict=True):
        live = games.played_again(env, spec, seed, rows["prev_action"][1:].tolist())
        assert live["last"][-1] or len(live) == cap + 1
        live["last"][-1] = True
        assert all((rows[column] == live[column]).all() for column in rows.dtype.names)
    assert sum(map(len, stored)) == Dataset("data").row_count == result["steps"] + 3
    assert Dataset("data").spec == spec
    if name == "TicTacToe":  # whoever moves last wins, unless it is a draw
        outcomes = [rows["reward"][-1, 0] * (-1) ** len(rows) for rows in stored]
        assert result["mean"] == pytest.approx(np.mean(outcomes))


def test_minari_reads_raw_rewards_exact_images_masks_and_endings(collect, monkeypatch):
    result = collect(MIXED, "--episodes", 2, out="mine-v3")
    collect(MIXED, "--episodes", 1, "--max-steps", 2, out="mine-v3")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    dataset, game = minari.load_dataset("mine-v3"), games.Mixed()
    assert (dataset.total_episodes, dataset.total_steps) == (3, 8)
    assert (dataset.observation_space, dataset.action_space) == (
        game.observation_space,
        game.action_space,
    )
    first, second, cut = dataset
    (about,) = dataset.storage.get_episode_metadata([0])
    observation, info = game.reset(seed=about["seed"])
    assert (first.observations["image"][0] == observation["image"]).all()
    assert first.observations["rest"][1].dtype == np.uint16
    assert first.infos["action_mask"][0].tolist() == info["action_mask"].tolist()
    assert first.rewards.tolist() == [100 * action[0] - 0.1 for action in first.actions]
    assert result["mean"] == pytest.approx((first.rewards.sum() + second.rewards.sum()) / 2)
    assert (first.terminations.tolist(), first.truncations.any()) == ([False, False, True], False)
    assert (cut.terminations.any(), cut.truncations.tolist()) == (False, [False, True])


def test_an_agents_episodes_are_those_that_eval_plays(collect):
    run = qcade.train("CartPole-v1", **QUICK | {"steps": 120}, hide=[1], out="run")
    result = collect("run", "--episodes", 40, "--epsilon", 0.5, "--seed", 3, policy=None)
    played = qcade.evaluate(run.agent, 40, 3, epsilon=0.5)
    assert sorted(len(rows) - 1 for rows in episodes()) == sorted(played.lengths)
    assert result["mean"] == pytest.approx(played.mean)
    assert Dataset("data").settings["hide"] == (1,)


def test_the_same_command_adds_other_episodes_and_repeats_elsewhere(collect):
    for out in ("data", "again"):
        collect("CartPole-v1", "--episodes", 2, out=out)
    before = Dataset("data").fingerprint
    assert before == Dataset("again").fingerprint
    assert collect("CartPole-v1", "--episodes", 2)["total_episodes"] == 4
    assert len({rows["obs.obs"][0].tobytes() for rows in episodes()}) == 4
    assert Dataset("data").fingerprint != before
    assert minari.MinariDataset("data/data").recover_environment().spec.id == "CartPole-v1"


@pytest.mark.parametrize(("signals", "status"), [(True, 143), (False, 1)])
def test_episodes_that_ended_before_a_stop_are_kept(cli, signals, status):
    stops = os.getpid() if signals else 0
    words = (MIXED, "--policy", "random", "--episodes", 999, "--env-arg", f"stops={stops}")
    assert cli("collect", *words, "--out", "data")[0] == status
    assert 0 < len(episodes()) < 999 and {len(rows) for rows in episodes()} == {4}


def test_a_kill_at_any_write_leaves_a_sound_dataset(collect, monkeypatch):
    collect(MIXED, "--episodes", 1, out="source")
    (rows,), source = episodes("source"), Source.of(MIXED)
    env, spec = build_and_describe(source)
    snapshots, sync = [], os.fsync

    def snapshot(descriptor):
        sync(descriptor)
        snapshots.append(shutil.copytree("data", f"killed-{len(snapshots)}"))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", snapshot)
        writer = DatasetWriter("data", source, spec, env, "test")
        assert not Path("data").exists()
        writer.add(rows)
        writer.add(rows)
    counts = []
    for folder in snapshots:
        writer = DatasetWriter(folder, source, spec, env, "test")
        counts.append(writer.episode_count)
        if writer.episode_count:
            assert len(list(minari.MinariDataset(f"{folder}/data"))) == writer.episode_count
        writer.add(rows[:3])
        assert [len(x) for x in episodes(folder)] == [4] * counts[-1] + [3]
    assert counts == sorted(counts) and set(counts) == {0, 1, 2}


def test_two_writers_lose_nothing_of_each_other(collect):
    collect(MIXED, "--episodes", 1, out="source")
    (rows,), source = episodes("source"), Source.of(MIXED)
    env, spec = build_and_describe(source)
    for writer in [DatasetWriter("data", source, spec, env, "test") for _ in range(2)]:
        writer.add(rows)
    assert len(episodes()) == writer.episode_count == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((f"{games.__file__}:Twin", "--policy", "random"), "it is of "),
        ((MIXED, "--policy", "random", "--env-arg", "pay=1"), "pay 100.0, and here that is 1"),
        ((MIXED, "--policy", "plan"), "random or plan:N"),
        ((MIXED, "--policy", "plan:0"), "at least 1"),
        ((MIXED, "--policy", "random", "--epsilon", 0), "--epsilon is for a run"),
        ((MIXED,), "add --policy random"),
        ((MIXED, "--policy", "random", "--out", "."), "holds other files"),
        ((MIXED, "--policy", "random", "--out", "data/data/metadata.json"), "is a file"),
    ],
)
def test_mistakes_change_nothing(collect, cli, words, message):
    Path("notes.txt").touch()
    collect(MIXED, "--episodes", 1, out="data")
    before = contents(".")
    Path("data").rename("kept")
    words = [str(word).replace("data/data", "kept/data") for word in words]
    status, _, said = cli("collect", "--out", "kept", *words)
    Path("kept").rename("data")
    assert status == 2 and message in said and contents(".") == before


def test_a_keyword_at_its_default_and_a_moved_file_are_the_same_game(collect):
    collect(MIXED, "--episodes", 1)
    shutil.copy(games.__file__, "moved.py")
    assert collect("moved.py:Mixed", "--episodes", 1, "--env-arg", "pay=100")["total_episodes"] == 2
    assert json.loads(Path("data/data/metadata.json").read_text())["total_steps"] == 6
