"""A network that has given up on some episodes starts again."""

import logging

import gymnasium
import numpy as np
import pytest
import torch

import qcade
from qcade.config.settings import Settings
from qcade.learning.learner import Learner
from qcade.nets.network import QNetwork
from qcade.training.resets import Resets
from tests.builders import QUICK, results, ring_of, settings_for, spec_of

PAID, UNPAID_END = (1, 1.0, True), (1, 0.0, True)  # steps, the first reward, whether it terminates


def verdicts(*spans):
    """What `due` says after each list of episodes. A span is 100 steps."""
    resets, said = Resets(Settings(num_envs=1, replay_size=300)), []
    row = np.zeros(1, spec_of().row_dtype())
    for span in spans:
        for steps, reward, terminates in span:
            for age in range(steps + 1):
                row["age"], row["reward"] = age, reward * (age == 1)
                row["last"], row["terminal"] = age == steps, terminates and age == steps
                resets.notice(row)
        said.append(resets.due())
    return said


def wasting(steps, paid=30):
    return [PAID] * paid + [UNPAID_END] * (100 - steps - paid) + [(steps, 0.0, False)]


@pytest.mark.parametrize(
    ("spans", "said"),
    [
        ([wasting(61)] * 4, [False, True, False, True]),
        ([wasting(60)] * 2, [False, False]),
        ([wasting(61), wasting(20), wasting(61)], [False] * 3),
        ([wasting(170), wasting(70), wasting(70)], [False, False, True]),  # 0.85, 0.7, 0.7
        ([wasting(70, paid=29)] * 2, [False, False]),
        ([[PAID] * 30 + [(70, 1.0, False)]] * 2, [False, False]),
        ([[PAID] * 30 + [(70, 0.0, True)]] * 2, [False, False]),
        ([wasting(70), [PAID] * 30, [(70, -1.0, False)]], [False, False, True]),
    ],
    ids=["stuck", "mild", "relapse", "mending", "little paid", "paid early", "lost", "short"],
)
def test_only_two_spans_of_mostly_wasted_steps_count_as_stuck(spans, said):
    assert verdicts(*spans) == said


@pytest.mark.parametrize("optimizer", ["adam", "torch.optim:AdamW"])
def test_a_reset_renews_the_weights_and_keeps_the_scales(optimizer):
    spec = spec_of()
    settings = settings_for(spec, next_value="clipped", optimizer=optimizer, window=2, num_envs=1)
    rows = [{"obs.obs": [index, 1], "reward": 50.0, "age": index} for index in range(20)]
    learner = Learner(QNetwork(spec, settings), ring_of(spec, rows), settings)
    first = [x.clone() for x in learner.online.parameters()]
    learner.calibrate(set())
    learner.update(0)
    trained = [x.clone() for x in learner.online.parameters()]
    scales = [x.clone() for x in learner.online.buffers()]
    learner.reset_weights()

    each = zip(first, trained, learner.online.parameters(), strict=True)
    for initial, old, new in each:
        assert not torch.equal(new, old)
        assert torch.equal(new, initial) == (initial.unique().tolist() in ([0], [1]))  # a norm's
    assert all(map(torch.equal, learner.online.parameters(), learner.target.parameters()))
    assert all(map(torch.equal, scales, learner.online.buffers()))
    for forgetful in learner.optimizers:
        assert not any(x.any() for x in forgetful.tensors().values())
        assert not forgetful.own or not forgetful.own.parts[0].state


class SometimesHopeless(gymnasium.Env):
    """Pays at once, but for one episode in five, which runs out of time."""

    observation_space = gymnasium.spaces.Discrete(2)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 12 * int(self.np_random.random() < 0.2)
        return int(self.left > 0), {}

    def step(self, action):
        self.left -= 1
        return int(self.left >= 0), float(self.left < 0), self.left < 0, self.left == 0, {}


STUCK = QUICK | dict(steps=1_200, replay_size=600, reset_steps=800, eval_episodes=0)


def test_a_stuck_run_says_that_it_resets_and_resumes_exactly(caplog):
    caplog.set_level(logging.INFO)
    qcade.train(SometimesHopeless, out="early", **STUCK | {"reset_steps": 400})
    assert "starts again" not in caplog.text
    qcade.train(SometimesHopeless, out="straight", **STUCK)
    assert caplog.text.count("starts again") == 1
    qcade.train(SometimesHopeless, out="parts", on_metrics=lambda row: row["step"] < 400, **STUCK)
    qcade.resume("parts", env=SometimesHopeless)
    assert results("parts") == results("straight") != results("early")


@pytest.mark.parametrize(
    ("given", "steps"),
    [
        ({}, 300_000),
        ({"algo": "dqn"}, 0),
        ({"init_from": "run"}, 0),
        ({"demos": "data"}, 0),
        ({"offline": "data"}, 0),
        ({"on_policy": True}, 0),
    ],
    ids=str,
)
def test_auto_may_reset_in_the_first_third_unless_that_would_lose_something(given, steps):
    assert settings_for(spec_of(), steps=900_000, **given).reset_steps == steps


def test_self_play_never_resets():
    assert settings_for(spec_of(players=2), steps=900_000).reset_steps == 0
