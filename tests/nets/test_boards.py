import itertools

import numpy as np
import pytest
import torch

import qcade
from qcade.learning.scales import Scales
from qcade.nets.boards import LINE_LENGTHS, PAIR_SCALE, OpenLines, straight_lines
from qcade.nets.network import QNetwork
from qcade.spec import Field
from tests.builders import settings_for, spec_of

# Ways to write a board of 0 for empty, and 1 and 2 for the pieces.
WRITINGS = {
    "two planes": lambda x: np.stack([x == 1, x == 2], -1),
    "empty first": lambda x: np.stack([x == 0, x == 1, x == 2], -1),
    "ids": lambda x: x,
    "signs": lambda x: np.choose(x, [0, 1, -1]),
    "blank is 2": lambda x: np.choose(x, [2, 0, 1]),
    "a plane for the turn": lambda x: np.stack(
        [x == 1, x == 2, np.broadcast_to(np.arange(len(x))[:, None, None] % 2, x.shape)], -1
    ),
}


def random_boards():
    """From empty to nearly full, so that empty cells are not the commonest."""
    generator = np.random.default_rng(0)
    filled = generator.random((40, 5, 7)) < np.linspace(0, 1, 40)[:, None, None] ** 0.3
    return filled * generator.choice([1, 2], (40, 5, 7), p=[0.55, 0.45])


def by_walking(board):
    planes = np.zeros((len(LINE_LENGTHS), 2, 2, *board.shape))
    directions = (0, 1), (1, 0), (1, 1), (1, -1)
    for (index, length), start, way in itertools.product(
        enumerate(LINE_LENGTHS), np.ndindex(board.shape), directions
    ):
        line = [tuple(np.add(start, np.multiply(way, step))) for step in range(length)]
        if 0 <= line[-1][1] < board.shape[1] and line[-1][0] < len(board):
            empty = [cell for cell in line if not board[cell]]
            kinds = {board[cell] for cell in line} - {0}
            for cell in empty if len(kinds) == 1 and len(empty) <= 2 else ():
                planes[index, len(empty) - 1, min(kinds) - 1][cell] += 1
    planes[:, 0] = planes[:, 0] > 0
    planes[:, 1] *= PAIR_SCALE
    return planes.reshape(-1, *board.shape)


@pytest.mark.parametrize("writing", WRITINGS)
def test_open_lines_equal_a_walk_along_each_however_the_board_is_written(writing):
    boards = random_boards()
    written = torch.from_numpy(WRITINGS[writing](boards).astype("int8"))
    encoder = OpenLines(Field("obs", (), "image", written.shape[1:], "int8"))
    assert not encoder(written.unsqueeze(1)).any()
    encoder.calibrate(written)
    found, wanted = encoder(written.unsqueeze(1)), np.stack([by_walking(x) for x in boards])
    assert wanted.any((0, 2, 3)).all()
    assert found.numpy() == pytest.approx(wanted, abs=1e-6)


def test_the_known_counts_of_lines():
    sizes = (6, 7, 4), (3, 3, 3), (3, 3, 4)
    assert [len(straight_lines(*size)) for size in sizes] == [69, 8, 0]


def board_network(actions, **given):
    spec = spec_of((5, 7, 2), "image", "int8", actions)
    return QNetwork(spec, settings_for(spec, torso="board", **given))


@pytest.mark.parametrize("actions", [7, 35, 36])
def test_a_move_is_rated_alike_wherever_its_surroundings_are(actions):
    member = board_network(actions, dueling=False, advantage_learning=0).each[0]
    with torch.no_grad():  # leave only what the places share
        for layer in (member.head.advantage.output, member.head.by_place.whole):
            layer.weight.zero_(), layer.bias.zero_()
    board = torch.zeros(1, 1, 1, 5, 7, 2, dtype=torch.int8)
    board[..., 3, 2, 0] = board[..., 2, 3, 1] = 1
    here, there = (member({"obs.obs": x})[0].flatten() for x in (board, board.roll(1, 4)))
    places = min(actions, 35)
    assert here.std() > 0.01
    assert torch.allclose(here[:places].roll(1), there[:places], atol=1e-6)
    assert not here[places:].any()


@pytest.mark.parametrize("head", ["scalar", "quantile", "implicit"])
@pytest.mark.parametrize("memory", ["none", "gru"])
def test_a_moving_scale_keeps_the_places_values(head, memory):
    network = board_network(7, head=head, memory=memory)
    board = torch.from_numpy(WRITINGS["two planes"](random_boards()).astype("int8"))
    inputs = {"obs.obs": board[None, :, None], "age": torch.ones(1, len(board))}
    before = network.each[0](inputs)[0] / network.reward_scale
    Scales([network], None)._rescale(3.0)
    assert torch.allclose(network.each[0](inputs)[0] / network.reward_scale, before, atol=1e-5)


def test_auto_takes_it_only_where_actions_have_places():
    def torso(actions, players):
        return settings_for(spec_of((6, 7, 2), "image", "int8", actions, players=players)).torso

    assert [torso(7, 2), torso(43, 2), torso(9, 2), torso(7, 1)] == [
        "board",
        "board",
        "mlp",
        "grid",
    ]
    with pytest.raises(qcade.UsageError, match="a column or a cell for each action"):
        board_network(9)


@pytest.mark.slow
def test_self_play_soon_beats_a_search_that_takes_wins_and_blocks():
    run = qcade.train(
        "ConnectFour", steps=120_000, steps_per_update=128, eval_episodes=0, out="run"
    )
    assert qcade.evaluate(run.agent, 100, opponent="plan:10").mean > 0
