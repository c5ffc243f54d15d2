"""A step of play as the page's JSON."""

import base64
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from qcade.envs.source import Env
from qcade.games.boards import BoardGame
from qcade.state import Array
from qcade.video.game import Game, Saliency, TimeStep
from qcade.video.pictures import at_viewing_size, observed_tiles, with_heat
from qcade.video.text import coloured_spans

LARGEST_SCREEN, LARGEST_TILE = 1024, 160
MOST_PNG_BYTES = 100_000

Message = dict[str, Any]


def _encoded(picture: Array, largest: int = LARGEST_SCREEN) -> bytes:
    """Exact, unless that would be too much for a slow link."""
    pixels = cv2.cvtColor(at_viewing_size(picture, 1, largest), cv2.COLOR_RGB2BGR)
    encoded = cv2.imencode(".png", pixels)[1]
    if len(encoded) > MOST_PNG_BYTES:
        encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return encoded.tobytes()


def _decoded(image: bytes) -> Array:
    pixels: Any = cv2.imdecode(np.frombuffer(image, np.uint8), cv2.IMREAD_COLOR)
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def _data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _board(env: Env) -> Message | None:
    game = env.unwrapped
    if not isinstance(game, BoardGame):
        return None
    cells, gravity = game.grid().tolist(), game.rules.gravity
    return {"cells": cells, "gravity": gravity, "winning": game.winning_cells()}


@dataclass
class Frame:
    """Hundreds are kept to step back through, so a screen is kept compressed."""

    now: TimeStep
    extras: Message
    drawn: bool = False
    screen: bytes | str | None = None
    board: Message | None = None

    def draw(self, game: Game) -> None:
        """The game must still be at this step."""
        if not self.drawn:
            self.drawn, self.board = True, _board(game.env)
            screen = None if self.board else game.screen()
            self.screen = _encoded(screen) if isinstance(screen, np.ndarray) else screen

    def _view(self, game: Game | None, saliency: Saliency) -> Message:
        now, screen = self.now, self.screen
        if self.board:
            shape = (*np.shape(self.board["cells"]), -1)
            heat = (
                next(iter(saliency.values())).reshape(shape).max(2).tolist() if saliency else None
            )
            return {"board": self.board | {"heat": heat}, "rendered": True}
        shown: Any = screen
        if game and saliency and now.spec.images:
            pixels = _decoded(screen) if isinstance(screen, bytes) else screen
            shown = game.salient_screen(now, pixels, saliency)
        shown = now.observed() if shown is None else shown
        shown = _encoded(shown) if isinstance(shown, np.ndarray) else shown
        return {
            "rendered": screen is not None,
            "text": coloured_spans(shown) if isinstance(shown, str) else None,
            "picture": _data_url(shown) if isinstance(shown, bytes) else None,
        }

    def message(self, salient_in: Game | None = None) -> Message:
        """Given its game, it includes the saliency."""
        now, spec, tiles = self.now, self.now.spec, []
        saliency = salient_in.saliency(now) if salient_in else {}
        for field in spec.images:
            for tile in observed_tiles(field, now.stacks[field.name]):
                picture = with_heat(tile, saliency[field.name]) if saliency else tile
                tiles.append([field.name, _data_url(_encoded(picture, LARGEST_TILE))])
        numbers = now.numbers(saliency)
        return {
            **self._view(salient_in, saliency),
            "episode": now.episode,
            "step": now.step,
            "over": now.over,
            "drawn": self.drawn,
            "player": now.player if spec.players == 2 else None,
            "tiles": tiles,
            "numbers": [entry[:2] for entry in numbers],
            "heat": [entry[2] for entry in numbers],
            "actions": [spec.actions.name(index) for index in range(spec.actions.count)],
            "q": None if now.q is None else now.q.tolist(),
            "allowed": now.allowed.tolist(),
            "action": now.action,
            "games": spec.parts,
            "scores": now.scores.tolist(),
            "values": [float(f"{value:.5g}") for value in now.values],
            **self.extras,
        }
