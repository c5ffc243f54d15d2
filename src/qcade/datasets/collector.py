"""Gathers the rows of episodes as they are played, and saves the finished ones now and then."""

import time

import numpy as np

from qcade.datasets.rows import episode_return
from qcade.datasets.writer import DatasetWriter, Recorded
from qcade.envs.runner import Runner
from qcade.errors import notes
from qcade.state import Array, derived_seed

SAVE_SECONDS = 5.0
MOST_UNSAVED_BYTES = 2**29


class Collector:
    def __init__(self, writer: DatasetWriter, wanted: int) -> None:
        self.writer, self.wanted = writer, wanted
        self.open: dict[int, tuple[bytearray, int | None]] = {}  # by slot: its rows and seed
        self.unsaved: list[Recorded] = []
        self.returns: list[float] = []
        self.steps = self.unsaved_bytes = 0
        self.save_at = time.monotonic() + SAVE_SECONDS

    def fresh_seed(self, seed: int) -> int:
        """The same command again must add other episodes than the dataset has."""
        count = self.writer.episode_count
        return derived_seed(seed, "after episodes", count) if count else seed

    def observe(self, runner: Runner) -> None:
        """After each of its steps. A slot that rests shows only last rows."""
        for slot, last in enumerate(runner.rows["last"].tolist()):
            if not last and slot not in self.open:
                seed = derived_seed(runner.seed, "episode", int(runner.numbers[slot]))
                self.begin(slot, None if runner.plan.spec.vector_size else seed)
            if slot in self.open:
                self.add_row(slot, runner.rows[slot : slot + 1], last)

    def begin(self, slot: int, seed: int | None) -> None:
        self.open[slot] = bytearray(), seed

    def add_row(self, slot: int, row: Array, last: bool) -> None:
        content, seed = self.open[slot]
        content += row.tobytes()
        if not last:
            return
        del self.open[slot]
        rows = np.frombuffer(content, row.dtype)
        self.unsaved.append(Recorded(rows, seed))
        self.returns.append(episode_return(rows))
        self.steps += len(rows) - 1
        self.unsaved_bytes += rows.nbytes
        if time.monotonic() > self.save_at or self.unsaved_bytes > MOST_UNSAVED_BYTES:
            self.save()
            notes.info(f"Saved {len(self.returns):,} of {self.wanted:,} episodes.")

    def save(self) -> None:
        started = time.monotonic()
        episodes, self.unsaved, self.unsaved_bytes = self.unsaved, [], 0
        if episodes:
            self.writer.add_all(episodes)
        # Each save copies the dataset, so a large one is saved less often.
        self.save_at = time.monotonic() + max(SAVE_SECONDS, 3 * (time.monotonic() - started))
