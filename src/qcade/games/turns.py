"""A PettingZoo game for two players who take turns, as one Gymnasium environment."""

import copy
import math
import random
import sys
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import EzPickle

from qcade.errors import UsageError, import_extra, suggestion
from qcade.state import Array

PROBE_MOVES = 400
MOST_FITTED_ENTRIES = 200

Observation = dict[str, Any]


def is_pettingzoo(game: Any) -> bool:
    """Whoever built one has imported PettingZoo, so this never needs to."""
    module = sys.modules.get("pettingzoo")
    return module is not None and isinstance(game, module.AECEnv | module.ParallelEnv)


def make_pettingzoo(env_id: str, render_mode: str | None = None, **args: Any) -> "TurnBased":
    pettingzoo = import_extra("pettingzoo", "pettingzoo")
    errors = pettingzoo.env_registry.exceptions
    if render_mode:
        args["render_mode"] = render_mode
    try:
        return TurnBased(pettingzoo.make("aec", env_id, **args))
    except errors.FailedToImport as error:
        cause = error.__cause__ or error
        raise UsageError(f"{env_id} needs another package ({cause}). Install it.") from None
    except errors.PettingZooRegistryError:
        known = pettingzoo.aec_registry
        hint = suggestion(env_id, known) or " Use an id such as classic/connect_four-v3."
        raise UsageError(f"PettingZoo has no game {env_id}.{hint}") from None


def _check_scope(game: Any) -> None:
    if not hasattr(game, "possible_agents"):
        raise UsageError("The game does not list its players. Set possible_agents in __init__.")
    if (count := len(game.possible_agents)) != 2:
        raise UsageError(
            f"Self-play needs two players, so that one's gain is the other's loss, but this game "
            f"has {count}. Choose a game for two, or wrap one player's side as a Gymnasium one."
        )
    if not hasattr(game, "agent_iter") or getattr(game, "metadata", {}).get("is_parallelizable"):
        raise UsageError(
            "The players of this game make simultaneous moves, where the best play is a random "
            "mix that Q-learning cannot learn. Use an AEC game in which they take turns."
        )
    for kind in ("observation_space", "action_space"):
        first, second = map(getattr(game, kind), game.possible_agents)
        if first != second:
            raise UsageError(
                f"One network plays both sides, but the players' {kind}s differ. Give both the "
                "same one, and an action mask where their moves differ."
            )


def _numbers(observation: Any) -> Array:
    """All the numbers in an observation, in one vector."""
    if isinstance(observation, dict):
        observation = tuple(part for key, part in observation.items() if key != "action_mask")
    if isinstance(observation, tuple):
        return np.concatenate([np.zeros(0, np.float32), *map(_numbers, observation)])
    values = np.ravel(observation)
    return values.astype(np.float32) if values.dtype.kind in "biuf" else np.zeros(0, np.float32)


class _Turn(NamedTuple):
    """One move of random play."""

    player: int
    view: Array
    other_view: Array  # what the waiting player saw
    action: bytes
    ended: bool
    outcome: tuple[Any, ...]


def _shows_the_player(turns: list[_Turn]) -> bool:
    """Whether each player has a view of their own, or the shared one says who is to move."""
    views = np.array([turn.view for turn in turns])
    players = np.array([turn.player for turn in turns])
    first, second = views[players == 0], views[players == 1]
    if not (len(first) and len(second)):
        return False
    varies = views.min(0) < views.max(0)
    own_view = (views != np.array([turn.other_view for turn in turns])).any(0)
    flag = (first.max(0) < second.min(0)) | (second.max(0) < first.min(0))
    if (varies & (own_view | flag)).any():
        return True
    positions = len(np.unique(views, axis=0))
    shared = len(np.unique(first, axis=0)) + len(np.unique(second, axis=0)) - positions
    if not shared and 8 * positions < len(turns):  # each came up often, always with one player
        return True
    if varies.sum() > MOST_FITTED_ENTRIES or not np.isfinite(views).all():
        return False
    # Counting pieces may tell, however empty, first and second are coded. A fit with nearly as
    # many terms as positions is always exact, and proves nothing.
    terms = np.column_stack([np.ones(len(views)), views[:, varies], views[:, varies] ** 2])
    weights, _, rank, _ = np.linalg.lstsq(terms, players)
    return bool(2 * rank < positions and np.allclose(terms @ weights, players, atol=1e-4))


def _is_impartial(turns: list[_Turn]) -> bool:
    """Whether a move does the same whoever makes it, as in Nim, at the game's end too."""
    seen: dict[tuple[bytes, bytes], _Turn] = {}
    both_ended_alike = False
    for turn in turns:
        earlier = seen.setdefault((turn.view.tobytes(), turn.action), turn)
        if earlier.outcome != turn.outcome:
            return False
        both_ended_alike |= turn.ended and earlier.player != turn.player
    return both_ended_alike


