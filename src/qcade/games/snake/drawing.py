"""A board for people to look at, as text or as pixels."""

import itertools

import numpy as np

from qcade.games.snake.board import MARGIN, Board
from qcade.state import Array

HEADS = "^>v<"
PICTURE_SIDE = 320  # roughly: every cell is a whole, even number of pixels
WALL, FLOOR, APPLE = (70, 76, 90), (18, 20, 26), (232, 72, 64)
BODY, HEAD = (64, 176, 96), (190, 245, 170)


def as_text(board: Board) -> str:
    def symbol(cell: int) -> str:
        if cell == board.head:
            return HEADS[board.heading]
        return "o" if board.entered[cell] >= board.tail else "*" if cell == board.apple else "."

    layout, span = board.layout, range(board.layout.size)
    return "".join(
        " ".join(symbol(layout.cell(row, column)) for column in span) + "\n" for row in span
    )


def as_pixels(board: Board) -> Array:
    layout = board.layout
    side = 2 * max(2, PICTURE_SIDE // (2 * layout.size + 2))
    border, gap = side // 2, max(1, side // 8)
    picture = np.full(((layout.size + 1) * side,) * 2 + (3,), WALL, np.uint8)
    floor = picture[border:-border, border:-border]
    floor[:] = FLOOR

    def paint(first: int, second: int, colour: tuple[int, int, int]) -> None:
        """One bar over two neighbouring cells, so that the body's path shows."""
        (top, left), (bottom, right) = (
            [(index - MARGIN) * side for index in divmod(cell, layout.width)]
            for cell in sorted((first, second))
        )
        floor[top + gap : bottom + side - gap, left + gap : right + side - gap] = colour

    paint(board.apple, board.apple, APPLE)
    body = [cell for cell in layout.cells if board.entered[cell] >= board.tail]
    for pair in itertools.pairwise(sorted(body, key=board.entered.__getitem__)):
        paint(*pair, BODY)
    paint(board.head, board.head, HEAD)
    return picture
