"""A text game's screen, with its colour codes read and every other control code dropped."""

from typing import NamedTuple

from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

MOST_CHARACTERS = 50_000


class Span(NamedTuple):
    text: str
    colour: str | None
    background: str | None


def coloured_spans(screen: str) -> list[Span]:
    text = Text.from_ansi(screen[:MOST_CHARACTERS].replace("\r\n", "\n").rstrip("\n"), end="")
    text.expand_tabs(8)
    spans = []
    for piece, style, _ in text.render(Console()):
        style = style or Style.null()
        colour, background = (
            None if own is None or own.is_default else own.get_truecolor(MONOKAI).hex
            for own in (style.color, style.bgcolor)
        )
        if style.reverse:
            colour, background = background or "#000000", colour or "#ffffff"
        shown = "".join(each for each in piece if each >= " " or each == "\n")
        spans.append(Span(shown, colour, background))
    return spans
