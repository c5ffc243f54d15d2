import json
from pathlib import Path

import numpy as np
import onnxruntime
import pettingzoo
import pytest

import qcade
from tests.selfplay import games
from tests.selfplay.agents import opinionated

TINY = dict(
    steps=600, hidden=[8], learning_starts=200, batch_size=16, num_envs=4, replay_size=1_000,
    eval_every=300, eval_episodes=6, device="cpu",
)  # fmt: skip
PIG = f"{games.__file__}:Pig"


def tally(wins, draws, losses):
    return {"wins": wins, "draws": draws, "losses": losses}


def test_seats_alternate_and_results_are_the_agents():
    # Each takes the lowest free cell, so the first player completes 2, 4, 6 on the seventh move.
    agent = opinionated("TicTacToe", -np.arange(9))
    result = qcade.evaluate(agent, 5, opponent=agent, opening_moves=0)
    assert (result.returns, result.lengths) == ([1, -1, 1, -1, 1], [7] * 5)
    assert result.seats == {"first": tally(3, 0, 0), "second": tally(0, 0, 2)}
    assert (result.wins, result.draws, result.losses, result.distinct_games) == (3, 0, 2, 2)


def test_two_networks_play_each_random_opening_from_both_seats():
    agent = opinionated("TicTacToe", -np.arange(9))
    result = qcade.evaluate(agent, 40, opponent=agent)
    assert result.opening_moves == 2 and result.distinct_games > 30
    assert result.returns[::2] == [-value for value in result.returns[1::2]]
    assert result.returns != qcade.evaluate(agent, 40, 1, opponent=agent).returns
    against_random = qcade.evaluate(agent, 40)
    assert against_random.opening_moves == 0 and against_random.distinct_games > 25


def test_a_reward_on_the_others_turn_is_credited_to_its_owner():
    greedy = opinionated(games.Misere, [0, 1, 2])  # 3, 3, 3, and the second player takes the last
    assert qcade.evaluate(greedy, 2, opponent=greedy, opening_moves=0).returns == [1, -1]


def test_playouts_strengthen_either_side():
    agent = opinionated("TicTacToe", np.zeros(9))
    assert qcade.evaluate(agent, 6, opponent="plan:300").losses == 6
    assert qcade.evaluate(agent, 6, opponent="plan:300", playouts=600).draws == 6


def test_baselines_play_matches(cli):
    words = ["eval", "ConnectFour", "--policy", "constant:3", "--episodes", "20"]
    result = json.loads(cli(*words, "--json")[1])
    assert result["wins"] > result["losses"] and result["seats"]["first"]["wins"] > 5
    text = cli(*words, "--opponent", "plan:50")[1]
    assert "as the second player: 0 won, 0 drawn, 10 lost" in text and "were distinct" in text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval TicTacToe --policy random --opponent plan:0", "must be at least 1"),
        ("eval TicTacToe --policy random --opponent minimax", "must be random, plan:N"),
        ("eval TicTacToe --policy random --playouts 5", "use qcade plan"),
        ("eval TicTacToe --policy random --opening-moves -1", "must be at least 0"),
        ("eval CartPole-v1 --policy random --opponent random", "has one player"),
        ("plan Snake --opponent random", "has one player"),
        ("train CartPole-v1 --opponent plan:5", "has one player"),
        ("train TicTacToe --opponent nowhere", "There is no run at"),
        ("train TicTacToe --memory gru", "two players"),
        ("train TicTacToe --stop-at 1 --stop-on train_mean", "--stop-on eval"),
        (f"train {games.__file__}:Generous", "not zero-sum"),
        ("train pettingzoo:classic/rps-v2", "simultaneous"),
    ],
    ids=lambda text: text.rpartition("/")[2],
)
def test_bad_input(cli, words, message):
    status, out, err = cli(*words.split())
    assert (status, out) == (2, "") and message in err and not Path("runs").exists()


def test_an_opponent_from_another_game_is_refused():
    with pytest.raises(qcade.UsageError, match="opponent cannot play TicTacToe"):
        qcade.evaluate("random", env="TicTacToe", opponent=opinionated(games.Nim, [0, 0, 0]))


def test_training_is_scored_against_the_opponent(cli, monkeypatch):
    first = qcade.train("TicTacToe", **TINY, opponent="plan:300", stop_at=0.1, out="first")
    rows = [row for row in first.metrics if "eval_mean" in row]
    assert first.stopped_by == "steps" and first.score < 0 and len(rows) == 2
    assert all(row["eval_mean"] == -row["eval_losses"] / 6 for row in rows)
    assert json.loads(cli("eval", "first", "--json")[1])["wins"] == 0  # its own opponent
    second = qcade.train("TicTacToe", **TINY, opponent="first", stop_at=-1, out="second")
    assert second.stopped_by == "score" and second.steps < 400
    monkeypatch.chdir("first")
    assert qcade.evaluate("../second", 2).opening_moves == 2


@pytest.mark.parametrize("env", ["ConnectFour", PIG], ids=["ConnectFour", "Pig"])
def test_a_resumed_run_equals_a_straight_one(env):
    straight = qcade.train(env, **TINY, out="straight")
    qcade.train(env, **TINY, out="paused", on_metrics=lambda row: row["step"] < 300)
    resumed = qcade.resume("paused")
    assert 0 < resumed.resumed_from < 600 and resumed.updates and resumed.score == straight.score
    np.testing.assert_equal(resumed.agent._network.arrays(), straight.agent._network.arrays())


@pytest.mark.slow
def test_an_agent_takes_pettingzoos_observations_and_is_exported(cli):
    agent = qcade.train("TicTacToe", **TINY | {"eval_episodes": 0}, out="run").agent
    env = pettingzoo.make("aec", "classic/tictactoe-v3")
    env.reset()
    while not any(env.terminations.values()):
        observation = env.last()[0]
        env.step(agent.act(observation))
    assert sum(env.rewards.values()) == 0  # an illegal move would have cost the mover alone
    assert cli("export", "run", "--out", "agent.onnx")[0] == 0
    session = onnxruntime.InferenceSession("agent.onnx")
    (board,) = session.get_inputs()
    exported = session.run(None, {board.name: observation["observation"][None]})[0]
    np.testing.assert_allclose(exported[0], agent.q_values(observation), atol=1e-5)


@pytest.mark.slow
def test_a_sweep_is_ranked_retested_and_reported(cli):
    settings = TINY | {"env": "TicTacToe", "opponent": "plan:300"}
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    Path("sweep.toml").write_text("\n".join([*lines, "[grid]", "lr = [1e-3, 1e-4]"]))

    def scores(*words):
        status, out, _ = cli(*words, "--workers", 1, "--json")
        assert status == 0
        return [trial["score"] for trial in json.loads(out)["trials"]]

    assert max(scores("sweep", "sweep.toml", "--out", "sweep")) < 0
    assert max(scores("eval", "sweep")) < 0
    assert min(scores("eval", "sweep", "--opponent", "random", "--playouts", 200)) > 0.5
    assert cli("report", "sweep", "--out", "report.html")[0] == 0
    assert "TicTacToe" in Path("report.html").read_text()


@pytest.mark.slow
def test_the_manuals_game_is_learned():
    page = (Path(__file__).parents[2] / "docs/two-players.md").read_text()
    scope = {}
    exec(page.partition("```python\n")[2].partition("```")[0], scope)
    assert qcade.evaluate(scope["agent"]).seats["first"] == tally(10, 0, 0)
