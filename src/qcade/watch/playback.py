"""Plays a game at a watchable pace, and does what the page's controls say."""

import contextlib
import math
import queue
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from qcade.errors import RunError, UsageError, notes
from qcade.video.game import TRACE_STEPS, Game
from qcade.watch.frames import Frame, Message
from qcade.watch.joystick import Joystick

SLOWEST, FASTEST = 1 / 16, 64.0
# Above this speed, a step that no page is sent is not drawn: drawing costs more than playing.
FASTEST_ALL_DRAWN = 4.0
FRAME_SECONDS = 1 / 40  # faster play skips frames, but never steps
LAST_FRAME_SECONDS = 1.0
IDLE_SECONDS = 0.2
MOST_LAG_SECONDS = 0.25
MOST_HISTORY_BYTES = 2**26  # of observations

# From the page's commands to a new frame, if there is one, and the seconds until the next call.
Update = Callable[[list[Message]], tuple[Message | None, float]]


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

    def __init__(self, game: Game, weights_step: int | None = None) -> None:
        self.game, self.joystick, self.weights_step = game, Joystick(game), weights_step
        self.watched = self.paused = self.driving = self.saliency = False
        self.speed, self.due = 1.0, -math.inf
        self.failure: str | None = None
        self.hint: str | None = None  # until the next step
        self.taken: int | None = None  # the person's last action
        self.returns: list[float] = []
        size = sum(stack.nbytes for stack in game.now.stacks.values())
        self.history: deque[Frame] = deque(maxlen=1 + min(TRACE_STEPS, MOST_HISTORY_BYTES // size))
        self._arrived()

    def offers(self) -> list[str]:
        """The controls that the page shows. Commands for any others are ignored."""
        return ["pause", "back", "step", "restart", "speed", "saliency", "drive"]

    def update(self, commands: list[Message]) -> tuple[Message | None, float]:
        started = time.monotonic()
        lag = MOST_LAG_SECONDS if self._running() else 0  # a wait is not made up for
        self.due = max(self.due, started - lag)
        for command in commands:
            do, value = command.get("do"), command.get("value")
            if do in ("watched", "hold", "release", *self.offers()):
                self._handle(do, value)
                self.changed = True
        while self._running() and self.due <= time.monotonic():
            self._advance()
            self.due += self._period()
            if time.monotonic() > started + FRAME_SECONDS:
                break
        frame = None
        if self.watched and self.changed:
            frame, self.changed = self._message(), False
        wait = max(self.due, started + FRAME_SECONDS) - time.monotonic()
        return frame, min(max(wait, 0), IDLE_SECONDS) if self._running() else IDLE_SECONDS

    def _period(self) -> float:
        return (LAST_FRAME_SECONDS if self.game.now.over else 1 / self.game.fps) / self.speed

    def _persons_turn(self) -> bool:
        return self.driving and not (self.game.now.over or self.failure)

    def _waiting(self) -> bool:
        """For the person, in a game that does not run on."""
        return self._persons_turn() and self.joystick.waits

    def _running(self) -> bool:
        return self.watched and not (self.paused or self.failure or self._waiting())

    def _handle(self, do: str, value: Any) -> None:
        match do, value:
            case "watched", bool(watched):
                self.watched = watched
                if not watched:
                    self.joystick.release()
            case "pause", bool(paused):
                self.paused, self.back = paused, 0
                self.joystick.presses.clear()
            case "back", _:
                self.history[-1].draw(self.game)
                self.paused, self.back = True, min(self.back + 1, len(self.history) - 1)
            case "step", _ if self.back:
                self.back -= 1
            case "step", _:
                self.paused = True
                self._advance()
            case "restart", _:
                self._restart()
                self.due = time.monotonic() + self._period()
            case "speed", int(speed) | float(speed) if SLOWEST <= speed <= FASTEST:
                self.speed, self.due = float(speed), time.monotonic()
            case "saliency", bool(wanted):
                self.saliency = wanted
            case "drive", bool(driving):
                self.driving, self.back, self.taken = driving, 0, None
                self.joystick.release()
            case ("release", _) | ("hold", None):
                self.joystick.held = value
            case "hold", _ if self._persons_turn():
                self._press(value)

    def _press(self, position: Any) -> None:
        """Where the game is standing still, one press is one move, and is played at once."""
        self.joystick.held, action = position, self.joystick.action(position)
        if self.back:  # the person was looking at another position
            self.back = 0
        elif not (self.paused or self._waiting()):
            self.joystick.presses.append(position)
        elif action is None:
            self.hint = "That move is not possible here"
        else:
            self._play(action)
            self.due = time.monotonic() + self._period()

    def _advance(self) -> None:
        if self.failure or self.game.now.over:
            self._restart()
        elif self._waiting():
            self.hint = "Your move: press a key or a button"
        else:
            action = self.joystick.next_action() if self._persons_turn() else self._agents_action()
            assert action is not None
            self._play(action)

    def _agents_action(self) -> int | None:
        return self.game.now.action

    def _play(self, action: int) -> None:
        self.taken = action if self._persons_turn() else None
        with self._changing_the_game():
            self.game.step(action)

    def _restart(self) -> None:
        self.taken = None
        self.joystick.presses.clear()
        with self._changing_the_game():
            self.game.restart()

    @contextlib.contextmanager
    def _changing_the_game(self) -> Iterator[None]:
        if self.speed <= FASTEST_ALL_DRAWN:
            self.history[-1].draw(self.game)
        try:
            yield
        except (RunError, UsageError) as error:
            self.failure, self.changed = str(error), True
            notes.warning(f"In the watched game: {error}")
        else:
            self._arrived()

    def _arrived(self, **extras: Any) -> None:
        now = self.game.now
        self.history.append(Frame(now, {"weights_step": self.weights_step, **extras}))
        if now.over:
            self.returns = [*self.returns[-4:], float(now.scores.sum())]
        self.failure = self.hint = None
        self.back, self.changed = 0, True

    def _message(self) -> Message:
        self.history[-1].draw(self.game)
        return self.history[-1 - self.back].message(self.game if self.saliency else None) | {
            "controls": True,
            "offers": self.offers(),
            "paused": self.paused,
            "back": self.back,
            "earlier": len(self.history) - 1 - self.back,
            "speed": self.speed,
            "saliency": self.saliency,
            "driving": self.driving,
            "your_turn": self._persons_turn(),
            "waiting": self._waiting(),
            "keys": self.joystick.keys() if self.driving else None,
            "idle": self.joystick.idle,
            "held": None if self.back else self.taken,
            "returns": self.returns,
            "hint": self.hint,
            "notice": self.failure and f"{self.failure}\nRestart begins another episode.",
        }
