import json
from pathlib import Path

import pytest

from tests import toys
from tests.envs import games


def check(cli, env, *flags):
    status, output, _ = cli("check", env, "--json", *flags)
    return status, json.loads(output)


def test_an_ordinary_environment(cli):
    status, found = check(cli, f"{games.__file__}:Five")
    assert (status, found["ok"], found["warnings"], found["random_score"]) == (0, True, [], 5)
    assert found["repeatable"] is found["resumes_exactly"] is True
    assert found["steps_per_second"] > 0
    assert "vector of 4" in cli("check", "CartPole-v1")[1]
    assert not list(Path().iterdir())


def test_one_that_ignores_its_seed(cli):
    status, found = check(cli, f"{toys.FILE}:UnseededWalk")
    assert (status, found["repeatable"], found["resumes_exactly"]) == (0, False, False)
    assert "two different episodes" in found["warnings"][0]


def test_a_live_game_is_not_played_twice(cli):
    found = check(cli, f"{games.__file__}:OnePerProcess", "--eval-episodes=0", "--restore-steps=0")[
        1
    ]
    assert (found["ok"], found["repeatable"], found["resumes_exactly"]) == (True, None, None)


@pytest.mark.parametrize(
    ("env", "flags", "status", "cause"),
    [
        ("Pendulum-v1", [], 2, "continuous"),
        (f"{toys.FILE}:Faulty", ["--env-arg", "fault=nan"], 1, "is nan"),
    ],
)
def test_one_that_cannot_train(cli, env, flags, status, cause):
    given, found = check(cli, env, *flags)
    assert (given, found["ok"]) == (status, False)
    assert cause in found["warnings"][-1]
