import ale_py
import gymnasium
import numpy as np
import pytest

import qcade
from qcade.config.settings import Settings
from qcade.envs.describe import describe
from qcade.envs.source import Source
from qcade.games.paired import shared_positions, wiring

gymnasium.register_envs(ale_py)


@pytest.mark.parametrize("game", ["Pong", "SpaceInvaders"])
def test_preprocessing_equals_gymnasiums(game):
    ours = qcade.make(game, noop_max=0, fire=False)
    theirs = gymnasium.wrappers.AtariPreprocessing(
        gymnasium.make(f"{game}NoFrameskip-v4"), noop_max=0
    )
    assert np.array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    paid = 0
    for action in np.random.default_rng(0).integers(6, size=150):
        (frame, reward, *_), (expected, their_reward, *_) = ours.step(action), theirs.step(action)
        assert np.array_equal(frame, expected)
        assert reward == their_reward
        paid += abs(reward)
    assert paid > 1


def test_the_fire_guard_plays_all_five_lives_of_one_game():
    env = qcade.make("Breakout")
    env.reset(seed=0)
    lost = []
    for _ in range(600):
        *_, over, _, info = env.step(0)
        lost += [info["lives"]] * info["life_lost"]
        if over:
            break
    assert (lost, over) == ([4, 3, 2, 1, 0], True)
    waiting = qcade.make("Breakout", fire=False)
    waiting.reset(seed=0)
    assert not any(waiting.step(0)[4]["life_lost"] for _ in range(100))


def test_a_crop_at_its_own_size_is_those_pixels():
    whole = qcade.make("Pong", screen=[210, 160]).reset(seed=1)[0]
    part = qcade.make("Pong", screen=[40, 20], crop=[10, 50, 30, 50]).reset(seed=1)[0]
    assert np.array_equal(part, whole[10:50, 30:50])
    small = qcade.make("Pong", screen=[52, 40]).reset(seed=1)[0]
    assert np.abs(small - whole[1:209].reshape(52, 4, 40, 4).mean((1, 3))).max() <= 0.5


def test_sticky_actions_repeat_the_held_one_and_starts_vary():
    def frames(env, action, seed=0):
        env.reset(seed=seed)
        return np.array([env.step(action)[0] for _ in range(30)])

    stuck, free = qcade.make("Pong", sticky=1.0), qcade.make("Pong")
    assert np.array_equal(frames(stuck, 2), frames(stuck, 3))
    assert not np.array_equal(frames(free, 2), frames(free, 3))
    assert not np.array_equal(frames(free, 2), frames(free, 2, seed=1))
    assert (free.unwrapped.sticky, qcade.make("ALE/Pong-v5").unwrapped.sticky) == (0, 0.25)


@pytest.mark.parametrize(
    ("pair", "joystick", "first", "second"),
    [
        ("Breakout+SpaceInvaders", "NOOP FIRE RIGHT LEFT RIGHTFIRE LEFTFIRE",
         "NOOP FIRE RIGHT LEFT RIGHT LEFT", "NOOP FIRE RIGHT LEFT RIGHTFIRE LEFTFIRE"),
        ("SpaceInvaders+Assault", "NOOP FIRE UP RIGHT LEFT RIGHTFIRE LEFTFIRE",
         "NOOP FIRE NOOP RIGHT LEFT RIGHTFIRE LEFTFIRE",
         "NOOP UP UP RIGHT LEFT RIGHTFIRE LEFTFIRE"),
        ("SpaceInvaders+Phoenix", "NOOP FIRE RIGHT LEFT DOWN RIGHTFIRE LEFTFIRE DOWNFIRE",
         "NOOP FIRE RIGHT LEFT NOOP RIGHTFIRE LEFTFIRE FIRE",
         "NOOP FIRE RIGHT LEFT DOWN RIGHTFIRE LEFTFIRE DOWNFIRE"),
        ("Assault+Phoenix", "NOOP FIRE UP RIGHT LEFT DOWN RIGHTFIRE LEFTFIRE DOWNFIRE",
         "NOOP UP UP RIGHT LEFT NOOP RIGHTFIRE LEFTFIRE UP",
         "NOOP FIRE NOOP RIGHT LEFT DOWN RIGHTFIRE LEFTFIRE DOWNFIRE"),
    ],
)  # fmt: skip
def test_joystick_tables(pair, joystick, first, second):
    env = qcade.make(pair).unwrapped
    assert env.get_action_meanings() == joystick.split()
    assert env.wiring == dict(zip(pair.split("+"), (first.split(), second.split()), strict=True))


def test_the_joystick_can_be_overridden():
    own = ["NOOP", "FIRE", "UP"]
    positions = shared_positions(own, ["NOOP", "DOWN"])
    assert wiring("assault", own, positions, {"fire": "fire", "DOWN": "UP"}) == [
        "NOOP",
        "FIRE",
        "UP",
        "UP",
    ]
    with pytest.raises(qcade.UsageError, match="LEFT, which is not one of NOOP, FIRE, UP"):
        wiring("assault", own, positions, {"FIRE": "LEFT"})


def test_a_pair_is_its_two_games_until_either_ends():
    pair = qcade.make("breakout+space_invaders", noop_max=0, crop={"breakout": "known"})
    alone = {"Breakout": qcade.make("Breakout", noop_max=0, crop="known"),
             "SpaceInvaders": qcade.make("SpaceInvaders", noop_max=0)}  # fmt: skip
    for env in (pair, *alone.values()):
        env.reset(seed=0)
    total, over = 0, False
    while not over:
        screens, reward, over, _, info = pair.step(4)
        ball, aliens = alone["Breakout"].step(2), alone["SpaceInvaders"].step(4)
        assert np.array_equal(screens["Breakout"], ball[0])
        assert np.array_equal(screens["SpaceInvaders"], aliens[0])
        assert (info["game_rewards"].tolist(), reward) == (
            [ball[1], aliens[1]],
            ball[1] + aliens[1],
        )
        total += reward
    assert (ball[2], aliens[2]) == (True, False)
    assert total > 0
    assert pair.reset()[1]["lives"].tolist() == [5, 3]
    assert pair.render().shape == (210, 320, 3)


