"""Budgets, evaluation, the agent, and starting from other runs."""

import os
import threading
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import qcade
from qcade.acting import HeldExploration, epsilon_greedy
from qcade.config.presets import ABOUT
from qcade.nets.torsos import Torso
from qcade.scores import confidence_interval
from tests import toys
from tests.builders import QUICK, results, rows, weights

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_evaluation_never_changes_training():
    often = qcade.train(toys.Walk, noisy=True, memory="gru", **QUICK | {"eval_every": 50})
    never = qcade.train(toys.Walk, noisy=True, memory="gru", **QUICK | {"eval_episodes": 0})
    assert results(often.path)[::2] == results(never.path)[::2]


@pytest.mark.parametrize(("steps_per_update", "updates"), [(4, 74), (0.5, 598)])
def test_updates_keep_pace_with_steps(steps_per_update, updates):
    # 300 steps follow the warm-up. The updates owed for the last one are made on the next tick.
    settings = QUICK | {"num_envs": 1, "steps_per_update": steps_per_update}
    run = qcade.train(toys.Counter, algo="dqn", **settings)
    assert (run.steps, run.updates) == (400, updates)
    assert [row["step"] for row in run.metrics] == [100, 200, 300, 400]


def test_stop_rules():
    def stop(**given):
        run = qcade.train(toys.Counter, **QUICK | {"num_envs": 1} | given)
        return run.stopped_by, run.steps

    assert stop(episodes=7) == ("episodes", 35)
    assert stop(stop_at=0) == ("score", 200)
    assert stop(stop_at=0, stop_on="train_mean", stop_window=3) == ("score", 15)
    assert stop(steps=None, minutes=0.002)[0] == "minutes"
    random = {"epsilon_end": 1, "stop_at": 4, "stop_window": 20}
    assert stop(stop_on="train_mean", **random) == ("score", 100)
    assert stop(stop_on="train_min", **random) == ("steps", 400)


def test_snapshots_best_and_info():
    run = qcade.train(toys.Counter, snapshot_every=150, log_info=["pid"], **QUICK)
    assert sorted(path.stem for path in (run.path / "snapshots").iterdir()) == ["150", "300"]
    assert weights(run.path, "snapshots/150.safetensors") != weights(run.path)
    assert qcade.load(run.path, weights=150).act(np.zeros(3)) in (5, 6, 7)
    with pytest.raises(qcade.UsageError, match="Choose from: latest, best, 150, 300"):
        qcade.load(run.path, weights=151)
    assert set(rows(run.path, "episodes.jsonl")[0]) == {"step", "length", "return", "pid"}


def test_clipped_saves_and_reports_both_networks():
    run = qcade.train("CartPole-v1", algo="clipped", **QUICK)
    last, saved = run.metrics[-1], weights(run.path)
    assert last["loss_0"] != last["loss_1"]
    # Two networks that were copies of each other would always tie, in favour of the first.
    assert 0 < last["target_0_lower"] < 1
    name = "head.advantage.output.weight"
    assert saved[f"members.0.{name}"] != saved[f"members.1.{name}"]


def test_targets_at_the_edge_of_the_range_are_pointed_out(caplog):
    qcade.train("CartPole-v1", algo="rainbow", **QUICK)
    assert "--value-max" not in caplog.text
    qcade.train("CartPole-v1", algo="rainbow", value_min=0, value_max=1, **QUICK)
    assert caplog.text.count("--value-max") == 1


def test_short_episodes_are_not_favoured():
    lengths = qcade.evaluate(
        "random", 16, env=lambda slot: toys.Counter(50 if slot == 0 else 1)
    ).lengths
    assert lengths == ([50] + [1] * 7) * 2


def test_an_endless_episode_is_capped_and_reported():
    found = qcade.evaluate("random", 1, env=toys.Sampled)
    assert (found.capped, found.lengths) == (1, [10_000])
    assert qcade.evaluate("random", 3, env=toys.Counter, max_steps=5).capped == 0


@pytest.mark.parametrize(
    ("count", "student_t"), [(2, 12.706), (7, 2.447), (10, 2.262), (100, 1.984)]
)
def test_confidence_intervals(count, student_t):
    values = np.arange(count, dtype=float)
    low, high = confidence_interval(values.tolist())
    assert (high - low) / 2 / (values.std(ddof=1) / count**0.5) == pytest.approx(
        student_t, abs=0.002
    )


