import copy
from unittest import mock

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from qcade.config.settings import Settings
from qcade.learning import dealing, schedules
from qcade.learning.capture import Captured
from qcade.learning.learner import Learner
from qcade.learning.optimizer import Optimizer, differentiate
from qcade.learning.targets import Block
from qcade.nets import products
from qcade.nets.network import QNetwork
from qcade.replay.ring import Ring
from tests.builders import settings_for, spec_of


def learner_with_rows(**given):
    spec = spec_of(masked=True)
    settings = settings_for(spec, **{"num_envs": 4, "hidden": (8,), "batch_size": 8, **given})
    network = QNetwork(spec, settings)
    state = torch.zeros(4, settings.members, network.state_size)
    ring = Ring(spec, 400, 4, "cpu", state.shape[1:], settings.state_stride)
    learner, generator = Learner(network, ring, settings), np.random.default_rng(0)
    for tick in range(70):
        rows = spec.blank_rows(4)
        rows["obs.obs"], rows["reward"] = generator.random((4, 2)), generator.random((4, 1))
        rows["age"], rows["last"] = tick % 7, tick % 7 == 6
        rows["prev_action"] = generator.integers(2, size=4)
        ring.append(rows, state)
        learner.sampler.admit()
    learner.calibrate(set())
    return learner


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("adam", lambda weights: torch.optim.Adam(weights, 0.01)),
        ("radam", lambda weights: torch.optim.RAdam(weights, 0.01)),
        ("rmsprop", lambda weights: torch.optim.RMSprop(weights, 0.01, 0.95, 1e-20, centered=True)),
    ],
)
def test_flat_optimizers_match_pytorchs(name, reference):
    torch.manual_seed(0)
    ours = torch.nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    theirs, x = copy.deepcopy(ours), torch.randn(4, 2, 3, 3)
    epsilon = 1e-20 if name == "rmsprop" else 1e-8
    settings = Settings(
        optimizer=name, optimizer_epsilon=epsilon, clip_grad_norm=0.5, clip_grad_value=0.2
    )
    optimizer, other = Optimizer(ours, settings), reference(theirs.parameters())
    for _ in range(12):
        differentiate(ours(x).square().mean(), [optimizer])
        optimizer.step(torch.tensor(0.01))
        other.zero_grad()
        theirs(x).square().mean().backward()
        torch.nn.utils.clip_grad_value_(theirs.parameters(), 0.2)
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        other.step()
    assert_close(ours.weight, theirs.weight, atol=2e-5, rtol=0)


@pytest.mark.parametrize("loss", ["huber", "squared"])
@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("more", [{}, dict(next_value="clipped", prioritized=True, frame_stack=2)])
def test_gradients_by_hand_match_autograd(loss, layer_norm, dueling, more):
    given = dict(more, loss=loss, layer_norm=layer_norm, dueling=dueling, hidden=(8, 5))
    by_hand, reference = (learner_with_rows(reward_scale=1.0, **given) for _ in range(2))
    assert by_hand.slope and by_hand.online.each[0].by_hand
    for member in (*reference.online.each, *reference.target.each):
        member.by_hand = None
    for step in range(10):
        by_hand.update(step)
        reference.update(step)
        for ours, theirs in zip(by_hand.optimizers, reference.optimizers, strict=True):
            assert theirs.gradient.any()
            assert_close(ours.gradient, theirs.gradient, atol=1e-5, rtol=1e-4)
    assert by_hand.recent() == pytest.approx(reference.recent(), rel=1e-4)


@pytest.mark.parametrize(
    "given",
    [{"noisy": True}, {"memory": "gru"}, {"feedback": True}, {"head": "quantile"}, {"hidden": ()},
     {"algo": "iqn", "hidden": (8, 8)}, {"torso": "torch.nn:Identity"}],
    ids=str,
)  # fmt: skip
def test_an_unknown_network_is_left_to_autograd(given):
    assert QNetwork(spec_of(), settings_for(spec_of(), **given)).each[0].by_hand is None


def test_a_pytorch_without_the_private_calls_learns_the_same(monkeypatch):
    quick = learner_with_rows()
    quick.update(0)
    monkeypatch.setattr("qcade.nets.fast_paths._norm_backward", None)
    plain = learner_with_rows()
    plain.update(0)
    assert plain.online.each[0].by_hand is None
    assert_close(plain.optimizers[0].weights, quick.optimizers[0].weights, atol=1e-5, rtol=0)


