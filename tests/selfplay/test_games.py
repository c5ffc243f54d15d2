import copy

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from pettingzoo.utils import BaseWrapper

from qcade import UsageError
from qcade.games import boards
from qcade.games.turns import TurnBased, make_pettingzoo
from tests.selfplay import games

TIC_TAC_TOE, CONNECT_FOUR = "classic/tictactoe-v3", "classic/connect_four-v3"
BOARDS = [
    (boards.TicTacToe, boards.TicTacToeVector, TIC_TAC_TOE),
    (boards.ConnectFour, boards.ConnectFourVector, CONNECT_FOUR),
]
CONNECT_FOUR_DRAW = [int(move) for move in "361313645534311043046626105524515600224220"]


def played(env, moves):
    env.reset(seed=0)
    return [env.step(move) for move in moves]


@pytest.mark.parametrize(("single", "_", "name"), BOARDS)
def test_move_for_move_against_pettingzoo(single, _, name):
    ours, theirs, picks = single(), pettingzoo.make("aec", name), np.random.default_rng(0)
    assert ours.observation_space == theirs.observation_space(theirs.possible_agents[0])
    results = set()
    for game in range(60):
        theirs.reset()
        (observation, info), ended = ours.reset(), False
        script = iter(CONNECT_FOUR_DRAW if name == CONNECT_FOUR and game == 0 else ())
        while not ended:
            mover = theirs.agent_selection
            assert info["player"] == theirs.possible_agents.index(mover)
            action = next(script, picks.choice(np.flatnonzero(info["action_mask"])))
            observation, reward, ended, _, info = ours.step(action)
            theirs.step(action)
            expected, _, terminated, _, _ = theirs.last()
            np.testing.assert_equal(observation, expected)
            assert observation in ours.observation_space
            assert (reward, ended) == (theirs.rewards[mover], terminated)
        results.add(theirs.rewards[theirs.possible_agents[0]])
    assert results == {-1, 0, 1}


@pytest.mark.parametrize(("single", "vector", "_"), BOARDS)
def test_the_batch_follows_the_single_games(single, vector, _):
    batch, singles, picks = vector(6), [single() for _ in range(6)], np.random.default_rng(0)
    masks, ends = batch.reset()[1]["action_mask"], 0
    for _ in range(150):
        actions = (picks.random(masks.shape) * masks).argmax(1)
        observations, rewards, terminated, _, info = batch.step(actions)
        masks, ends = info["action_mask"], ends + terminated.sum()
        for slot, game in enumerate(singles):
            own, *paid = (game.reset()[0], 0, False) if game.over else game.step(actions[slot])[:3]
            np.testing.assert_equal({key: part[slot] for key, part in observations.items()}, own)
            assert [rewards[slot], terminated[slot], info["player"][slot]] == [*paid, game.player]
    assert ends > 20


def test_a_board_is_drawn_saved_and_restored():
    env, twin = boards.TicTacToe("ansi"), boards.TicTacToe("rgb_array")
    played(env, [0, 3, 1, 4, 2])
    assert env.render() == "X X X\nO O .\n. . .\n"
    assert env.winning_cells() == [(0, 0), (0, 1), (0, 2)]
    assert twin.winning_cells() == [] and twin.render().shape == (192, 192, 3)
    twin.load_state_dict(env.state_dict())
    assert twin.over and tuple(twin.render()[32, 32]) == boards.PIECES[0]


def test_illegal_moves_are_refused():
    for env in (boards.TicTacToe(), make_pettingzoo(TIC_TAC_TOE)):
        for moves in ([4, 4], [9], [-1]):
            with pytest.raises(UsageError, match="not a legal move"):
                played(env, moves)
    with pytest.raises(UsageError, match="not a legal move in game 1"):
        played(boards.TicTacToeVector(2), [[0, 1], [2, 1]])


def test_the_reward_is_the_movers_and_the_observation_the_next_players():
    def summary(game, moves):
        steps = played(TurnBased(game(5)), moves)
        return [(obs["observation"], obs["player"], paid, end) for obs, paid, end, _, _ in steps]

    assert summary(games.Nim, [1, 2]) == [(3, 1, 0, False), (0, 0, 1, True)]
    assert summary(games.Misere, [1, 2]) == [(3, 1, 0, False), (0, 0, -1, True)]
    assert summary(games.Again, [1, 2]) == [(3, 0, 0, False), (0, 1, 1, True)]


def test_an_end_that_is_also_a_time_limit_is_an_end():
    class Both(games.Nim):
        def finish(self, winner, loser):
            super().finish(winner, loser)
            self.truncations = self.terminations

    assert played(TurnBased(Both(1)), [0])[0][2:4] == (True, False)


def test_resets_after_a_seeded_one_repeat():
    def second_games_dice():
        env = TurnBased(games.Pig())
        env.reset(seed=1)
        env.reset()
        return env.game.dice.random()

    assert second_games_dice() == second_games_dice()


def test_pettingzoos_connect_four_is_copied_with_its_position():
    env = make_pettingzoo(CONNECT_FOUR)
    played(env, [0, 1, 0, 1, 0, 1])
    assert copy.deepcopy(env).step(0)[1:3] == (1, True)
    assert env.step(2)[1:3] == (0, False)


class SharedBoard(BaseWrapper):
    """Tic-tac-toe where both players see 0 for empty, 1 for crosses and 2 for noughts."""

    def observe(self, agent):
        return {**self.env.observe(agent), "observation": np.array(self.unwrapped.board.squares)}


class PigWithFlag(games.Pig):
    def observation_space(self, agent):
        return spaces.Box(0, 20, (4,), np.float32)

    def observe(self, agent):
        return np.append(super().observe(agent), self.agent_selection == "b")


class PigOnMyTurn(PigWithFlag):
    def observe(self, agent):
        return np.append(super().observe(agent)[:3], self.agent_selection == agent)


@pytest.mark.parametrize(
    ("build", "needed"),
    [
        (lambda: pettingzoo.make("aec", CONNECT_FOUR), False),
        (lambda: SharedBoard(pettingzoo.make("aec", TIC_TAC_TOE)), False),
        (games.Nim, False),
        (games.Again, False),
        (PigWithFlag, False),
        (games.Pig, True),
        (PigOnMyTurn, True),
        (games.Partisan, True),
    ],
)
def test_the_network_is_told_whose_turn_it_is_only_where_it_must_be(build, needed):
    assert ("player" not in TurnBased(build()).qcade_unobserved) == needed


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: TurnBased(games.Crowd()), "needs two players.*has 3"),
        (lambda: TurnBased(games.Lopsided()), "action_spaces differ"),
        (lambda: TurnBased(games.Generous()), "not zero-sum.*added up to 1"),
        (lambda: TurnBased(games.Cooperative()), "not zero-sum: one move paid"),
        (lambda: make_pettingzoo("classic/rps-v2"), "simultaneous"),
        (lambda: TurnBased(pettingzoo.make("parallel", "classic/rps-v2")), "simultaneous"),
        (lambda: make_pettingzoo("connect_four-v3"), "Did you mean classic/connect_four-v3"),
        (lambda: make_pettingzoo("classic/chess-v6"), "needs another package"),
    ],
)
def test_games_out_of_scope_are_refused_with_the_reason(build, reason):
    with pytest.raises(UsageError, match=reason):
        _ = build().qcade_unobserved
