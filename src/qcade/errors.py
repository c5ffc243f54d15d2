"""The two ways that qcade fails, and the notes that it prints on the way."""

import contextlib
import difflib
import importlib
import logging
import re
import sys
from collections.abc import Iterable
from types import ModuleType

notes = logging.getLogger("qcade")


class UsageError(ValueError):
    """A ValueError: the input was wrong. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Something failed while running: the environment, the disk, or learning itself."""


class WarnOnce:
    """Gives the first warning on each topic, and drops the rest."""

    def __init__(self) -> None:
        self.topics: set[str] = set()

    def __call__(self, topic: str, message: str) -> None:
        if topic not in self.topics:
            self.topics.add(topic)
            notes.warning(message)


def tell(message: object) -> None:
    """A line on standard error, whatever the level of the notes."""
    with contextlib.suppress(OSError):  # after a hang-up there is no terminal
        print(message, file=sys.stderr, flush=True)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower()[:200], by_lower, n=1)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""


def printable(text: str) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e]", " ", text)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs the {extra} extra ({error}). "
            f'In qcade\'s folder, run: pip install ".[{extra}]"'
        ) from None
