"""A part of the terminal that is redrawn in place."""

import contextlib
import sys

from rich.console import Console, RenderableType
from rich.live import Live


class LiveArea:
    """On standard error, and only if that is a terminal. Losing the terminal is no failure."""

    def __init__(self, wanted: bool = True, transient: bool = False) -> None:
        self.active = wanted and sys.stderr.isatty()
        self._live = Live(
            console=Console(stderr=True),
            auto_refresh=False,
            transient=transient,
            redirect_stdout=False,
        )
        if self.active:
            self._live.start()

    def draw(self, content: RenderableType) -> None:
        with contextlib.suppress(OSError):
            self._live.update(content, refresh=True)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()
