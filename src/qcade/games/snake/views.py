"""What an agent sees of a board. Both views are turned so that the snake faces up."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from qcade.config.values import choice, number
from qcade.games.snake.board import FORWARD, LARGEST, MARGIN, SMALLEST, Board, layout_of
from qcade.state import Array

# (ahead, right) of the head, in reading order.
NEARBY = [
    (ahead, right)
    for ahead in range(MARGIN, -MARGIN - 1, -1)
    for right in range(-MARGIN, MARGIN + 1)
    if ahead or right
]
FEATURES = len(NEARBY) + 9
DIMMEST_BODY = 64


class Boards(NamedTuple):
    """Board's attributes for many boards: `entered` is [N, cells], and the rest are [N]."""

    entered: Array
    head: Array
    heading: Array
    tail: Array
    clock: Array
    apple: Array

    @classmethod
    def of(cls, board: Board) -> "Boards":
        return cls(*(np.array([getattr(board, name)]) for name in cls._fields))


class View:
    def __init__(self, size: Any, observation: Any) -> None:
        self.layout = layout = layout_of(number("size", size, int, SMALLEST, LARGEST))
        self.kind = choice("observation", observation, ("features", "grid"))
        # For each heading, each nearby cell's offset and the moves needed to reach it.
        self.nearby = [
            [
                (ahead * forward + right * sideways, abs(ahead) + abs(right))
                for ahead, right in NEARBY
            ]
            for forward, sideways in zip(
                layout.strides, layout.strides[1:] + layout.strides[:1], strict=True
            )
        ]
        self.nearby_array = np.array(self.nearby)
        square = np.reshape(layout.cells, (layout.size, layout.size))
        self.turned_cells = np.stack([np.rot90(square, heading) for heading in range(4)])

    def __deepcopy__(self, memo: Any) -> "View":
        return self  # it never changes

    def space(self) -> spaces.Box:
        if self.kind == "grid":
            return spaces.Box(0, 255, (self.layout.size, self.layout.size, 3), np.uint8)
        return spaces.Box(-1.0, 1.0, (FEATURES,), np.float32)

    def one(self, board: Board) -> Array:
        if self.kind == "grid":
            grid: Array = self._grids(Boards.of(board))[0]
            return grid
        entered, head, tail = board.entered, board.head, board.tail
        features: list[float] = [
            entered[head + offset] >= tail + moves for offset, moves in self.nearby[board.heading]
        ]
        features += self._bearings(
            head, *FORWARD[board.heading], board.apple, entered.index(tail), board.length
        )
        return np.array(features, np.float32)

    def many(self, boards: Boards) -> Array:
        if self.kind == "grid":
            return self._grids(boards)
        entered, head, heading, tail, clock, apple = boards
        offsets, moves = np.moveaxis(self.nearby_array[heading], 2, 0)
        features = np.empty((len(head), FEATURES), np.float32)
        nearby = entered[np.arange(len(head))[:, None], head[:, None] + offsets]
        features[:, : len(NEARBY)] = nearby >= tail[:, None] + moves
        down, across = np.array(FORWARD)[heading].T
        tail_cell = (entered == tail[:, None]).argmax(1)
        bearings = self._bearings(head, down, across, apple, tail_cell, clock - tail + 1)
        features.T[len(NEARBY) :] = bearings
        return features

    def _bearings(
        self, head: Any, down: Any, across: Any, apple: Any, tail_cell: Any, length: Any
    ) -> list[Any]:
        """Of numbers or of arrays: how far ahead and to the right the apple, the tail and the
        board's centre are, then the signs of the first two, then the share of the board filled."""
        size, width = self.layout.size, self.layout.width
        row, column = divmod(head, width)
        found = []
        for place in (divmod(apple, width), divmod(tail_cell, width), ((width - 1) / 2,) * 2):
            rows, columns = (place[0] - row) / size, (place[1] - column) / size
            found += [rows * down + columns * across, rows * across - columns * down]
        signs = [np.sign(distance) for distance in found[:2]]
        return [*found, *signs, length / size**2]

    def _grids(self, boards: Boards) -> Array:
        """[N, size, size, 3]: the head, the body fading towards the tail, and the apple."""
        cells = self.turned_cells[boards.heading]
        entered = boards.entered[np.arange(len(cells))[:, None, None], cells]
        head, tail, clock, apple = (
            column[:, None, None]
            for column in (boards.head, boards.tail, boards.clock, boards.apple)
        )
        shade = DIMMEST_BODY + (255 - DIMMEST_BODY) * (entered - tail) // (clock - tail)
        grids = np.empty((*cells.shape, 3), np.uint8)
        grids[..., 0] = np.where(cells == head, 255, 0)
        grids[..., 1] = np.where(entered >= tail, shade, 0)
        grids[..., 2] = np.where((cells == apple) & (entered < tail), 255, 0)
        return grids
