"""Whole runs of self-play, against exact discounted minimax values."""

import numpy as np
import pytest

import qcade
from tests.selfplay import games
from tests.selfplay.minimax import exact_values

GAMMA = 0.8
# Half of all moves explore, so every value is visited, and a return that leaks them is far off.
EXPLORING = dict(
    gamma=GAMMA, epsilon_start=0.5, epsilon_end=0.5, eval_episodes=0, device="cpu", num_envs=32,
    learning_starts=500, batch_size=128, steps_per_update=16, lr=5e-3, lr_end_fraction=0,
    target_tau=0.2,
)  # fmt: skip
HEADS = {
    "scalar": {},
    "categorical": dict(atoms=21, value_min=-1.25, value_max=1.25),
    "quantile": dict(atoms=4),
    "implicit": dict(atoms=8, steps_per_update=8),  # its random fractions add noise,
}


def returns(head, cut):
    if not cut:
        return dict(n_step=1, td_lambda=0)
    return (
        dict(td_lambda=0.9, cut_traces=True)
        if head == "scalar"
        else dict(n_step=3, cut_n_step=True)
    )


def errors(game, steps, hidden=(32,), **settings):
    settings = EXPLORING | dict(steps=steps, lr_steps=steps, hidden=hidden) | settings
    agent = qcade.train(game, **settings).agent
    positions = exact_values(qcade.make(game), GAMMA).values()
    return np.abs(
        [
            q[action] - value
            for observation, values in positions
            for q in [agent.q_values(observation)]
            for action, value in values.items()
        ]
    )


def test_minimax_by_hand():
    table = exact_values(qcade.make(games.Nim, stones=5), GAMMA)
    # Leaving four stones wins on the third move. Leaving fewer loses on the second.
    assert table[np.int64(5).tobytes(), 0][1] == pytest.approx({0: 0.64, 1: -0.8, 2: -0.8})


@pytest.mark.parametrize(
    ("head", "cut"),
    [
        pytest.param(head, cut, marks=[] if head == "scalar" and cut else pytest.mark.slow)
        for head in HEADS
        for cut in (False, True)
    ],
)
def test_nim(head, cut):
    assert errors(games.Nim, 6_000, head=head, **HEADS[head], **returns(head, cut)).max() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_tic_tac_toe(head, cut):
    settings = dict(
        head=head, epsilon_start=0.8, epsilon_end=0.8, **HEADS[head], **returns(head, cut)
    )
    found = errors(games.Midgame, 16_000, (64, 64), **settings)
    assert found.mean() < 0.03 and np.quantile(found, 0.95) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("game", [games.Misere, games.Again, games.Partisan])
def test_paid_on_the_others_turn_moving_twice_and_an_unseen_seat(game):
    assert errors(game, 8_000, epsilon_start=0.8, epsilon_end=0.8).max() < 0.1


@pytest.mark.slow
def test_uncut_returns_blame_a_move_for_later_blunders():
    assert errors(games.Nim, 6_000, td_lambda=0.9, cut_traces=False).max() > 0.2
