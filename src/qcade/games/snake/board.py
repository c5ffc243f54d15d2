"""One board of Snake: its rules, in plain Python for speed, and its picture.

Each cell holds the number of the move that last brought the head there. The body is then the
cells numbered `tail` to `clock`, so a move writes one cell and a copy is one list.
"""

import itertools
from collections.abc import Callable
from functools import cache

import numpy as np

from qcade.state import Array

START_LENGTH = 3
LEAST_PATIENCE = 200
SMALLEST, LARGEST = 4, 100
MARGIN = 2  # of wall around the board, as far as the snake's view reaches
WALL = 2**30  # a cell that never comes free

ACTIONS = ("left", "straight", "right")
# A step forward, as (rows, columns), for each heading: up, right, down, left.
FORWARD = ((-1, 0), (0, 1), (1, 0), (0, -1))
START_HEADING = 1

HEADS = "^>v<"
PICTURE_SIDE = 320  # roughly: every cell is a whole, even number of pixels
BORDER, FLOOR, APPLE = (70, 76, 90), (18, 20, 26), (232, 72, 64)
BODY, HEAD = (64, 176, 96), (190, 245, 170)

Uniform = Callable[[], float]


class Layout:
    """What all boards of one size share. A cell is an index into the walled board, row by row."""

    def __init__(self, size: int) -> None:
        self.size, self.width = size, size + 2 * MARGIN
        self.strides = tuple(rows * self.width + columns for rows, columns in FORWARD)
        self.cells = tuple(self.cell(row, column) for row in range(size) for column in range(size))
        self.patience = max(LEAST_PATIENCE, 2 * size * size)
        self.start_head = self.cell(size // 2, size // 2)
        start = [WALL] * self.width**2
        for cell in self.cells:
            start[cell] = 0
        for behind in range(START_LENGTH):
            start[self.start_head - behind] = START_LENGTH - behind
        self.start = tuple(start)

    def cell(self, row: int, column: int) -> int:
        return (row + MARGIN) * self.width + column + MARGIN

    def __reduce__(self) -> tuple[Callable[[int], "Layout"], tuple[int]]:
        return layout_of, (self.size,)


@cache
def layout_of(size: int) -> Layout:
    return Layout(size)


class Board:
    __slots__ = ("apple", "clock", "entered", "head", "heading", "hunger", "layout", "over", "tail")

    def __init__(self, layout: Layout, uniform: Uniform) -> None:
        self.layout, self.entered = layout, list(layout.start)
        self.head, self.heading = layout.start_head, START_HEADING
        self.tail, self.clock = 1, START_LENGTH
        self.hunger, self.over = 0, False
        self.apple = self.free_cell(uniform)

    @property
    def length(self) -> int:
        return self.clock - self.tail + 1

    def become(self, other: "Board") -> None:
        self.entered, self.apple = other.entered[:], other.apple
        self.head, self.heading = other.head, other.heading
        self.tail, self.clock = other.tail, other.clock
        self.hunger, self.over = other.hunger, other.over

    def free_cell(self, uniform: Uniform) -> int:
        cells = self.layout.cells
        while self.entered[cell := cells[int(uniform() * len(cells))]] >= self.tail:
            pass
        return cell

    def move(self, action: int, uniform: Uniform) -> float:
        """Gives the reward. A crash leaves the snake where it was."""
        heading = (self.heading + action - 1) % 4
        head = self.head + self.layout.strides[heading]
        if self.entered[head] > self.tail:  # the tail's own cell comes free just in time
            self.over = True
            return -1.0
        self.head, self.heading = head, heading
        self.entered[head] = self.clock = self.clock + 1
        if head != self.apple:
            self.tail += 1
            self.hunger += 1
            return 0.0
        self.hunger = 0
        if self.length == len(self.layout.cells):
            self.over = True
        else:
            self.apple = self.free_cell(uniform)
        return 1.0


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
    picture = np.full(((layout.size + 1) * side,) * 2 + (3,), BORDER, np.uint8)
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