@pytest.mark.skipif(not products._onednn_linear, reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize("given", [{}, {"head": "quantile"}, {"memory": "gru"}], ids=str)
def test_onednns_products_give_the_same_gradients(monkeypatch, given):
    calls = mock.Mock(wraps=products._onednn_linear)
    monkeypatch.setattr(products, "_onednn_linear", calls)
    monkeypatch.setattr(products, "FEWEST_MULTIPLICATIONS", 0)
    gradients = []
    for faster in (False, True):
        monkeypatch.setattr(products, "onednn_is_faster", mock.Mock(return_value=faster))
        learner = learner_with_rows(hidden=(8, 5), **given)
        learner.update(0)
        assert calls.called == faster
        gradients.append(learner.optimizers[0].gradient)
    assert gradients[0].any()
    assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.skipif(not products._onednn_linear, reason="this PyTorch has no oneDNN")
def test_a_loss_may_differentiate_onednns_layer_twice():
    torch.manual_seed(0)
    ours, plain = products.OnednnLinear(128, 160), torch.nn.Linear(128, 160)
    plain.load_state_dict(ours.state_dict())
    x = torch.randn(256, 128, requires_grad=True)
    for layer in (ours, plain):
        (slopes,) = torch.autograd.grad(layer(x).tanh().sum(), x, create_graph=True)
        slopes.square().mean().backward()
    assert type(ours(x).grad_fn) is not type(plain(x).grad_fn)
    assert_close(ours.weight.grad, plain.weight.grad)


def test_soft_and_hard_targets():
    learner = learner_with_rows(algo="dqn", target_tau=0.25)
    before = learner.target_weights[0].clone()
    learner.update(0)
    online = learner.optimizers[0].all_weights
    assert not torch.equal(online, before)
    assert_close(learner.target_weights[0], 0.75 * before + 0.25 * online)
    learner = learner_with_rows(algo="dqn")
    learner.update(0)
    assert torch.equal(learner.target_weights[0], before)
    learner.copy_to_target()
    assert torch.equal(learner.target_weights[0], learner.optimizers[0].all_weights)


@pytest.mark.parametrize(
    "given",
    [
        {"loss": "huber"},
        {"loss": "squared"},
        {"head": "categorical"},
        {"head": "quantile"},
        {"head": "implicit"},
    ],
    ids=str,
)
def test_importance_weights_multiply_each_rows_gradient_once(given):
    def gradient(weights):
        learner = learner_with_rows(algo="dqn", prioritized=True, clip_grad_norm=0.0, **given)
        dealt = learner.refill(learner._block_inputs(0))
        batch = {name: column[:, 0] for name, column in dealt.items()}
        batch |= learner.head.draw_fractions(learner.generator, 1, 8)
        learner.fit(batch | {"weight": weights[None], "lr": torch.tensor(0.0)})
        return learner.optimizers[0].gradient

    uneven = torch.linspace(0.1, 0.9, 8)
    assert not torch.allclose(gradient(uneven), gradient(uneven.flip(0)), atol=1e-5)
    assert_close(gradient(uneven) + gradient(1 - uneven), gradient(torch.ones(8)))


def test_a_burn_in_equals_the_same_rows_unrolled():
    learner = learner_with_rows(algo="r2d2", burn_in=3, window=4)
    batch = {
        name: column[:, 0] for name, column in learner.refill(learner._block_inputs(0)).items()
    }
    member = learner.online.each[0]
    whole = member(batch, batch["state"][0, :, 0])[0][3:, ..., 0]
    assert_close(member(*learner._burned_in(0, batch))[0][..., 0], whole)


def test_whole_episodes_start_at_age_zero_and_mask_their_padding():
    learner = learner_with_rows(algo="drqn", window_start="episode", window=10)
    dealt = learner.refill(learner._block_inputs(0))
    assert (dealt["age"][0] == 0).all()
    assert dealt["weight"][:, 0].T.tolist() == [[1] * 6 + [0] * 4] * 8


def test_rows_are_dealt_by_their_error_and_never_when_invalid():
    settings = Settings(
        td_lambda=0.9, window=4, block_windows=1, batch_size=1000, select_exponent=0.5
    )
    trained = {"weight": torch.tensor([[1.0], [1], [0], [1]]), "action": torch.arange(4)[:, None]}
    block = Block({}, trained, None, torch.tensor([[1.0], [9], [99], [0]]), {})
    dealt = dealing.deal(block, None, (torch.arange(1000) + 0.5) / 1000, settings)
    assert dealt["action"].flatten().bincount().tolist() == [250, 750]


def test_epochs_deal_every_row_equally_often():
    settings = Settings(td_lambda=0.9, window=4, block_windows=2, batch_size=4, block_updates=4)
    block = Block({}, {"action": torch.arange(8).view(4, 2)}, None, None, {})
    dealt = dealing.deal(block, None, torch.rand(dealing.uniforms_needed(settings)), settings)
    assert dealt["action"].view(2, 8).sort().values.tolist() == [list(range(8))] * 2


@pytest.mark.parametrize("algo", ["auto", "r2d2", "rainbow", "clipped"])
def test_a_failed_capture_warns_once_and_leaves_no_trace(algo, monkeypatch, caplog):
    def warm_up_then_fail(self):
        self.function(self.inputs)
        raise RuntimeError("no graphs today")

    monkeypatch.setattr(Captured, "_record", warm_up_then_fail)
    monkeypatch.setattr(Captured, "warned", False)
    eager, failing = learner_with_rows(algo=algo), learner_with_rows(algo=algo)
    failing.fit.wanted = failing.refill.wanted = True
    for step in range(3):
        eager.update(step)
        failing.update(step)
    assert_close(failing.state_dict()["tensors"], eager.state_dict()["tensors"], atol=0, rtol=0)
    assert caplog.text.count("no graphs today") == 1


def test_the_learning_rate_falls_to_its_floor():
    settings = Settings(lr=1.0, lr_steps=100, lr_end_fraction=0.5)
    assert [schedules.learning_rate_at(step, settings) for step in (0, 50, 999)] == [1, 0.75, 0.5]


def test_the_horizon_grows_by_a_constant_factor():
    settings = Settings(gamma=0.99, gamma_start=0.75, gamma_steps=100)
    found = [schedules.gamma_at(step, settings) for step in (0, 50, 100, 999)]
    assert found == pytest.approx([1 - 1 / 4, 1 - 1 / 20, 0.99, 0.99])


def test_dead_units_moments_are_flushed_and_live_ones_kept():
    learner = learner_with_rows(algo="dqn")
    optimizer, learner.updates = learner.optimizers[0], 127
    learner.fit = lambda batch: None
    optimizer.first[:2] = torch.tensor([-1e-35, -1e-20])
    learner.update(0)
    assert optimizer.first[:2].tolist() == [0, pytest.approx(-1e-20, rel=1e-6, abs=0)]


def test_an_update_follows_every_schedule():
    given = dict(lr=1.0, lr_steps=100, gamma=0.99, gamma_start=0.75, gamma_steps=100)
    learner = learner_with_rows(
        algo="rainbow", importance_exponent=0.5, importance_steps=100, **given
    )
    seen, refill = {}, learner.refill
    learner.refill, learner.fit = lambda x: (seen.update(x), refill(x))[1], seen.update
    learner.update(50)
    found = [seen[name].item() for name in ("lr", "importance", "gamma")]
    assert found == pytest.approx([0.5, 0.75, 0.95])


def test_an_update_gives_its_windows_new_priorities():
    learner = learner_with_rows(algo="dqn", prioritized=True)
    before = learner.sampler.tree.leaves.clone()
    learner.update(0)
    changed = (learner.sampler.tree.leaves != before).nonzero().flatten()
    assert set(changed.tolist()) == set(learner.block["slot"].flatten().tolist())


def test_each_update_draws_new_noise_for_both_networks():
    learner, drawn = learner_with_rows(algo="rainbow"), set()
    for step in range(2):
        learner.update(step)
        drawn |= {x.noisy_layers[0].noise.sum().item() for x in (learner.online, learner.target)}
    assert len(drawn) == 4


def test_every_network_reads_observations_by_the_same_statistics():
    learner = learner_with_rows(algo="clipped")
    means = [x.towers[0].inputs[0].mean for x in (*learner.online.each, *learner.target.each)]
    assert torch.stack(means).tolist() == [pytest.approx([0.5, 0.5], abs=0.05)] * 4
