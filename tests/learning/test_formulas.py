"""Each formula against values worked by hand. Numbers such as 99 are decoys that must not count."""

import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from qcade.config.settings import Settings
from qcade.learning import losses, next_values
from qcade.learning.returns import discounts_between, lambda_returns, n_step_returns
from qcade.nets.heads import Atoms, rescale, unrescale
from qcade.rewards import shaped_rewards


def column(*values):
    return tensor(values).unsqueeze(1)


def test_n_step_stops_at_a_truncation_and_still_bootstraps():
    rewards, discounts = column(1.0, 2.0, 99.0, 4.0, 8.0), column(0.5, 0.5, 0.5, 0.5, 0.0)
    total, discount, ahead = n_step_returns(rewards, discounts, column(0, 1, 0, 0, 1).bool(), 3)
    assert total.flatten().tolist() == [1 + 1, 2, 99 + 2 + 2]
    assert discount.flatten().tolist() == [0.25, 0.5, 0]
    assert ahead.flatten().tolist() == [2, 1, 3]


def test_n_step_takes_nothing_after_a_lost_life():
    ends = column(0, 0, 0).bool()
    total, discount, _ = n_step_returns(column(1.0, 2.0, 99.0), column(0.5, 0.0, 0.5), ends, 3)
    assert (total.item(), discount.item()) == (2, 0)


def test_lambda_returns():
    rewards, discounts, values = (
        column(1.0, 2.0, 3.0),
        column(0.5, 0.5, 0.5),
        column(10.0, 20.0, 30.0),
    )
    returns = lambda_returns(rewards, discounts, values, column(0.25, 0.25, 0.25))
    assert returns.flatten().tolist() == [1 + 0.5 * (7.5 + 11.75 / 4), 2 + 0.5 * (15 + 18 / 4), 18]
    one_step = lambda_returns(rewards, discounts, values, torch.zeros(3, 1))
    assert one_step.flatten().tolist() == [6, 12, 18]


def test_the_discount_ends_at_a_terminal_row_and_turns_with_the_player():
    terminal, players = column(False, False, False, True), column(0, 0, 1, 0)
    assert discounts_between(0.5, terminal, None).flatten().tolist() == [0.5, 0.5, 0]
    assert discounts_between(0.5, terminal, players).flatten().tolist() == [0.5, -0.5, 0]


@pytest.mark.parametrize("arrays", [torch, np])
def test_the_learners_reward_for_two_games(arrays):
    tensor = arrays.asarray
    rows = {
        "reward": tensor([[30.0, -0.5], [99.0, 7.0]]),
        "life_lost": tensor([[False, False], [True, False]]),
        "terminal": tensor([False, False]),
    }
    settings = Settings(reward_clip=1, life_penalty=1, game_weights=(2, 10))
    rewards, terminal = shaped_rewards(rows, settings, arrays)
    assert (rewards.tolist(), terminal.tolist()) == ([2 - 5, -2 + 10], [False, False])
    rewards, terminal = shaped_rewards(rows, Settings(life_terminal=True), arrays)
    assert (rewards.tolist(), terminal.tolist()) == ([29.5, 106], [False, True])


@pytest.mark.parametrize("arrays", [torch, np])
def test_the_exponent_keeps_signs_and_comes_between_the_clip_and_the_sum(arrays):
    tensor = arrays.asarray
    rows = {
        "reward": tensor([[400.0, -9.0], [0.0, 0.25], [16.0, 1.0]]),
        "life_lost": tensor([[False, False], [False, False], [False, True]]),
        "terminal": tensor([False, False, False]),
    }
    settings = Settings(reward_clip=100, reward_exponent=0.5, life_penalty=9)
    assert shaped_rewards(rows, settings, arrays)[0].tolist() == [10 - 3, 0.5, 4 - 9]


def test_double_values_the_choosers_allowed_action():
    target, online = Atoms(column(99.0, 3.0, 77.0)), tensor([0.0, 1.0, 2.0])
    assert next_values.greedy(target, online, None).mean() == 77
    assert next_values.greedy(target, online, tensor([True, True, False])).mean() == 3
    assert next_values.greedy(target, target.mean(), None).mean() == 99


