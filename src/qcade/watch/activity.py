"""Whether another process is training a run, which shows in its folder's lock."""

import time
from pathlib import Path

import filelock

from qcade.errors import notes
from qcade.runs.folder import LOCK, Folder


def is_training(run: Path) -> bool:
    if not (run / LOCK).is_file():
        return False
    try:
        with filelock.FileLock(run / LOCK, blocking=False):
            return False
    except OSError as error:
        return isinstance(error, filelock.Timeout)


def await_first_weights(run: Path) -> None:
    model = Folder(run).model
    if not model.exists() and is_training(run):
        notes.info("Waiting for the run's first weights, from an evaluation or a checkpoint.")
        while not model.exists() and is_training(run):
            time.sleep(0.25)
