import functools
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tomli_w

import qcade
from qcade import user_code
from qcade.config.keywords import restored, stored
from qcade.config.settings import Settings
from qcade.envs.source import Source
from tests.envs import games
from tests.envs.games import TINY


@pytest.mark.parametrize(
    "value",
    [
        (2, 2), (1,), None, [None, (1, -float("inf"))], {1: "a", (0, 1): None}, {3}, b"\0",
        Path("a/b c"), np.array([[1, 2]], np.int8), np.array([0.1], np.float32), "python:open()",
    ],
    ids=repr,
)  # fmt: skip
def test_a_keyword_comes_back_from_a_file_as_it_was(value):
    written = tomli_w.dumps(stored("env_args", stored("env_args", {"x": value})))
    back = restored("env_args", tomllib.loads(written))["x"]
    assert (type(back), repr(back)) == (type(value), repr(value))


def test_a_tuple_arrives_in_training_in_a_loaded_run_and_from_flags(cli):
    run = qcade.train(games.Keywords, env_args={"goal": (2, 2)}, out="run", **TINY)
    assert run.score == qcade.evaluate("run", 2).mean == 5
    assert '"mean": 5.0' in cli("eval", "run", "--env-arg", "goal=(2,2)", "--json")[1]
    assert qcade.evaluate("run", 2, env_args={"goal": [2, 2]}).mean == 0


def test_any_object_arrives_and_is_asked_for_again_when_it_is_gone(monkeypatch):
    thing = object()
    run = qcade.train(games.Keywords, env_args={"thing": thing}, out="run", **TINY)
    assert run.agent.make_env().given["thing"] is thing
    monkeypatch.delitem(user_code.OBJECTS, stored("", thing))
    with pytest.raises(qcade.UsageError, match="Give it again in Python, with env_args="):
        qcade.resume("run", steps=70)
    assert qcade.resume("run", steps=70, env_args={"thing": object()}).resumed_from >= 60


@pytest.mark.parametrize(("reading", "table"), [(2, {"a": 1, "b": 3}), (1, {"b": 3})])
def test_evaluation_changes_only_the_keys_that_it_names(reading, table):
    settings = Settings(
        env_args={"x": {"a": 1, "b": 2}}, eval_env_args={"x": {"b": 3}}, env_reading=reading
    )
    assert Source.of(games.Keywords).configured(settings, True).make().given == {"x": table}


def test_each_environment_gets_only_its_own_keywords():
    trained = lambda **given: games.Keywords(**given)  # noqa: E731
    other = lambda goal=None: games.Keywords(goal=goal)  # noqa: E731
    given = {"env_args": {"goal": (2, 2), "size": 3}, "eval_env_args": {"goal": (0, 0)}}
    run = qcade.train(trained, eval_env=other, **given, **TINY)
    assert run.score == 0
    assert qcade.evaluate(run.path, 2, env=trained).mean == 5
    assert qcade.evaluate(run.agent, 2, env=lambda: games.Keywords()).mean == 0
    given = {"eval_env": other, "eval_env_args": {"goal": (2, 2)}}
    assert qcade.train(games.Five, **given, **TINY).score == 5


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


def test_wrappers_apply_innermost_first_and_only_once():
    plus_one = lambda env: gymnasium.wrappers.TransformReward(env, lambda x: x + 1)  # noqa: E731
    run = qcade.train(games.Five, wrappers=[plus_one, functools.partial(Scaled, factor=3)], **TINY)
    assert run.score == qcade.evaluate(run.agent, 1, env=run.agent.make_env()).mean == 5 * 6


def test_a_files_wrappers_need_trust(cli, tmp_path_factory, monkeypatch):
    table = {"name": f"{__file__}:Scaled", "factor": 3}
    settings = TINY | {"env": "CartPole-v1", "max_episode_steps": 2, "wrappers": [table]}
    Path("run.toml").write_text(tomli_w.dumps(settings))
    assert "--trust" in cli("train", "--config", "run.toml")[2]
    assert qcade.train(config="run.toml", out="run", trust=True).score == 6
    elsewhere = tmp_path_factory.mktemp("another user")
    monkeypatch.setattr("platformdirs.user_config_path", lambda name: elsewhere)
    assert "--trust" in cli("eval", "run")[2]
    assert "--trust" in cli("eval", "run", "--env", "CartPole-v1")[2]
    assert "--trust" in cli("resume", "run", "--steps", 70)[2]
    assert '"mean": 6.0' in cli("eval", "run", "--trust", "--json")[1]


def broken(size):
    return int(None)


@pytest.mark.parametrize(
    ("factory", "args", "error", "message"),
    [
        (games.Parity, {}, qcade.UsageError, "needs the argument convention"),
        (games.Levels, {"size": 3}, qcade.UsageError, "refused its arguments"),
        (broken, {"size": 3}, qcade.RunError, r"(?s)failed.*int\(None\)"),
        (lambda: games.Five, {}, qcade.UsageError, "factory returned <class"),
    ],
)
def test_building_blames_the_right_thing(factory, args, error, message):
    with pytest.raises(error, match=message):
        qcade.make(factory, **args)
