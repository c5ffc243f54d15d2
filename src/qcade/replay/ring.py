"""The replay: [rows, envs, ...] for each column, with every frame stored once.

Rows have absolute numbers, which only grow; row r lives at r % capacity.
"""

import numpy as np
import torch
from torch import Tensor

from qcade.spec import Spec
from qcade.state import Array

MEMORY = "memory"
_NARROWED = {"prev_action": "int16", "reward": "float32", "age": "int32"}


def _layout(spec: Spec) -> dict[str, tuple[np.dtype, tuple[int, ...]]]:
    row = spec.row_dtype()
    return {
        name: (np.dtype(_NARROWED.get(name, row[name].base)), row[name].shape)
        for name in row.names or ()
    }


def row_bytes(spec: Spec, state_values: int = 0, stride: int = 0) -> float:
    """What one transition takes, with its share of the stored recurrent states."""
    columns = sum(dtype.itemsize * int(np.prod(shape)) for dtype, shape in _layout(spec).values())
    return columns + (4 * state_values / stride if stride else 0)


class Ring:
    def __init__(
        self,
        spec: Spec,
        size: int,
        envs: int,
        device: str = "cpu",
        state_shape: tuple[int, ...] = (),
        stride: int = 0,
    ) -> None:
        """Every `stride` rows it also keeps the recurrent state that enters the row."""
        self.envs, self.stride, self.device = envs, stride, torch.device(device)
        unit = stride or 1
        self.capacity = -(-size // (envs * unit)) * unit
        self.count = 0
        self.observations = [field.key for field in spec.fields]
        layout = _layout(spec)
        self.row_names = list(layout)
        if stride:
            layout[MEMORY] = (np.dtype("float32"), state_shape)
        self.columns: dict[str, Tensor] = {}
        for name, (dtype, shape) in layout.items():
            full = (self.capacity // self._stride(name), envs, *shape)
            # NumPy's zeros take no memory until they are written.
            self.columns[name] = (
                torch.from_numpy(np.zeros(full, dtype))
                if self.device.type == "cpu"
                else torch.zeros(full, dtype=getattr(torch, dtype.name), device=device)
            )
        self._flat = {name: column.flatten(0, 1) for name, column in self.columns.items()}
        on_host = self.device.type == "cpu"
        self._host = {name: self.columns[name].numpy() for name in self.row_names if on_host}

    def _stride(self, name: str) -> int:
        return self.stride if name == MEMORY else 1

    @property
    def oldest(self) -> int:
        return max(0, self.count - self.capacity)

    def append(self, rows: Array, state: Tensor | None = None) -> None:
        place = self.count % self.capacity
        for name in self.row_names:
            if self._host:
                self._host[name][place] = rows[name]
            else:
                fresh = torch.from_numpy(rows[name].copy())
                self.columns[name][place].copy_(fresh, non_blocking=True)
        if self.stride and self.count % self.stride == 0:
            assert state is not None
            self.columns[MEMORY][place // self.stride] = state
        self.count += 1

    def cut(self, envs: list[int]) -> None:
        """End these environments' episodes at their newest row, as a truncation would."""
        if self.count:
            self.columns["last"][(self.count - 1) % self.capacity, envs] = True

    def _places(self, rows: Tensor, envs: Tensor) -> Tensor:
        return (rows % self.capacity * self.envs + envs).flatten()

    def read(self, names: list[str], rows: Tensor, envs: Tensor) -> dict[str, Tensor]:
        """Columns at `rows`, [T, B], of `envs`, [B]."""
        places = self._places(rows, envs)
        return {name: self._gather(name, places, rows.shape) for name in names}

    def _gather(self, name: str, places: Tensor, shape: tuple[int, ...]) -> Tensor:
        column = self._flat[name]
        return column.index_select(0, places).view(*shape, *column.shape[1:])

    def stacks(self, rows: Tensor, envs: Tensor, stack: int) -> dict[str, Tensor]:
        """Observations as [T, B, stack, ...], oldest first. An episode's first frame repeats."""
        history = rows.unsqueeze(-1)
        if stack > 1:
            age = self.read(["age"], rows, envs)["age"].unsqueeze(-1)
            back = torch.arange(stack - 1, -1, -1, device=rows.device)
            # Row 0 is mid-episode after a resume without the replay.
            history = (history - torch.minimum(back, age)).clamp(min=0)
        return self.read(self.observations, history, envs.unsqueeze(-1))

    def states(self, rows: Tensor, envs: Tensor) -> Tensor:
        """The recurrent states that enter `rows`, [B], which are multiples of the stride."""
        places = rows % self.capacity // self.stride * self.envs + envs
        return self._gather(MEMORY, places, rows.shape)

    def _span(self, name: str, start: int, stop: int) -> slice:
        stride, place = self._stride(name), start % self.capacity
        assert place + stop - start <= self.capacity, "a segment does not cross the wrap"
        return slice(-(-place // stride), -(-(place + stop - start) // stride))

    def segment(self, start: int, stop: int) -> dict[str, Array]:
        return {
            name: column[self._span(name, start, stop)].cpu().numpy()
            for name, column in self.columns.items()
        }

    def load_segment(self, start: int, stop: int, arrays: dict[str, Array]) -> None:
        for name, column in self.columns.items():
            column[self._span(name, start, stop)] = torch.from_numpy(arrays[name])
