import pytest
import torch
from torch.testing import assert_close

from qcade.config.settings import Settings
from qcade.nets.bodies import POOLED_GAIN, build_body
from qcade.nets.encoders import CategoryGrid, Image, OneHot, Vector
from qcade.nets.heads import Head
from qcade.nets.layers import NoisyLinear, SpectralConv
from qcade.nets.memory import Memory
from qcade.nets.network import QNetwork
from qcade.policy import Policy
from qcade.spec import Actions, Field, Spec
from tests.builders import settings_for, spec_of


@pytest.mark.parametrize("name", ["nature", "small", "fine", "grid"])
@pytest.mark.parametrize("sides", [(52, 40), (37, 45), (5, 9), (211, 161)])
@pytest.mark.parametrize("pooled", [0, 5])
def test_every_pixel_reaches_the_output(name, sides, pooled):
    body, features = build_body(name, (1, *sides), Settings(global_pool=pooled))
    for parameter in body.parameters():
        parameter.data.fill_(0.1)
    picture = torch.ones(1, 1, *sides, requires_grad=True)
    output = body(picture)
    output.sum().backward()
    assert output.shape == (1, features)
    assert (picture.grad > 0).all()


@torch.no_grad()
def test_pooled_features_find_a_pattern_wherever_it_lies():
    body, features = build_body("grid", (1, 10, 10), Settings(global_pool=1))
    first, second = body[0], body[-1].convolution
    for parameter in body.parameters():
        parameter.zero_()
    first.weight[0, 0, 1, 1] = 1  # passes the picture on
    second.weight[0, 0, 0, 0], second.weight[0, 0, 1, 2] = 1, 2  # a knight's move apart
    pictures = torch.zeros(4, 1, 10, 10)
    pictures[0, 0, [1, 2], [1, 3]] = pictures[1, 0, [6, 7], [4, 6]] = 1
    pictures[2, 0, [3, 4], [3, 4]] = 1
    assert features == 16 * 8 * 8 + 1
    assert body(pictures)[:, -1].tolist() == [POOLED_GAIN * match for match in (3, 3, 2, 0)]


def test_dqn_on_atari_is_the_nature_network():
    spec = spec_of((84, 84), "image", "uint8", actions=6, family="atari")
    network = QNetwork(spec, settings_for(spec, algo="dqn"))
    shapes = {name: tuple(x.shape) for name, x in network.named_parameters() if "weight" in name}
    assert shapes == {
        "members.0.torsos.obs.body.0.weight": (32, 4, 8, 8),
        "members.0.torsos.obs.body.2.weight": (64, 32, 4, 4),
        "members.0.torsos.obs.body.4.weight": (64, 64, 3, 3),
        "members.0.torsos.obs.dense.0.linear.weight": (512, 3136),
        "members.0.head.advantage.output.weight": (6, 512),
    }


@pytest.mark.parametrize(
    ("towers", "first_convolutions", "trunk"),
    [
        ("separate", [4, 4], (512, 1024)),
        ("shared", [4], (512, 1024)),
        ("stacked", [8], None),
        ("tiled", [4], None),
    ],
)
def test_two_screens(towers, first_convolutions, trunk):
    fields = tuple(Field(game, (game,), "image", (40, 40), "uint8") for game in "AB")
    spec = Spec(fields, Actions((3,), (0,), None, "int64"), parts=("A", "B"), family="atari")
    member = QNetwork(spec, settings_for(spec, algo="dqn", towers=towers)).each[0]
    assert [torso.body[0].in_channels for torso in member.towers] == first_convolutions
    assert (member.trunk and tuple(member.trunk[0].linear.weight.shape)) == trunk
    dark, light = (torch.full((1, 1, 4, 40, 40), level, dtype=torch.uint8) for level in (0, 255))
    pairs = [(dark, dark), (dark, light), (light, dark)]
    assert len({member({"obs.A": a, "obs.B": b})[0].sum().item() for a, b in pairs}) == 3


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_the_memory_is_pytorchs_cell(kind):
    memory = Memory(3, Settings(memory=kind, memory_size=4))
    reference = (torch.nn.LSTM if kind == "lstm" else torch.nn.GRU)(3, 4)
    order = [*range(8), *range(12, 16), *range(8, 12)] if kind == "lstm" else list(range(12))
    reference.weight_ih_l0.data = memory.input.weight[order]
    reference.bias_ih_l0.data = memory.input.bias[order]
    reference.weight_hh_l0.data = memory.recurrent.weight[order]
    reference.bias_hh_l0.data = torch.zeros(16) if kind == "lstm" else memory.recurrent.bias
    x, ages = torch.randn(6, 1, 3), torch.tensor([0, 1, 2, 3, 0, 1])[:, None]
    found, _ = memory(x, ages, torch.full((1, memory.state_size), 99.0))
    assert_close(found, torch.cat([reference(x[:4])[0], reference(x[4:])[0]]))


