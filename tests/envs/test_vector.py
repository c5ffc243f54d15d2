import contextlib
import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import qcade
from qcade.envs import vector
from qcade.envs.describe import build_and_describe
from qcade.envs.plan import Plan
from qcade.envs.runner import Runner
from qcade.envs.source import Source
from tests import toys
from tests.builders import rows
from tests.envs import games
from tests.envs.games import TINY

LENGTHS = (1, 3, 7)


def counter(length, slot):
    # Gymnasium keeps a final observation without copying it, and Counter reuses its array.
    return gymnasium.wrappers.TransformObservation(toys.Counter(length, slot), np.copy, None)


def counters(mode):
    makers = [functools.partial(counter, length, slot) for slot, length in enumerate(LENGTHS)]
    return SyncVectorEnv(makers, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_replay_gets_every_step_of_every_episode(mode, monkeypatch):
    monkeypatch.setattr(vector, "MOST_LAG", 4)
    source = Source.of(lambda: counters(mode))
    first, spec = build_and_describe(source)
    generator, replay = np.random.default_rng(0), []
    with contextlib.closing(Runner(Plan(source, spec), 3, None, first, training=True)) as runner:
        for _ in range(80):
            runner.send(generator.integers(3, size=3))
            assert not runner.receive().failures
            replay += [batch.copy() for batch, _ in runner.for_replay(None)]
    assert len(replay) >= 80
    for length, column in zip(LENGTHS, np.array(replay).T, strict=True):
        real = column[~column["last"] | column["terminal"]]
        ages = np.arange(len(real)) % (length + 1)
        assert len(real) >= 80
        assert np.array_equal(real["age"], ages)
        assert np.array_equal(real["obs.obs"][:, 1], ages)
        assert np.array_equal(real["terminal"], ages == length)
        assert np.array_equal(real["reward"][:, 0], real["prev_action"])
        assert column["last"][:-1][(column["last"] & ~column["terminal"])[1:]].all()


@pytest.mark.parametrize(
    ("mode", "given"),
    [
        (AutoresetMode.NEXT_STEP, {}),
        (AutoresetMode.SAME_STEP, {"algo": "pqn", "window": 4, "replay_size": None}),
        (AutoresetMode.SAME_STEP, {"memory": "gru", "window": 4, "memory_size": 4}),
    ],
)
def test_a_vector_trains_evaluates_and_resumes(mode, given, caplog):
    def make(num_envs):
        return SyncVectorEnv([lambda: games.Parity("method")] * num_envs, autoreset_mode=mode)

    settings = TINY | {"steps": 120, "eval_episodes": 7, "log_info": ["age"]} | given
    run = qcade.train(make, out="run", **settings | {"num_envs": 3})
    assert run.updates and run.score == 5
    episodes = rows("run", "episodes.jsonl")
    assert {(row["length"], row["return"], row["age"]) for row in episodes} == {(5, 5, 5)}
    assert qcade.resume("run", env=make, steps=150).resumed_from == run.steps
    assert "keeps its state to itself" in caplog.text
    env = run.agent.make_env()
    assert env.step(run.agent.act(env.reset()[0], [1, 0]))[:3] == (1, 1, False)


def test_an_instance_sets_num_envs_and_is_scored_by_its_training():
    env = gymnasium.make_vec("CartPole-v1", 3, max_episode_steps=4)
    assert qcade.train(env, **TINY | {"num_envs": None}).score == 4
    with pytest.raises(qcade.UsageError, match="has 3 copies, and num_envs is 2"):
        qcade.train(env, **TINY)


def test_a_vector_that_hides_its_mode_is_not_misread():
    class Hidden(gymnasium.vector.VectorEnv):
        num_envs = 2
        single_observation_space = single_action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.zeros(2, int), {}

        def step(self, actions):
            return np.zeros(2, int), np.ones(2), np.ones(2, bool), np.zeros(2, bool), {}

    with pytest.raises(qcade.RunError, match="SAME_STEP"):
        qcade.train(Hidden, **TINY)
    Hidden.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    assert qcade.train(Hidden, **TINY).score == 1
