"""What a set of episodes is to be: the environment, who plays it, and how each one searches."""

import contextlib
import os
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qcade.config.settings import Settings
from qcade.config.values import number
from qcade.envs.describe import describe
from qcade.envs.seeding import seeded_globals
from qcade.envs.source import Env, Source, default_step_cap
from qcade.envs.terms import Terms
from qcade.envs.writer import RowWriter, blame_environment
from qcade.errors import UsageError
from qcade.planning import options
from qcade.planning.copies import CopierClass, choose_copier, random_rows
from qcade.planning.options import Options
from qcade.planning.simulators import SnakeSimulator, native_simulator
from qcade.spec import Spec
from qcade.state import derived_seed

if TYPE_CHECKING:
    from qcade.agent import Agent
    from qcade.planning.guide import Guide

MOST_OPENING_MOVES = 4


@dataclass(frozen=True)
class Player:
    """With playouts it searches. Without, it takes its guide's best move, or else a random one."""

    guide: "Guide | None" = None
    playouts: int = 0
    given_options: dict[str, Any] = field(default_factory=dict)
    epsilon: float = 0.0
    constant: int | None = None  # an action to take wherever it is legal

    @property
    def learned(self) -> Settings | None:
        return self.guide.settings if self.guide else None

    def options(self, env: Env, spec: Spec) -> Options:
        defaults = dict(options.TWO_PLAYERS) if spec.players == 2 else {}
        if self.learned:
            # A roll-out's crash tells the guide something only if it tried not to crash.
            careful = native_simulator(env, spec, self.learned) is SnakeSimulator
            defaults |= dict(gamma=self.learned.gamma, depth=options.DEPTH if careful else 0)
            defaults["exploration"] = options.GUIDED_EXPLORATION
        return Options(**defaults | self.given_options)


@dataclass(frozen=True)
class Job:
    """All that the episodes of one call share."""

    source: Source
    spec: Spec
    player: Player
    seed: int = 0
    step_cap: int | None = None
    copier: CopierClass | None = None
    opponent: Player | None = None  # it moves second in even episodes, and first in odd ones
    opening_moves: int = 0
    slot: int = 0
    log_info: tuple[str, ...] = ()

    @property
    def players(self) -> list[Player]:
        return [self.player, self.opponent] if self.opponent else [self.player]

    def seed_for(self, purpose: str, number: int) -> int:
        """An "episode" gets the seed that `qcade eval` gives it."""
        return derived_seed(derived_seed(self.seed, "evaluation"), purpose, number)


@contextlib.contextmanager
def opened(source: Source, seed: int = 0, slot: int = 0, render: bool = False) -> Iterator[Env]:
    """An environment of its own, with `random` and `np.random` seeded, and put back after."""
    with seeded_globals(seed):
        env = source.make(slot, render)
        try:
            env.action_space.seed(seed)
            yield env
        finally:
            if not source.is_instance:
                env.close()


def as_agent(name: str, given: Any, trust: bool = False) -> "Agent":
    from qcade.agent import Agent, load_agent

    if not isinstance(given, Agent | str | os.PathLike):
        raise UsageError(
            f"{name} must be an agent, a run's folder or a weights file, not {given!r}."
        )
    return given if isinstance(given, Agent) else load_agent(given, trust=trust)


def read_opponent(opponent: Any, threads: int | None, trust: bool = False) -> Player | None:
    """From `random`, `plan:N`, a run, a weights file or an agent."""
    if opponent is None:
        return None
    if isinstance(opponent, str):
        if opponent.strip().lower() == "random":
            return Player()
        if search := re.fullmatch(r"plan:(.*)", opponent.strip(), re.IGNORECASE):
            return Player(playouts=number("N in plan:N", search[1], int, 1, options.MOST_PLAYOUTS))
        if not Path(opponent).expanduser().exists():
            raise UsageError(
                f"There is no run at {opponent}. The opponent must be random, plan:N (a search "
                "with N playouts), a run's folder or a weights file."
            )
    from qcade.planning.guide import Guide

    return Player(Guide(as_agent("opponent", opponent, trust)._network, threads))


def _opening_moves(env: Env, spec: Spec) -> int:
    """A quarter of a random game: enough to vary the games, and too few to decide most."""
    row, lengths = spec.blank_rows(1), []
    for seed in range(10):
        RowWriter(spec, row).reset(0, env.reset(seed=seed))
        lengths.append(len(random_rows(env, spec, row, seed, 4 * MOST_OPENING_MOVES)))
    return max(1, round(statistics.fmean(lengths) / 4))


def needs_copies(player: Player, env: Env, spec: Spec) -> bool:
    return player.playouts > 0 and not native_simulator(env, spec, player.learned)


def prepare_job(
    source: Source, player: Player, opponent: Player | None, terms: Terms, slot: int = 0
) -> Job:
    """Whatever can be refused is refused here, before any episode is played."""
    with blame_environment("before the first episode"), opened(source, slot=slot) as env:
        spec = describe(env, source)
        if spec.players == 2:
            opponent = opponent or Player()
        elif opponent or terms.opening_moves:
            raise UsageError(
                f"{source.name.text} has one player, so leave out --opponent and --opening-moves."
            )
        cap = terms.max_steps or default_step_cap(spec)
        job = Job(source, spec, player, terms.seed, cap, opponent=opponent, slot=slot)
        for role, each in zip(("agent", "opponent"), job.players, strict=False):
            if each.guide and (difference := each.guide.spec.difference(spec)):
                raise UsageError(
                    f"The {role} cannot play {source.name.text}: {difference}. Use a run that was "
                    "trained on a matching environment."
                )
        if any(needs_copies(each, env, spec) for each in job.players):
            job = replace(job, copier=choose_copier(env, source, spec))
        # Searches and random players vary by themselves, but two networks repeat one game.
        repeats = player.guide or player.constant is not None
        opening_moves = terms.opening_moves
        if opening_moves is None and opponent and opponent.guide and repeats:
            opening_moves = _opening_moves(env, spec)
    return replace(job, opening_moves=opening_moves or 0)
