import json
import queue
import time
from pathlib import Path

import av
import numpy as np
import pytest

import qcade
from qcade.video.pictures import observed_tiles
from qcade.video.playthrough import Playthrough
from qcade.watch.scene import scene
from qcade.watch.show import Show
from qcade.watch.watching import NewestWeights


def playing(agent, **env_args):
    return Playthrough(agent._network, agent._source(None, env_args), seed=5)


class Audience:
    def __init__(self, play):
        self.frames = []
        self.show = Show(play, queue.SimpleQueue(), self.frames.append, 0)

    def do(self, action, value=None):
        self.show.commands.put({"do": action, "value": value})
        self.show.turn()
        return json.loads(self.frames[-1]) if self.frames else None

    def wait(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.show.turn()
        return self.show.play.moment


def test_values_equal_the_agents_even_when_a_person_acts(train):
    agent = train(memory="gru", memory_size=4, feedback=True, window=4, frame_stack=2).agent
    play, env = playing(agent), agent.make_env()
    (obs, info), reward, taken = env.reset(seed=5), 0, None
    for forced in (None, 0, 1, 1, 0, None):
        seen = {"reward": reward, "prev_action": taken}
        assert np.array_equal(play.moment.q, agent.q_values(obs, **seen))
        assert play.moment.action == agent.act(obs, info["action_mask"], **seen)
        taken = play.moment.action if forced is None else forced
        play.step(forced)
        obs, reward, _, _, info = env.step(taken)


def test_it_plays_only_while_watched_and_not_paused(train):
    audience = Audience(playing(train().agent, length=10**6))
    assert (audience.wait(0.15).step, audience.frames) == (0, [])
    audience.do("watched", True)
    audience.do("speed", 16)
    assert audience.wait(0.2).step > 1
    step = audience.do("pause", True)["step"]
    assert audience.wait(0.15).step == step
    assert audience.do("step")["step"] == step + 1
    frame = audience.do("restart")
    assert (frame["episode"], frame["step"], frame["paused"]) == (2, 0, True)


def test_the_joystick_obeys_the_mask_and_ignores_nonsense(train):
    audience = Audience(playing(train().agent))
    audience.show.obey({"do": "drive", "value": True})
    audience.do("watched", True)
    for action, value in [("hold", 2), ("hold", 9), ("hold", -1), ("speed", 0), ([], {})]:
        audience.do(action, value)
    assert (audience.wait(0.1).step, audience.show.speed) == (0, 1)
    audience.do("pause", True)
    for action, place in [(1, 1), (1, 2), (0, 1)]:
        audience.do("hold", action)
        assert audience.do("step")["numbers"][0] == ["obs[0]", place]


def test_a_failing_game_is_a_notice(train):
    audience = Audience(playing(train().agent, fault="step"))
    audience.do("pause", True)
    audience.do("watched", True)
    assert "the cable fell out" in audience.do("step")["notice"]
    assert audience.do("restart")["notice"] is None


def test_a_game_that_cannot_render_shows_its_observation(train):
    play = playing(train().agent, fault="render")
    shown = scene(play.moment, play.screen())
    assert not shown["rendered"]
    assert "obs[0]" in shown["text"][0].text


def test_each_channel_of_a_board_is_a_tile(train):
    play = playing(train(":Noise", env_args={"kind": "parts"}, torso="grid", frame_stack=2).agent)
    play.step()
    stack = play.moment.stacks["board"]
    tiles = observed_tiles(play.spec.images[0], stack)
    assert len(tiles) == 4
    assert np.array_equal(tiles[3][..., 0], stack[1, ..., 1] * 255)
    assert scene(play.moment, play.screen())["picture"].startswith("data:image/png")


def test_newer_weights_are_followed_but_not_another_agents(train):
    network = train().agent._network
    newest = NewestWeights(Path("run/model.safetensors"), network)
    assert (newest.refresh(), newest.refresh(), newest.step) == (True, False, 60)
    later = qcade.resume("run", steps=90).agent._network.state_dict()
    assert (newest.refresh(), newest.step) == (True, 90)
    train(overwrite=True, hidden=[5])
    assert not newest.refresh()
    assert all(weights.equal(later[name]) for name, weights in network.state_dict().items())


def film(cli, *words):
    status, output, messages = cli("record", "run", "--out", "a.mp4", "--json", *words)
    assert status == 0, messages
    with av.open("a.mp4") as video:
        return json.loads(output), [frame.to_ndarray(format="rgb24") for frame in video.decode()]


def test_record_films_each_step_and_can_add_the_values(train, cli):
    train()
    result, plain = film(cli, "--episodes", 2, "--max-steps", 5)
    assert (result["lengths"], len(plain)) == ([5, 5], 12)
    _, wider = film(cli, "--q-values", "--max-steps", 2)
    panel = wider[0][:, plain[0].shape[1] :].astype(int)
    assert (panel[..., 0] - panel[..., 2] > 150).sum() > 50  # the chosen action, in amber


def test_record_draws_a_gymnasium_game_with_no_display(train, cli, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    train("CartPole-v1")
    assert film(cli, "--max-steps", 2)[1][0].shape == (400, 600, 3)


@pytest.mark.parametrize(
    "words",
    [
        ("record", "run", "--out", "a.avi"),
        ("record", "run", "--out", "a.gif", "--fps", "fast"),
        ("record", "run", "--out", "a.gif", "--env", "CartPole-v1"),
        ("record", "nowhere", "--out", "a.gif"),
        ("export", "run", "--out", "a.pt"),
        ("watch", "run", "--port", "70000"),
        ("watch", "nowhere", "--port", "0"),
        ("resume", "run", "--port", "0"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(train, cli, words):
    train(steps=2)
    status, _, messages = cli(*words)
    assert (status, messages.count("\n")) == (2, 1)
    assert [path.name for path in Path().iterdir()] == ["run"]
