"""The page's other uses: a match against the agent, a person's own games, and a search."""

import queue
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from qcade.errors import RunError, UsageError, tell
from qcade.state import Array
from qcade.video.game import Game, TimeStep
from qcade.watch.frames import Message
from qcade.watch.playback import Playback, serve

if TYPE_CHECKING:
    from qcade.watch.server import Server

MOST_PLAYOUTS = 10_000
REPLY_SECONDS = 0.4  # so that the person sees their own move first
FIRST_PAGE_SECONDS = 30

# The agent's action, from the episode's seed, its actions so far, and a number of playouts.
Search = Callable[[int, list[int], int], int | None]


class Match(Playback):
    """A game for two. The person takes a seat, or with None leaves both to the agent."""

    def __init__(
        self, game: Game, weights_step: int, seat: int | None, search: Search | None = None
    ) -> None:
        super().__init__(game, weights_step)
        self.seat, self.driving = seat, seat is not None
        self.search, self.playouts = search, 0
        self.search_failure: str | None = None

    def offers(self) -> list[str]:
        own = ["undo"] if self.driving else ["pause", "back", "step", "speed"]
        return [*own, "restart", "saliency", "seat", *(["strength"] if self.search else [])]

    def _persons_turn(self) -> bool:
        return super()._persons_turn() and self.game.now.player == self.seat

    def _waiting(self) -> bool:
        return self._persons_turn() or (self.driving and self.game.now.over)

    def _period(self) -> float:
        return REPLY_SECONDS if self.driving else super()._period()

    def _handle(self, do: str, value: Any) -> None:
        match do, value:
            case "seat", 0 | 1 | None if value != self.seat:
                self.seat, self.driving, self.paused = value, value is not None, False
                if self.game.moves:
                    super()._handle("restart", None)
            case "strength", int(playouts) if 0 <= playouts <= MOST_PLAYOUTS:
                self.playouts, self.search_failure = playouts, None
            case "undo", _ if self._own_moves():
                self._take_back()
            case _:
                super()._handle(do, value)

    def _own_moves(self) -> list[int]:
        return [index for index, (player, _) in enumerate(self.game.moves) if player == self.seat]

    def _take_back(self) -> None:
        """Plays the game again from its seed, up to the person's last move."""
        game = self.game
        kept, self.taken = game.moves[: self._own_moves()[-1]], None
        if game.now.over:
            self.returns = self.returns[:-1]
        with self._changing_the_game():
            game.reset(game.seed)
            for _, action in kept:
                if game.now.over or not game.now.allowed[action]:
                    raise RunError("This game does not repeat from a seed, so it cannot go back.")
                game.step(action)

    def _agents_action(self) -> int | None:
        if self.search and self.playouts:
            actions = [action for _, action in self.game.moves]
            try:
                found = self.joystick.action(self.search(self.game.seed, actions, self.playouts))
                if found is None:
                    raise RunError("This game does not repeat from a seed.")
                return found
            except (UsageError, RunError) as error:
                self.playouts = 0
                self.search_failure = f"The agent cannot search, and plays on without. {error}"
        return super()._agents_action()

    def _message(self) -> Message:
        message = super()._message()
        return message | {
            "seat": self.seat,
            "strength": self.playouts,
            "can_undo": bool(self._own_moves()),
            "notice": message["notice"] or self.search_failure,
        }


class Demonstration(Playback):
    """A person plays with no agent. `keep` saves the rows and seed of each chosen episode."""

    def __init__(self, game: Game, keep: Callable[[Array, int], object] | None) -> None:
        self.keep, self.kept_lengths, self.kept_returns = keep, list[int](), list[float]()
        self.rows: list[Array] = []
        self.save_failure: str | None = None
        super().__init__(game)
        self.driving = True

    def offers(self) -> list[str]:
        if self.keep and self.game.now.over:
            return ["keep", "discard"]
        return ["pause", "restart", "speed"]

    def _waiting(self) -> bool:
        """Also for each episode's first press, so that none begins with nobody playing."""
        now = self.game.now
        return super()._waiting() or now.step == 0 or (now.over and self.keep is not None)

    def _handle(self, do: str, value: Any) -> None:
        now = self.game.now
        if do == "keep" and self.keep:
            try:
                self.keep(np.concatenate(self.rows), self.game.seed)
            except (UsageError, RunError) as error:
                self.save_failure = str(error)
                return
            self.kept_lengths.append(now.step)
            self.kept_returns.append(float(now.scores.sum()))
            tell(f"Kept a game of {now.step:,} steps, return {now.scores.sum():,.6g}")
        super()._handle("restart" if do in ("keep", "discard") else do, value)

    def _arrived(self, **extras: Any) -> None:
        super()._arrived()
        now, self.save_failure = self.game.now, None
        if now.step == 0:
            self.rows.clear()
        if self.keep:
            now.row["last"] = now.over  # the step cap truncates it
            self.rows.append(now.row)

    def _message(self) -> Message:
        message = super()._message()
        kept = len(self.kept_lengths) if self.keep else None
        return message | {"kept": kept, "notice": message["notice"] or self.save_failure}


class SearchView(Playback):
    """Follows a planner in a second environment, since the planner's own is not built to draw.

    The planner waits for the page's pace and its pause, and runs freely with no page in view.
    """

    def __init__(self, game: Game, server: "Server") -> None:
        super().__init__(game)
        self.history.clear()
        self.server, self.commands = server, queue.SimpleQueue[Message]()
        self.moves_granted, self.granted_at, self.in_step = 0, time.monotonic(), False
        server.start(self.commands.put, env=game.source.name.text, run="plan", algo="search")
        tell(f"The search waits up to {FIRST_PAGE_SECONDS} s for the page to be opened.")
        self.first_page_by = time.monotonic() + FIRST_PAGE_SECONDS

    def offers(self) -> list[str]:
        return ["pause", "back", "step", "speed"]

    def show(self, seed: int, row: Array, action: int | None, values: Array, visits: Array) -> None:
        """Before each move, and with no action at the end. Returns when the planner may go on."""
        self._follow(seed, row)
        self.game.now.over = action is None
        self.game.now.decide(values, action)
        self._arrived(visits=visits.tolist())
        self.history[-1].drawn = not self.in_step  # then only the planner's observation is true
        self.due = self.granted_at + self._period()
        serve(self.update, self.commands, self.server.publish, lambda: self.moves_granted)
        self.moves_granted -= 1

    def _follow(self, seed: int, row: Array) -> None:
        game, before = self.game, self.game.now if row["age"][0] else None
        try:
            if before is None:
                game.episode = game.episode + 1 if self.history else 1
                game.reset(seed)
            elif self.in_step:
                game.step(int(row["prev_action"][0]))
            self.in_step = (before is None or self.in_step) and bool(game.rows == row)
        except (UsageError, RunError):
            self.in_step = False
        game.now = TimeStep.of(game.spec, game.episode, row, before)

    def update(self, commands: list[Message]) -> tuple[Message | None, float]:
        result = super().update(commands)
        if self.watched:
            self.first_page_by = 0
        elif not self.paused and time.monotonic() > self.first_page_by:
            self._advance()
        return result

    def _running(self) -> bool:
        return super()._running() and not self.moves_granted

    def _advance(self) -> None:
        self.moves_granted, self.granted_at = self.moves_granted + 1, time.monotonic()


def play(playback: Demonstration, server: "Server", stopped: Callable[[], object]) -> None:
    commands = queue.SimpleQueue[Message]()
    server.start(commands.put, env=playback.game.source.name.text, run="play", algo="no agent")
    serve(playback.update, commands, server.publish, stopped)