@pytest.mark.parametrize("kind", ["lstm", "gru", "none"])
def test_stepping_equals_unrolling(kind):
    network = QNetwork(spec_of((1,)), Settings(memory=kind, feedback=True, frame_stack=2))
    rows = {
        "obs.obs": torch.tensor([1.0, 2, 3, 4, 5]).view(5, 1, 1),
        "age": torch.tensor([0, 1, 2, 0, 1])[:, None],
        "prev_action": torch.tensor([0, 1, 0, 1, 1])[:, None],
        "reward": torch.randn(5, 1, 1),
    }
    stacks = torch.tensor([[1.0, 1], [1, 2], [2, 3], [4, 4], [4, 5]]).view(5, 1, 2, 1)
    unrolled = network.each[0](rows | {"obs.obs": stacks})[0]
    policy = Policy(network)
    state = policy.initial_state(1)
    for index in range(5):
        q, state = policy({name: column[index] for name, column in rows.items()}, state)
        assert_close(q, unrolled[index, ..., 0])


def test_dueling():
    head = Head(1, 2, Settings(dueling=True))
    for stream, bias in ((head.advantage, [100.0, 102.0]), (head.value, [5.0])):
        stream.output.bias.data = torch.tensor(bias)
    assert head(torch.zeros(1, 1), None).flatten().tolist() == [4, 6]


def test_an_implicit_head_embeds_each_fraction_by_cosines():
    head = Head(1, 1, Settings(head="implicit", atoms=2))
    for parameter in head.parameters():
        parameter.data.zero_()
    head.embedding.weight.data[0, :2] = torch.tensor([2.0, 1.0])
    head.advantage.output.weight.data.fill_(1)
    found = head(torch.tensor([[10.0]]), torch.tensor([[1 / 3, 1.0]]))
    assert_close(found.flatten(), torch.tensor([25.0, 10.0]))


def test_noise_is_factorised():
    layer, x = NoisyLinear(3, 2), torch.randn(5, 3)
    assert_close(layer(x), x @ layer.weight.T + layer.bias)
    layer.resample(torch.Generator().manual_seed(0))
    incoming, outgoing = layer.noise[:3], layer.noise[3:]
    weight = layer.weight + layer.weight_sigma * outgoing.outer(incoming)
    assert_close(layer(x), x @ weight.T + layer.bias + layer.bias_sigma * outgoing)


def test_spectral_normalisation_divides_by_the_largest_singular_value():
    torch.manual_seed(0)
    layer, x = SpectralConv(4), torch.randn(1, 4, 5, 5)
    for _ in range(300):
        layer.refine()
    weight = layer.weight / torch.linalg.matrix_norm(layer.weight.flatten(1), 2)
    assert_close(
        layer(x), torch.nn.functional.conv2d(x, weight, layer.bias, padding=1), atol=1e-4, rtol=0
    )


def test_q_values_are_expectations_in_reward_units():
    settings = Settings(head="categorical", atoms=2, hidden=(), reward_scale=0.5)
    network = QNetwork(spec_of((1,), actions=1), settings)
    network.support.copy_(torch.tensor([-1.0, 3.0]))
    network.each[0].head.advantage.output.bias.data = torch.tensor([1.0, 3.0]).log()
    assert Policy(network)({"obs.obs": torch.zeros(1, 1)}, {})[0].item() == pytest.approx(4)


def test_one_hot_honours_each_entrys_start():
    field = Field("obs", (), "discrete", (2,), "int64", (2, 3), (-1, 5))
    assert OneHot(field, Settings())(torch.tensor([[[0, 7]]])).tolist() == [[0, 1, 0, 0, 1]]


def test_vectors_are_normalised_even_far_from_zero():
    encoder = Vector(
        Field("obs", (), "vector", (3,), "float64", spans=(0, 400, 0)), Settings(normalize=True)
    )
    encoder.calibrate(
        torch.tensor([[2**20 - 1e-3, 0, 50], [2**20 + 1e-3, 0, 50]], dtype=torch.float64)
    )
    found = encoder(torch.tensor([[[2**20 + 2e-3, 100, 100]]], dtype=torch.float64))
    assert_close(found, torch.tensor([[2.0, 1.0, 1.0]]))