def test_each_environment_explores_by_itself_and_within_its_mask():
    q, mask = np.tile([1.0, 99, 0, 0], (6000, 1)), np.tile([True, False, True, False], (6000, 1))
    shares = np.bincount(epsilon_greedy(q, mask, 0.5, np.random.default_rng(0)), minlength=4) / 6000
    assert shares.tolist() == [pytest.approx(0.75, abs=0.02), 0, pytest.approx(0.25, abs=0.02), 0]


@pytest.mark.parametrize("given", [{"algo": "r2d2"}, {"frame_stack": 3, "noisy": True}], ids=str)
def test_the_agent_carries_its_state_until_reset(given):
    agent = qcade.load(qcade.train(toys.Walk, **QUICK | given).path)
    first = agent.q_values([1.0])
    assert np.array_equal(agent.q_values([1.0]), first)
    assert agent.act([-3.0], mask=[0, 1]) == 1
    later = agent.q_values([1.0])
    assert not np.array_equal(later, first)
    assert np.array_equal(agent.q_values([1.0], prev_action=1), later)
    assert np.array_equal(agent.q_values([1.0], reward=5.0), later) == ("algo" not in given)
    agent.reset()
    assert np.array_equal(agent.q_values([1.0], reward=5.0), first)


def test_the_agent_refuses_what_it_would_misread():
    agent = qcade.train("FrozenLake-v1", **QUICK).agent
    for arguments in ([[0, 1]], [16], [0.5], [0, [1, 0]], [0, [0] * 4]):
        with pytest.raises(qcade.UsageError):
            agent.act(*arguments)
    with pytest.raises(qcade.UsageError, match="cannot play CartPole-v1"):
        qcade.evaluate(agent, env="CartPole-v1")


def test_init_from_starts_at_the_floor_and_refills_before_any_update():
    first = qcade.train("CartPole-v1", **QUICK)
    second = qcade.train("CartPole-v1", init_from=first.path, **QUICK | {"steps": 80, "seed": 1})
    assert weights(second.path) == weights(first.path)
    assert second.metrics[0]["epsilon"] == first.metrics[-1]["epsilon"] < 0.5
    with pytest.raises(
        qcade.UsageError, match=r"is \(16, 4\) there and \(9, 4\) here. Match its hidden"
    ):
        qcade.train("CartPole-v1", init_from=first.path, **QUICK | {"hidden": 9})


@pytest.mark.parametrize(
    ("space", "pool"),
    [
        (toys.spaces.Box(0, 1, (6, 6, 2), bool), "global_pool"),
        (toys.spaces.Box(0, 1, (4, 3)), "row_pool"),
    ],
)
def test_init_from_keeps_a_network_that_has_no_pooled_features(space, pool):
    def game():
        return toys.Sampled(space)

    first = qcade.train(game, max_episode_steps=9, **QUICK | {pool: 0})
    second = qcade.train(game, max_episode_steps=9, init_from=first.path, **QUICK | {"steps": 80})
    assert weights(second.path) == weights(first.path)
    fresh = qcade.train(game, max_episode_steps=9, **QUICK | {"steps": 80})
    assert weights(fresh.path).keys() > weights(first.path).keys()


def test_init_from_keeps_the_torso_and_the_rewards_that_an_atari_agent_learned_with():
    brief = dict(steps=8, num_envs=2, eval_episodes=0)
    first = qcade.train("Breakout", torso="small", reward_clip=1, **brief)
    second = qcade.train("Breakout", init_from=first.path, **brief)
    assert weights(second.path).keys() == weights(first.path).keys()
    found = tomllib.loads((second.path / "config.toml").read_text())
    assert (found["torso"], found["reward_clip"], found["reward_exponent"]) == ("small", 1, 1)


def torso_weights(run, name):
    prefix = f"members.0.torsos.{name}."
    return {
        key.removeprefix(prefix): x for key, x in weights(run).items() if key.startswith(prefix)
    }


def test_a_frozen_torso_stays_identical_under_a_new_head_and_has_no_backward_pass(monkeypatch):
    first = qcade.train(lambda: toys.Sampled(), max_episode_steps=9, **QUICK)
    forward, tracked = Torso.forward, []

    def spy(self, inputs):
        features = forward(self, inputs)
        tracked.append(features.requires_grad)
        return features

    monkeypatch.setattr(Torso, "forward", spy)
    three = toys.spaces.Discrete(3)
    second = qcade.train(
        lambda: toys.Sampled(actions=three),
        max_episode_steps=9,
        init_from=first.path,
        freeze="torso",
        **QUICK,
    )
    assert second.updates > 0
    assert tracked
    assert not any(tracked)
    assert torso_weights(second.path, "vector") == torso_weights(first.path, "vector")
    assert second.metrics[0]["epsilon"] > 0.5


