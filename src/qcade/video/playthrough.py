"""A network playing one environment, a step at a time, with all that a viewer wants to know."""

import contextlib
import io
import os
from collections import deque
from dataclasses import dataclass

import numpy as np

from qcade.acting import epsilon_greedy
from qcade.envs.describe import describe
from qcade.envs.source import Env, Source
from qcade.envs.terms import Terms, check_fits, step_cap
from qcade.envs.writer import RowWriter, blame_environment
from qcade.errors import RunError, UsageError, notes
from qcade.nets.network import QNetwork, Tensors
from qcade.policy import Policy
from qcade.spec import Spec
from qcade.state import Array, derived_seed
from qcade.video.pictures import as_rgb, observed_tiles, side_by_side

TRACE_STEPS = 300
DEFAULT_FPS = 15.0
MOST_NUMBERS = 64


@dataclass(frozen=True)
class TimeStep:
    """An observation and what the network makes of it, before the action is taken."""

    spec: Spec
    episode: int
    step: int
    stacks: dict[str, Array]  # for each field, the frames that the network sees, oldest first
    q: Array
    allowed: Array
    action: int
    scores: Array  # one for each game
    values: list[float]  # the best allowed Q-value of recent steps, this one last
    over: bool

    def observed(self) -> Array | str:
        """The observation, to show for a game that has no screen."""
        if self.spec.images:
            latest = [(field, self.stacks[field.name][-1:]) for field in self.spec.images]
            return side_by_side([tile for pair in latest for tile in observed_tiles(*pair)])
        return "\n".join(
            f"{label:<10} {value:>10.4g}" for label, value in self.numbers()[: MOST_NUMBERS // 2]
        )

    def numbers(self) -> list[tuple[str, float]]:
        """The first entries of the newest observation that are not in an image."""
        return [
            (f"{field.name}[{index}]" if field.size > 1 else field.name, float(value))
            for field in self.spec.fields
            if field.kind != "image"
            for index, value in enumerate(self.stacks[field.name][-1].ravel()[:MOST_NUMBERS])
        ][:MOST_NUMBERS]


def evaluate_row(
    policy: Policy, rows: Array, state: Tensors
) -> tuple[Array, dict[str, Array], Tensors]:
    """The first row's Q-values and stacks of frames, and the next state. It changes nothing."""
    q, following = policy.q_values(rows, state)
    row = policy.tensors(rows)
    stacks = {
        field.name: following.get(f"frames.{field.name}", row[field.key][:, None])[0].cpu().numpy()
        for field in policy.network.spec.fields
    }
    return q[0], stacks, following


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


class Playthrough:
    """Episode n, from 1, is reset with the seed `seed + n - 1`."""

    now: TimeStep

    def __init__(self, network: QNetwork, source: Source, terms: Terms, slot: int = 0) -> None:
        network.resample_noise(None)
        self.network, self.policy = network, Policy(network)
        self.seed, self.episode, self.renders = terms.seed, 0, True
        self.epsilon = network.settings.eval_epsilon if terms.epsilon is None else terms.epsilon
        self.name, self.env = source.name.text, _build(source, slot)
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            self.spec = describe(self.env, source)
            check_fits(network.spec, self.spec, self.name)
            self.cap = terms.max_steps or step_cap(self.spec, network.settings)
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
        seed = self.seed + self.episode
        self.episode += 1
        self.generator = np.random.default_rng(derived_seed(seed, "actions"))
        self.state = self.policy.initial_state(1)
        self.values: deque[float] = deque(maxlen=TRACE_STEPS)
        with blame_environment():
            self.writer.reset(0, self.env.reset(seed=seed))
        self._arrive(np.zeros(len(self.spec.parts)))

    def step(self, action: int | None = None) -> None:
        """Takes the agent's action, or a person's if the mask allows it."""
        if action is None or not self.now.allowed[action]:
            action = self.now.action
        with blame_environment():
            self.writer.step(0, action, self.env.step(self.spec.actions.value(action)))
        self._arrive(self.now.scores + self.rows["reward"][0])

    def _arrive(self, scores: Array) -> None:
        q, stacks, self.state = evaluate_row(self.policy, self.rows, self.state)
        row = self.rows[0]
        allowed = row["mask"].copy() if self.spec.masked else np.ones(len(q), bool)
        action = int(epsilon_greedy(q[None], allowed[None], self.epsilon, self.generator)[0])
        self.values.append(float(q[allowed].max()))
        step, values = int(row["age"]), list(self.values)
        over = bool(row["last"]) or step == self.cap
        self.now = TimeStep(
            self.spec, self.episode, step, stacks, q, allowed, action, scores, values, over
        )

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
        notes.warning(f"{self.name} does not render{reason}, so its observation is shown.")
        self.renders = False
        return None

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self.env.close()
