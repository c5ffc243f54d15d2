import time
from pathlib import Path

import numpy as np

import qcade
from qcade.envs.terms import Terms
from qcade.video.pictures import observed_tiles
from qcade.video.playthrough import Playthrough
from qcade.watch.playback import Playback, frame_of
from qcade.watch.saved import NewestWeights


def playing(agent, **env_args):
    return Playthrough(agent._network, agent._source(None, env_args), Terms(seed=5))


class Page:
    def __init__(self, play):
        self.playback, self.frames = Playback(play, 0), []

    def send(self, *commands):
        frame, wait = self.playback.update([{"do": do, "value": value} for do, value in commands])
        self.frames += [frame] if frame else []
        return wait

    def do(self, action, value=None):
        self.send((action, value))
        return self.frames[-1] if self.frames else None

    def wait(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(min(self.send(), 0.02))
        return self.playback.play.now


def test_values_equal_the_agents_even_when_a_person_acts(train):
    agent = train(memory="gru", memory_size=4, feedback=True, window=4, frame_stack=2).agent
    play, env = playing(agent), agent.make_env()
    (obs, info), reward, taken = env.reset(seed=5), 0, None
    for forced in (None, 0, 1, 1, 0, None):
        seen = {"reward": reward, "prev_action": taken}
        assert np.array_equal(play.now.q, agent.q_values(obs, **seen))
        assert play.now.action == agent.act(obs, info["action_mask"], **seen)
        taken = play.now.action if forced is None else forced
        play.step(forced)
        obs, reward, _, _, info = env.step(taken)


def test_it_plays_only_while_watched_and_not_paused(train):
    page = Page(playing(train().agent, length=10**6))
    assert (page.wait(0.15).step, page.frames) == (0, [])
    page.do("watched", True)
    page.do("speed", 16)
    assert page.wait(0.2).step > 1
    step = page.do("pause", True)["step"]
    assert page.wait(0.15).step == step
    assert page.do("step")["step"] == step + 1
    frame = page.do("restart")
    assert (frame["episode"], frame["step"], frame["paused"]) == (2, 0, True)


def test_the_joystick_obeys_the_mask_and_ignores_nonsense(train):
    page = Page(playing(train().agent))
    page.do("drive", True)
    page.do("watched", True)
    for action, value in [("hold", 2), ("hold", 9), ("hold", -1), ("speed", 0), ([], {})]:
        page.do(action, value)
    assert (page.wait(0.1).step, page.playback.speed) == (0, 1)
    page.do("pause", True)
    for action, place in [(1, 1), (1, 2), (0, 1)]:
        page.do("hold", action)
        assert page.do("step")["numbers"][0] == ("obs[0]", place)


def test_a_failing_game_is_a_notice(train):
    page = Page(playing(train().agent, fault="step"))
    page.do("pause", True)
    page.do("watched", True)
    assert "the cable fell out" in page.do("step")["notice"]
    assert page.do("restart")["notice"] is None


def test_a_game_that_cannot_render_shows_its_observation(train):
    play = playing(train().agent, fault="render")
    shown = frame_of(play.now, play.screen())
    assert not shown["rendered"]
    assert "obs[0]" in shown["text"][0].text


def test_each_channel_of_a_board_is_a_tile(train):
    play = playing(train(":Noise", env_args={"kind": "parts"}, torso="grid", frame_stack=2).agent)
    play.step()
    stack = play.now.stacks["board"]
    tiles = observed_tiles(play.spec.images[0], stack)
    assert len(tiles) == 4
    assert np.array_equal(tiles[3][..., 0], stack[1, ..., 1] * 255)
    assert frame_of(play.now, play.screen())["picture"].startswith("data:image/png")


def test_newer_weights_are_followed_but_not_another_agents(train):
    network = train().agent._network
    newest = NewestWeights(Path("run/model.safetensors"), network)
    assert (newest.refresh(), newest.refresh(), newest.step) == (True, False, 60)
    later = qcade.resume("run", steps=90).agent._network.state_dict()
    assert (newest.refresh(), newest.step) == (True, 90)
    train(overwrite=True, hidden=[5])
    assert not newest.refresh()
    assert all(weights.equal(later[name]) for name, weights in network.state_dict().items())
