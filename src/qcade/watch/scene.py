"""A moment of play as the page's JSON."""

import base64
from typing import Any

import cv2

from qcade.state import Array
from qcade.video.ansi import coloured_spans
from qcade.video.pictures import at_viewing_size, observed_tiles
from qcade.video.playthrough import Moment

LARGEST_SCREEN, LARGEST_TILE = 1024, 160
MOST_PNG_BYTES = 100_000


def _data_url(picture: Array, largest: int) -> str:
    """Exact, unless that would be too much for a slow link."""
    pixels = cv2.cvtColor(at_viewing_size(picture, 1, largest), cv2.COLOR_RGB2BGR)
    kind, encoded = "png", cv2.imencode(".png", pixels)[1]
    if len(encoded) > MOST_PNG_BYTES:
        kind, encoded = "jpeg", cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"


def scene(moment: Moment, screen: Array | str | None) -> dict[str, Any]:
    spec, shown = moment.spec, moment.observed() if screen is None else screen
    tiles = {field.name: observed_tiles(field, moment.stacks[field.name]) for field in spec.images}
    return {
        "episode": moment.episode,
        "step": moment.step,
        "over": moment.over,
        "rendered": screen is not None,
        "text": coloured_spans(shown) if isinstance(shown, str) else None,
        "picture": None if isinstance(shown, str) else _data_url(shown, LARGEST_SCREEN),
        "tiles": [
            [name, _data_url(tile, LARGEST_TILE)] for name, own in tiles.items() for tile in own
        ],
        "numbers": moment.numbers(),
        "actions": [spec.actions.name(index) for index in range(spec.actions.count)],
        "q": moment.q.tolist(),
        "allowed": moment.allowed.tolist(),
        "action": moment.action,
        "games": spec.parts,
        "scores": moment.scores.tolist(),
        "values": [float(f"{value:.5g}") for value in moment.values],
    }
