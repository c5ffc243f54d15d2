"""Your own rules are what runs, they resume, and their faults are named."""

import shutil
from pathlib import Path

import numpy as np
import platformdirs
import pytest
import torch

import qcade
from qcade.learning.extension import Batch, RewardPrediction
from tests import toys
from tests.builders import QUICK, as_flags, results

RULES = """
import torch
def absolute(predicted, target): return (predicted - target).abs()
def mean(target_q, online_q, mask): return target_q.mean(-1)
def noisy(q, mask, step, generator):
    return (q + torch.rand(q.shape, generator=generator)).argmax(-1)
class Predict(torch.nn.Module):
    def __init__(self, features, actions):
        super().__init__()
        nn = torch.nn
        self.net = nn.Sequential(nn.Dropout(), nn.Linear(features, features),
            nn.BatchNorm1d(features))
    def forward(self, batch):
        return (self.net(batch.features) - batch["next_features"])[batch.valid].square().mean()
"""
OWN = {
    "loss": "rules.py:absolute",
    "next_value": "rules.py:mean",
    "exploration_rule": "rules.py:noisy",
    "auxiliary": "rules.py:Predict",
    "optimizer": "torch.optim:AdamW",
}
LEARN = QUICK | dict(
    algo="dqn", gamma=0.5, steps=3_000, lr=1e-2, lr_steps=3_000, steps_per_update=8, num_envs=8,
    batch_size=64, epsilon_end=1.0, target_every=100, eval_episodes=0, loss="squared",
)  # fmt: skip


@pytest.fixture(autouse=True)
def rules():
    Path("rules.py").write_text(RULES)


@pytest.mark.parametrize(
    "own",
    [
        *({name: code} for name, code in OWN.items()),
        {"optimizer": "torch.optim:Muon"},
        {"auxiliary": "reward"},
        {"auxiliary": OWN["auxiliary"], "algo": "r2d2", "window": 4, "burn_in": 2},
        {"auxiliary": OWN["auxiliary"], "algo": "clipped", "n_step": 3},
    ],
    ids=str,
)
def test_a_rule_changes_the_run_and_resumes_exactly(own):
    settings = QUICK | {"steps_per_update": 8} | {k: v for k, v in own.items() if k not in OWN}
    qcade.train(toys.Walk, out="built-in", **settings)
    qcade.train(toys.Walk, out="straight", **settings | own)
    qcade.train(toys.Walk, out="parts", on_metrics=lambda x: x["step"] < 200, **settings | own)
    assert qcade.resume("parts").resumed_from > 0
    assert results("parts") == results("straight")
    assert results("straight")[0] != results("built-in")[0]


def test_your_own_loss_gets_its_own_gradient():
    """The absolute error finds the median of a gamble, 0, where the squared error finds 0.5."""
    agent = qcade.train(toys.Fork, **LEARN | {"loss": OWN["loss"]}).agent
    assert agent.q_values(1)[0] == pytest.approx(0, abs=0.1)


def test_a_next_value_is_in_reward_units():
    def ten(target_q, online_q, mask):
        assert mask.all() and target_q.shape == online_q.shape == mask.shape
        return torch.full(mask.shape[:-1], 10.0)

    agent = qcade.train(toys.Ledge, next_value=ten, **LEARN).agent
    assert agent.q_values(0) == pytest.approx([5, 1.4], abs=0.1)


def test_an_exploration_rule_takes_over_after_the_warm_up():
    steps = []

    def lowest(q, mask, step, generator):
        steps.append(step)
        return mask.int().argmax(-1)

    run = qcade.train(toys.Masked, exploration_rule=lowest, **QUICK | {"stop_window": 20})
    assert 100 <= min(steps) < 104
    assert run.metrics[0]["return_mean"] > 2 == run.metrics[-1]["return_mean"]


@pytest.mark.parametrize("more", [{}, {"algo": "dqn", "n_step": 3}], ids=str)
def test_an_auxiliary_loss_sees_single_transitions_and_trains_its_own_weights(more):
    modules, batches = [], []

    class Spy(torch.nn.Module):
        def __init__(self, features, actions):
            super().__init__()
            assert (features, actions) == (16, 2)
            self.weight = torch.nn.Parameter(torch.zeros(()))
            modules.append(self)

        def forward(self, batch):
            batches.append(batch)
            return (self.weight - 1).square()

    qcade.train(toys.Ledge, auxiliary=Spy, **QUICK | more)
    assert modules[-1].weight > 0.005
    assert batches[0].features.requires_grad and not batches[0].next_features.requires_grad
    seen = {
        (int(action), round(float(reward), 1), bool(ended))
        for x in batches
        for action, reward, ended in zip(
            x.action[x.valid], x.reward[x.valid], x.terminated[x.valid], strict=True
        )
    }
    assert seen == {(0, 0, False), (1, 1.4, True), (0, 2, True), (1, -4, True)}