@pytest.mark.slow
def test_the_examples_for_two_games(cli):
    settings = QUICK | {
        "steps": 200,
        "num_envs": 1,
        "eval_episodes": 0,
        "workers": 0,
        "block_windows": 4,
    }
    for game, out in (("SpaceInvaders", "runs/invaders"), ("Phoenix", "runs/phoenix")):
        qcade.train(game, out=out, env_args={"crop": "known"}, **settings)
    for kind in ("from_scratch", "pretrained", "frozen"):
        run = qcade.train(config=EXAMPLES / f"pair_{kind}.toml", max_episode_steps=90, **settings)
        assert run.updates > 0
        same = torso_weights(run.path, "Phoenix") == torso_weights("runs/phoenix", "obs")
        assert same == (kind == "frozen")
    episode = rows(run.path, "episodes.jsonl")[0]
    assert episode["return"] == sum(game["return"] for game in episode["games"].values()) > 0
    assert "Phoenix/clipped_return_mean" in run.metrics[-1]
    scored = qcade.evaluate(run.agent, 2)
    assert sum(game["mean"] for game in scored.games.values()) == scored.mean
    assert sum(game["clipped_mean"] for game in scored.games.values()) == scored.clipped_mean


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [{"algo": "btr"}, {"precision": "bfloat16"}, {"algo": "r2d2", "window": 4, "burn_in": 2}],
    ids=str,
)
def test_pixel_presets_train_and_reload(given):
    settings = QUICK | {
        "steps": 200,
        "num_envs": 1,
        "batch_size": 2,
        "replay_size": 500,
        "steps_per_update": 20,
    }
    run = qcade.train("Pong", workers=0, eval_max_steps=5, **settings | given)
    agent = qcade.load(run.path)
    assert run.updates > 0
    assert np.isfinite(agent.q_values(agent.make_env().reset()[0])).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("algo", ABOUT)
def test_cuda_captured_equals_eager_resumes_exactly_and_moves(algo, caplog):
    settings = QUICK | {"algo": algo, "device": "cuda", "deterministic": True, "steps": 800}
    captured = qcade.train("CartPole-v1", **settings)
    assert captured.updates > 0
    assert "capture failed" not in caplog.text
    assert weights(qcade.train("CartPole-v1", capture=False, **settings).path) == weights(
        captured.path
    )
    qcade.train("CartPole-v1", out="stopped", on_metrics=lambda row: row["step"] < 500, **settings)
    assert results(qcade.resume("stopped").path) == results(captured.path)
    assert qcade.resume("stopped", device="cpu", steps=1200).updates > captured.updates


def test_held_exploration_comes_in_runs_and_keeps_epsilons_share():
    explore = HeldExploration(np.ones(500, [("age", int)]), longest=10)
    q, generator = np.tile(np.eye(1000)[0], (500, 1)), np.random.default_rng(0)
    actions = np.array([explore(q, None, 0.3, generator) for _ in range(100)])[20:]
    assert (actions > 0).mean() == pytest.approx(0.3, abs=0.02)
    repeats = ((actions[1:] == actions[:-1]) & (actions[1:] > 0)).sum() / (actions[1:] > 0).sum()
    assert repeats == pytest.approx(1 - 1 / 2.929, abs=0.02)  # 1 + 1/2 + ... + 1/10 steps a run


def test_a_capped_episode_still_reports_its_info():
    agent = qcade.train(toys.Counter, log_info=["pid"], **QUICK).agent
    found = qcade.evaluate(agent, 2, max_steps=3)
    assert (found.capped, found.info) == (2, {"pid": os.getpid()})


@pytest.mark.slow
def test_borrowing_the_emulators_cores_does_not_change_the_result(monkeypatch):
    monkeypatch.setattr("qcade.training.experience.usable_cores", lambda: 2)
    settings = QUICK | dict(num_envs=2, block_updates=4, block_windows=8, eval_episodes=0)
    threads, encode = set(), Torso._encode

    def noted(torso, stacks):
        threads.add(threading.get_ident())
        return encode(torso, stacks)

    monkeypatch.setattr(Torso, "_encode", noted)
    alone = qcade.train("Pong", workers=0, **settings)
    assert len(threads) == 1
    assert results(qcade.train("Pong", workers=1, **settings).path) == results(alone.path)
    assert len(threads) > 1


def test_a_hard_target_is_copied_on_its_period(monkeypatch):
    copies = []
    monkeypatch.setattr("qcade.learning.learner.Learner.copy_to_target", lambda _: copies.append(1))
    qcade.train(toys.Walk, algo="dqn", target_every=90, **QUICK)
    assert len(copies) == 400 // 90
