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
        stored_rows: int = 0,
    ) -> None:
        """Every `stride` rows it also keeps the recurrent state that enters the row.

        `stored_rows` is room for a dataset's rows, which are never overwritten. They are read as
        one more environment, number `envs`, whose episodes follow one another.
        """
        self.envs, self.stride, self.device = envs, stride, torch.device(device)
        unit = stride or 1
        self.capacity = -(-size // (envs * unit)) * unit
        self.count = self.stored = 0
        self.observations = [field.key for field in spec.fields]
        layout = _layout(spec)
        self.row_names = list(layout)
        if stride:
            layout[MEMORY] = (np.dtype("float32"), state_shape)
        self.columns: dict[str, Tensor] = {}
        self._flat: dict[str, Tensor] = {}
        for name, (dtype, shape) in layout.items():
            own = self.capacity // self._stride(name) * envs
            full = (own + (0 if name == MEMORY else stored_rows), *shape)
            # NumPy's zeros take no memory until they are written.
            self._flat[name] = (
                torch.from_numpy(np.zeros(full, dtype))
                if self.device.type == "cpu"
                else torch.zeros(full, dtype=getattr(torch, dtype.name), device=device)
            )
            self.columns[name] = self._flat[name][:own].unflatten(0, (-1, envs))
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
        places = rows % self.capacity * self.envs + envs
        if self.stored:
            # A window that runs off the end sees the last row again, which ends an episode.
            stored = self.capacity * self.envs + rows.clamp(max=self.stored - 1)
            places = torch.where(envs == self.envs, stored, places)
        return places.flatten()

    def store(self, episode: Array) -> None:
        """Adds a whole episode's rows to those that are never overwritten."""
        start = self.capacity * self.envs + self.stored
        for name in self.row_names:
            self._flat[name][start : start + len(episode)] = torch.from_numpy(episode[name].copy())
        self.stored += len(episode)

    def stored_column(self, name: str) -> Tensor:
        return self._flat[name][self.capacity * self.envs :][: self.stored]

    def since(self, start: int, stop: int | None = None) -> tuple[Tensor, Tensor]:
        """The `rows` and `envs` with which to read every environment from `start` on."""
        rows = torch.arange(start, self.count if stop is None else stop, device=self.device)
        envs = torch.arange(self.envs, device=self.device)
        return rows.unsqueeze(1).expand(-1, self.envs), envs

    def stretches(self, length: int) -> list[tuple[Tensor, Tensor]]:
        """As `since`, for the newest `length` rows, and for the stored ones in pieces that long."""
        found = [self.since(max(self.oldest, self.count - length))] if self.count > 1 else []
        if self.stored:
            length = max(2, min(length, self.stored))
            starts = torch.arange(0, self.stored, length - 1, device=self.device)
            rows = starts + torch.arange(length, device=self.device).unsqueeze(1)
            found.append((rows, torch.full_like(starts, self.envs)))
        return found

    def spread_sample(self, name: str, most: int, since: int = 0) -> Tensor:
        """Evenly spaced entries of a column, from row `since` on, or with the stored ones all."""
        own = min(self.count - since, self.capacity) * self.envs
        total = own + (0 if since else self.stored)
        picks = torch.linspace(0, total - 1, max(2, min(total, most)), dtype=torch.float64).long()
        size = self.capacity * self.envs
        places = torch.where(picks < own, (since * self.envs + picks) % size, size + picks - own)
        return self._flat[name][places.to(self.device)]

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
        places = rows % self.capacity // self.stride * self.envs + envs.clamp(max=self.envs - 1)
        states = self._gather(MEMORY, places, rows.shape)
        # No network played the stored rows, so their windows begin with an empty memory.
        return torch.where((envs == self.envs).view(-1, 1, 1), 0, states) if self.stored else states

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
