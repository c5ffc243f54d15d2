"""The ring and its samplers against list-based twins."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from qcade.config.settings import Settings
from qcade.replay.ring import Ring, row_bytes
from qcade.replay.sampling import Uniform, Weighted
from qcade.replay.sum_tree import SumTree
from tests.builders import spec_of

SPEC = spec_of((1,))
GRID = (torch.arange(600, dtype=torch.float64) + 0.5) / 600


def filled(ends, size, settings, kind):
    """Each observation is 10 * row + env. Returns the sampler, and every row's true stack."""
    ring = Ring(SPEC, size * 2, 2, "cpu", (1,), settings.state_stride)
    sampler, stacks, histories = kind(ring, settings), [], [[], []]
    for number, lasts in enumerate(ends):
        rows = SPEC.blank_rows(2)
        for env, history in enumerate(histories):
            history.append(10 * number + env)
            rows[env]["obs.obs"], rows[env]["age"] = history[-1], len(history) - 1
        stack = settings.frame_stack
        stacks.append([(history[:1] * stack + history)[-stack:] for history in histories])
        rows["last"] = lasts
        histories = [
            [] if last else history for history, last in zip(histories, lasts, strict=True)
        ]
        ring.append(rows, torch.tensor([[number + 0.0], [number + 0.5]]))
        sampler.admit()
    return sampler, stacks


@given(
    ends=st.lists(st.tuples(st.booleans(), st.just(False)), min_size=8, max_size=60),
    size=st.integers(12, 20),
    stack=st.integers(1, 4),
    window=st.integers(2, 4),
    memory=st.sampled_from(["none", "gru"]),
    kind=st.sampled_from([Uniform, Weighted]),
)
def test_windows_are_exactly_those_still_whole(ends, size, stack, window, memory, kind):
    settings = Settings(
        frame_stack=stack, window=window, memory=memory, window_start="stored", prioritized=True
    )
    sampler, stacks = filled(ends, size, settings, kind)
    ring, uniforms = sampler.ring, GRID if kind is Uniform else torch.full_like(GRID, 0.5)
    windows = sampler.sample(uniforms, torch.tensor(sampler.bounds()), torch.tensor(1.0))
    held = range(len(ends))[-ring.capacity :]
    whole = [row for row in held if row + window in held and row - stack + 1 in held]
    whole = [row for row in whole if row % (ring.stride or 1) == 0]
    found = set(zip(windows.starts.tolist(), windows.envs.tolist(), strict=True))
    assert {row for row, _ in found} >= set(whole)
    assert all(row + window in held and max(0, row - stack + 1) in held for row, _ in found)
    rows = windows.starts + torch.arange(window + 1)[:, None]
    gathered = ring.stacks(rows, windows.envs, stack)["obs.obs"][..., 0]
    assert np.array_equal(gathered, np.array(stacks)[rows, windows.envs])
    if ring.stride:
        assert torch.equal(
            ring.states(windows.starts, windows.envs)[:, 0], windows.starts + windows.envs / 2
        )


@given(st.lists(st.integers(0, 5), min_size=1, max_size=2500).filter(any), st.integers(1, 40))
def test_the_tree_draws_as_a_running_sum_would(weights, spacing):
    spread = np.zeros(len(weights) * spacing)
    spread[::spacing] = weights
    tree = SumTree(len(spread), torch.device("cpu"))
    tree.set(torch.arange(len(spread)), torch.tensor(spread))
    uniforms = torch.rand(200, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    naive = np.searchsorted(spread.cumsum(), uniforms.numpy() * spread.sum(), side="right")
    assert tree.draw(uniforms).tolist() == naive.tolist()
    assert spread[tree.draw(torch.tensor([0, 1 - 1e-16], dtype=torch.float64))].all()


def test_a_tiny_priority_keeps_its_width_among_a_million():
    tree = SumTree(10**6, torch.device("cpu"))
    tree.set(torch.tensor([0, 999_998, 999_999]), torch.tensor([1e6, 1e-3, 1e6]))
    assert tree.draw(torch.tensor([0.5], dtype=torch.float64)).item() == 999_998


def test_frequencies_and_importance_weights_follow_the_priorities():
    settings = Settings(prioritized=True, priority_exponent=0.5)
    sampler, _ = filled([(False, False)] * 3, 12, settings, Weighted)
    sampler.update(torch.arange(4), torch.tensor([1.0, 4, 16, 25]))
    uniforms = torch.rand(1200, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    windows = sampler.sample(uniforms, torch.tensor(sampler.bounds()), torch.tensor(0.5))
    assert windows.slots.bincount().tolist() == pytest.approx([100, 200, 400, 500], abs=1)
    expected = torch.tensor([1.0, 2, 4, 5])[windows.slots] ** -0.5
    torch.testing.assert_close(windows.weights, expected)
    sampler.ring.append(SPEC.blank_rows(2))
    sampler.admit()
    assert sampler.tree.leaves[4:7].tolist() == pytest.approx([5, 5, 0])  # new rows get the highest


def test_a_window_that_left_the_replay_stays_out():
    sampler, _ = filled([(False, False)] * 13, 12, Settings(prioritized=True), Weighted)
    sampler.update(torch.tensor([0]), torch.tensor([9.0]))
    assert sampler.tree.leaves[0] == 0


def test_each_frame_is_stored_once():
    spec = spec_of((84, 84), "image", "uint8")
    held = sum(column.nbytes for column in Ring(spec, 100, 4).columns.values())
    assert held / 100 == row_bytes(spec) == 84 * 84 + 13


def test_windows_can_be_aimed_at_the_rows_before_a_place():
    spec = spec_of((1,))
    ring = Ring(spec, 300, 3)
    for _ in range(130):
        ring.append(spec.blank_rows(3))
    sampler = Uniform(ring, Settings(window=4, num_envs=3))
    places = torch.tensor([[100, 2], [100, 1], [35, 0], [129, 1]])
    uniforms = sampler.leading_to(places, torch.tensor([0, 0.5, 0.5, 0], dtype=torch.float64))
    windows = sampler.sample(uniforms, torch.tensor(sampler.bounds()), torch.tensor(0.0))
    assert (windows.starts.tolist(), windows.envs.tolist()) == ([99, 75, 30, 125], [2, 1, 0, 1])
