"""A run's progress on standard error: a live bar on a terminal, plain lines anywhere else."""

import datetime
import threading

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.text import Text

from qcade.errors import tell
from qcade.runs.logs import Row
from qcade.terminal import LiveArea
from qcade.training.loop import Trainer

PLAIN_LINE_SECONDS = 5.0
REDRAW_SECONDS = 1.0


class ProgressDisplay:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.latest: Row = {}
        settings, start = trainer.settings, trainer.resumed_from
        verb = f"Resuming from step {start:,}:" if start else "Training"
        place, subject = trainer.folder.path, settings.offline or settings.env
        tell(f"{verb} {settings.algo} on {subject} ({settings.device}), in {place}")
        self.area, self.closed = LiveArea(), threading.Event()
        self.thread = threading.Thread(target=self._keep_reporting, daemon=True)
        self.thread.start()

    def close(self) -> None:
        self.closed.set()
        self.thread.join()
        self.area.close()

    def _pace(self) -> str:
        progress, settings = self.trainer.progress, self.trainer.settings
        parts = [f"step {progress.steps:,}" + (f"/{settings.steps:,}" if settings.steps else "")]
        if self.trainer.recorder.evaluating:
            parts.append("evaluating")
        elif speed := self.latest.get("steps_per_second"):
            parts.append(f"{speed:,.0f} steps/s")
        if (left := progress.seconds_left(settings)) is not None:
            parts.append(f"{datetime.timedelta(seconds=round(left))} left")
        return "  ".join(parts)

    def _learning(self) -> str:
        means = self.trainer.progress.recent_means()
        parts = [f"epsilon {self.trainer.experience.epsilon:.2f}"]
        if "loss" in self.latest:
            parts.append(f"loss {self.latest['loss']:.3g}")
        games = self.trainer.experience.spec.parts
        for label, prefix in [("return", ""), *((game, f"{game}/") for game in games)]:
            if (raw := means.get(f"{prefix}return_mean")) is not None:
                clipped = means.get(f"{prefix}clipped_return_mean")
                parts.append(
                    f"{label} {raw:,.2f}"
                    + ("" if clipped is None else f" (clipped {clipped:,.1f})")
                )
        if self.trainer.progress.score is not None:
            parts.append(f"eval {self.trainer.progress.score:,.2f}")
        return "  ".join(parts)

    def show(self, row: Row | None) -> None:
        self.latest |= row or {}
        if self.area.active or self.trainer.outcome:
            self._report()

    def _report(self) -> None:
        if not self.area.active:
            tell(f"{self._pace()}  {self._learning()}")
            return
        progress = self.trainer.progress
        left = progress.seconds_left(self.trainer.settings)
        total = None if left is None else progress.seconds + left
        bar = ProgressBar(total, progress.seconds, width=60)
        self.area.draw(Group(bar, Text(), Text(self._pace()), Text(self._learning())))

    def _keep_reporting(self) -> None:
        """On a thread, so that a slow step or a long evaluation is never silent."""
        while not self.closed.wait(REDRAW_SECONDS if self.area.active else PLAIN_LINE_SECONDS):
            self._report()
