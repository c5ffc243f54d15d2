"""A page without a browser, which talks straight to a playback."""

import time
from pathlib import Path

from qcade.envs.source import Source
from qcade.envs.terms import Terms
from qcade.video.game import Game
from qcade.video.playthrough import Playthrough


def playing(agent, **env_args):
    return Playthrough(agent._network, agent._source(None, env_args), Terms(seed=5))


def game(name, max_steps=None, **env_args):
    name = f"{Path(__file__).with_name('games.py')}{name}" if name.startswith(":") else name
    return Game(Source.chosen(name).with_args(env_args), Terms(max_steps=max_steps))


class Page:
    def __init__(self, playback, *commands):
        self.playback, self.frame = playback, None
        self.send(*commands)

    def send(self, *commands):
        frame, _ = self.playback.update([{"do": do, "value": value} for do, value in commands])
        self.frame = frame or self.frame
        return self.frame

    def do(self, action, value=None):
        return self.send((action, value))

    def wait(self, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self.send()
            time.sleep(0.005)
        return self.playback.game.now

    def until(self, wanted):
        deadline = time.monotonic() + 60
        while not wanted(self.send()):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return self.frame

    @property
    def actions(self):
        return [action for _, action in self.playback.game.moves]
