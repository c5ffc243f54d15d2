"""Pooling over the rows of a table."""

import pytest
import torch

from qcade.config.settings import Settings
from qcade.nets.torsos import Torso
from tests.builders import settings_for, spec_of


def torso_of(shape, **settings):
    return Torso(spec_of(shape).fields, "mlp", Settings(hidden=(), **settings), actions=2)


def pooled(torso, tables, features):
    return torso({"obs.obs": tables.unsqueeze(0)})[:, -features:]


@torch.no_grad()
def test_a_feature_is_its_largest_over_the_rows_beside_the_first():
    torso = torso_of((3, 2), row_pool=1)
    pool = torso.body.pools[0]
    for parameter in pool.parameters():
        parameter.zero_()
    next(pool.hidden.parameters())[0] = torch.tensor([1, 0, 0, -2])
    pool.output.weight.fill_(3)
    tables = torch.tensor([[[9, 0.5], [1.5, 7], [2, 8]], [[9, 1], [1.5, 7], [1, 8]]])
    assert pooled(torso, tables.unsqueeze(1), 1).tolist() == [[3 * (2 - 2 * 0.5)], [0]]


@torch.no_grad()
@pytest.mark.parametrize("stack", [1, 2])
def test_the_order_of_the_other_rows_does_not_matter(stack):
    torch.manual_seed(0)
    torso = torso_of((4, 3), row_pool=5, frame_stack=stack, normalize=True, adaptive_scales=True)
    tables = torch.randn(50, stack, 4, 3) * torch.arange(1, 13).view(4, 3)
    for encoder in torso.inputs:
        encoder.calibrate(tables[:, 0])
    usual, shuffled, other_first = (
        pooled(torso, tables[:, :, order], 5)
        for order in ([0, 1, 2, 3], [0, 3, 1, 2], [1, 0, 2, 3])
    )
    assert torch.allclose(usual, shuffled, atol=1e-6)
    assert not torch.allclose(usual, other_first, atol=0.01)


@pytest.mark.parametrize(
    ("shape", "given", "pools"),
    [
        ((5, 5), {}, True),
        ((25,), {}, False),
        ((25, 1), {}, False),
        ((2, 5), {}, False),
        ((33, 5), {}, False),
        ((5, 5), {"torso": "own.py:Torso"}, False),
        ((5, 5), {"algo": "dqn"}, False),
    ],
    ids=str,
)
def test_auto_pools_a_table_of_a_few_rows(shape, given, pools):
    assert bool(settings_for(spec_of(shape), **given).row_pool) == pools
