import json

import numpy as np
import pytest
import torch

import qcade
from qcade.config.settings import Settings
from qcade.envs.describe import describe
from qcade.nets.network import QNetwork
from qcade.planning.guide import Guide
from qcade.planning.search import GuidedTree
from tests.planning import games


def untrained(env, **settings):
    return qcade.Agent(QNetwork(describe(env), Settings(hidden=(8,), **settings)))


def opinionated(env, q, **settings):
    """An agent that gives these Q-values everywhere."""
    agent = untrained(env, **settings)
    *_, weight, bias = agent._network.parameters()
    with torch.no_grad():
        weight.zero_()
        bias.copy_(torch.tensor(q))
    np.testing.assert_allclose(agent.q_values(0), q)
    return agent


@pytest.fixture
def roots(monkeypatch):
    """Each move's root, as it was after the search."""
    found, act = [], GuidedTree.choose

    def watched(tree, row):
        action = act(tree, row)
        found.append(tree.root)
        return action

    monkeypatch.setattr(GuidedTree, "choose", watched)
    return found


def test_priors_and_leaf_values_by_hand(roots):
    agent = opinionated(games.Game(), [2.0, 4.0], gamma=0.5)
    qcade.plan(games.Game, 1, 1, guide=agent, max_steps=1)
    # Action 1 has its prior of 4, and one playout that pays 1 + 0.5 * 4.
    assert (roots[0].visits, roots[0].values) == ([1, 2], [2, 3.5])


def test_a_roll_out_that_ends_overrules_the_agent(roots):
    agent = opinionated(games.Lure(), [4.0, 2.0], gamma=1.0)
    for depth in (1, 2):
        qcade.plan(games.Lure, 1, 1, guide=agent, max_steps=1, depth=depth)
    assert [root.values[0] for root in roots] == pytest.approx([(4 + 4.1) / 2, (4 + 0.3) / 2])


def test_search_overrules_a_wrong_prior():
    agent = opinionated(games.Game(), [0.2, 0.0], gamma=0.5)
    assert qcade.evaluate(agent, 1, env=games.Game).mean == 0
    assert qcade.plan(games.Game, 24, 1, guide=agent, batch_size=4, exploration=2).mean == 20


def test_leaves_are_rated_in_batches(monkeypatch, roots):
    sizes, rate = [], Guide.rate
    monkeypatch.setattr(
        Guide, "rate", lambda guide, rows, m: (sizes.append(len(rows)), rate(guide, rows, m))[1]
    )
    qcade.plan("Snake", 100, 1, guide=untrained(qcade.make("Snake")), max_steps=1)
    assert len(sizes) == 1 + 7 and 8 < max(sizes) <= 16
    assert roots[0].total == sum(roots[0].visits) == 3 + 100  # no virtual visit is left


@pytest.mark.parametrize("name", ["Snake", "CartPole-v1"])
def test_the_guide_remembers_each_branchs_own_history(name, monkeypatch, tmp_path):
    agent = untrained(qcade.make(name), frame_stack=2, memory="gru", memory_size=4, feedback=True)
    priors, roots, rate, act = {}, [], GuidedTree._rate, GuidedTree.choose

    def note_priors(tree, leaves, parents):
        rate(tree, leaves, parents)
        priors.update({leaf: list(leaf.values) for leaf in leaves})

    monkeypatch.setattr(GuidedTree, "_rate", note_priors)
    monkeypatch.setattr(GuidedTree, "choose", lambda t, row: (act(t, row), roots.append(t.root))[0])
    qcade.plan(name, 12, 1, guide=agent, batch_size=4, max_steps=25, records="played.jsonl")
    record, env = json.loads((tmp_path / "played.jsonl").read_text()), qcade.make(name)
    observation, reward, previous = env.reset(seed=record["seed"])[0], 0, 0
    for root, action in zip(roots, record["actions"], strict=True):
        q = agent.q_values(observation, reward=reward, prev_action=previous)
        np.testing.assert_allclose(priors[root], q[root.actions], atol=1e-5)
        agent.act(observation, reward=reward, prev_action=previous)
        (observation, reward, *_), previous = env.step(action), action
    assert len(roots) > 5


@pytest.mark.parametrize(
    "halved", [dict(reward_clip=0.5), dict(reward_clip=0.25, reward_exponent=0.5)]
)
def test_rewards_are_shaped_as_the_guide_learned_them(roots, halved):
    agent = opinionated(games.Game(), [2.0, 4.0], gamma=0.5, **halved)
    assert qcade.plan(games.Game, 1, 1, guide=agent, max_steps=1).mean == 1
    assert roots[0].values == [2, (4 + 0.5 + 0.5 * 4) / 2]


def test_a_guide_from_another_game_is_refused():
    with pytest.raises(qcade.UsageError, match="cannot play Snake"):
        qcade.plan("Snake", guide=untrained(games.Game()))


def test_a_run_guides_on_the_board_that_it_was_trained_on(cli):
    grid = {"size": 5, "observation": "grid"}
    qcade.train("Snake", env_args=grid, steps=200, eval_episodes=0, out="run")
    words = ["plan", "Snake", "--guide", "run", "--playouts", 8, "--episodes", 1, "--max-steps", 9]
    status, out, _ = cli(*words, "--json")
    assert status == 0 and json.loads(out)["lengths"] == [9]
    status, _, err = cli(*words, "--env-arg", "size=6")
    assert status == 2 and "(6, 6, 3)" in err


@pytest.mark.slow
def test_workers_do_not_change_guided_results():
    agent = untrained(qcade.make("Snake"), noisy=True, seed=3)
    with torch.no_grad():
        next(agent._network.parameters()).mul_(-2)  # so that its seed alone cannot rebuild it
    results = [
        qcade.plan("Snake", 10, 3, guide=agent, env_args={"size": 5}, workers=workers)
        for workers in (0, 2)
    ]
    assert results[0] == results[1]
