"""The board torso: what is learned about a move in one place then holds in every place."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcade.config.settings import Settings
from qcade.nets.encoders import Encoder
from qcade.nets.layers import Hidden
from qcade.spec import Field

LINE_LENGTHS = (3, 4, 5)
PAIR_SCALE = 0.4  # several lines that lack two pieces may cross in one cell
ALL_PLACES_WIDTH = 512
PLACE_WIDTHS = (16, 64)  # the least and the most


def straight_lines(rows: int, columns: int, length: int) -> Tensor:
    """[lines, cells]: every run of `length` cells along a row, a column or a diagonal."""
    runs = [
        [(row + down * step) * columns + column + right * step for step in range(length)]
        for row, column in itertools.product(range(rows), range(columns))
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + down * (length - 1) < rows and 0 <= column + right * (length - 1) < columns
    ]
    cells = torch.tensor(runs, dtype=torch.long).view(-1, length)
    return torch.zeros(len(runs), rows * columns).scatter_(1, cells, 1.0)


class OpenLines(Encoder):
    """For each empty cell, kind of piece and length: whether a piece there completes a line, and
    in how many lines it is one of the two that are missing.

    The warm-up shows which values stand for the pieces, so any way of writing a board will do.
    """

    lines: Tensor
    weights: Tensor  # of the channels, which make one number of each cell
    pieces: Tensor  # that number, for each kind of piece

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        rows, columns, channels = field.picture
        self.shape = (4 * len(LINE_LENGTHS), rows, columns)
        lines = [straight_lines(rows, columns, length) for length in LINE_LENGTHS]
        self.counts = [len(each) for each in lines]
        self.register_buffer("lines", torch.cat(lines), persistent=False)
        self.register_buffer("weights", torch.zeros(channels))
        self.register_buffer("pieces", torch.full((2,), 0.5))

    def _cells(self, boards: Tensor) -> Tensor:
        cells: Tensor = self.field.channels_last(boards).flatten(1, 2).float()
        return cells

    def calibrate(self, samples: Tensor) -> None:
        cells = self._cells(samples)
        # A plane that is always alike all over, such as one for the turn, shows no pieces.
        varies = (cells != cells[:, :1]).any(1).any(0)
        weights = varies * torch.tensor([pow(17, index, 1009) for index in range(len(varies))])
        codes = (cells * weights).sum(-1)
        kinds, counts = codes.unique(return_counts=True)
        common = kinds[counts.argsort(descending=True, stable=True)[:3]]
        # Only the empty kind covers nearly a whole board, as it does when a game starts.
        covered = (codes.unsqueeze(-1) == common).sum(1).amax(0)
        pieces = common[torch.arange(len(common)) != covered.argmax()]
        self.weights.copy_(weights)
        self.pieces[: len(pieces)] = pieces.to(self.pieces.device)

    def forward(self, stacks: Tensor) -> Tensor:
        codes = (self._cells(stacks[:, -1]) * self.weights).sum(-1)
        held = (codes.unsqueeze(1) == self.pieces.unsqueeze(1)).float()  # [N, 2, cells]
        # One piece of the other kind spoils a line.
        tallies, planes = held - max(LINE_LENGTHS) * held.flip(1), []
        for length, lines in zip(LINE_LENGTHS, self.lines.split(self.counts), strict=True):
            filled = tallies @ lines.T
            planes.append(((filled == length - 1).float() @ lines).clamp(max=1))
            planes.append((filled == length - 2).float() @ (PAIR_SCALE * lines))
        return (torch.cat(planes, 1) * (1 - held.sum(1, keepdim=True))).view(-1, *self.shape)


class Places(nn.Module):
    """One dense layer, shared by all columns, or by all cells with their neighbours."""

    def __init__(self, shape: tuple[int, ...], actions: int, settings: Settings) -> None:
        super().__init__()
        channels, rows, columns = shape
        self.by_column = actions == columns
        self.count = columns if self.by_column else rows * columns
        self.width = max(PLACE_WIDTHS[0], min(ALL_PLACES_WIDTH // self.count, PLACE_WIDTHS[1]))
        self.layer = Hidden(channels * (rows if self.by_column else 9), self.width, settings)

    def forward(self, x: Tensor) -> Tensor:
        """[N, channels, rows, columns] to [N, places * width]."""
        if self.by_column:
            places = x.permute(0, 3, 1, 2).flatten(2)
        else:
            padded = functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
            rows, columns = x.shape[2:]
            shifts = itertools.product(range(3), repeat=2)
            places = torch.cat([padded[:, a : a + rows, b : b + columns] for a, b in shifts], -1)
        features: Tensor = self.layer(places)
        return features.flatten(1)
