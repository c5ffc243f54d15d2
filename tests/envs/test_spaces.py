import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import qcade
from qcade.config.settings import Settings
from qcade.envs.describe import build_and_describe, describe
from qcade.envs.source import Source
from qcade.spec import Spec
from tests import toys
from tests.builders import rows
from tests.envs import games
from tests.envs.games import TINY


def spec_of(space, env_reading=2, **given):
    settings = Settings(env_reading=env_reading, **given)
    return build_and_describe(Source.of(lambda: toys.Sampled(space)).configured(settings))[1]


@pytest.mark.parametrize(
    ("shape", "dtype", "picture", "formerly"),
    [
        ((4, 20, 24, 1), np.uint8, (20, 24, 4), None),
        ((4, 20, 24, 3), np.uint8, (20, 24, 12), None),
        ((4, 3, 20, 24), np.uint8, (20, 24, 12), None),
        ((8, 8, 20), np.int8, (8, 8, 20), (8, 20, 8)),
        ((5, 5), np.float32, None, (5, 5, 1)),
        ((50, 10), np.float32, None, (50, 10, 1)),
        ((5, 5), np.uint8, (5, 5, 1), (5, 5, 1)),
        ((20, 24), np.float32, (20, 24, 1), (20, 24, 1)),
    ],
)
def test_what_is_a_picture_now_and_in_stored_runs(shape, dtype, picture, formerly):
    for reading, expected in ((2, picture), (1, formerly)):
        images = spec_of(spaces.Box(0, 1, shape, dtype), reading).images
        assert (images[0].picture if images else None) == expected


def test_a_chosen_torso_still_gets_a_table_as_a_picture():
    assert spec_of(spaces.Box(0, 1, (5, 5)), torso="grid").images


@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 6, 7, 3), (0, 2, 3, 1, 4)), ((2, 3, 6, 7), (0, 3, 4, 1, 2))]
)
def test_a_stacks_frames_become_channels(shape, axes):
    (field,) = spec_of(spaces.Box(0, 255, shape, np.uint8)).fields
    frames = np.random.default_rng(0).random((3, *shape))
    expected = frames.transpose(axes).reshape(3, 6, 7, 6)
    assert np.array_equal(field.channels_last(frames), expected)
    assert np.array_equal(field.channels_last(torch.from_numpy(frames)), expected)


def test_a_stack_of_pictures_gets_convolutions():
    space = spaces.Box(0, 255, (2, 6, 6, 1), np.uint8)
    run = qcade.train(lambda: toys.Sampled(space), max_episode_steps=5, workers=0, **TINY)
    assert any(isinstance(layer, torch.nn.Conv2d) for layer in run.agent.network.modules())


def test_text_is_left_out_and_observe_picks_parts():
    box = spaces.Box(0, 1, (2,))
    space = spaces.Dict(a=box, b=spaces.Dict(c=box, d=box), mission=spaces.Text(5))
    assert [x.name for x in spec_of(space).fields] == ["a", "b_c", "b_d"]
    assert spec_of(space).ignored == ("mission",)
    assert [x.name for x in spec_of(space, observe=("a", "b.d")).fields] == ["a", "b_d"]
    with pytest.raises(qcade.UsageError, match=r"no part misson.*Did you mean mission"):
        spec_of(space, observe=("misson",))


def test_nested_actions_are_numbered_with_the_last_fastest():
    space = spaces.Dict(
        [
            ("move", spaces.Discrete(2, start=1)),
            ("rest", spaces.Tuple([spaces.MultiDiscrete([2, 3])])),
        ]
    )
    spec = describe(toys.Sampled(actions=space))
    actions = Spec.from_json(spec.to_json()).actions
    assert actions.value(10, plain=True) == {"move": 2, "rest": ([1, 1],)}
    assert all(space.contains(actions.value(index)) for index in range(12))
    assert [actions.index(actions.value(index)) for index in range(12)] == list(range(12))


@pytest.mark.parametrize(
    "space", [spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]), spaces.Box(-1, 1, (2,), int)]
)
def test_other_discrete_actions_train(space):
    run = qcade.train(lambda: toys.Sampled(actions=space), max_episode_steps=5, **TINY)
    assert space.contains(qcade.load(run.path).act(np.zeros(2)))


def test_masks_laid_end_to_end_are_one_for_each_entry():
    actions = describe(toys.Sampled(actions=spaces.MultiDiscrete([2, 3]))).actions
    assert actions.allowed([0, 1, 1, 0, 1]).tolist() == [0, 0, 0, 1, 0, 1]


@pytest.mark.parametrize("convention", ["observation", "method"])
def test_masks_bind_by_every_convention(convention):
    run = qcade.train(games.Parity, env_args={"convention": convention}, **TINY)
    assert run.score == 5
    env = run.agent.make_env()
    assert np.array_equal(env.reset()[1]["action_mask"], [1, 0])
    assert env.convention == convention
    stored = Settings(env_args={"convention": convention})
    assert not build_and_describe(Source.of(games.Parity).configured(stored))[1].masked


def test_a_mask_survives_a_wrapper_that_flattens_it_away():
    flatten = "gymnasium.wrappers:FlattenObservation"
    given = {"env_args": {"convention": "observation"}, "wrappers": [flatten]}
    assert qcade.train(games.Parity, **given, **TINY).score == 5


def test_spaces_are_read_after_the_first_reset():
    run = qcade.train(games.Reconfigured, flicker=0.1, **TINY)
    assert run.agent.q_values(np.zeros(3)).shape == (9,)


def test_an_action_space_that_keeps_changing_is_refused():
    class Shrinking(games.Five):
        def pay(self, action):
            self.action_space = spaces.Discrete(1)
            return 0.0

    with pytest.raises(qcade.RunError, match=r"changed to Discrete\(1\).*action_mask"):
        qcade.train(Shrinking, **TINY | {"eval_episodes": 0})


def test_a_huge_observation_is_named(caplog):
    class Far(games.Five):
        def show(self):
            return np.array([1e30 if self.age == 3 else 0], np.float32)

    with pytest.raises(qcade.RunError, match=r"diverged.*entry 0 of observation obs is 1e\+30"):
        qcade.train(Far, loss="squared", normalize=False, **TINY)
    assert caplog.text.count("1e+30") == 1


@pytest.mark.parametrize(
    "factory",
    [
        lambda **kwargs: gymnasium.make("CartPole-v1", **kwargs),
        lambda: gymnasium.make("CartPole-v1"),
    ],
)
def test_a_factory_renders_without_naming_render_mode(factory):
    assert Source.of(factory).make(render=True).render_mode == "rgb_array"


def test_a_log_info_key_that_never_appears_is_named(caplog):
    run = qcade.train(games.Five, log_info=["age", "agee"], **TINY)
    assert rows(run.path, "episodes.jsonl")[0]["age"] == 5
    assert caplog.text.count("log_info names") == 1
    assert "Did you mean age?" in caplog.text
