"""A run's progress on standard error: a live bar on a terminal, plain lines anywhere else."""

import contextlib
import datetime
import math
import sys
import time

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from qcade.runs.logs import Row
from qcade.training.trainer import Trainer

PLAIN_LINE_SECONDS = 5.0


class ProgressDisplay:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.latest: Row = {}
        self.printed_at = -math.inf
        self.live: Live | None = None

    def __enter__(self) -> "ProgressDisplay":
        settings, start = self.trainer.settings, self.trainer.resumed_from
        verb = f"Resuming from step {start:,}:" if start else "Training"
        self._print(
            f"{verb} {settings.algo} on {settings.env} ({settings.device}), "
            f"in {self.trainer.folder.path}"
        )
        if sys.stderr.isatty():
            self.live = Live(
                console=Console(stderr=True), auto_refresh=False, redirect_stdout=False
            )
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            with contextlib.suppress(OSError):
                self.live.stop()

    def _print(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a closed terminal must not end the run
            print(line, file=sys.stderr, flush=True)

    def _pace(self) -> str:
        tally, settings = self.trainer.tally, self.trainer.settings
        parts = [f"step {tally.steps:,}" + (f"/{settings.steps:,}" if settings.steps else "")]
        if speed := self.latest.get("steps_per_second"):
            parts.append(f"{speed:,.0f} steps/s")
        if (left := tally.seconds_left(settings)) is not None:
            parts.append(f"{datetime.timedelta(seconds=round(left))} left")
        return "  ".join(parts)

    def _learning(self) -> str:
        means = self.trainer.tally.recent_means()
        parts = [f"epsilon {self.trainer.engine.epsilon:.2f}"]
        if "loss" in self.latest:
            parts.append(f"loss {self.latest['loss']:.3g}")
        games = self.trainer.engine.spec.parts
        for label, prefix in [("return", ""), *((game, f"{game}/") for game in games)]:
            if (raw := means.get(f"{prefix}return_mean")) is not None:
                clipped = means.get(f"{prefix}clipped_return_mean")
                parts.append(
                    f"{label} {raw:,.2f}"
                    + ("" if clipped is None else f" (clipped {clipped:,.1f})")
                )
        if self.trainer.tally.score is not None:
            parts.append(f"eval {self.trainer.tally.score:,.2f}")
        return "  ".join(parts)

    def show(self, row: Row | None) -> None:
        self.latest |= row or {}
        tally, now = self.trainer.tally, time.monotonic()
        if self.live:
            left = tally.seconds_left(self.trainer.settings)
            total = None if left is None else tally.seconds + left
            bar = ProgressBar(total, tally.seconds, width=60)
            with contextlib.suppress(OSError):
                self.live.update(
                    Group(bar, Text(), Text(self._pace()), Text(self._learning())), refresh=True
                )
        elif self.trainer.outcome or (row and now - self.printed_at >= PLAIN_LINE_SECONDS):
            self.printed_at = now
            self._print(f"{self._pace()}  {self._learning()}")
