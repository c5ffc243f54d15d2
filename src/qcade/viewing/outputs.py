"""The file that a command writes: checked before the work, and put in place only when whole."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from qcade.errors import UsageError
from qcade.runs.files import PARTIAL, writing


def output_kind(path: Path, *suffixes: str) -> str:
    """Which of `suffixes` the path has. It must be a place that can be written."""
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot write {path}: the name must end in {' or '.join(suffixes)}.")
    try:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Give a file's name.")
        existing = next(folder for folder in path.absolute().parents if folder.exists())
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another name.") from None
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UsageError(f"{existing} is not a writable folder. Choose another place.")
    return path.suffix.lower()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` unless there is an error."""
    partial = path.with_name(f".{secrets.token_hex(4)}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
