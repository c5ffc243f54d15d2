"""Whole runs on tasks whose answers are known."""

import itertools
import random

import gymnasium
import numpy as np
import pytest

import qcade
from benchmarks.tasks import Cue
from qcade.config.presets import ABOUT, PRESETS
from tests import toys
from tests.builders import settings_for, spec_of

TINY = dict(hidden=[32], memory_size=16, eval_episodes=0, learning_starts=500, device="cpu")
# Half of all steps explore, so every value is visited, and a return that leaks them is far off.
FORK = TINY | dict(
    gamma=0.5, steps=12_000, num_envs=32, steps_per_update=24, lr=5e-3, lr_steps=12_000,
    epsilon_start=0.5, epsilon_end=0.5,
)  # fmt: skip


def values_along(agent, *observations):
    agent.reset()
    found = []
    for observation in observations:
        found.append(agent.q_values(observation, prev_action=1))
        agent.act(observation, prev_action=1)
    return np.array(found)


@pytest.mark.parametrize(
    "algo",
    [
        pytest.param(algo, marks=[] if algo in ("auto", "dqn") else pytest.mark.slow)
        for algo in ABOUT
    ],
)
def test_every_preset_finds_the_true_values(algo):
    # Each of these knowingly trades truth for speed, so is set to its exact form.
    exact = {} if algo == "auto" else {"n_step": 1, "loss": "squared", "importance_exponent": 1}
    if algo in ("drqn", "r2d2"):
        exact |= {"window": 4, "burn_in": 2 * (algo == "r2d2"), "target_every": 200}
    if algo == "pqn":
        del exact["n_step"]  # which would turn its lambda returns off
        exact |= {"window": 8, "cut_traces": True}
    if algo in ("qrdqn", "iqn", "btr"):
        exact |= {"reward_scale": 10, "atoms": 16, "lr": 2e-2}  # where Huber is a quantile loss
    agent = qcade.train(toys.Fork, algo=algo, **FORK | exact).agent
    assert (agent._network.settings.td_lambda > 0) == (algo in ("auto", "pqn"))
    expected = toys.Fork.Q
    if algo in PRESETS and PRESETS[algo].rule.get("next_value") == "soft":
        # Munchausen keeps the best value. A worse action also pays 0.9 of the clipped bonus.
        expected = expected - [0.9 / agent._network.reward_scale.item(), 0]
    assert values_along(agent, 0, 1) == pytest.approx(expected, abs=0.12)


@pytest.mark.parametrize("head", ["quantile", "categorical", "implicit"])
def test_a_distributional_head_does_not_blame_an_action_for_later_exploring(head):
    settings = FORK | {"gamma": 0.9, "steps": 6_000, "lr_steps": 6_000, "epsilon_end": 0.5}
    agent = qcade.train(toys.Ledge, head=head, **settings).agent
    assert agent.q_values(0) == pytest.approx([1.8, 1.4], abs=0.15)


@pytest.mark.parametrize(("widening", "cap"), [(0.7, 0), (0.7, 0.7)])
def test_widened_gaps_leave_the_values_true(widening, cap):
    settings = FORK | {"gamma": 0.9, "advantage_cap": cap}
    run = qcade.train(toys.Ledge, advantage_learning=widening, **settings)
    assert values_along(run.agent, 0, 1) == pytest.approx(np.array([[1.8, 1.4], [2, -4]]), abs=0.15)


def test_a_smoothed_histogram_learns_the_mean_of_a_random_reward():
    agent = qcade.train(toys.Fork, value_smoothing=0.75, **FORK).agent
    assert agent._network.settings.td_lambda > 0
    assert values_along(agent, 0, 1) == pytest.approx(toys.Fork.Q, abs=0.12)


def test_uncut_lambda_returns_hold_the_exploring_policys_share():
    """Peng's return takes 0.8 of what followed, where a quarter of the moves fall."""
    settings = FORK | {"gamma": 0.9, "td_lambda": 0.8, "window": 8, "batch_size": 256}
    agent = qcade.train(toys.Ledge, algo="pqn", **settings).agent
    assert agent.q_values(0)[0] == pytest.approx(0.9 * (2 - 0.8 * 0.25 * 6), abs=0.2)


