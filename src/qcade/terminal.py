"""Tables for the terminal, and a part of it that is redrawn in place."""

import contextlib
import io
import sys
from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from qcade.errors import printable

_NEVER_WRAPS = 10**6


def table_text(rows: Sequence[Sequence[str]], headings: Sequence[str] = ()) -> str:
    """Plain text, with each row on one line. Under headings, all but the first column are numbers,
    and align to the right."""
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=bool(headings))
    for index in range(len(headings)):
        table.add_column(justify="right" if index else "left")
    for row in [headings, *rows] if headings else rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    text = io.StringIO()
    Console(file=text, width=_NEVER_WRAPS, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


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
