"""Targets from real rows, with networks whose Q-values are tables."""

import math

import pytest
import torch

from qcade.config.settings import Settings
from qcade.learning.targets import Targets
from qcade.nets.heads import rescale, unrescale
from qcade.nets.network import QNetwork
from qcade.replay.sampling import Windows
from tests.builders import ring_of, spec_of

TARGET = [[1, 2], [10, 20], [40, 30], [99, 99]]
REVERSED = [row[::-1] for row in TARGET]
ONLINE = [[0, 1], [1, 0], [0, 1], [0, 1]]


def tabular(spec, settings, *tables):
    network = QNetwork(spec, settings)
    for member, table in zip(network.each, tables, strict=False):
        member.head.advantage.output.weight.data = torch.tensor(table).float().T
        member.head.advantage.output.bias.data.zero_()
    return network


def block(ending=None, masks=None, second=(), table=TARGET, **given):
    """States 0, 1, 2 by actions 1 and 0, paying 1 and 2; then state 3, paying 99."""
    spec = spec_of((4,), masked=masks is not None)
    rows = [
        {"obs.obs": torch.eye(4)[state].numpy(), "prev_action": action, "reward": reward}
        for state, action, reward in [(0, 0, 99), (1, 1, 1), (2, 0, 2), (3, 0, 99)]
    ]
    rows[2] |= ending or {}
    for row, mask in zip(rows, masks or (), strict=False):
        row["mask"] = mask
    settings = Settings(hidden=(), gamma=0.5, **given)
    online = tabular(spec, settings, ONLINE, *second[:1])
    target = tabular(spec, settings, table, *second[1:])
    windows = Windows(torch.tensor([0]), torch.tensor([0]))
    return Targets(online, target, ring_of(spec, rows), settings)(windows, None, 0.5)


def targets(*args, **given):
    return block(*args, **given).trained["target0"].flatten().tolist()


def test_max_and_double():
    assert targets() == [1 + 20 / 2]
    assert targets(next_value="double") == [1 + 10 / 2]
    assert targets(reward_scale=3.0) == [3 + 20 / 2]


def test_masks_bind_the_target():
    assert targets(masks=[[0, 1], [1, 0], [1, 1], [1, 1]]) == [1 + 10 / 2]
    assert targets(masks=[[1, 1], [1, 1], [0, 1], [1, 1]], n_step=2) == [2 + 30 / 4]


def test_truncation_bootstraps_and_termination_does_not():
    assert targets({"last": True}, n_step=3) == [1 + 1 + 40 / 4]
    assert targets({"last": True, "terminal": True}, n_step=3) == [2]
    assert targets({"life_lost": True}, n_step=3, life_terminal=True) == [2]


def test_lambda_returns_end_with_the_episode_and_never_train_its_last_row():
    found = block({"last": True}, td_lambda=0.5, window=3)
    assert found.trained["target0"].flatten().tolist()[:2] == [1 + (20 + 22) / 4, 2 + 40 / 2]
    assert found.trained["weight"].flatten().tolist() == [1, 1, 0]
    assert found.errors.flatten().tolist()[:2] == [11.5 - 2, 22 - 10]


def test_n_step_returns_for_every_row_of_a_window():
    assert targets(n_step=2, window=2) == [1 + 1 + 40 / 4, 2 + 99 / 2 + 99 / 4]


def test_a_cut_trace_ignores_what_followed_a_worse_action():
    assert targets(td_lambda=0.5, window=3, cut_traces=True)[:2] == [
        1 + 20 / 2,
        2 + (40 + 148.5) / 4,
    ]


def test_a_trace_is_not_cut_for_missing_a_forbidden_action():
    masks = [[1, 1], [1, 0], [1, 1], [1, 1]]
    assert targets(masks=masks, n_step=2, window=2, cut_n_step=True)[0] == 1 + 1 + 40 / 4


def test_a_cut_n_step_return_bootstraps_where_a_worse_action_was_taken():
    # Row 1 took action 0, worth 10 of 20. Row 2 took its best.
    assert targets(n_step=2, window=2, cut_n_step=True) == [1 + 20 / 2, 2 + 99 / 2 + 99 / 4]


def test_clipped_members_choose_for_themselves_and_take_the_lower_target():
    second_online, second_target = [[0, 1]] * 4, [[0, 0], [14, 16], [0, 0], [0, 0]]
    found = block(second=(second_online, second_target), next_value="clipped")
    assert found.trained["target0"].item() == 1 + 10 / 2
    assert found.trained["target1"].item() == 1 + 16 / 2
    assert found.measures["target_0_lower"] == 0.5


def test_munchausen_adds_its_bonus_at_the_first_row_only():
    bonus = 0.9 * (2 - math.log(math.e + math.e**2))
    expected = bonus + 2 + math.log(math.exp(40) + math.exp(30)) / 4
    assert targets(next_value="soft", soft_temperature=1.0, n_step=2) == [pytest.approx(expected)]


def test_munchausens_bonus_stays_out_of_the_lambda_returns_that_pass_through_its_row():
    second = 2 + (40 + 148.5) / 4  # row 1 took the worse action, and pays 0.9 of the clip
    found = targets(next_value="soft", soft_temperature=1e-3, td_lambda=0.5, window=3)
    assert found[:2] == pytest.approx([1 + (20 + second) / 4, second - 0.9], abs=1e-3)


def test_value_rescaling_unrescales_the_bootstrap():
    expected = rescale(1 + unrescale(torch.tensor(20.0)) / 2).item()
    assert targets(value_rescaling=True) == [pytest.approx(expected)]


def test_advantage_learning_charges_each_row_its_own_gap():
    assert targets(window=2, advantage_learning=0.5) == [1 + 20 / 2, 2 + 40 / 2 - 10 / 2]
    assert targets(window=2, advantage_learning=0.5, advantage_cap=4)[1] == 2 + 40 / 2 - 4 / 2
    # A row's charge stays out of the lambda returns that pass through it.
    second = 2 + (40 + 148.5) / 4
    found = targets(td_lambda=0.5, window=3, advantage_learning=0.5)
    assert found[:2] == [1 + (20 + second) / 4, second - 5]