def test_clipped_takes_the_whole_distribution_with_the_lower_mean():
    value, first_lower = next_values.lower(Atoms(tensor([0.0, 10.0])), Atoms(tensor([4.0, 5.0])))
    assert (value.values.tolist(), bool(first_lower)) == ([4, 5], False)
    support = tensor([0.0, 1.0])
    value, first_lower = next_values.lower(
        Atoms(support, tensor([0.75, 0.25])), Atoms(support, tensor([0.5, 0.5]))
    )
    assert (value.probabilities.tolist(), bool(first_lower)) == ([0.75, 0.25], True)


def test_munchausen():
    q, mask = tensor([0.0, 0.5 * math.log(3), 99.0]), tensor([True, True, False])
    assert_close(
        next_values.soft(Atoms(q.unsqueeze(1)), mask, 0.5).mean(), tensor(0.5 * math.log(4))
    )
    assert_close(
        next_values.munchausen_bonus(q, tensor(0), mask, 0.5), tensor(0.5 * math.log(0.25))
    )
    assert next_values.munchausen_bonus(q, tensor(0), None, 0.5) == -1
    categorical = Atoms(tensor([0.0, q[1]]), torch.eye(2))
    assert_close(next_values.soft(categorical, None, 0.5).mean(), tensor(0.5 * math.log(4)))


def test_scalar_losses():
    predicted, target = column(0.5, 3.0), column(0.0, 0.0)
    assert losses.SCALAR["huber"](predicted, target).flatten().tolist() == [0.125, 2.5]
    assert losses.SCALAR["squared"](predicted, target).flatten().tolist() == [0.25, 9]


def test_projection_shares_clips_and_keeps_exact_hits():
    target = Atoms(tensor([-99.0, 0.0, 0.5, 99.0]), tensor([0.1, 0.2, 0.4, 0.3]))
    projected = losses.project(target, tensor([-2.0, 0.0, 2.0, 4.0]))
    assert_close(projected, tensor([0.1, 0.2 + 0.3, 0.1, 0.3]))


def test_categorical_loss():
    loss = losses.categorical_loss(tensor([1.0, 3.0]).log() + 99, tensor([1.0, 0.0]))
    assert loss.item() == pytest.approx(math.log(4), abs=1e-4)


def test_quantile_loss_weighs_each_side():
    loss = losses.quantile_loss(tensor([0.0, 2.0]), tensor([0.5, 4.0]), tensor([0.25, 0.75]))
    assert loss.item() == (0.25 * 0.125 + 0.25 * 3.5) / 2 + (0.25 * 1.0 + 0.75 * 1.5) / 2


def test_window_priority_ignores_padding():
    mixed = losses.window_errors(column(1.0, 3.0, 99.0), column(True, True, False))
    assert mixed.item() == pytest.approx(0.9 * 3 + 0.1 * 2)


def test_value_rescaling():
    assert_close(rescale(tensor([3.0, -8.0, 0.0])), tensor([1.003, -2.008, 0.0]))
    values = tensor([-1e5, -3.0, 1e-4, 0.0, 50.0])
    assert_close(unrescale(rescale(values)), values, rtol=1e-5, atol=1e-9)


def test_a_gaussian_histogram_keeps_its_mean_and_stays_on_the_support():
    support = torch.linspace(-10, 10, 11)
    found = losses.gaussian_histogram(column(0.0, 1.3, 99.0), support, 0.75)
    assert found[0, 6] / found[0, 5] == pytest.approx(math.exp(-0.5 / 0.75**2))
    assert_close(found.sum(1), torch.ones(3))
    assert (found @ support)[:2].tolist() == pytest.approx([0, 1.3], abs=1e-3)
    assert found[2].argmax() == 10


def test_a_gaussian_histogram_asks_for_no_endless_logit():
    support = torch.linspace(-10, 10, 51)
    found = losses.gaussian_histogram(column(8.0), support, 0.75)[0]
    assert (found.max() / found.min()).log() == pytest.approx(13)
    assert found @ support == pytest.approx(8, abs=20 * 1e-4)


def test_narrowing_keeps_the_best_value_and_shrinks_each_gap():
    assert next_values.narrowed(tensor([[1.0, 5.0, -3.0]]), 0.75, 0).tolist() == [[4, 5, 3]]
    assert next_values.narrowed(tensor([[3.0, 5.0, -3.0]]), 0.75, 4).tolist() == [[4.5, 5, 0]]
