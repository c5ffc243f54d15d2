"""Which keys make which action, going by the actions' names."""

import functools
import re
from collections import deque
from typing import Any

from qcade.games.snake.game import Snake
from qcade.video.game import Game

DIRECTIONS = ("up", "right", "down", "left")  # in the order of Snake's headings
KEYS = (*DIRECTIONS, "fire", "b")
MOST_WAITING_PRESSES = 8

_SYNONYMS = {
    "north": "up", "south": "down", "west": "left", "east": "right",
    "main": "up", "forward": "up", "straight": "up", "a": "fire",
}  # fmt: skip
_IDLE_NAMES = ("noop", "nothing", "coast", "no torque")
# Pong's RIGHT moves the paddle up.
_PONG = {"right": "up", "left": "down"}


def _keys_in(name: str) -> list[str]:
    """UPRIGHTFIRE, right+A and "left engine" all become lists of keys."""
    name, joined = name.lower(), "up|down|left|right|fire"
    words = re.findall(joined if re.fullmatch(f"({joined})+", name) else "pick.up|[a-z]+", name)
    return [key for word in words if (key := _SYNONYMS.get(word, word)) in KEYS]


@functools.lru_cache(1)
def _keys_by_name(names: tuple[str, ...]) -> list[list[str]]:
    """Where two actions would have the same keys, only the first gets them."""
    found = [_keys_in(name) for name in names]
    return [keys if found.index(keys) == index else [] for index, keys in enumerate(found)]


def action_for(held: list[str], keys: list[list[str]]) -> int | None:
    """The action that uses the newest of the held keys, most of the others, and no more."""
    fitting = [
        action
        for action, own in enumerate(keys)
        if held and held[-1] in own and all(key in held for key in own)
    ]
    return max(fitting, key=lambda action: len(keys[action]), default=None)


class Joystick:
    """A position is an action's number, or the held keys with the newest last."""

    def __init__(self, game: Game) -> None:
        self.game, self.held = game, None
        self.presses: deque[Any] = deque(maxlen=MOST_WAITING_PRESSES)
        names = [name.lower() for name in game.spec.actions.names]
        idle = (index for index, name in enumerate(names) if name in _IDLE_NAMES)
        self.idle = next(idle, None) if game.spec.players == 1 else None
        self.renamed = _PONG if getattr(game.env.unwrapped, "rom", None) == "pong" else {}

    def keys(self) -> list[list[str]]:
        """For each action. An arrow is a direction on the screen, though Snake's actions turn."""
        env, actions = self.game.env.unwrapped, self.game.spec.actions
        if isinstance(env, Snake) and actions.count == 3:
            return [[DIRECTIONS[(env.board.heading + turn) % 4]] for turn in (-1, 0, 1)]
        by_name = _keys_by_name(actions.names or ("",) * actions.count)
        return [[self.renamed.get(key, key) for key in keys] for keys in by_name]

    def action(self, position: Any) -> int | None:
        """None unless the position makes an action that is allowed now."""
        if isinstance(position, list):
            held = [self.renamed.get(key, key) for key in map(str, position)]
            position = action_for(held, self.keys())
        allowed = self.game.now.allowed
        legal = type(position) is int and 0 <= position < len(allowed) and allowed[position]
        return position if legal else None

    @property
    def waits(self) -> bool:
        """A game with no way to do nothing waits for a press, as a board game should."""
        return self.action(self.idle) is None

    def next_action(self) -> int | None:
        """In a game that runs on. Each press gets a step, however soon it was let go."""
        pressed = self.presses.popleft() if self.presses else None
        actions = map(self.action, (pressed, self.held, self.idle))
        return next((action for action in actions if action is not None), None)

    def release(self) -> None:
        self.held = None
        self.presses.clear()
