"""Tables of entities, such as vehicles: what is learned about one row then holds for all."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qcade.config.settings import Settings
from qcade.nets.encoders import Encoder, Standardizer
from qcade.nets.layers import Hidden
from qcade.spec import Field


class OtherRows(Encoder):
    """The rows after the first, with one scale for each column, so that they compare."""

    standardizer: Standardizer

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__(field)
        rows, columns = field.shape
        self.shape = (settings.frame_stack * (rows - 1) * columns,)
        self.standardizer = Standardizer(columns)

    def entries_last(self, samples: Tensor) -> Tensor:
        return samples[:, 1:].flatten(0, 1)

    def forward(self, stacks: Tensor) -> Tensor:
        rows = stacks[:, :, 1:].transpose(1, 2)  # a row's frames side by side
        numbers = rows if rows.is_floating_point() else rows.float()
        return self.standardizer.forward(numbers).flatten(1)


class _RowPool(nn.Module):
    """One small network reads each other row beside the first, which is often the agent's own,
    and each feature keeps its largest value (Qi et al. 2017)."""

    def __init__(self, field: Field, settings: Settings) -> None:
        super().__init__()
        self.rows, self.columns = field.shape
        self.hidden = Hidden(2 * settings.frame_stack * self.columns, settings.row_pool, settings)
        self.output = nn.Linear(settings.row_pool, settings.row_pool)

    def forward(self, whole: Tensor, others: Tensor) -> Tensor:
        others = others.unflatten(1, (self.rows - 1, -1))
        first = whole.unflatten(1, (-1, self.rows, self.columns))[:, :, 0].flatten(1)
        pairs = torch.cat([others, first.unsqueeze(1).expand_as(others)], 2)
        pooled: Tensor = self.output(self.hidden(pairs)).amax(1)
        return pooled


class EntriesAndPooled(nn.Module):
    """Every field's entries as they are, and the pooled features of each table."""

    def __init__(self, encoders: Sequence[Encoder], settings: Settings) -> None:
        """The `OtherRows` come last, in the order of their fields."""
        super().__init__()
        self.sizes = [encoder.shape[0] for encoder in encoders]
        plain = [encoder for encoder in encoders if not isinstance(encoder, OtherRows)]
        self.tables = [place for place, encoder in enumerate(plain) if encoder.field.is_table]
        self.pools = nn.ModuleList(_RowPool(plain[place].field, settings) for place in self.tables)
        self.features = sum(self.sizes[: len(plain)]) + len(self.tables) * settings.row_pool

    def forward(self, x: Tensor) -> Tensor:
        parts = x.split(self.sizes, 1)
        plain, others = parts[: -len(self.tables)], parts[-len(self.tables) :]
        each = zip(self.pools, self.tables, others, strict=True)
        return torch.cat([*plain, *(pool(plain[place], rows) for pool, place, rows in each)], 1)