def test_the_built_in_reward_prediction_has_no_units_and_skips_what_is_no_transition():
    module = RewardPrediction(1, 2)
    module.rewards.weight.data, module.rewards.bias.data = (
        torch.tensor([[1.0], [2]]),
        torch.zeros(2),
    )
    batch = dict(
        features=torch.ones(3, 1), action=torch.tensor([0, 1, 1]),
        reward=torch.tensor([4e6, -2e6, 9e9]), valid=torch.tensor([True, True, False]),
    )  # fmt: skip
    assert module(Batch(batch)).item() == pytest.approx((0 + 2.5**2 + 0) / 3)


def test_pytorchs_adam_learns_what_the_built_in_one_does():
    ours = qcade.train(toys.Walk, **QUICK).agent
    theirs = qcade.train(toys.Walk, optimizer=torch.optim.Adam, **QUICK).agent
    assert theirs.q_values([1.0]) == pytest.approx(ours.q_values([1.0]), abs=1e-4)


def test_two_lambdas_are_not_confused():
    qcade.train(
        toys.Walk,
        loss=lambda x, y: (x - y) ** 2,
        next_value=lambda q, *_: q.amax(-1),
        out="run",
        **QUICK,
    )
    assert qcade.resume("run", steps=500).steps >= 500


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"loss": lambda x, y: (x - y).mean()}, r"loss <lambda>.* returned shape \[\]"),
        ({"loss": lambda x, y: (x - y).detach()}, "no gradient"),
        ({"loss": lambda x, y: (x - 1e9).log()}, "loss <lambda>.* NaN"),
        ({"next_value": lambda q, *_: q}, "next_value <lambda>.* returned shape"),
        ({"next_value": lambda q, *_: 1 / 0}, "next_value <lambda>.* failed"),
        ({"exploration_rule": lambda q, *_: q.amax(-1)}, "Return integers"),
        ({"exploration_rule": lambda q, *_: torch.full((len(q),), 2)}, "forbidden action"),
        ({"optimizer": "torch.optim:SGD", "optimizer_args": {"momentun": 1}}, "momentun"),
        ({"optimizer": "torch.nn:Linear"}, "not a torch.optim.Optimizer"),
        ({"optimizer_args": {"momentum": 0.9}}, "your own optimiser"),
        ({"loss": OWN["loss"], "head": "quantile"}, "head scalar"),
        ({"loss": "nowhere:f"}, "no module nowhere"),
    ],
)
def test_a_faulty_rule_is_named(own, message):
    with pytest.raises((qcade.UsageError, qcade.RunError), match=message):
        qcade.train(toys.Masked, **QUICK | own)


def test_a_stored_rule_needs_trust_to_train_but_not_to_play(cli):
    flags = as_flags(QUICK | {name.replace("_", "-"): code for name, code in OWN.items()})
    assert cli("train", "CartPole-v1", "--out", "run", *flags)[0] == 0
    shutil.rmtree(platformdirs.user_config_path("qcade"))
    assert cli("eval", "run", "--episodes", 1)[0] == 0
    for command in ("resume run --steps 450", "train --config run/config.toml"):
        status, _, messages = cli(*command.split())
        assert status == 2 and "rules.py" in messages and "--trust" in messages
    assert cli("resume", "run", "--steps", 450, "--trust")[0] == 0


def test_batched_values_and_the_network_agree_with_single_ones():
    agent = qcade.train(toys.Match, **QUICK).agent
    observations = np.random.default_rng(0).random((5, 2), np.float32)
    single = np.array([agent.q_values(x) for x in observations])
    assert agent.q_values(observations, batch=True) == pytest.approx(single, abs=1e-5)
    x = torch.tensor(observations, requires_grad=True)
    q = agent.network(x)
    assert q.detach().numpy() == pytest.approx(single, abs=1e-5)
    q.sum().backward()
    assert x.grad.any()
    with pytest.raises(qcade.UsageError, match="has a memory"):
        qcade.train(toys.Match, memory="gru", **QUICK).agent.q_values(observations, batch=True)
