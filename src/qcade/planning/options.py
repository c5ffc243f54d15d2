"""How to search. Flags and keywords are both read here."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from qcade.config.values import choice, number
from qcade.errors import UsageError

PLAYOUTS = 100
DEPTH = 20
GAMMA = 0.95
EXPLORATION = 1.0
GUIDED_EXPLORATION = 0.7
GUIDE_BATCH = 16
MOST_PLAYOUTS = 10**6
# Such games pay at the end, so a roll-out has to get there.
TWO_PLAYERS: dict[str, Any] = dict(depth=200, gamma=0.99, exploration=0.5)


@dataclass(frozen=True)
class Options:
    method: str = "uct"
    depth: int = DEPTH
    gamma: float = GAMMA
    exploration: float = EXPLORATION
    batch_size: int = GUIDE_BATCH


def read_options(
    method: Any, depth: Any, gamma: Any, exploration: Any, batch_size: Any, guided: bool
) -> dict[str, Any]:
    """Checked values for the options that were given."""
    given: dict[str, Any] = {"method": choice("method", method, ("uct", "flat"))}
    for name, value, kind, low, high in (
        ("depth", depth, int, 0, 100_000),
        ("gamma", gamma, float, 0, 1),
        ("exploration", exploration, float, 0, 1_000),
        ("batch_size", batch_size, int, 1, 4_096),
    ):
        if value is not None:
            given[name] = number(name, value, kind, low, high)
    if given["method"] == "flat" and (guided or "exploration" in given):
        raise UsageError("Flat Monte Carlo takes no guide and no exploration. Use --method uct.")
    if "batch_size" in given and not guided:
        raise UsageError("batch_size is how many positions a guide rates at once. Add --guide.")
    return given


def read_budgets(playouts: Any) -> list[int]:
    """In rising order, from a number, a list, or text such as 10,100,1k."""
    several = isinstance(playouts, Iterable) and not isinstance(playouts, str)
    words = []
    for item in playouts if several else [playouts]:
        # 1,000 is one number, and 10,100 is two.
        words += re.split(r"\s+|,(?!0\d\d\b)\s*", str(item).strip())
    budgets = {number("playouts", word, int, 1, MOST_PLAYOUTS) for word in words}
    if not budgets:
        raise UsageError("playouts is empty. Give at least one number, such as 100.")
    return sorted(budgets)
