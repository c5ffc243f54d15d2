"""Runs a network over a large block of images piece by piece, on any cores that are spare.

A whole block as floats would not stay in a processor's cache. The pieces are the same however many
threads share them, and so is the result.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar

import torch
from torch import Tensor

CHUNK_ROWS = 64

_helpers = ContextVar[Executor | None]("helpers", default=None)


@contextlib.contextmanager
def helped_by(threads: Executor | None) -> Iterator[None]:
    before = _helpers.set(threads)
    try:
        yield
    finally:
        _helpers.reset(before)


def in_chunks(function: Callable[[Sequence[Tensor]], Tensor], inputs: Sequence[Tensor]) -> Tensor:
    """For use with gradients off."""
    if len(inputs[0]) <= CHUNK_ROWS:
        return function(inputs)
    chunks = zip(*(x.split(CHUNK_ROWS) for x in inputs), strict=True)
    threads = _helpers.get()
    # Each thread has a gradient mode of its own.
    results = threads.map(torch.no_grad()(function), chunks) if threads else map(function, chunks)
    return torch.cat(list(results))
