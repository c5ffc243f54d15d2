"""What a search needs of an environment."""

from collections.abc import Hashable
from typing import Protocol

from qcade.state import Array


class Simulator(Protocol):
    """Plays imagined futures from where the real environment stands, and never changes that."""

    def anchor(self, row: Array) -> Hashable:
        """Start from the real environment as it is now. `row` is its newest, of length 1.

        Gives the outcome that `step` would have reported on getting here.
        """

    def restart(self) -> None:
        """Go back to the anchor, with luck that has not been used before."""

    def choices(self) -> list[int]:
        """The actions worth trying now, never none, in a new list."""

    def step(self, action: int) -> tuple[float, bool, Hashable]:
        """The reward, whether that was the end, and a key that tells chance's outcomes apart."""

    def roll_out(self, depth: int, gamma: float) -> tuple[float, bool]:
        """The discounted return of up to `depth` random choices, and whether they reached the
        episode's end. Restart after this."""

    def write_row(self, rows: Array, index: int) -> None:
        """What an agent would know now."""
