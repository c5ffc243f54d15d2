"""An LSTM or GRU that forgets at the start of each episode, even inside a window."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from qcade.config.settings import Settings

LONGEST_TIMESCALE = 64.0


class Memory(nn.Module):
    """The state is [B, state_size]: a GRU's output, or an LSTM's output and then its cell."""

    def __init__(self, features: int, settings: Settings) -> None:
        super().__init__()
        self.size = size = settings.memory_size
        self.lstm = settings.memory == "lstm"
        self.state_size = size * (2 if self.lstm else 1)
        gates = size * (4 if self.lstm else 3)
        self.input = nn.Linear(features, gates)
        self.recurrent = nn.Linear(size, gates, bias=not self.lstm)
        # Units start with timescales from 2 steps up (Tallec and Ollivier 2018), so that a
        # gradient reaches a distant cue from the first update.
        with torch.no_grad():
            keep = torch.tensor([unit / size * (LONGEST_TIMESCALE - 1) + 1 for unit in range(size)])
            if not keep.is_meta:
                self.input.bias[size : 2 * size] = keep.log()
                if self.lstm:
                    self.input.bias[:size] = -keep.log()

    def forward(self, x: Tensor, ages: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """[T, B, features] to [T, B, size], and the state after the last row."""
        continues = (ages > 0).unsqueeze(-1).float()
        step = self._lstm if self.lstm else self._gru
        carried, outputs = state.split(self.size, 1), []
        for drive, kept in zip(self.input(x).unbind(), continues.unbind(), strict=True):
            carried = step(drive, *(part * kept for part in carried))
            outputs.append(carried[0])
        return torch.stack(outputs), torch.cat(carried, 1)

    def _lstm(self, drive: Tensor, output: Tensor, cell: Tensor) -> tuple[Tensor, ...]:
        gates, candidate = functional.linear(output, self.recurrent.weight, drive).split(
            3 * self.size, 1
        )
        write, keep, read = gates.sigmoid().chunk(3, 1)
        cell = torch.addcmul(keep * cell, write, candidate.tanh())
        return read * cell.tanh(), cell

    def _gru(self, drive: Tensor, output: Tensor) -> tuple[Tensor, ...]:
        gates, candidate = drive.split(2 * self.size, 1)
        own_gates, own_candidate = self.recurrent(output).split(2 * self.size, 1)
        reset, keep = (gates + own_gates).sigmoid().chunk(2, 1)
        return (torch.lerp(torch.addcmul(candidate, reset, own_candidate).tanh(), output, keep),)
