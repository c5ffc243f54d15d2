from pathlib import Path

import numpy as np

import qcade
from qcade.video.pictures import observed_tiles
from qcade.watch.playback import Playback
from qcade.watch.saved import NewestWeights
from tests.watch.pages import Page, playing

PAUSED = ("pause", True), ("watched", True)


def test_values_equal_the_agents_even_when_a_person_acts(train):
    agent = train(memory="gru", memory_size=4, feedback=True, window=4, frame_stack=2).agent
    play, env = playing(agent), agent.make_env()
    (obs, info), reward, taken = env.reset(seed=5), 0, None
    for forced in (None, 0, 1, 1, 0, None):
        seen = {"reward": reward, "prev_action": taken}
        assert np.array_equal(play.now.q, agent.q_values(obs, **seen))
        assert play.now.action == agent.act(obs, info["action_mask"], **seen)
        taken = play.now.action if forced is None else forced
        play.step(taken)
        obs, reward, _, _, info = env.step(taken)


def test_it_plays_only_while_watched_and_not_paused(train):
    page = Page(Playback(playing(train().agent, length=10**6)))
    assert (page.wait(0.15).step, page.frame) == (0, None)
    page.send(("watched", True), ("speed", 16))
    page.until(lambda frame: frame["step"] > 1)
    step = page.do("pause", True)["step"]
    assert page.wait(0.15).step == step
    assert page.do("step")["step"] == step + 1
    frame = page.do("restart")
    assert (frame["episode"], frame["step"], frame["paused"]) == (2, 0, True)


def test_stepping_back_shows_300_steps_as_they_were_and_plays_none_again(train):
    page = Page(Playback(playing(train("CartPole-v1").agent)), *PAUSED)
    keys = ("episode", "step", "q", "picture", "numbers", "values", "scores")
    frames = [page.frame, *(page.do("step") for _ in range(14))]
    assert frames[-1]["episode"] == 2
    for direction, expected in [("back", frames[-2::-1]), ("step", frames[1:])]:
        for frame in expected:
            shown = page.do(direction)
            assert [shown[key] for key in keys] == [frame[key] for key in keys]
    page.send(("speed", 64), *[("step", None)] * 300)
    oldest = page.send(*[("back", None)] * 400)
    assert (oldest["back"], oldest["q"]) == (300, frames[-1]["q"])
    assert not page.do("step")["drawn"]
    assert page.do("pause", False)["back"] == 0


def test_a_failing_game_is_a_notice(train):
    page = Page(Playback(playing(train().agent, fault="step")), *PAUSED)
    assert "the cable fell out" in page.do("step")["notice"]
    assert page.do("restart")["notice"] is None


def test_a_game_that_cannot_render_shows_its_observation(train):
    shown = Page(Playback(playing(train().agent, fault="render")), *PAUSED).frame
    assert not shown["rendered"]
    assert "obs[0]" in shown["text"][0].text


def test_each_channel_of_a_board_is_a_tile(train):
    play = playing(train(":Noise", env_args={"kind": "parts"}, torso="grid", frame_stack=2).agent)
    play.step(0)
    stack = play.now.stacks["board"]
    tiles = observed_tiles(play.spec.images[0], stack)
    assert len(tiles) == 4
    assert np.array_equal(tiles[3][..., 0], stack[1, ..., 1] * 255)
    assert Page(Playback(play), *PAUSED).frame["picture"].startswith("data:image/png")


def test_newer_weights_are_followed_but_not_another_agents(train):
    network = train().agent._network
    newest = NewestWeights(Path("run/model.safetensors"), network)
    assert (newest.refresh(), newest.refresh(), newest.step) == (True, False, 60)
    later = qcade.resume("run", steps=90).agent._network.state_dict()
    assert (newest.refresh(), newest.step) == (True, 90)
    train(overwrite=True, hidden=[5])
    assert not newest.refresh()
    assert all(weights.equal(later[name]) for name, weights in network.state_dict().items())