class TurnBased(gymnasium.Env[Observation, Any]):
    """The observation and mask are those of the player about to move, and the reward is that of
    the player who moved. The observation is a Dict, where a bare one is under `observation`."""

    qcade_players = 2

    def __init__(self, game: Any) -> None:
        _check_scope(game)
        self.game, self.players = game, list(game.possible_agents)
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        self.action_space = copy.deepcopy(game.action_space(self.players[0]))
        space = copy.deepcopy(game.observation_space(self.players[0]))
        self.is_bare = not isinstance(space, spaces.Dict)
        parts = {"observation": space} if self.is_bare else dict(space)
        self.adds_player = "player" not in parts
        self.observation_space = spaces.Dict({"player": spaces.Discrete(2), **parts})
        self.mask: Any = None
        self.balance = 0.0  # the sum of both players' rewards in this game

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        # Some games reseed from the system's entropy whenever they are given no seed.
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        self.game.reset(seed=seed, options=options)
        self.balance = 0.0
        return self._observe()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        game = self.game
        if self.mask is not None and isinstance(self.action_space, spaces.Discrete):
            index = action - self.action_space.start
            if not (0 <= index < len(self.mask) and self.mask[index]):
                # PettingZoo would end the game instead, with rewards that do not cancel.
                raise UsageError(f"{action!r} is not a legal move here. Obey the action mask.")
        mover = self.players.index(game.agent_selection)
        game.step(action)
        # `last()` shows a reward only on its owner's next turn, and sometimes twice.
        rewards = [float(game.rewards.get(player, 0)) for player in self.players]
        truncated = any(game.truncations.values())
        terminated = any(game.terminations.values()) or not (game.agents or truncated)
        self._check_zero_sum(rewards, terminated or truncated)
        observation, info = self._observe()
        # The mover's own reward where the two cancel. One that is settled later counts half now.
        reward = (rewards[mover] - rewards[1 - mover]) / 2
        return observation, reward, terminated, truncated and not terminated, info

    def _check_zero_sum(self, rewards: list[float], ended: bool) -> None:
        self.balance += sum(rewards)
        tolerance = 1e-5 * max(1.0, *map(abs, rewards))
        if all(rewards) and not math.isclose(rewards[0], -rewards[1], abs_tol=tolerance):
            found = f"one move paid the players {rewards[0]:g} and {rewards[1]:g}"
        elif ended and abs(self.balance) > tolerance:
            found = f"the players' rewards in one game added up to {self.balance:g}"
        else:
            return
        raise UsageError(
            f"The game is not zero-sum: {found}. Self-play needs rewards that sum to zero, so "
            "take from one player whatever the other is paid."
        )

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        agent = self.game.agent_selection
        seen, player = self.game.observe(agent), self.players.index(agent)
        observation = {"player": player, **({"observation": seen} if self.is_bare else seen)}
        info = {**self.game.infos.get(agent, {}), "player": player}
        self.mask = observation.get("action_mask", info.get("action_mask"))
        if self.mask is not None:
            info["action_mask"] = self.mask
        return observation, info

    @cached_property
    def qcade_unobserved(self) -> tuple[str, ...]:
        """The keys that a network should not see. Finding out plays the game, so reset after."""
        turns = self._play_randomly()
        if self.adds_player and (_shows_the_player(turns) or _is_impartial(turns)):
            return "action_mask", "player"
        return ("action_mask",)

    def _play_randomly(self) -> list[_Turn]:
        picks, turns, ended = random.Random(0), list[_Turn](), True
        space = copy.deepcopy(self.action_space)
        space.seed(0)
        while len(turns) < PROBE_MOVES:
            if ended:
                player = self.reset(seed=len(turns))[1]["player"]
            views = [_numbers(self.game.observe(self.players[i])) for i in (player, 1 - player)]
            action = space.sample()
            if self.mask is not None and isinstance(space, spaces.Discrete):
                if not np.any(self.mask):
                    raise UsageError("action_mask allows no move. Allow a pass, or end the game.")
                action = int(space.start) + picks.choice(np.flatnonzero(self.mask).tolist())
            _, reward, terminated, truncated, info = self.step(action)
            ended, after = terminated or truncated, self.game.observe(self.game.agent_selection)
            outcome = (
                (reward,)
                if ended
                else (reward, info["player"] == player, _numbers(after).tobytes())
            )
            turns.append(
                _Turn(player, views[0], views[1], np.asarray(action).tobytes(), ended, outcome)
            )
            player = info["player"]
        return turns

    def __deepcopy__(self, memo: dict[int, Any]) -> "TurnBased":
        """PettingZoo's games copy as new ones, so their attributes are copied instead."""
        inner = self.game.unwrapped
        originals = [self, inner] if isinstance(inner, EzPickle) else [self]
        for original in originals:
            memo[id(original)] = object.__new__(type(original))
        for original in originals:
            vars(memo[id(original)]).update(copy.deepcopy(vars(original), memo))
        twin: TurnBased = memo[id(self)]
        return twin

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()
