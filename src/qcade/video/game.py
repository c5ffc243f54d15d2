"""One environment that draws itself, stepped one action at a time."""

import contextlib
import io
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from qcade.envs.describe import describe
from qcade.envs.source import Env, Source, default_step_cap
from qcade.envs.terms import Terms, check_fits
from qcade.envs.writer import RowWriter, blame_environment
from qcade.errors import RunError, UsageError, notes
from qcade.games.boards import BoardGame
from qcade.spec import Spec
from qcade.state import Array
from qcade.video.pictures import as_rgb, observed_tiles, scaled, side_by_side, with_heat

if TYPE_CHECKING:
    from qcade.nets.network import Tensors

DEFAULT_FPS = 15.0
TRACE_STEPS = 300
MOST_NUMBERS = 64

# For each field, from 0 to 1: [height, width] for an image, and [size] for any other.
Saliency = dict[str, Array]


@dataclass
class TimeStep:
    """An observation, and what a network or a search makes of it before the action is taken.

    With two players, `scores` and `values` are the first player's, and `q` is the mover's.
    """

    spec: Spec
    episode: int
    row: Array  # of length 1
    scores: Array  # one for each game
    over: bool
    stacks: dict[str, Array]  # for each field, the frames that the network sees, oldest first
    values: list[float]  # the best allowed Q-value of recent steps, this one last
    q: Array | None = None
    action: int | None = None
    state: "Tensors" = field(default_factory=dict)  # the policy's, before this row

    @classmethod
    def of(cls, spec: Spec, episode: int, row: Array, before: "TimeStep | None") -> "TimeStep":
        """`before` is the step that led here, or None at an episode's start."""
        row, scores, values = row.copy(), np.zeros(len(spec.parts)), []
        if before:
            scores = before.scores + before.for_first_player(row["reward"][0])
            values = before.values[1 - TRACE_STEPS :]
        stacks = {field.name: row[field.key] for field in spec.fields}
        return cls(spec, episode, row, scores, bool(row["last"][0]), stacks, values)

    @property
    def step(self) -> int:
        return int(self.row["age"][0])

    @property
    def player(self) -> int:
        return int(self.row["player"][0]) if self.spec.players == 2 else 0

    @property
    def allowed(self) -> Array:
        return self.row["mask"][0] if self.spec.masked else np.ones(self.spec.actions.count, bool)

    def for_first_player(self, values: Array) -> Array:
        return -values if self.player else values

    def decide(self, q: Array, action: int | None) -> None:
        """A search leaves NaN for the actions that it never tried."""
        self.q, self.action = q, action
        best = np.fmax.reduce(q[self.allowed], keepdims=True)
        self.values.append(self.for_first_player(best).item())

    def observed(self, saliency: Saliency | None = None) -> Array | str:
        """The observation, to show for a game that has no screen."""
        tiles = [
            with_heat(tile, saliency[field.name]) if saliency else tile
            for field in self.spec.images
            for tile in observed_tiles(field, self.stacks[field.name][-1:])
        ]
        if tiles:
            return side_by_side(tiles)
        numbers = self.numbers(most=MOST_NUMBERS // 2)
        width = max(10, *(len(label) for label, _, _ in numbers))
        return "\n".join(f"{label:<{width}} {value:>10.4g}" for label, value, _ in numbers)

    def numbers(
        self, saliency: Saliency | None = None, most: int = MOST_NUMBERS
    ) -> list[tuple[str, float, float]]:
        """The label, value and saliency of the first, or most salient, entries outside images."""
        entries = []
        for part in (each for each in self.spec.fields if each.kind != "image"):
            values = self.stacks[part.name][-1].ravel()
            heat = saliency[part.name] if saliency else np.zeros(part.size)
            for index in _largest(heat, most):
                label = f"{part.name}[{index}]" if part.size > 1 else part.name
                entries.append((label, float(values[index]), float(heat[index])))
        return [entries[index] for index in _largest(np.array([x[2] for x in entries]), most)]


def _largest(values: Array, count: int) -> list[int]:
    """Their indices, in order. Of equal values, the first ones count."""
    return sorted(np.argsort(-values, kind="stable")[:count].tolist())


def _build(source: Source, slot: int) -> Env:
    # Gymnasium draws with SDL, which would look for a screen and a speaker, and take over signals.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        return source.make(slot, render=True)
    except (UsageError, RunError):
        return source.make(slot)


class Game:
    """Episode n, from 1, is reset with the seed `terms.seed + n - 1`."""

    now: TimeStep

    def __init__(
        self, source: Source, terms: Terms, slot: int = 0, trained: Spec | None = None
    ) -> None:
        self.source, self.env = source, _build(source, slot)
        self.first_seed, self.episode, self.renders = terms.seed, 0, True
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            self.spec = describe(self.env, source)
            if trained:
                check_fits(trained, self.spec, source.name.text)
            self.cap = terms.max_steps or default_step_cap(self.spec)
            self.rows = self.spec.blank_rows(1)
            self.writer = RowWriter(self.spec, self.rows)
            self.restart()
            on_error.pop_all()

    @property
    def fps(self) -> float:
        """The game's own pace, in steps a second."""
        declared = self.env.metadata.get("render_fps")
        usable = isinstance(declared, int | float) and 0.1 <= declared <= 1000
        return float(declared or 0) if usable else DEFAULT_FPS

    def restart(self) -> None:
        self.episode += 1
        self.reset(self.first_seed + self.episode - 1)

    def reset(self, seed: int) -> None:
        self.seed, self.moves = seed, list[tuple[int, int]]()  # each one's player and action
        with blame_environment():
            self.writer.reset(0, self.env.reset(seed=seed))
        self._arrive(None)

    def step(self, action: int) -> None:
        with blame_environment():
            self.writer.step(0, action, self.env.step(self.spec.actions.value(action)))
        self.moves.append((self.now.player, action))
        self._arrive(self.now)

    def _arrive(self, before: TimeStep | None) -> None:
        self.now = TimeStep.of(self.spec, self.episode, self.rows, before)
        self.now.over |= self.now.step == self.cap

    def saliency(self, now: TimeStep) -> Saliency:
        """Empty, since no network is looking."""
        return {}

    def screen(self) -> Array | str | None:
        """None if the game cannot draw itself."""
        if not self.renders:
            return None
        reason = ""
        if self.env.render_mode is not None:
            try:
                drawn: object = self.env.render()
                drawn = drawn.getvalue() if isinstance(drawn, io.StringIO) else drawn
                return drawn if isinstance(drawn, str) else as_rgb(drawn)
            except Exception as error:
                first_line = str(error).partition("\n")[0]
                reason = f" ({type(error).__name__}: {first_line})"
        name = self.source.name.text
        notes.warning(f"{name} does not render{reason}, so its observation is shown.")
        self.renders = False
        return None

    def salient_screen(
        self, now: TimeStep, screen: Array | str | None, saliency: Saliency
    ) -> Array | str | None:
        """The map goes over the screen where that is known to line up with the observation, and
        else over the observed images."""
        images, game = self.spec.images, self.env.unwrapped
        if not (saliency and images):
            return screen
        drawn = screen if isinstance(screen, np.ndarray) and len(images) == 1 else None
        if drawn is not None and (self.spec.family != "other" or isinstance(game, BoardGame)):
            region = getattr(game, "region", np.s_[:, :])  # Atari's crop
            return with_heat(drawn, saliency[images[0].name], region)
        observed = np.asarray(now.observed(saliency))
        if drawn is None or (images[0].picture[2] in (1, 3) and not images[0].categories):
            return observed
        # Planes and ids are hard to read without the game beside them.
        return side_by_side([drawn, scaled(observed, len(drawn) / len(observed))])

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self.env.close()
