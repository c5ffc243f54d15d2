"""Writing files so that a reader, or a power cut, never finds half of one."""

import contextlib
import errno
import json
import math
import os
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qcade.errors import RunError, UsageError, notes

PARTIAL = ".partial"
PATIENCE_SECONDS = 10.0
BRIEF_PATIENCE_SECONDS = 0.5


class HeldOpen(RunError):
    """Windows does not replace a file while another program has it open."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "The disk is full: free some space" if full else "Make the folder writable"
        raise RunError(
            f"Cannot write {path}: {error.strerror}. {remedy}, then try again. "
            "What was saved before is whole."
        ) from None


def sync_to_disk(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
        import fcntl

        with contextlib.suppress(OSError):  # a network's file system may lack it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


def _replace(partial: Path, path: Path, patience_seconds: float | None = None) -> None:
    """Waits for whoever is reading `path`. qcade's own readers hold a file only for a moment."""
    deadline = time.monotonic() + (patience_seconds or PATIENCE_SECONDS)
    while True:
        with contextlib.suppress(PermissionError):
            partial.replace(path)
            return
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    raise HeldOpen(
        f"Cannot replace {path}: another program has it open, or it is protected. Close that "
        "program, then try again. What was saved before is whole."
    )


def write_atomically(path: Path, content: bytes, patience_seconds: float | None = None) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                sync_to_disk(file.fileno())
            _replace(partial, path, patience_seconds)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)


class DeferredFiles:
    """Files that a run replaces as it goes. One that a reader holds waits for a later write."""

    def __init__(self) -> None:
        self.waiting: dict[Path, bytes] = {}

    def write(self, path: Path, content: bytes) -> None:
        was_held = path in self.waiting
        self.waiting[path] = content
        for each in list(self.waiting):
            with contextlib.suppress(HeldOpen):
                self._write(each, BRIEF_PATIENCE_SECONDS)
        if path in self.waiting and not was_held:
            notes.warning(f"Another program has {path} open, so it will be replaced later.")

    def finish(self) -> None:
        """Raises HeldOpen if a file is still held."""
        for path in list(self.waiting):
            self._write(path, PATIENCE_SECONDS)

    def _write(self, path: Path, patience_seconds: float) -> None:
        write_atomically(path, self.waiting[path], patience_seconds)
        del self.waiting[path]


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def strict_json(value: Any) -> str:
    """With null in place of NaN and infinity."""
    return json.dumps(_finite(value))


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
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
