"""A sweep's progress on standard error: a line for each trial that ends, over a live table."""

import contextlib
import datetime
import time

from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from qcade.errors import UsageError, printable, tell
from qcade.runs.curves import History
from qcade.runs.folder import Folder
from qcade.sweeps.ledger import Outcome, Trial, label
from qcade.terminal import LiveArea


def gist(cause: str) -> str:
    """What failed, and the last line of its traceback if it has one."""
    first, *rest = cause.strip().splitlines()
    errors = [line for line in rest if not line.startswith((" ", "Traceback", "The run is saved"))]
    return printable(" ".join([first] * (not first.startswith("Traceback")) + errors[-1:]))


def _number(value: float | None, digits: int) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


class Display:
    def __init__(self, shown: bool, ended: int) -> None:
        """`ended` trials need no more work."""
        self.shown, self.ended = shown, ended
        self.started = time.monotonic()
        self.histories: dict[tuple[int, int], History] = {}
        self.area = LiveArea(shown, transient=True)

    def close(self) -> None:
        self.area.close()

    def announce(self, trial: Trial, outcome: Outcome, total: int) -> None:
        self.histories.pop(trial.key, None)
        self.ended += 1
        what = f"score {_number(outcome.score, 2)} after {_number(outcome.steps, 0)} steps"
        if outcome.status == "pruned":
            what = f"pruned at {_number(outcome.steps, 0)} steps"
        elif outcome.cause:
            what = f"failed: {gist(outcome.cause)}"
        name = printable(label(trial.setup.chosen))
        if self.shown:
            tell(f"{self.ended}/{total} {name}, seed {trial.seed}: {what}")

    def _row(self, trial: Trial) -> list[Text | ProgressBar]:
        history = self.histories.setdefault(trial.key, History(Folder(trial.run).metrics))
        with contextlib.suppress(UsageError):
            history.refresh()
        step, speed = history.last("step"), history.last("steps_per_second")
        scores = (_number(history.last(key), 1) for key in ("return_mean", "eval_mean"))
        return [
            Text(printable(label(trial.setup.chosen))),
            Text(str(trial.seed)),
            ProgressBar(trial.setup.settings.steps, step or 0, width=12),
            *map(Text, (_number(step, 0), _number(speed, 0), *scores)),
        ]

    def show(self, running: list[Trial], total: int) -> None:
        if not self.area.active:
            return
        elapsed = datetime.timedelta(seconds=round(time.monotonic() - self.started))
        table = Table(box=None, caption=f"{self.ended} of {total} trials, {elapsed}")
        table.add_column("settings")
        for heading in ("seed", "", "step", "steps/s", "return", "eval"):
            table.add_column(heading, justify="right", no_wrap=True)
        for trial in running:
            table.add_row(*self._row(trial))
        self.area.draw(table)