@pytest.mark.parametrize("algo", ABOUT)
def test_every_presets_warm_up_tries_every_action(algo):
    game = toys.Sampled(actions=gymnasium.spaces.Discrete(18))
    taken, step = set(), game.step
    game.step = lambda action: (taken.add(action), step(action))[1]
    qcade.train(game, algo=algo, **TINY | {"steps": 300, "learning_starts": 300})
    assert len(taken) == 18


@pytest.mark.parametrize(
    "given", [{}, {"algo": "double", "n_step": 1}, {"next_value": "soft"}], ids=str
)
def test_a_forbidden_action_is_never_taken_or_bootstrapped(given):
    agent = qcade.train(toys.Masked, **FORK | {"steps": 5_000, "lr_steps": 5_000} | given).agent
    assert agent.q_values([0.0])[2] == pytest.approx(5 + 0.5, abs=0.1)


@pytest.mark.parametrize("memory", ["lstm", "gru", "none"])
def test_only_a_memory_recalls_a_cue(memory):
    settings = TINY | dict(steps=8_000, window=8, batch_size=32, steps_per_update=32, lr=1e-2)
    run = qcade.train(Cue, env_args={"delay": 4}, memory=memory, **settings)
    score = qcade.evaluate(run.agent, 200).mean
    assert score == (pytest.approx(0.5, abs=0.12) if memory == "none" else 1)


AXES = {
    "head": ["scalar", "categorical", "quantile", "implicit"],
    "next_value": ["max", "double", "clipped", "soft"],
    "memory": [
        {},
        {"memory": "gru"},
        {"memory": "lstm"},
        {"memory": "gru", "window_start": "episode"},
    ],
    "return": [{"n_step": 1}, {"n_step": 3}, {"td_lambda": 0.7}],
    "windows": [{}, {"prioritized": True}, {"on_policy": True}],
    "optimizer": ["adam", "rmsprop", "radam"],
    "loss": ["huber", "squared"],
    "target": [{"target_every": 50}, {"target_tau": 0.1}],
    "frame_stack": [1, 2],
    **{switch: [False, True] for switch in ("dueling", "noisy", "layer_norm", "value_rescaling")},
}


def as_settings(picks):
    settings = {"algo": "dqn", "optimizer_epsilon": 1e-5}
    for (axis, options), pick in zip(AXES.items(), picks, strict=True):
        settings |= options[pick] if isinstance(options[pick], dict) else {axis: options[pick]}
    return settings | ({"window": 4} if settings.keys() & {"memory", "on_policy"} else {})


def pairs_in(picks):
    return set(itertools.combinations(enumerate(picks), 2))


def covering_set():
    generator, allowed = random.Random(0), []
    for _ in range(600):
        picks = [generator.randrange(len(options)) for options in AXES.values()]
        try:
            settings_for(spec_of(), **as_settings(picks))
        except qcade.UsageError:
            continue
        allowed.append((picks, pairs_in(picks)))
    chosen, covered = [], set()
    while True:
        picks, pairs = max(allowed, key=lambda candidate: len(candidate[1] - covered))
        if pairs <= covered:
            return chosen, covered
        chosen.append(picks)
        covered |= pairs


COVERING, COVERED = covering_set()


def test_the_covering_set_lacks_only_the_refused_pairs():
    choices = [
        (axis, pick) for axis, options in enumerate(AXES.values()) for pick in range(len(options))
    ]
    every = {(a, b) for a, b in itertools.combinations(choices, 2) if a[0] != b[0]}
    lambda_with_distributions = {((0, head), (3, 2)) for head in (1, 2, 3)}
    clipped_pqn, whole_episodes_in_pqn = ((1, 2), (4, 2)), ((2, 3), (4, 2))
    assert every - COVERED == lambda_with_distributions | {clipped_pqn, whole_episodes_in_pqn}


@pytest.mark.slow
@pytest.mark.parametrize("picks", COVERING, ids=lambda picks: "".join(map(str, picks)))
def test_every_pair_of_switches_learns(picks):
    settings = TINY | dict(
        steps=4_000, gamma=0.5, batch_size=32, steps_per_update=8, lr=1e-2, lr_steps=4_000
    )
    run = qcade.train(toys.Match, **settings | as_settings(picks))
    assert qcade.evaluate(run.agent, 20).mean == 3
