import contextlib
import importlib.util
import os
import sys

import gymnasium
import numpy as np
import pytest

from qcade.config.settings import Settings
from qcade.envs.describe import build_and_describe
from qcade.envs.plan import Plan
from qcade.envs.pool import timed_workers
from qcade.envs.runner import Runner
from qcade.envs.source import Source
from qcade.state import pack, unpack
from tests import toys


@contextlib.contextmanager
def running(env, count=2, workers=0, restore_steps=1000, **given):
    settings = Settings(**given)
    source = Source.of(env).configured(settings)
    first, spec = build_and_describe(source)
    plan = Plan(source, spec, settings.log_info, 60, restore_steps)
    with contextlib.closing(Runner(plan, count, workers, first, training=True)) as runner:
        yield runner


def play(runner, ticks, start=0):
    history, episodes = [], []
    for tick in range(start, start + ticks):
        generator, count = np.random.default_rng(tick), runner.plan.spec.actions.count
        actions = generator.integers(count, size=runner.count)
        if runner.plan.spec.masked:
            actions = np.where(runner.rows["mask"], generator.random(count), -1).argmax(1)
        runner.send(actions)
        result = runner.receive()
        assert not result.failures
        history.append(runner.rows.copy())
        episodes += result.episodes
    return np.array(history), episodes


def test_rows_tell_what_is_known_on_arrival():
    with running(toys.Counter, env_args={"length": 2}) as runner:
        rows, episodes = play(runner, 5)
    assert rows["obs.obs"][:, 1, :2].tolist() == [[1, 0], [1, 1], [1, 2], [1, 0], [1, 1]]
    assert rows["age"][:, 0].tolist() == [0, 1, 2, 0, 1]
    assert rows["last"][:, 0].tolist() == rows["terminal"][:, 0].tolist() == [0, 0, 1, 0, 0]
    assert np.array_equal(rows["reward"][..., 0], rows["prev_action"])
    assert [(e.length, *e.returns) for e in episodes] == [
        (2, rows["reward"][:3, i].sum()) for i in (0, 1)
    ]
    assert len(np.unique(rows["obs.obs"][..., 2])) == 4  # a seed of its own for each episode


def test_the_batched_cartpole_gives_the_same_kind_of_rows():
    with running("CartPole-v1", max_episode_steps=3) as runner:
        rows, episodes = play(runner, 6)
    assert rows["age"][:, 0].tolist() == [0, 1, 2, 3, 0, 1]
    assert rows["reward"][:, 0, 0].tolist() == [0, 1, 1, 1, 0, 1]
    assert rows["last"][:, 0].tolist() == [0, 0, 0, 1, 0, 0]
    assert not rows["terminal"].any()
    assert episodes[0].returns == (3,)


def test_results_do_not_depend_on_workers():
    with running(toys.Walk, 3) as local, running(toys.Walk, 3, workers=2) as spread:
        (rows, episodes), (other_rows, other_episodes) = play(local, 80), play(spread, 80)
    assert np.array_equal(rows, other_rows)
    assert episodes == other_episodes != []


def test_slow_environments_move_to_workers_without_losing_a_step():
    slow = {"env_args": {"length": 9, "pause": 0.003}, "log_info": ("pid",)}
    with (
        running(toys.Counter, workers=None, **slow) as moving,
        running(toys.Counter, **slow) as staying,
    ):
        (rows, episodes), (other_rows, others) = play(moving, 12), play(staying, 12)
    assert np.array_equal(rows, other_rows)
    assert episodes[0].info["pid"] != os.getpid() == others[0].info["pid"]


@pytest.mark.parametrize(
    ("env", "step", "given", "workers"),
    [
        ("Acrobot-v1", 1e-5, {}, 0),
        ("Acrobot-v1", 2e-5, {}, 1),
        ("Acrobot-v1", 2e-5, {"cores": 1}, 0),
        ("Acrobot-v1", 2e-5, {"training": False}, 0),
        ("Acrobot-v1", 2e-5, {"age": 1001}, 0),
        ("Acrobot-v1", 1e-4, {}, 3),
        ("Acrobot-v1", 1e-4, {"age": 1001}, 0),
        (toys.Walk, 1e-4, {}, 0),
        (toys.Walk, 1e-3, {"training": False}, 4),
        (toys.Walk, 1e-3, {"busy": 1e-5}, 16),
    ],
)
def test_how_many_workers_sixteen_timed_environments_get(monkeypatch, env, step, given, workers):
    monkeypatch.setattr("qcade.envs.pool.usable_cores", lambda: given.get("cores", 4))
    with running(env, 16) as runner:
        runner.rows["age"] = given.get("age", 5)
        timing = step, given.get("busy", step), given.get("training", True)
        assert timed_workers(runner.plan, runner.rows, *timing) == workers