def test_mario_is_paid_for_progress_until_he_dies():
    env = qcade.make("SuperMarioBros-1-1-v0")
    frame, start = env.reset(seed=0)
    total, over = 0, False
    while not over:
        frame, reward, over, _, info = env.step(3)
        total += reward
    assert (frame.shape, frame.dtype, env.action_space.n) == ((84, 84), np.uint8, 5)
    assert total == info["x_pos"] - start["x_pos"]
    assert 280 < info["distance"] < 330  # the first Goomba
    assert (info["life_lost"], info["flag"]) == (True, False)


def test_mario_is_paid_for_a_score_once():
    env = qcade.make("Mario", reward="score", actions="complex", noop_max=0)
    env.reset(seed=0)
    rewards, info = [], {"score": 0}
    for action in np.random.default_rng(0).choice([1, 2, 2, 5], size=200).repeat(3):
        _, reward, _, _, info = env.step(action)
        rewards.append(reward)
        if sum(rewards[:-5]):
            break
    assert sum(rewards) == info["score"] > 0
    assert env.action_space.n == 12


def configured(name, reading=2, **env_args):
    return Source.of(name).configured(Settings(env_reading=reading, env_args=env_args)).make()


@pytest.mark.parametrize(
    "given", [{}, {"mode": 8, "difficulty": 1, "frameskip": 3}], ids=["plain", "variant"]
)
def test_v5_plays_frame_for_frame_as_ales_own(given):
    given |= {"obs_type": "ram", "repeat_action_probability": 0.0}
    ours, theirs = (
        qcade.make("ALE/Breakout-v5", **given),
        gymnasium.make("ALE/Breakout-v5", **given),
    )
    ours.reset(seed=0)
    start = theirs.reset(seed=0)[1]["episode_frame_number"]
    for action in [0] * 30 + np.random.default_rng(0).integers(4, size=100).tolist():
        (_, *mine, info), (_, *expected, their_info) = ours.step(action), theirs.step(action)
        assert (mine, info["lives"]) == (expected, their_info["lives"])
    assert ours.unwrapped.played_frames == their_info["episode_frame_number"] - start
    assert info["lives"] < 5
    assert ours.observation_space == theirs.observation_space


@pytest.mark.parametrize(
    ("name", "reading", "sticky", "noop_max", "fire"),
    [
        ("ALE/Pong-v5", 2, 0.25, 0, False),
        ("ALE/Pong", 2, 0.25, 0, False),
        ("ale_py:ALE/Pong-v5", 2, 0.25, 0, False),
        ("ALE/Pong-v5", 1, 0.25, 30, True),
        ("ALE/Pong", 1, 0, 30, True),
    ],
)
def test_what_a_name_implies(name, reading, sticky, noop_max, fire):
    game = configured(name, reading).unwrapped
    assert (game.sticky, game.noop_max, game.fire) == (sticky, noop_max, fire)


def test_a_stored_run_keeps_ales_own_environment():
    assert configured("ale_py:ALE/Pong-v5", 1).observation_space.shape == (210, 160, 3)


def test_an_episode_is_cut_by_frames_and_paced_by_its_skip():
    for reading, limit in ((2, 54_000), (1, 27_000)):
        env = configured("ALE/Pong-v5", reading, frame_skip=2)
        assert (describe(env).episode_limit, env.metadata["render_fps"]) == (limit, 30)
    env = qcade.make("Pong", frameskip=(2, 5), max_num_frames_per_episode=40)
    env.reset(seed=0)
    while not env.step(0)[3]:
        pass
    assert 40 <= env.unwrapped.played_frames < 44


@pytest.mark.parametrize(
    ("given", "message"), [({"mode": 7}, "no mode 7"), ({"framskip": 2}, "Did you mean frameskip")]
)
def test_a_wrong_keyword_names_the_right_ones(given, message):
    with pytest.raises(qcade.UsageError, match=message):
        qcade.make("Pong", **given)


def test_mario_holds_a_sticky_action_and_is_cut_when_he_is_stuck():
    env = qcade.make("SuperMarioBros-1-1-v0", sticky=1.0, patience=40, noop_max=0)
    env.reset(seed=0)
    steps = [env.step(3) for _ in range(10)]
    assert [(reward, truncated) for _, reward, _, truncated, _ in steps] == [(0, False)] * 9 + [
        (0, True)
    ]
    assert steps[-1][4]["stuck"]


def steps_until_cut(env, tap_every):
    env.reset(seed=0)
    cuts = (env.step(int(step % tap_every == 0))[3] for step in range(1, 100))
    return next((step for step, cut in enumerate(cuts, 1) if cut), None)


def test_evaluation_cuts_a_mario_whom_only_stray_moves_carry_forward():
    settings = Settings(env_reading=2, env_args={"patience": 240, "noop_max": 0})
    training, evaluation = (
        Source.of("Mario").configured(settings, x).make() for x in (False, True)
    )
    assert steps_until_cut(training, tap_every=20) is None
    assert steps_until_cut(evaluation, tap_every=20) == 60
    assert Source.of("Mario").configured(Settings(env_reading=2), True).make().unwrapped.patience
    assert steps_until_cut(evaluation, tap_every=2) is None
