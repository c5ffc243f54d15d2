"""An agent's episodes as a video's frames, with its Q-values beside the game if wanted."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

from qcade.state import Array
from qcade.video.pictures import fitted
from qcade.video.playthrough import Playthrough, TimeStep
from qcade.video.text import font
from qcade.video.video import video_picture

PANEL_WIDTH, MARGIN, ROW, TRACE_HEIGHT = 340, 16, 20, 56
MOST_BARS = 18
_PAPER, _INK, _FAINT, _CHOSEN = "#14171c", "#e8ebf0", "#5b6676", "#ffb238"


def _panel(now: TimeStep, height: int) -> Array:
    """With too many actions to list, it shows the chosen one and the best of the rest."""
    q, spec = np.nan_to_num(now.q), now.spec
    ranking = np.lexsort((-q, ~now.allowed, np.arange(len(q)) != now.action))
    listed = sorted(ranking[:MOST_BARS].tolist())
    height = max(height, (len(listed) + 3) * ROW + TRACE_HEIGHT + 3 * MARGIN)
    panel = Image.new("RGB", (PANEL_WIDTH, height), _PAPER)
    draw, right, small = ImageDraw.Draw(panel), PANEL_WIDTH - MARGIN, font(13)
    draw.text((MARGIN, MARGIN), f"score {now.scores.sum():,.6g}", _INK, font(16))
    draw.text((right, MARGIN + 2), f"step {now.step:,}", _INK, small, anchor="ra")
    if len(spec.parts) > 1:
        each = (f"{game} {own:,.6g}" for game, own in zip(spec.parts, now.scores, strict=True))
        draw.text((MARGIN, MARGIN + ROW), "  ".join(each), _INK, small)
    # Actions differ by far less than they are worth, so the bars span their range and not zero.
    low, span = q[listed].min(), max(np.ptp(q[listed]), 0.02 * abs(q[listed]).max(), 1e-9)
    for row, action in enumerate(listed):
        top = MARGIN + (row + 2) * ROW
        chosen = action == now.action and not now.over
        ink = _CHOSEN if chosen else _INK if now.allowed[action] else _FAINT
        draw.text((MARGIN, top), " ".join(spec.actions.name(action).split())[:13], ink, small)
        end = 136 + round(112 * (q[action] - low) / span)
        draw.rectangle((128, top + 2, end, top + ROW - 7), _CHOSEN if chosen else _FAINT)
        draw.text((right, top), f"{now.q[action]:.4g}", ink, small, anchor="ra")
    values, bottom = np.nan_to_num(now.values), height - MARGIN
    draw.text((MARGIN, bottom - TRACE_HEIGHT - ROW), f"value {values[-1]:.4g}", _INK, small)
    across = np.linspace(MARGIN, right, max(len(values), 100))
    up = bottom - TRACE_HEIGHT * (values - values.min()) / (np.ptp(values) or 1)
    draw.line(list(zip(across.tolist(), up.tolist(), strict=False)), _CHOSEN, 2)
    return np.asarray(panel)


class Recording:
    """Iterating plays the episodes. Each gives a frame more than it has steps."""

    def __init__(self, play: Playthrough, episodes: int, q_values: bool) -> None:
        self.play, self.episodes, self.q_values = play, episodes, q_values
        self.returns: list[float] = []
        self.lengths: list[int] = []

    def __iter__(self) -> Iterator[Array]:
        play, size = self.play, None
        while True:
            now, screen = play.now, play.screen()
            picture = video_picture(now.observed() if screen is None else screen)
            if self.q_values:
                size = size or picture.shape[:2]  # the panel stays put when a screen changes size
                panel = _panel(now, size[0])
                picture = np.hstack([fitted(picture, len(panel), size[1]), panel])
            yield picture
            if not now.over:
                play.step()
                continue
            self.returns.append(float(now.scores.sum()))
            self.lengths.append(now.step)
            if len(self.returns) == self.episodes:
                return
            play.restart()