def test_a_quick_environment_plays_the_same_after_moving_beside_the_learner(monkeypatch):
    monkeypatch.setattr("qcade.envs.pool.usable_cores", lambda: 2)
    monkeypatch.setattr("qcade.envs.pool.HANDOVER_SECONDS", 0)
    with running("LunarLander-v3", workers=None) as moving, running("LunarLander-v3") as staying:
        (rows, episodes), (other_rows, others) = play(moving, 300), play(staying, 300)
        assert moving.pool.remote
    assert np.array_equal(rows, other_rows)
    assert episodes == others != []


@pytest.mark.parametrize(
    ("env", "given"),
    [
        ("CartPole-v1", {}),
        ("CartPole-v1", {"flicker": 0.5, "hide": (1, 3)}),
        ("LunarLander-v3", {}),
        ("MinAtar/Breakout-v1", {"env_args": {"sticky_action_prob": 0.7}}),
        ("popgym-RepeatPreviousEasy-v0", {}),
        ("TicTacToe", {}),
        ("pettingzoo:classic/tictactoe-v3", {}),
        (toys.Walk, {"workers": 1}),
        (toys.SavedWalk, {"restore_steps": 0, "max_episode_steps": 40, "flicker": 0.3}),
        ("ALE/Breakout-v5", {"count": 1, "restore_steps": 0}),
        ("Qbert", {"count": 1, "max_episode_steps": 100}),
        pytest.param(
            "ALE/Pong-v5+ALE/Assault-v5", {"count": 1, "restore_steps": 0}, marks=pytest.mark.slow
        ),
        pytest.param(
            "SuperMarioBros-1-1-v0", {"count": 1, "max_episode_steps": 100}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_restored_runner_goes_on_alike(env, given, caplog):
    with running(env, **given) as original, running(env, **given) as restored:
        play(original, 130)
        arrays = {}
        restored.load_state_dict(unpack(pack(original.state_dict(), arrays), arrays))
        (rows, episodes), (other_rows, others) = play(original, 110, 130), play(restored, 110, 130)
    assert np.array_equal(rows, other_rows)
    assert episodes == others
    assert not caplog.text


@pytest.mark.parametrize(
    ("env", "restore_steps", "reason"),
    [(toys.UnseededWalk, 1000, "other observations"), (toys.Walk, 1, "longer than restore_steps")],
)
def test_what_cannot_be_restored_starts_afresh(env, restore_steps, reason, caplog):
    with running(env, restore_steps=restore_steps) as original, running(env) as restored:
        play(original, 3)
        restored.load_state_dict(original.state_dict())
        assert restored.rows["last"].all()
        assert np.array_equal(restored.rows["obs.obs"], original.rows["obs.obs"])
        assert play(restored, 1)[0]["age"].tolist() == [[0, 0]]
    assert caplog.text.count(reason) == 1


def test_an_unknown_wrapper_is_replayed_and_not_skipped():
    def delayed():
        return gymnasium.wrappers.DelayObservation(toys.SavedWalk(), 2)

    with running(delayed) as original, running(delayed) as restored:
        play(original, 4)
        restored.load_state_dict(original.state_dict())
        assert np.array_equal(play(original, 4)[0], play(restored, 4)[0])


def test_flicker_and_hide():
    with running("CartPole-v1", 4, flicker=0.25, hide=(1, 3)) as runner:
        seen = play(runner, 300)[0]["obs.obs"]
    assert not seen[..., [1, 3]].any()
    assert (seen[..., 0] == 0).mean() == pytest.approx(0.25, abs=0.04)


def test_a_blank_category_is_not_a_real_one():
    env = Source.of("FrozenLake-v1").configured(Settings(flicker=1.0)).make()
    assert (env.reset(seed=0)[0], env.observation_space.n) == (16, 17)


def test_a_class_from_a_module_loaded_by_path_reaches_a_worker(tmp_path, monkeypatch):
    found = importlib.util.spec_from_file_location("nowhere_on_the_path", toys.FILE)
    module = importlib.util.module_from_spec(found)
    monkeypatch.setitem(sys.modules, found.name, module)
    found.loader.exec_module(module)
    with running(module.Counter, workers=1, log_info=("pid",)) as runner:
        assert play(runner, 6)[1][0].info["pid"] != os.getpid()


@pytest.mark.parametrize("game", ["TicTacToe", "pettingzoo:classic/tictactoe-v3"])
def test_a_game_for_two_is_scored_for_the_first_player(game):
    with running(game) as runner:
        episodes = play(runner, 200)[1]
    decided = {(episode.length % 2, *episode.returns) for episode in episodes if episode.length < 9}
    assert decided == {(1, 1.0), (0, -1.0)}
