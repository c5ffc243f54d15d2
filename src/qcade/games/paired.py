"""Two Atari games on one joystick."""

from typing import Any

import gymnasium
import numpy as np

from qcade.errors import UsageError
from qcade.games import game_title
from qcade.games.atari import Atari
from qcade.games.joystick import shared_positions, wiring
from qcade.state import Array, State

Screens = dict[str, Array]


def per_game(name: str, table: Any, titles: tuple[str, ...]) -> list[Any]:
    """Each game's entry in a table whose keys may be in any case; None where it has none."""
    if not isinstance(table, dict):
        raise UsageError(f"{name} must be a table with an entry per game, such as {titles[0]}.")
    entries = {key.lower().replace("_", ""): value for key, value in table.items()}
    found = [entries.pop(title.lower().replace("_", ""), None) for title in titles]
    if entries:
        raise UsageError(f"{name} names {next(iter(entries))}. Use {' or '.join(titles)}.")
    return found


class Paired(gymnasium.Env[Screens, int]):
    """The reward is the sum of the raw ones; `info["game_rewards"]` has each."""

    metadata = Atari.metadata
    render_mode = "rgb_array"
    qcade_family = "atari"

    def __init__(
        self, roms: tuple[str, ...], crop: Any = None, joystick: Any = None, **shared: Any
    ) -> None:
        first, second = map(game_title, roms)
        self.qcade_games = titles = (first, second + "_2" * (first == second))
        crops = per_game("crop", crop, titles) if isinstance(crop, dict) else [crop] * 2
        self.games = [Atari(rom, crop=own, **shared) for rom, own in zip(roms, crops, strict=True)]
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
        screens, rewards, over, _, infos = zip(*results, strict=True)
        observation, info = self._join(screens, infos)
        return (
            observation,
            sum(rewards),
            any(over),
            False,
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
