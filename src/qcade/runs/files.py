"""Writing files so that a reader, or a power cut, never finds half of one."""

import contextlib
import errno
import json
import math
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qcade.errors import RunError, UsageError

PARTIAL = ".partial"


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


def sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        sync_folder(path.parent)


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
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
