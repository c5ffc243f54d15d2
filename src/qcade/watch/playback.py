"""Plays a game at a watchable pace, does what the page's controls say, and describes each frame."""

import base64
import contextlib
import math
import queue
import time
from collections.abc import Callable
from typing import Any

import cv2

from qcade.errors import RunError, UsageError, notes
from qcade.state import Array
from qcade.video.pictures import at_viewing_size, observed_tiles
from qcade.video.playthrough import Playthrough, TimeStep
from qcade.video.text import coloured_spans

SLOWEST, FASTEST = 1 / 16, 64.0
FRAME_SECONDS = 1 / 40  # faster play skips frames, but never steps
LAST_FRAME_SECONDS = 1.0
IDLE_SECONDS = 0.2
MOST_LAG_SECONDS = 0.25
LARGEST_SCREEN, LARGEST_TILE = 1024, 160
MOST_PNG_BYTES = 100_000

Message = dict[str, Any]
# From the page's commands to a new frame, if there is one, and the seconds until the next call.
Update = Callable[[list[Message]], tuple[Message | None, float]]


def _data_url(picture: Array, largest: int) -> str:
    """Exact, unless that would be too much for a slow link."""
    pixels = cv2.cvtColor(at_viewing_size(picture, 1, largest), cv2.COLOR_RGB2BGR)
    kind, encoded = "png", cv2.imencode(".png", pixels)[1]
    if len(encoded) > MOST_PNG_BYTES:
        kind, encoded = "jpeg", cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.tobytes()).decode()}"


def frame_of(now: TimeStep, screen: Array | str | None) -> Message:
    spec, shown = now.spec, now.observed() if screen is None else screen
    return {
        "episode": now.episode,
        "step": now.step,
        "over": now.over,
        "rendered": screen is not None,
        "text": coloured_spans(shown) if isinstance(shown, str) else None,
        "picture": None if isinstance(shown, str) else _data_url(shown, LARGEST_SCREEN),
        "tiles": [
            [field.name, _data_url(tile, LARGEST_TILE)]
            for field in spec.images
            for tile in observed_tiles(field, now.stacks[field.name])
        ],
        "numbers": now.numbers(),
        "actions": [spec.actions.name(index) for index in range(spec.actions.count)],
        "q": now.q.tolist(),
        "allowed": now.allowed.tolist(),
        "action": now.action,
        "games": spec.parts,
        "scores": now.scores.tolist(),
        "values": [float(f"{value:.5g}") for value in now.values],
    }


def serve(
    update: Update,
    commands: "queue.SimpleQueue[Message]",
    publish: Callable[..., None],
    done: Callable[[], object],
) -> None:
    """Calls `update` whenever it is due or a command comes, and publishes its frames."""
    wait = 0.0
    while not done():
        received = []
        with contextlib.suppress(queue.Empty):
            received.append(commands.get(timeout=wait))
            while True:
                received.append(commands.get_nowait())
        frame, wait = update(received)
        if frame:
            publish("frame", **frame)


class Playback:
    """Commands come from pages, so they may hold anything; one that makes no sense is ignored."""

    def __init__(self, play: Playthrough, weights_step: int) -> None:
        self.play = play
        # Newer weights count from the next step: the Q-values on show came from the old ones.
        self.weights_step = self.shown_weights_step = weights_step
        self.watched = self.paused = self.driving = False
        self.speed = 1.0
        self.held: int | None = None  # the person's joystick
        self.tapped: int | None = None  # so that a press between two steps still counts
        self.failure: str | None = None
        self.returns: list[float] = []
        self.due = -math.inf
        self.changed = True
        names = [name.lower() for name in play.spec.actions.names]
        self.noop = next((i for i, n in enumerate(names) if n in ("noop", "nothing")), None)

    def update(self, commands: list[Message]) -> tuple[Message | None, float]:
        started = time.monotonic()
        lag = MOST_LAG_SECONDS if self._running() else 0  # a wait is not made up for
        self.due = max(self.due, started - lag)
        for command in commands:
            self._handle(command)
        while self._running() and self.due <= time.monotonic() < started + FRAME_SECONDS:
            self._advance()
            period = LAST_FRAME_SECONDS if self.play.now.over else 1 / self.play.fps
            self.due += period / self.speed
        frame = None
        if self.watched and self.changed:
            frame, self.changed = self._frame(), False
        wait = max(self.due, started + FRAME_SECONDS) - time.monotonic()
        return frame, min(max(wait, 0), IDLE_SECONDS) if self._running() else IDLE_SECONDS

    def _running(self) -> bool:
        waiting = self.driving and self._persons_action() is None and not self.play.now.over
        return self.watched and not (self.paused or self.failure or waiting)

    def _persons_action(self) -> int | None:
        """A game with no way to do nothing waits for a key, as a board game should."""
        allowed = self.play.now.allowed
        choices = (self.tapped, self.held, self.noop)
        return next((each for each in choices if each is not None and allowed[each]), None)

    def _handle(self, command: Message) -> None:
        match command.get("do"), command.get("value"):
            case "watched", bool(watched):
                self.watched = watched
                self.held = self.held if watched else None
            case "pause", bool(paused):
                self.paused = paused
            case "step", _:
                self.paused = True
                self._advance()
            case "restart", _:
                self._advance(restart=True)
                self.due = time.monotonic() + 1 / self.play.fps
            case "speed", int(speed) | float(speed) if SLOWEST <= speed <= FASTEST:
                self.speed, self.due = float(speed), time.monotonic()
            case "drive", bool(driving):
                self.driving, self.held, self.tapped = driving, None, None
            case "hold", None:
                self.held = None
            case "hold", int(action) if self.driving and 0 <= action < len(self.play.now.q):
                self.held = self.tapped = int(action)
            case _:
                return
        self.changed = True

    def _advance(self, restart: bool = False) -> None:
        play = self.play
        try:
            if restart or self.failure or play.now.over:
                play.restart()
            else:
                play.step(self._persons_action() if self.driving else None)
                if play.now.over:
                    self.returns = [*self.returns[-4:], float(play.now.scores.sum())]
            self.failure, self.shown_weights_step = None, self.weights_step
        except (RunError, UsageError) as error:
            self.failure = str(error)
            notes.warning(f"In the watched game: {error}")
        self.tapped, self.changed = None, True

    def _frame(self) -> Message:
        return frame_of(self.play.now, self.play.screen()) | {
            "controls": True,
            "paused": self.paused,
            "speed": self.speed,
            "driving": self.driving,
            "held": self._persons_action() if self.driving else None,
            "returns": self.returns,
            "weights_step": self.shown_weights_step,
            "notice": self.failure and f"{self.failure}\nRestart begins another episode.",
        }