def test_centred_frames():
    encoder = Image(
        Field("obs", (), "image", (5, 5), "uint8"), Settings(center_frames=True, frame_stack=2)
    )
    encoder.calibrate(torch.tensor([99, 101], dtype=torch.uint8).view(2, 1, 1).expand(2, 5, 5))
    stack = torch.tensor([100, 151], dtype=torch.uint8).view(1, 2, 1, 1).expand(1, 2, 5, 5)
    assert_close(encoder(stack)[0, :, 0, 0], torch.tensor([0, 51 * 8 / 255]))


def test_channels_first_and_last_show_the_same_picture():
    picture = torch.rand(1, 2, 6, 7, 3)
    last = Image(Field("obs", (), "image", (6, 7, 3), "float32"), Settings(frame_stack=2))
    first = Image(
        Field("obs", (), "image", (3, 6, 7), "float32", channels_first=True),
        Settings(frame_stack=2),
    )
    assert torch.equal(last(picture), first(picture.permute(0, 1, 4, 2, 3)))
    assert torch.equal(last(picture)[0, 4], picture[0, 1, :, :, 1])


def test_building_a_network_leaves_the_users_generator_alone():
    before = torch.get_rng_state()
    first, second = QNetwork(spec_of(), Settings(next_value="clipped")).each
    assert torch.equal(before, torch.get_rng_state())
    assert not torch.equal(first.head.advantage.output.weight, second.head.advantage.output.weight)


@pytest.mark.parametrize(("stack", "gain"), [(1, 0.0), (4, 0.0), (1, 2.0), (2, 2.0), (4, 2.0)])
def test_the_cpus_shortcuts_change_nothing(stack, gain, monkeypatch):
    spec = spec_of((20, 30), "image", "uint8")
    settings = Settings(torso="small", frame_stack=stack, frame_differences=gain)
    member = QNetwork(spec, settings).each[0]
    inputs = {"obs.obs": torch.randint(256, (3, 50, stack, 20, 30), dtype=torch.uint8)}
    with torch.no_grad():
        fast = member(inputs)[0]
        monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
        assert_close(fast, member(inputs)[0])


def test_a_grid_of_ids_has_a_plane_for_each_and_a_large_id_stays_distinct():
    field = Field("obs", (), "image", (1, 3), "uint8", categories=4)
    planes = CategoryGrid(field, Settings())(torch.tensor([[[[1, 3, 12]]]], dtype=torch.uint8))
    assert planes[0, :, 0].T.tolist() == [[0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 2]]


@pytest.mark.parametrize("shape", [(3, 2), (3, 2, 3)])
def test_older_frames_become_their_change_and_only_the_newest_is_centred(shape):
    field = Field("obs", (), "image", shape, "uint8")
    plain, changes = (
        Image(field, Settings(frame_stack=3, center_frames=True, frame_differences=gain))
        for gain in (0.0, 2.0)
    )
    generator = torch.Generator().manual_seed(0)
    stacks = torch.randint(256, (5, 3, *shape), generator=generator, dtype=torch.uint8)
    for encoder in (plain, changes):
        encoder.calibrate(stacks[:, 0])
    first, second, third = plain(stacks).chunk(3, 1)
    expected = torch.cat([2 * (second - first), 2 * (third - second), third], 1)
    assert_close(changes(stacks), expected)


def test_actions_share_their_buttons_or_their_entries_values():
    stick = Actions((5,), (0,), None, "int64", names=("NOOP", "FIRE", "UP", "UPFIRE", "LEFT"))
    assert stick.factors().tolist() == [[0, 0], [1, 0], [0, 1], [1, 1], [0, 0]]  # FIRE, UP
    pad = Actions((3,), (0,), None, "int64", names=("right", "right+A", "left"))
    assert pad.factors().tolist() == [[1], [1], [0]]
    assert Actions((3,), (0,), None, "int64").factors().size == 0
    entries = Actions((2, 2), (0, 0), None, "int64").factors()
    assert entries.tolist() == [[1, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]


def test_a_factored_action_adds_its_factors_outputs_to_its_own():
    head = Head(1, 3, Settings(hidden=()), torch.tensor([[0], [1], [1]]).bool().numpy())
    head.advantage.output.bias.data = torch.tensor([1.0, 2.0, 3.0, 10.0])
    assert head(torch.zeros(1, 1), None).flatten().tolist() == [1, 12, 13]
