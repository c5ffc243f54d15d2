"""Two-player games as users write them, each with one habit that a board game lacks."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

from qcade.games.boards import TicTacToe


class Nim(AECEnv):
    """Take 1 to 3 stones; whoever takes the last wins. Both players see the same bare number."""

    metadata = {"name": "nim"}
    possible_agents = ["a", "b"]

    def __init__(self, stones=10):
        self.stones = stones

    def observation_space(self, agent):
        return spaces.Discrete(self.stones + 1)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "a"
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = {"a": False, "b": False}, {"a": False, "b": False}
        self.dice, self.left, self.scores, self.pot = (
            np.random.default_rng(seed),
            self.stones,
            [0, 0],
            0,
        )

    @property
    def infos(self):
        return {agent: {"action_mask": np.arange(3) < self.left} for agent in self.agents}

    def observe(self, agent):
        return self.left

    def step(self, action):
        mover = self.agent_selection
        self.rewards = {"a": 0, "b": 0}
        self.move(action, mover, "b" if mover == "a" else "a")
        self._accumulate_rewards()

    def move(self, action, mover, other):
        self.left -= action + 1
        self.agent_selection = other
        if not self.left:
            self.finish(mover, other)

    def finish(self, winner, loser):
        self.rewards = {winner: 1, loser: -1}
        self.terminations = {"a": True, "b": True}


class Misere(Nim):
    """Taking the last stone loses, so the winner is paid on the other's turn."""

    def finish(self, winner, loser):
        super().finish(loser, winner)


class Again(Nim):
    """Taking two stones earns another move."""

    def move(self, action, mover, other):
        super().move(action, mover, other)
        if action == 1:
            self.agent_selection = mover


class Partisan(Nim):
    """The first player wins if the last move takes one stone, whoever makes it."""

    def move(self, action, mover, other):
        super().move(action, mover, other)
        if not self.left:
            self.finish(*("ab" if action == 0 else "ba"))


class Pig(Nim):
    """Roll a die or bank the pot; a 1 loses the pot. Scores are listed by seat."""

    infos = {"a": {}, "b": {}}

    def observation_space(self, agent):
        return spaces.Box(0, self.stones + 6, (3,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.array([*self.scores, self.pot], np.float32)

    def move(self, action, mover, other):
        seat, roll = "ab".index(mover), self.dice.integers(1, 7)
        if action == 1:
            self.scores[seat] += self.pot
        self.pot = self.pot + roll if action == 0 and roll > 1 else 0
        if not self.pot:
            self.agent_selection = other
        if self.scores[seat] + self.pot >= self.stones:
            self.finish(mover, other)


class Generous(Nim):
    def finish(self, winner, loser):
        super().finish(winner, loser)
        self.rewards[loser] = 0


class Cooperative(Nim):
    """Its rewards add up to zero over a game, but the players share them."""

    def move(self, action, mover, other):
        super().move(action, mover, other)
        paid = action + 1 if self.left else action + 1 - self.stones
        self.rewards = {"a": paid, "b": paid}


class Crowd(Nim):
    possible_agents = ["a", "b", "c"]


class Lopsided(Nim):
    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "a" else 2)


class Midgame(TicTacToe):
    """Tic-tac-toe after three moves, where the second player can hold a draw only on an edge."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        observation, *_, info = [self.step(move) for move in (0, 4, 8)][-1]
        return observation, info
