"""An agent's episodes as a video's frames, with its Q-values and saliency if wanted."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from qcade.state import Array
from qcade.video.game import Saliency, TimeStep
from qcade.video.pictures import HEAT_COLOUR, fitted
from qcade.video.playthrough import Playthrough
from qcade.video.text import font
from qcade.video.video import video_picture

PANEL_WIDTH, MARGIN, ROW, TRACE_HEIGHT = 340, 16, 20, 56
RIGHT = PANEL_WIDTH - MARGIN
MOST_BARS = 18
_PAPER, _INK, _FAINT, _CHOSEN = "#14171c", "#e8ebf0", "#8591a3", "#ffb238"

Colour = str | tuple[int, int, int]


def _bar(
    draw: ImageDraw.ImageDraw, row: int, entry: tuple[str, float, float], ink: str, fill: Colour
) -> None:
    """`entry` is its label, its number, and its length from 0 to 1."""
    (label, value, length), top = entry, MARGIN + (row + 2) * ROW
    label = " ".join(label.split())
    label = label if len(label) <= 13 else f"{label[:6]}…{label[-6:]}"  # an index is at the end
    draw.text((MARGIN, top), label, ink, font(13))
    draw.rectangle((128, top + 2, 130 + round(118 * length), top + ROW - 7), fill)
    draw.text((RIGHT, top), f"{value:.4g}", ink, font(13), anchor="ra")


def _values_panel(now: TimeStep, height: int) -> Array:
    """With too many actions to list, it shows the chosen one and the best of the rest."""
    assert now.q is not None
    q, spec, allowed = np.nan_to_num(now.q), now.spec, now.allowed
    ranking = np.lexsort((-q, ~allowed, np.arange(len(q)) != now.action))
    listed = sorted(ranking[:MOST_BARS].tolist())
    height = max(height, (len(listed) + 3) * ROW + TRACE_HEIGHT + 3 * MARGIN)
    panel = Image.new("RGB", (PANEL_WIDTH, height), _PAPER)
    draw, small = ImageDraw.Draw(panel), font(13)
    draw.text((MARGIN, MARGIN), f"score {now.scores.sum():,.6g}", _INK, font(16))
    draw.text((RIGHT, MARGIN + 2), f"step {now.step:,}", _INK, small, anchor="ra")
    if len(spec.parts) > 1:
        each = (f"{game} {own:,.6g}" for game, own in zip(spec.parts, now.scores, strict=True))
        draw.text((MARGIN, MARGIN + ROW), "  ".join(each), _INK, small)
    elif spec.players == 2 and not now.over:
        mover = ("first", "second")[now.player]
        draw.text((MARGIN, MARGIN + ROW), f"the {mover} player moves", _INK, small)
    # Actions differ by far less than they are worth, so the bars span their range and not zero.
    legal = q[[action for action in listed if allowed[action]]]
    low, span = legal.min(), max(np.ptp(legal), 0.02 * abs(legal).max(), 1e-9)
    for row, action in enumerate(listed):
        length = 0.05 + 0.95 * (q[action] - low) / span if allowed[action] else 0
        entry = spec.actions.name(action), now.q[action], length
        if action == now.action and not now.over:
            _bar(draw, row, entry, _CHOSEN, _CHOSEN)
        else:
            _bar(draw, row, entry, _INK if allowed[action] else _FAINT, _FAINT)
    values, bottom = np.nan_to_num(now.values), height - MARGIN
    title = "value" if spec.players == 1 else "first player's value"
    draw.text((MARGIN, bottom - TRACE_HEIGHT - ROW), f"{title} {values[-1]:.4g}", _INK, small)
    across = np.linspace(MARGIN, RIGHT, max(len(values), 100))
    up = bottom - TRACE_HEIGHT * (values - values.min()) / (np.ptp(values) or 1)
    draw.line(list(zip(across.tolist(), up.tolist(), strict=False)), _CHOSEN, 2)
    return np.asarray(panel)


def _saliency_panel(now: TimeStep, saliency: Saliency, height: int) -> Array:
    entries = now.numbers(saliency, MOST_BARS)
    height = max(height, (len(entries) + 2) * ROW + 2 * MARGIN)
    panel = Image.new("RGB", (PANEL_WIDTH, height), _PAPER)
    draw = ImageDraw.Draw(panel)
    draw.text((MARGIN, MARGIN), "what the choice depends on", _INK, font(16))
    for row, entry in enumerate(entries):
        _bar(draw, row, entry, _INK, HEAT_COLOUR)
    return np.asarray(panel)


class Recording:
    """Iterating plays the episodes. Each gives a frame more than it has steps."""

    def __init__(self, play: Playthrough, episodes: int, q_values: bool, saliency: bool) -> None:
        self.play, self.episodes, self.q_values, self.saliency = play, episodes, q_values, saliency
        self.size: tuple[int, ...] | None = None
        self.returns: list[float] = []
        self.lengths: list[int] = []

    def _frame(self, now: TimeStep) -> Array:
        saliency = self.play.saliency(now) if self.saliency else {}
        screen = self.play.salient_screen(now, self.play.screen(), saliency)
        picture = video_picture(now.observed() if screen is None else screen)
        self.size = self.size or picture.shape  # the panels stay put when a screen changes size
        panels = [_values_panel(now, self.size[0])] if self.q_values else []
        if saliency and now.numbers():
            panels.append(
                _saliency_panel(now, saliency, len(panels[0]) if panels else self.size[0])
            )
        if not panels:
            return picture
        height = max(map(len, panels))
        beside = (fitted(panel, height, PANEL_WIDTH) for panel in panels)
        return np.hstack([fitted(picture, height, self.size[1]), *beside])

    def __iter__(self) -> Iterator[Array]:
        while True:
            now = self.play.now
            yield self._frame(now)
            if not now.over:
                assert now.action is not None
                self.play.step(now.action)
                continue
            self.returns.append(float(now.scores.sum()))
            self.lengths.append(now.step)
            if len(self.returns) == self.episodes:
                return
            self.play.restart()
