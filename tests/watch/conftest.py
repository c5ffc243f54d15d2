import asyncio
import json
from pathlib import Path

import aiohttp
import pytest

import qcade

GAMES = Path(__file__).with_name("games.py")
TINY = {
    "algo": "dqn", "steps": 60, "learning_starts": 40, "replay_size": 500, "hidden": [8],
    "batch_size": 4, "num_envs": 1, "workers": 0, "log_every": 10, "eval_episodes": 1,
}  # fmt: skip


@pytest.fixture
def train():
    """A run of a moment. A name that ends in a colon and a class is one of games.py."""

    def run(env=":Corridor", out="run", **settings):
        own = isinstance(env, str) and env.startswith(":")
        return qcade.train(f"{GAMES}{env}" if own else env, out=out, **(TINY | settings))

    return run


class Visitor:
    """Talks to the server as the page does."""

    def __init__(self, url):
        self.run = asyncio.new_event_loop().run_until_complete
        self.latest = {}
        self.run(self.connect(url))

    async def connect(self, url):
        self.client = aiohttp.ClientSession()
        self.socket = await self.client.ws_connect(url + "socket")

    def send(self, do, value=None):
        self.run(self.socket.send_json({"do": do, "value": value}))

    def until(self, kind, wanted=lambda message: True):
        async def listen():
            while kind not in self.latest or not wanted(self.latest[kind]):
                message = json.loads(await self.socket.receive_str())
                self.latest[message["kind"]] = message
                await self.socket.send_json({"do": "seen"})
            return self.latest[kind]

        return self.run(asyncio.wait_for(listen(), 120))

    def close(self):
        self.run(self.client.close())
        self.run.__self__.close()


@pytest.fixture
def visit():
    visitors = []

    def connect(url):
        visitors.append(Visitor(url))
        return visitors[-1]

    yield connect
    for visitor in visitors:
        visitor.close()
