"""Text as a picture, for videos."""

import contextlib
import functools

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len

from qcade.state import Array
from qcade.video.ansi import coloured_spans

CELL_WIDTH, CELL_HEIGHT = 12, 24
MOST_COLUMNS, MOST_LINES = 200, 100
_MONOSPACED = ("DejaVuSansMono.ttf", "Menlo.ttc", "consola.ttf", "LiberationMono-Regular.ttf")


@functools.cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _MONOSPACED:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def text_picture(screen: str) -> Array:
    """Each character has a cell, so that a board lines up in any font."""
    cells, line, column = [], 0, 0
    for span in coloured_spans(screen):
        for character in span.text:
            if character == "\n":
                line, column = line + 1, 0
                continue
            if column < MOST_COLUMNS and line < MOST_LINES:
                cells.append((line, column, character, span))
            column += cell_len(character)
    # A margin, and some room for later screens of the same video to grow into.
    lines = max((cell[0] for cell in cells), default=0) + 4
    columns = max((cell[1] for cell in cells), default=0) + 7
    picture = Image.new("RGB", (columns * CELL_WIDTH, lines * CELL_HEIGHT))
    draw = ImageDraw.Draw(picture)
    for line, column, character, span in cells:
        left, top = (column + 2) * CELL_WIDTH, (line + 1) * CELL_HEIGHT
        if span.background:
            draw.rectangle(
                (left, top, left + CELL_WIDTH - 1, top + CELL_HEIGHT - 1), span.background
            )
        if character != " ":
            draw.text((left, top), character, span.colour or "#e8e8e8", font(20))
    return np.asarray(picture)
