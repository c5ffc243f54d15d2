import json
import random
from pathlib import Path

import numpy as np
import pytest

import qcade
from qcade.envs.source import Source
from qcade.planning.matches import advise
from qcade.planning.options import Options
from qcade.planning.search import Tree
from qcade.planning.simulators import BoardSimulator
from tests.selfplay import games
from tests.selfplay.agents import opinionated

ROW = np.zeros(1, [("prev_action", int)])


def position(name, moves):
    env = qcade.make(name)
    env.reset()
    for move in moves:
        env.step(move)
    return env


@pytest.mark.parametrize(
    ("moves", "sensible"),
    [
        ([0, 1, 0, 1, 0, 1], [0]),  # it wins, although it could also block
        ([0, 1, 0, 1, 0], [0]),  # it blocks
        ([1, 2, 3, 1, 6, 2, 6, 3], [1, 2, 3, 5, 6]),  # 0 and 4 lie beneath the other's win
    ],
)
def test_a_boards_choices_leave_out_blunders(moves, sensible):
    simulator = BoardSimulator(position("ConnectFour", moves[:-1]), 0)
    simulator.anchor(ROW)
    assert simulator.choices() == list(range(7))
    simulator.step(moves[-1])
    assert simulator.choices() == sensible


@pytest.mark.parametrize("name", ["TicTacToe", "ConnectFour"])
def test_the_boards_simulator_follows_the_game(name):
    env, picks = qcade.make(name), random.Random(0)
    shape = env.observation_space["observation"].shape
    rows = np.zeros(1, [("obs.observation", np.int8, shape), ("prev_action", int), ("age", int)])
    for _ in range(30):
        info, simulator, ended = env.reset()[1], BoardSimulator(env, 0), False
        simulator.anchor(ROW)
        while not ended:
            action, sign = picks.choice(np.flatnonzero(info["action_mask"])), 1 - 2 * info["player"]
            observation, reward, ended, _, info = env.step(action)
            assert simulator.step(action)[:2] == (sign * reward, ended)
            simulator.write_row(rows, 0)
            assert (rows["obs.observation"][0] == observation["observation"]).all()


def root_values(env):
    """Of each legal move, by minimax."""
    state, values = env.unwrapped.state_dict(), {}
    for action in np.flatnonzero(env.unwrapped.grid() < 0).tolist():
        _, reward, ended, _, _ = env.step(action)
        values[action] = reward if ended else -max(root_values(env).values())
        env.unwrapped.load_state_dict(state)
    return values


def test_proven_results_are_those_of_minimax():
    picks, checked = random.Random(0), 0
    for seed in range(30):
        env = position("TicTacToe", picks.sample(range(9), 4))
        exact = root_values(env)
        tree = Tree(BoardSimulator(env, seed), Options(gamma=0.9), 10_000, seed)
        choice = tree.choose(ROW)
        assert tree.root.exhausted
        assert {action: np.sign(value) for action, value in choice.values.items()} == exact
        assert exact[choice.action] == max(exact.values())
        checked += len(set(exact.values())) > 1
    assert checked > 15


@pytest.mark.parametrize(
    ("game", "stones", "best"), [(games.Nim, 6, 1), (games.Misere, 4, 2), (games.Again, 3, None)]
)
@pytest.mark.parametrize("method", ["uct", "flat"])
def test_search_wins_a_won_game_from_either_side(game, stones, best, method):
    first_moves = []

    def observer(move):
        if move.number == 0 and not move.row["age"][0]:
            first_moves.append(move)

    shared = dict(env_args={"stones": stones}, method=method, observer=observer)
    result = qcade.plan(game, 90, 2, opponent="plan:60", **shared)
    assert result.returns == [1, -1]
    if best is None:  # taking two stones earns the move that takes the last
        assert first_moves[0].values[1:] == pytest.approx([0.99, 1])
    else:
        assert first_moves[0].action == best


def test_a_search_cannot_see_the_dice():
    class Call(games.Nim):
        """The first player wins by calling the roll of a three-sided die."""

        def move(self, action, mover, other):
            self.finish(*("ab" if action == self.dice.integers(3) else "ba"))

    assert qcade.plan(Call, 6, 60, workers=0).seats["first"]["wins"] < 20  # of 30, where 10 is fair


def test_a_guides_values_change_sign_with_the_turn():
    agent, source = opinionated(games.Nim, [0.8, 0.2, 0.0], gamma=0.5), Source.of(games.Nim)
    for moves in ([], [0]):
        bare, searched = (advise(agent._network, source, 0, moves, n) for n in (0, 1))
        assert (bare.action, bare.values) == (0, pytest.approx([0.8, 0.2, 0]))
        # The first move has its prior, and one playout after which the other player has 0.8.
        assert searched.values == pytest.approx([(0.8 - 0.5 * 0.8) / 2, 0.2, 0])
        assert searched.visits.tolist() == [2, 1, 1]


@pytest.mark.parametrize("name", ["ConnectFour", "pettingzoo:classic/connect_four-v3"])
def test_search_blocks_where_its_guide_would_not(name):
    network, source = opinionated("ConnectFour", np.arange(7) / 100)._network, Source.of(name)
    moves = [6] * 6 + [0, 1, 0, 1, 0]
    bare, searched = (advise(network, source, 0, moves, playouts) for playouts in (0, 150))
    assert (bare.action, searched.action) == (5, 0)
    assert np.isnan(bare.values[6]) and np.isnan(searched.values[6])


def test_the_command_plays_a_match_and_records_it(cli):
    words = [
        "plan",
        "TicTacToe",
        "--playouts",
        "300",
        "--episodes",
        "20",
        "--workers",
        "0",
        "--json",
    ]
    status, out, err = cli(*words, "--records", "games.jsonl", "--video", "game.gif")
    result = json.loads(out)
    assert status == 0 and "differs" not in err and result["losses"] == 0 and result["wins"] > 14
    records = [json.loads(line) for line in Path("games.jsonl").read_text().splitlines()]
    won = [record for record in records if record["return"]]
    assert all((record["length"] - 1) % 2 == record["seat"] for record in won)
    assert json.loads(cli(*words, "--opponent", "plan:300")[1])["draws"] == 20


@pytest.mark.slow
def test_workers_do_not_change_a_match():
    name = "pettingzoo:classic/tictactoe-v3"
    alone, shared = (qcade.plan(name, 4, 4, opponent="plan:2", workers=n) for n in (0, 2))
    assert alone == shared
