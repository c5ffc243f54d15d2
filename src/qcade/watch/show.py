"""Plays at a watchable pace, and does what the page's controls say."""

import contextlib
import math
import queue
import time
from collections.abc import Callable
from typing import Any

from qcade.errors import RunError, notes
from qcade.runs.files import strict_json
from qcade.video.playthrough import Playthrough
from qcade.watch.scene import scene

SLOWEST, FASTEST = 1 / 16, 64.0
FRAME_SECONDS = 1 / 40  # faster play skips frames, but never steps
LINGER_SECONDS = 1.0  # on an episode's last frame
IDLE_SECONDS = 0.1
MOST_LAG_SECONDS = 0.25

Command = dict[str, Any]


class Show:
    """Commands come from pages, so they may hold anything; one that makes no sense is ignored."""

    def __init__(
        self,
        play: Playthrough,
        commands: "queue.SimpleQueue[Command]",
        publish: Callable[[str], None],
        weights_step: int,
    ) -> None:
        self.play, self.commands, self.publish = play, commands, publish
        # Newer weights count from the next step: the Q-values on show came from the old ones.
        self.weights_step = self.rated_with = weights_step
        self.watched = self.paused = self.driving = False
        self.speed = 1.0
        self.held: int | None = None  # the person's joystick
        self.tapped: int | None = None  # so that a press between two steps still counts
        self.failure: str | None = None
        self.returns: list[float] = []
        self.due = self.shown_at = -math.inf
        self.changed = True
        names = [name.lower() for name in play.spec.actions.names]
        self.resting = next((i for i, n in enumerate(names) if n in ("noop", "nothing")), None)

    def turn(self) -> None:
        """Waits briefly for a command, then plays and publishes whatever is due."""
        wait = self.due - time.monotonic() if self._running() else IDLE_SECONDS
        with contextlib.suppress(queue.Empty):
            self.obey(self.commands.get(timeout=min(max(wait, 0), IDLE_SECONDS)))
            while not self.commands.empty():
                self.obey(self.commands.get())
        now = time.monotonic()
        if self._running() and now >= self.due:
            self._advance()
            period = LINGER_SECONDS if self.play.moment.over else 1 / self.play.fps
            self.due = max(self.due, now - MOST_LAG_SECONDS) + period / self.speed
        hurried = self._running() and self.due < self.shown_at + FRAME_SECONDS * 1.5
        if self.watched and self.changed and not (hurried and now < self.shown_at + FRAME_SECONDS):
            self.publish(self.frame())
            self.changed, self.shown_at = False, time.monotonic()

    def _running(self) -> bool:
        waiting = self.driving and self._persons_action() is None and not self.play.moment.over
        running = self.watched and not (self.paused or self.failure or waiting)
        if not running:
            self.due = max(self.due, time.monotonic())  # a wait is not made up for
        return running

    def _persons_action(self) -> int | None:
        """A game with no way to do nothing waits for a key, as a board game should."""
        allowed = self.play.moment.allowed
        choices = (self.tapped, self.held, self.resting)
        return next((each for each in choices if each is not None and allowed[each]), None)

    def obey(self, command: Command) -> None:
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
            case "hold", int(action) if self.driving and 0 <= action < len(self.play.moment.q):
                self.held = self.tapped = int(action)
            case _:
                return
        self.changed = True

    def _advance(self, restart: bool = False) -> None:
        play = self.play
        try:
            if restart or self.failure or play.moment.over:
                play.restart()
            else:
                play.step(self._persons_action() if self.driving else None)
                if play.moment.over:
                    self.returns = [*self.returns[-4:], float(play.moment.scores.sum())]
            self.failure, self.rated_with = None, self.weights_step
        except RunError as error:
            self.failure = str(error)
            notes.warning(f"In the watched game: {error}")
        self.tapped, self.changed = None, True

    def frame(self) -> str:
        controls = {
            "kind": "frame",
            "controls": True,
            "paused": self.paused,
            "speed": self.speed,
            "driving": self.driving,
            "held": self._persons_action() if self.driving else None,
            "returns": self.returns,
            "weights_step": self.rated_with,
            "notice": self.failure and f"{self.failure}\nRestart begins another episode.",
        }
        return strict_json(scene(self.play.moment, self.play.screen()) | controls)
