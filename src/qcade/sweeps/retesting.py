"""Moved to sweep.py."""

from typing import Any

from qcade.sweeps.ranking import Sweep
from qcade.sweeps.sweep import retest


class Retest:
    def __init__(self, path: Any, test: Any, *more: Any) -> None:
        self.path, self.test = path, test
        self.more = dict(zip(("env", "device", "threads", "trust"), more, strict=True))

    def run(self, workers: int | None, signals: Any) -> Sweep:
        return retest(self.path, self.test, signals, workers=workers, **self.more)
