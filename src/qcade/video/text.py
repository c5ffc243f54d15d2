"""A text game's screen: as coloured spans for the page, and as a picture for videos."""

import contextlib
import functools
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

from qcade.state import Array

MOST_CHARACTERS = 50_000
CELL_WIDTH, CELL_HEIGHT = 12, 24
MOST_COLUMNS, MOST_LINES = 200, 100
_MONOSPACED = ("DejaVuSansMono.ttf", "Menlo.ttc", "consola.ttf", "LiberationMono-Regular.ttf")


class Span(NamedTuple):
    text: str
    colour: str | None
    background: str | None


def coloured_spans(screen: str) -> list[Span]:
    """Reads the colour codes, and drops every other control code."""
    text = Text.from_ansi(screen[:MOST_CHARACTERS].replace("\r\n", "\n").rstrip("\n"), end="")
    text.expand_tabs(8)
    spans = []
    for piece, style, _ in text.render(Console()):
        style = style or Style.null()
        colour, background = (
            None if own is None or own.is_default else own.get_truecolor(MONOKAI).hex
            for own in (style.color, style.bgcolor)
        )
        if style.reverse:
            colour, background = background or "#000000", colour or "#ffffff"
        shown = "".join(each for each in piece if each >= " " or each == "\n")
        spans.append(Span(shown, colour, background))
    return spans


@functools.cache
def font(size: int) -> Any:
    from PIL import ImageFont  # an extra, which the page does without

    for name in _MONOSPACED:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def text_picture(screen: str) -> Array:
    """Each character has a cell, so that a board lines up in any font."""
    from PIL import Image, ImageDraw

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
