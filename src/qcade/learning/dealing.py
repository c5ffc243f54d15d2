"""Deals a valued block into the batches that it feeds."""

import torch
from torch import Tensor

from qcade.config.settings import Settings
from qcade.learning.targets import Block
from qcade.nets.network import Tensors


def _units(settings: Settings) -> int:
    """With memory a batch is made of whole windows, otherwise of rows."""
    return settings.windows_per_block * (1 if settings.recurrent else settings.window)


def uniforms_needed(settings: Settings) -> int:
    units, wanted = _units(settings), settings.block_updates * settings.batch_size
    if settings.select_exponent:
        return wanted
    return 0 if units == settings.batch_size == wanted else -(-wanted // units) * units


def _order(block: Block, uniforms: Tensor, settings: Settings) -> Tensor:
    if not settings.select_exponent:
        shuffles = uniforms.view(-1, _units(settings)).argsort(dim=1, stable=True)
        return shuffles.flatten()[: settings.block_updates * settings.batch_size]
    assert block.errors is not None
    shares = (block.errors + 1e-6) ** settings.select_exponent
    shares = torch.where(block.trained["weight"] > 0, shares, 0)
    sums = shares.flatten().cumsum(0)
    return torch.searchsorted(sums, uniforms * sums[-1], right=True).clamp(max=len(sums) - 1)


def deal(block: Block, slots: Tensor | None, uniforms: Tensor, settings: Settings) -> Tensors:
    """Every column as [rows, updates, batch, ...]. Columns of whole windows have one row."""
    columns = block.inputs | block.trained
    if block.state is not None:
        columns["state"] = block.state.unsqueeze(0)
    if slots is not None:
        columns["slot"] = slots.to(uniforms.device).unsqueeze(0)
    order = _order(block, uniforms, settings) if len(uniforms) else None
    dealt = {}
    for name, column in columns.items():
        if order is not None and settings.recurrent:
            column = column.index_select(1, order)
        elif not settings.recurrent:
            column = column.flatten(0, 1)
            column = (column if order is None else column.index_select(0, order)).unsqueeze(0)
        dealt[name] = column.unflatten(1, (settings.block_updates, settings.batch_size))
    return dealt
