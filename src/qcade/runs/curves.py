"""A run's metrics as curves, read as far as the file goes, however long or broken it is."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qcade.errors import UsageError
from qcade.runs.logs import Row
from qcade.state import Array

CHUNK_BYTES = 2**18
MARK_BYTES = 256
# Of a longer file about this much is parsed, which still leaves hundreds of rows to each point.
PARSED_BYTES = 2**25

_COLUMNS = (
    "step", "seconds", "episodes", "return_mean", "eval_mean", "loss", "q_mean", "epsilon",
    "steps_per_second",
)  # fmt: skip


class Panel(NamedTuple):
    title: str
    key: str
    against: str = "step"


class Curve(NamedTuple):
    x: Array
    y: Array


def panels(keys: Iterable[str]) -> list[Panel]:
    """What to plot, in order, for runs that have these columns."""
    present = list(keys)
    games = dict.fromkeys(key.partition("/")[0] for key in present if "/" in key)
    wanted = [
        Panel("Training return", "return_mean"),
        Panel("Training return by time", "return_mean", "seconds"),
        Panel("Evaluation return", "eval_mean"),
        *(Panel(f"{game}: training return", f"{game}/return_mean") for game in games),
        *(Panel(f"{game}: evaluation return", f"{game}/eval_mean") for game in games),
        Panel("Loss", "loss"),
        Panel("Mean Q-value", "q_mean"),
        Panel("Epsilon", "epsilon"),
        Panel("Steps per second", "steps_per_second"),
    ]
    return [panel for panel in wanted if panel.key in present]


def thinned(curve: Curve, points: int) -> Curve:
    """The means of neighbours, between the first and the last point."""
    if len(curve.x) <= points:
        return curve
    starts = np.r_[0, np.linspace(1, len(curve.x) - 1, points - 1).astype(int)]
    counts = np.diff(starts, append=len(curve.x))
    return Curve(*(np.add.reduceat(values, starts) / counts for values in curve))


def _sampled(lines: list[bytes], stride: int) -> list[bytes]:
    """Every so many and the last, and every evaluation unless those are as plentiful."""
    if stride == 1:
        return lines
    evaluations = [index for index, line in enumerate(lines) if b"eval_mean" in line]
    kept = {*range(0, len(lines), stride), len(lines) - 1, *evaluations[-1:]}
    kept.update(evaluations[:: max(1, len(evaluations) * stride // len(lines))])
    return [lines[index] for index in sorted(kept)]


def _column(rows: list[Row], key: str) -> Array:
    values = [row.get(key, math.nan) for row in rows]
    try:
        return np.fromiter(values, float, len(values))
    except (TypeError, ValueError, OverflowError):
        usable = (x if isinstance(x, int | float) and abs(x) < 1e300 else math.nan for x in values)
        return np.fromiter(usable, float, len(values))


class History:
    """The columns that are plotted. `refresh` reads only what is new."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._forget()

    def _forget(self) -> None:
        self.columns: dict[str, Array] = {}
        self.damaged = self._offset = 0
        self._mark = b""

    def refresh(self) -> bool:
        """Whether anything changed."""
        before, chunks = (self._offset, self._mark), list[dict[str, Array]]()
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset - len(self._mark))
                if file.read(len(self._mark)) != self._mark:  # a resume has cut the file back
                    self._forget()
                    file.seek(0)
                stride = 1 + os.fstat(file.fileno()).st_size // PARSED_BYTES
                while lines := [x for x in file.readlines(CHUNK_BYTES) if x.endswith(b"\n")]:
                    chunks.append(self._parse(_sampled(lines, stride)))
                    self._offset += sum(map(len, lines))
                    self._mark = lines[-1][-MARK_BYTES:]
                    file.seek(self._offset)
        except FileNotFoundError:
            self._forget()
        except OSError as error:
            raise UsageError(f"Cannot read {self.path}: {error.strerror}. Check it.") from None
        if chunks:
            self._join([self.columns, *chunks] if self.columns else chunks)
        return before != (self._offset, self._mark)

    def _parse(self, lines: list[bytes]) -> dict[str, Array]:
        try:
            values = json.loads(b"[" + b",".join(lines) + b"]")  # faster than line by line
        except (ValueError, RecursionError):
            values = [_loaded(line) for line in lines]
        rows = [row for row in values if isinstance(row, dict)]
        self.damaged += len(values) - len(rows)
        keys = set().union(*rows) | {"step"}
        games = sorted(key for key in keys if key.endswith(("/return_mean", "/eval_mean")))
        return {key: _column(rows, key) for key in (*_COLUMNS, *games) if key in keys}

    def _join(self, chunks: list[dict[str, Array]]) -> None:
        self.columns = {
            key: np.concatenate(
                [own[key] if key in own else np.full(len(own["step"]), math.nan) for own in chunks]
            )
            for key in dict.fromkeys(key for chunk in chunks for key in chunk)
        }

    def curve(self, panel: Panel) -> Curve:
        if not {panel.against, panel.key} <= self.columns.keys():
            return Curve(np.zeros(0), np.zeros(0))
        x, y = self.columns[panel.against], self.columns[panel.key]
        known = np.isfinite(x) & np.isfinite(y)
        return Curve(x[known], y[known])

    def curve_of(self, key: str) -> Curve:
        return self.curve(Panel(key, key))

    def last(self, key: str) -> float | None:
        values = self.curve_of(key).y
        return float(values[-1]) if len(values) else None


def _loaded(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
