import random
from pathlib import Path

import numpy as np
import pytest
from gymnasium import wrappers

import qcade
from qcade.episodes import Evaluator
from tests import toys
from tests.builders import rows
from tests.envs import games
from tests.envs.games import TINY
from tests.envs.test_runner import play, running


def lengths(run):
    return {row["length"] for row in rows(run.path, "episodes.jsonl")}


def test_a_factory_that_returns_one_object_is_one_environment(caplog):
    env = games.Five()
    run = qcade.train(lambda: env, **TINY | {"num_envs": None})
    assert (run.score, lengths(run)) == (5, {5})
    assert "same object" in caplog.text
    assert qcade.evaluate("random", 4, env=lambda: env).lengths == [5] * 4
    for episodes in (0, 2):
        with pytest.raises(qcade.UsageError, match="returns the same"):
            qcade.train(lambda: env, **TINY | {"eval_episodes": episodes})
    with pytest.raises(qcade.UsageError, match="the very environment that is training"):
        qcade.train(env, eval_env=env, **TINY | {"num_envs": 1})


@pytest.mark.slow
@pytest.mark.parametrize("game", [games.OnePerProcess, games.SharedAge])
def test_copies_that_interfere_get_a_process_each(game, caplog):
    run = qcade.train(game, **TINY | {"eval_episodes": 1})
    assert (run.score, lengths(run)) == (5, {5})
    assert "a process of its own" in caplog.text


@pytest.mark.parametrize("game", [games.OnePerProcess, games.SharedAge])
def test_where_they_may_not_that_is_refused_before_the_start(game):
    with pytest.raises(qcade.UsageError, match="--num-envs 1 --eval-episodes 0"):
        qcade.train(game, workers=0, **TINY)
    assert not list(Path().iterdir())
    assert qcade.train(game, **TINY | {"num_envs": 1, "eval_episodes": 0}).score == 5


def test_a_limit_on_copies_is_met_before_the_start():
    class Licensed(games.Five):
        def __init__(self, slot):
            assert slot < 3, "no licence is left"

    with pytest.raises(qcade.UsageError, match=r"(?s)one more copy.*no licence is left"):
        qcade.train(Licensed, **TINY | {"num_envs": 3})
    assert qcade.train(Licensed, **TINY).score == 5


@pytest.mark.parametrize("source", ["numpy", "python", "private", "space", "np_random"])
def test_all_randomness_follows_the_episodes_seed(source):
    given = {"env_args": {"source": source}, "env_reading": 2}
    outside = random.getstate(), np.random.get_state()[1].tobytes()
    with running(games.Careless, 2, **given) as first, running(games.Careless, 1, **given) as alone:
        seen, own = play(first, 15)[0]["obs.obs"], play(alone, 6)[0]["obs.obs"]
        assert np.array_equal(seen[:6, 0], own[:, 0])
        assert len(np.unique(seen)) > 20
        state, expected = first.state_dict(), play(first, 5, 15)[0]
        first.load_state_dict(state)
        assert np.array_equal(play(first, 5, 15)[0], expected)
    assert outside == (random.getstate(), np.random.get_state()[1].tobytes())


def test_an_environment_that_cannot_repeat_is_named(caplog):
    qcade.train(toys.UnseededWalk, **TINY)
    assert "two different episodes" in caplog.text


def test_running_statistics_do_not_change_the_score(caplog):
    def make():
        normalized = wrappers.NormalizeReward(wrappers.NormalizeObservation(games.Five()))
        return wrappers.RecordEpisodeStatistics(normalized)

    run = qcade.train(make, **TINY)
    assert run.score == qcade.evaluate(run.agent, 2).mean == 5
    assert "NormalizeReward was taken off" in caplog.text
    assert run.agent.make_env().reset()[0] == 0
    with pytest.raises(qcade.UsageError, match="ClipReward depends on it"):
        qcade.train(lambda: wrappers.ClipReward(make(), -10, 10), **TINY)


def test_an_environment_that_moves_on_is_evaluated_on_one_copy(caplog):
    run = qcade.train(games.Levels, **TINY | {"num_envs": 4, "eval_episodes": 4})
    assert sorted(qcade.evaluate(run.path, 4).returns) == [0, 5, 10, 15]
    assert run.score == qcade.evaluate("random", 4, env=games.Levels).mean == 7.5
    assert "from one episode to the next" in caplog.text


def test_an_ordinary_environment_gets_no_warning(caplog):
    qcade.train(toys.Counter, **TINY)
    assert not [record for record in caplog.records if "environment" in record.message]


@pytest.mark.parametrize(
    ("env", "given", "skips"),
    [
        ("CliffWalking-v1", {"eval_max_steps": 301}, True),
        (games.Room, {"max_episode_steps": 301, "frame_stack": 3}, True),
        (games.Room, {"env_args": {"timer": 100}}, False),
        ("CliffWalkingSlippery-v1", {"eval_max_steps": 100}, False),
    ],
)
def test_skipping_a_cycle_changes_no_score(env, given, skips):
    agent = qcade.train(env, **given, **TINY | {"eval_episodes": 0, "steps": 8}).agent
    network = agent._network
    evaluator = Evaluator(agent._source(), network.settings, 1, network.spec)
    player, ticks = evaluator.agent(network, 0.0, 0), []
    quick = evaluator.run(player, 0, lambda: ticks.append(1))
    naive = evaluator.run(lambda: player(), 0)
    assert (quick.returns, quick.lengths, quick.capped) == (
        naive.returns,
        naive.lengths,
        naive.capped,
    )
    assert naive.lengths[0] >= 100
    assert len(ticks) < 40 if skips else len(ticks) == naive.lengths[0]
