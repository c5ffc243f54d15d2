"""Learning from datasets: as demonstrations, and offline."""

import shutil

import gymnasium
import numpy as np
import pytest
import torch

import qcade
from benchmarks.tasks import DeepSea
from benchmarks.teachers import write_dataset
from qcade.learning import losses
from qcade.replay.ring import Ring
from tests import toys
from tests.builders import QUICK, results, spec_of

LEARN = dict(hidden=[32], batch_size=64, steps_per_update=4, lr=5e-3, device="cpu", gamma=0.9)


def at_random(env, obs, generator):
    return generator.integers(env.action_space.n)


def test_the_margin_and_the_conservative_loss_range_over_legal_actions():
    q, mask = torch.tensor([[1.0, 0.5, 99]] * 2), torch.tensor([[True, True, False]] * 2)
    assert losses.margin_loss(q, torch.tensor([0, 1]), mask, 0.25).tolist() == [0, 0.75]
    q = torch.tensor([0.0, 0.5 * np.log(3), 99])
    found = losses.conservative_loss(q, torch.tensor(0), mask[0], 0.5)
    assert found.item() == pytest.approx(0.5 * np.log(4))


def test_stored_rows_outlast_the_ring_and_never_mix_with_it():
    spec = spec_of((1,))
    ring, episode = Ring(spec, 4, 2, stored_rows=3), spec.blank_rows(3)
    episode["obs.obs"][:, 0], episode["age"] = [7, 8, 9], [0, 1, 2]
    ring.store(episode)
    for step in range(9):
        rows = spec.blank_rows(2)
        rows["obs.obs"] = -step
        ring.append(rows)
    found = ring.stacks(torch.tensor([[8, 0, 2]]), torch.tensor([1, 2, 2]), 2)["obs.obs"]
    assert found.view(3, 2).tolist() == [[-8, -8], [7, 7], [8, 9]]


def test_one_demonstration_finds_what_random_actions_never_do():
    def rightward(env, obs, generator):
        game = env.unwrapped
        return game.rightward[game.row, game.column]

    write_dataset("data", DeepSea, rightward, episodes=1, size=12)
    settings = LEARN | dict(steps=1_000, eval_episodes=1, curiosity=0, torso="mlp")
    assert qcade.train(DeepSea, demos="data", **settings).score == pytest.approx(0.99)
    assert qcade.train(DeepSea, env_args={"size": 12}, **settings).score <= 0


def test_the_agent_starts_as_its_teacher_and_then_passes_it():
    write_dataset("data", toys.Ledge, lambda *_: 1, episodes=5)
    settings = LEARN | dict(demos="data", steps=3_000, epsilon_start=0.5, epsilon_end=0.5)
    run = qcade.train(toys.Ledge, eval_every=100, eval_episodes=1, **settings)
    scores = [row["eval_mean"] for row in run.metrics if "eval_mean" in row]
    assert (scores[0], scores[-1]) == (1.4, 2)
    assert run.agent.q_values(0) == pytest.approx([1.8, 1.4], abs=0.1)


@pytest.mark.slow
def test_the_atari_recipe_learns_the_shown_actions_before_its_first_step():
    shown = []

    def follow_the_ball(env, obs, generator):
        memory = env.unwrapped.ale.getRAM().astype(int)
        shown.append((obs.copy(), 2 if memory[54] < memory[51] + 5 else 3))
        return shown[-1][1]

    write_dataset("data", "Pong", follow_the_ball, episodes=1, screen=[52, 40])
    settings = dict(steps=1, demo_updates=150, workers=0, num_envs=1, eval_episodes=0)
    agent = qcade.train("Pong", demos="data", **settings).agent
    agreement = np.mean([agent.act(obs) == action for obs, action in shown])
    assert agreement > 0.95


def test_offline_beats_its_data_with_no_environment(caplog):
    write_dataset("data", toys.Ledge, at_random, episodes=60)
    run = qcade.train(offline="data", steps=2_000, **LEARN)
    assert (run.score, run.updates) == (None, 2_000 // 4)
    assert "no score" in caplog.text
    assert (run.agent.act(0), run.agent.act(1)) == (0, 0)
    assert run.metrics[-1]["held_out_td_error"] < 0.4
    assert qcade.train(toys.Ledge, offline="data", steps=2_000, **LEARN).score == 2


def test_offline_holds_down_an_action_that_the_data_never_shows():
    def falls(env, obs, generator):
        return obs

    write_dataset("data", toys.Ledge, falls, episodes=5)
    settings = LEARN | dict(offline="data", steps=1_500)
    assert qcade.train(**settings).agent.act(1) == 1
    assert qcade.train(conservative=0, **settings).agent.act(1) == 0  # an untrained 0 beats -4


@pytest.mark.parametrize("use", ["demos", "offline"])
@pytest.mark.parametrize(
    "more",
    [
        {"frame_stack": 2},
        {"algo": "rainbow"},
        {"algo": "r2d2", "window": 4, "burn_in": 2},
        pytest.param({"head": "implicit"}, marks=pytest.mark.slow),
        pytest.param({"algo": "drqn", "window_start": "episode"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_resume_is_exact(use, more):
    write_dataset("data", toys.Masked, lambda env, obs, _: 0, episodes=12)
    settings = QUICK | more | {use: "data", "demo_updates": 20, "steps_per_update": 8}
    qcade.train(toys.Masked, out="straight", **settings)
    qcade.train(toys.Masked, out="parts", on_metrics=lambda row: row["step"] < 200, **settings)
    qcade.resume("parts")
    assert results("parts") == results("straight")


def test_resume_follows_a_moved_dataset_and_refuses_a_changed_one(cli):
    write_dataset("data", "CartPole-v1", at_random, episodes=3)
    assert cli("train", "--offline", "data", "--steps", 20, "--out", "run")[0] == 0
    assert cli("train", "--config", "run/config.toml", "--out", "again")[0] == 0
    assert results("again") == results("run")
    shutil.move("data", "moved")
    assert cli("resume", "run", "--steps", 40, "--offline", "moved")[0] == 0
    assert cli("eval", "run", "--episodes", 1)[0] == 0
    write_dataset("moved", "CartPole-v1", at_random, episodes=1)
    status, _, messages = cli("resume", "run", "--steps", 60)
    assert status == 2 and "has changed" in messages


def test_auto_adopts_the_datasets_keywords_and_another_game_is_refused():
    write_dataset("data", "FrozenLake-v1", at_random, episodes=3, map_name="8x8")
    agent = qcade.train("FrozenLake-v1", demos="data", demo_updates=1, **QUICK).agent
    assert agent.make_env().observation_space == gymnasium.spaces.Discrete(64)
    with pytest.raises(qcade.UsageError, match="it is of FrozenLake-v1"):
        qcade.train("CartPole-v1", demos="data", **QUICK)
