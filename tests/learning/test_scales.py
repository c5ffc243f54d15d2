"""Scales that follow the run: units never decide what is learned, and a move changes no value."""

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import qcade
from qcade.nets.encoders import Standardizer
from qcade.nets.heads import Head
from qcade.policy import Policy
from tests.builders import QUICK, results
from tests.learning.test_learner import learner_with_rows

LEARN = dict(
    steps=3_000, learning_starts=300, hidden=[32], batch_size=64, steps_per_update=4, lr=5e-3,
    lr_steps=3_000, gamma=0.5, eval_episodes=0, device="cpu",
)  # fmt: skip


class LateCue(gymnasium.Env):
    """Pays for repeating each of three cues. In each copy's first 150 steps, what is `late` is 0.

    The second entry says nothing. With gamma 0.5, the right action is worth twice `pay`.
    """

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, late="", pay=1.0, scale=1.0, shift=0.0):
        self.late, self.pay, self.scale, self.shift, self.steps = late, pay, scale, shift, 0

    def shows(self, cue, other=1):
        return np.array([cue, other]) * self.scale + self.shift

    def _show(self):
        hidden = self.late if self.steps < 150 else ""
        self.cue = 0 if hidden == "cue" else int(self.np_random.integers(2))
        return self.shows(self.cue, hidden != "other")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._show(), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        pay = {"pay": 0, "raise": self.pay / 1e4}.get(
            self.late if self.steps < 150 else "", self.pay
        )
        reward = pay * (action == self.cue)
        return self._show(), reward, False, self.age == 3, {}

    def state_dict(self):
        return {"steps": self.steps, "age": self.age, "cue": self.cue}

    def load_state_dict(self, state):
        vars(self).update(state)


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("game", "head"),
    [
        (dict(late="cue", scale=1e-6, shift=1e6, pay=1e-6), "scalar"),
        (dict(late="raise", pay=1e6), "scalar"),
        pytest.param(dict(late="other", scale=1e4), "scalar", marks=SLOW),
        pytest.param(dict(late="pay", pay=100), "scalar", marks=SLOW),
        pytest.param(dict(late="pay", pay=1e-6), "categorical", marks=SLOW),
        pytest.param(dict(late="raise", pay=1e6), "categorical", marks=SLOW),
        pytest.param(dict(late="raise", pay=1e6), "quantile", marks=SLOW),
    ],
    ids=str,
)
def test_true_values_in_any_units_whenever_they_appear(game, head):
    # The replay soon forgets the early rewards, which would lower the true values.
    agent = qcade.train(LateCue, env_args=game, head=head, replay_size=1_000, **LEARN).agent
    env = LateCue(**game)
    found = agent.q_values([env.shows(0), env.shows(1)], batch=True) / env.pay
    assert found == pytest.approx(np.array([[2, 1], [1, 2]]), abs=0.2)


@pytest.mark.parametrize("head", ["scalar", "quantile", "implicit", "categorical"])
def test_a_new_scale_changes_no_value(head):
    learner = learner_with_rows(head=head, noisy=True)
    learner.update(0)
    rows = learner.online.spec.blank_rows(3)
    rows["obs.obs"] = np.random.default_rng(0).random((3, 2))

    def values():
        return [Policy(x).q_values(rows, {})[0] for x in (learner.online, learner.target)]

    before, scale = values(), float(learner.online.reward_scale)
    learner.scales._rescale(1e-3)
    learner.scales._share()
    assert float(learner.target.reward_scale) == pytest.approx(scale / 1000)
    assert_close(values(), before, rtol=1e-4, atol=1e-5)


def test_an_entry_that_wakes_changes_no_earlier_output():
    standardizer, early = Standardizer(2), torch.tensor([[0.0, 7], [4, 7]])
    standardizer.fit(early)
    assert standardizer(early).tolist() == [[-1, 0], [1, 0]]
    assert not standardizer.wake(early)
    assert standardizer.wake(torch.tensor([[0.0, 7 + 6e4]]))
    assert standardizer(early).tolist() == [[-1, 0], [1, 0]]
    far = standardizer(torch.tensor([[2 + 2 * (2 + np.e), 7 + 6e4]]))
    assert_close(far, torch.tensor([[4.0, 3]]))


def test_an_entry_that_has_moved_for_good_is_fitted_again():
    standardizer, early = Standardizer(2), torch.tensor([[0.0, 0], [4, 4]])
    standardizer.fit(early)
    later = early.repeat(10, 1) + torch.tensor([1e4, 1])
    assert standardizer.recentre(later)
    assert standardizer(later[:2]).tolist() == [[-1, -0.5], [1, 1.5]]


@pytest.mark.parametrize("late", ["cue", "raise"])
@pytest.mark.parametrize(
    ("head", "smoothing"), [("scalar", 0), ("categorical", 0), ("categorical", 0.75)]
)
def test_moving_scales_resume_exactly(late, head, smoothing):
    settings = QUICK | dict(steps=900, env_args={"late": late}, head=head, steps_per_update=8)
    settings["value_smoothing"] = smoothing
    qcade.train(LateCue, out="straight", **settings)
    qcade.train(LateCue, out="parts", on_metrics=lambda row: row["step"] < 500, **settings)
    qcade.resume("parts")
    assert results("parts") == results("straight")


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("factored", [False, True])
@pytest.mark.parametrize("growth", [1.5, 1.8, 2.5])
def test_a_wider_support_changes_no_value(dueling, factored, growth):
    """Actions have different numbers of factors, which must not set them apart on new atoms."""
    learner = learner_with_rows(head="categorical", atoms=41, dueling=dueling)
    network, factors = learner.online, np.array([[0, 0, 0], [1, 1, 1], [1, 1, 1]], np.float32)
    head = Head(8, 3, network.settings, factors if factored else None)
    network.each[0].head = learner.target.each[0].head = head
    learner.scales.networks = [network]
    old, means = torch.linspace(-10, 10, 41), torch.tensor([1.3, -2.1, 4.4])
    with torch.no_grad():
        for weight in head.parameters():
            weight.zero_()
        # Training leaves the tails improbable, but not impossible.
        logits = (-((old - means.unsqueeze(1)) ** 2) / 2).clamp(min=-12)
        head.advantage.output.bias[: 3 * 41] = logits.flatten()
        if dueling:
            head.value.output.bias.copy_(logits.mean(0))

    def values(support):
        return head(torch.ones(1, 8), None)[0].softmax(-1).detach() @ support

    assert_close(values(old), means, rtol=0, atol=1e-3)
    learner.scales._move_logits(old, growth * old)
    assert_close(values(growth * old), means, rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("smoothing", "too_narrow", "steps"),
    [(0.75, 1.4, []), (0.75, 1.6, [1.01] * 7), (0.75, 100, [100]), (0.0, 1.6, [1.6])],
)
def test_a_blurred_histogram_widens_by_small_steps(smoothing, too_narrow, steps):
    """1.6 / 1.01 ** 7 is the first that lies within the tolerated 1.5."""
    learner = learner_with_rows(head="categorical", value_smoothing=smoothing, gamma_steps=0)
    scales, support, found = learner.scales, learner.online.support, []
    support /= too_narrow
    scales.reviewed = 0
    for _ in range(10):
        before, scales.seen = float(support[-1]), learner.ring.count - 1
        scales.follow(learner.settings.gamma)
        if float(support[-1]) != before:
            found.append(float(support[-1]) / before)
    assert found == pytest.approx(steps, rel=1e-4)
