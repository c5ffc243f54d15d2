"""Two Atari games on one joystick."""

from typing import Any

import gymnasium
import numpy as np

from qcade.errors import UsageError, suggestion
from qcade.games import game_title, per_game
from qcade.games.atari import Atari
from qcade.state import Array, State

Screens = dict[str, Array]

POSITIONS = (
    "NOOP", "FIRE", "UP", "RIGHT", "LEFT", "DOWN", "UPRIGHT", "UPLEFT", "DOWNRIGHT", "DOWNLEFT",
    "UPFIRE", "RIGHTFIRE", "LEFTFIRE", "DOWNFIRE", "UPRIGHTFIRE", "UPLEFTFIRE", "DOWNRIGHTFIRE",
    "DOWNLEFTFIRE",
)  # fmt: skip

# Where a game does a thing with another position than the usual one.
EXCEPTIONS = {"assault": {"FIRE": "UP"}}

# What to keep of a position that a game lacks: as many parts as possible, sideways first.
_WORTH = {"RIGHT": 13, "LEFT": 13, "UP": 12, "DOWN": 12, "FIRE": 11}


def _parts(position: str) -> set[str]:
    return {part for part in _WORTH if part in position}


def shared_positions(first: list[str], second: list[str]) -> list[str]:
    return [position for position in POSITIONS if position in first or position in second]


def wiring(rom: str, own: list[str], joystick: list[str], overrides: dict[str, str]) -> list[str]:
    """The game's action for each position of the joystick."""
    table = {}
    for position in joystick:
        within = [action for action in own if _parts(action) <= _parts(position)]
        nearest = max(within, key=lambda a: sum(_WORTH[p] for p in _parts(a)), default=own[0])
        table[position] = EXCEPTIONS.get(rom, {}).get(nearest, nearest)
    for position, action in overrides.items():
        for word, known in ((str(position).upper(), joystick), (str(action).upper(), own)):
            if word not in known:
                raise UsageError(
                    f"The joystick's {position} = {action} names {word}, which is not one of "
                    f"{', '.join(known)}.{suggestion(word, known)}"
                )
        table[position.upper()] = action.upper()
    return list(table.values())


class Paired(gymnasium.Env[Screens, int]):
    """The reward is the sum of the raw ones; `info["game_rewards"]` has each."""

    render_mode = "rgb_array"
    qcade_family = "atari"

    def __init__(
        self, roms: tuple[str, ...], crop: Any = None, joystick: Any = None, **shared: Any
    ) -> None:
        first, second = map(game_title, roms)
        self.qcade_games = titles = (first, f"{second}_2" if first == second else second)
        crops = per_game("crop", crop, titles) if isinstance(crop, dict) else [crop] * 2
        self.games = [Atari(rom, crop=own, **shared) for rom, own in zip(roms, crops, strict=True)]
        if self.games[0].obs_type == "ram":
            raise UsageError("A pair is played from its screens. Leave out obs_type.")
        self.metadata = self.games[0].metadata
        actions = [game.get_action_meanings() for game in self.games]
        self.positions = shared_positions(*actions)
        self.wiring = {}
        overrides = per_game("joystick", joystick or {}, titles)
        for title, rom, own, changes in zip(titles, roms, actions, overrides, strict=True):
            if not isinstance(changes or {}, dict):
                raise UsageError(f"Override a position as joystick.{title}.FIRE=NOOP.")
            self.wiring[title] = wiring(rom, own, self.positions, changes or {})
        self.indices = [
            [own.index(name) for name in wired]
            for own, wired in zip(actions, self.wiring.values(), strict=True)
        ]
        self.action_space = gymnasium.spaces.Discrete(len(self.positions))  # type: ignore[assignment]
        screens = [(title, self.games[0].observation_space) for title in titles]
        self.observation_space = gymnasium.spaces.Dict(screens)  # type: ignore[assignment]

    def get_action_meanings(self) -> list[str]:
        return self.positions

    def joystick_table(self) -> str:
        rows = [
            ("Joystick", *self.wiring),
            *zip(self.positions, *self.wiring.values(), strict=True),
        ]
        return "\n".join("".join(f"{cell:<16}" for cell in row).rstrip() for row in rows)

    def _join(self, screens: Any, infos: Any) -> tuple[Screens, dict[str, Any]]:
        info = {key: np.array([each[key] for each in infos]) for key in infos[0]}
        return dict(zip(self.qcade_games, screens, strict=True)), info

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[Screens, dict[str, Any]]:
        super().reset(seed=seed)
        for game in self.games:
            game.np_random = self.np_random  # one generator to save, restore or reseed
        return self._join(*zip(*(game.reset() for game in self.games), strict=True))

    def step(self, action: int) -> tuple[Screens, float, bool, bool, dict[str, Any]]:
        results = [
            game.step(indices[action])
            for game, indices in zip(self.games, self.indices, strict=True)
        ]
        screens, rewards, over, cut, infos = zip(*results, strict=True)
        observation, info = self._join(screens, infos)
        return (
            observation,
            sum(rewards),
            any(over),
            any(cut),
            {**info, "game_rewards": np.array(rewards)},
        )

    def render(self) -> Any:
        screens = [game.render() for game in self.games]
        height = max(len(screen) for screen in screens)
        return np.hstack([np.pad(s, ((0, height - len(s)), (0, 0), (0, 0))) for s in screens])

    def state_dict(self) -> State | None:
        states = [game.state_dict() for game in self.games]
        return None if None in states else {"games": states}

    def load_state_dict(self, state: State) -> None:
        for game, own in zip(self.games, state["games"], strict=True):
            game.load_state_dict(own)
