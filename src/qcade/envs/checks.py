"""Finds out, before training, what would make an environment's results wrong."""

import contextlib
import re
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qcade.envs.building import takes_slot
from qcade.envs.group import Group
from qcade.envs.plan import IDLE, Plan, ReusedEnvironment
from qcade.envs.pool import why_it_stays
from qcade.envs.source import Source
from qcade.envs.wrappers import Env, layers
from qcade.errors import RunError, UsageError, notes
from qcade.processes import CannotTravel, WorkerLost, call_in_worker
from qcade.spec import Spec

MOST_STEPS, LEAST_STEPS = 30, 3
PLAY_SECONDS = 0.1
TIMING_SECONDS = 0.3
_MASK_LIKE = re.compile(r"mask|legal|valid", re.IGNORECASE)


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    repeatable: bool | None = None  # None where it was not tried
    one_object: bool = False  # the factory gives the same environment every time
    interferes: str = ""  # why two copies cannot live in one process
    carries_state: bool = False  # an episode may depend on those before it


def _unused_masks(env: Env, spec: Spec) -> list[str]:
    """The names of things that look like an action mask."""
    fields = [x.name for x in spec.fields if x.size == spec.actions.count and x.kind == "vector"]
    game = env.unwrapped
    methods = [name for name in dir(type(game)) if "action" in name and not name.startswith("_")]
    return [name for name in (*fields, *methods) if _MASK_LIKE.search(name)]


def warn_of_reading(env: Env | None, spec: Spec) -> None:
    """What describing left out or took off. This costs nothing, so even a live game gets it."""
    if spec.ignored:
        notes.warning(
            f"The network does not see {', '.join(spec.ignored)} in the observation, because it "
            "is text. If the task depends on it, turn it into numbers with a wrapper."
        )
    for name in vars(env).get("qcade_removed", ()) if env else ():
        notes.warning(
            f"{name} was taken off, because each copy would keep other running statistics. qcade "
            "scales by itself, and scores are in the game's own units. Play the agent on "
            "agent.make_env(), which lacks that wrapper too."
        )
    if env and not spec.masked and (names := _unused_masks(env, spec)):
        notes.warning(
            f"{names[0]} looks like an action mask, but is not used as one. If it is one, give "
            'it as info["action_mask"], as obs["action_mask"] or from action_masks().'
        )


def _counters(env: Env) -> dict[str, Any]:
    own = [x for x in layers(env) if not type(x).__module__.startswith(("gymnasium.", "qcade."))]
    own = own or [getattr(env.unwrapped, "game", env.unwrapped)]
    return {
        name: value
        for layer in own
        for name, value in getattr(layer, "__dict__", {}).items()
        if isinstance(value, int | np.integer)
    }


def _random_action(spec: Spec, row: Any, generator: np.random.Generator) -> int:
    if spec.masked:
        return int(generator.choice(np.flatnonzero(row["mask"])))
    return int(generator.random() * spec.actions.count)


def seconds_per_step(plan: Plan, env: Env) -> float:
    """Times random steps, resets included. A failure is left for training to report."""
    spec, generator, steps = plan.spec, np.random.default_rng(0), 0
    rows, started = spec.blank_rows(1), time.perf_counter()
    with contextlib.closing(Group(plan, range(1), rows, env, keep_first=True)) as group:
        while steps < LEAST_STEPS or time.perf_counter() - started < TIMING_SECONDS:
            seeds = {0: steps} if rows["last"][0] else {}
            steps += 0 if seeds else 1
            if group.step([_random_action(spec, rows[0], generator)], seeds).failures:
                break
    return (time.perf_counter() - started) / max(1, steps * (spec.vector_size or 1))


class _Failed(Exception):
    """The environment failed. Training will report that properly, with its step."""


class _Trial:
    """Plays one episode's start again and again on slot 1, with slot 0 as a bystander."""

    def __init__(self, group: Group) -> None:
        self.group, self.spec = group, group.plan.spec
        self.steps: int | None = None
        self.counters: dict[str, Any] = {}

    def _tick(self, action: int = IDLE, seeds: dict[int, int] | None = None) -> Any:
        if self.group.step([IDLE, action], seeds or {}).failures:
            raise _Failed
        return self.group.rows.copy()

    def first_rows_agree(self) -> bool:
        bystander, own = self._tick(seeds={0: 0, 1: 0})
        return bool(bystander == own)

    def play(self, disturbed: bool = False) -> list[Any]:
        generator, deadline = np.random.default_rng(0), time.perf_counter() + PLAY_SECONDS
        rows = [self._tick(seeds={1: 0})[1]]
        self.counters = _counters(self.group.env(1))
        while len(rows) <= (self.steps or MOST_STEPS) and not rows[-1]["last"]:
            if disturbed and len(rows) <= 2:
                self._tick(seeds={0: len(rows)})
            rows.append(self._tick(_random_action(self.spec, rows[-1], generator))[1])
            if not self.steps and len(rows) > LEAST_STEPS and time.perf_counter() > deadline:
                break
        self.steps = self.steps or len(rows) - 1
        return rows


def _compare_plays(group: Group, findings: Findings) -> None:
    trial, source = _Trial(group), group.plan.source
    alike = trial.first_rows_agree()
    first, second = trial.play(), trial.play()
    counters, randomness = trial.counters, group.randomness[1]
    if randomness and randomness.drew_from_globals():
        findings.warnings.append(
            "The environment draws from np.random or random. qcade seeds those for each episode, "
            "so runs repeat, but your own loops will not: self.np_random does both."
        )
    findings.repeatable = first == second
    if findings.repeatable and trial.play(disturbed=True) != first:
        findings.repeatable = trial.play() == first
        if findings.repeatable:
            findings.interferes = "Its copies share their state, so one disturbs another"
            return
    grown = [name for name, value in trial.counters.items() if value != counters.get(name, value)]
    findings.carries_state = bool(grown) or not findings.repeatable
    if not findings.repeatable:
        findings.warnings.append(
            "The same seed and actions gave two different episodes, so runs will not repeat, and "
            "resume will not be exact. Either the environment has randomness that its seed does "
            "not reach, or it keeps state from one episode to the next. Take all randomness from "
            "self.np_random, and set all state in reset."
        )
    elif grown:
        findings.warnings.append(
            f"The environment keeps {', '.join(grown)} from one episode to the next. If that "
            "changes the game, as in a curriculum, evaluation starts from a new copy's value, so "
            "set the stage to be scored with --eval-env-arg."
        )
    elif not alike and not takes_slot(source):
        findings.warnings.append(
            "Two copies of the environment start differently from the same seed, so each may be "
            "another task, and evaluation plays yet others. Draw what is random in reset, not in "
            "__init__."
        )


def _examine(plan: Plan, first: Env | None, play: bool) -> Findings:
    findings = Findings()
    try:
        group = Group(plan, range(2), plan.spec.blank_rows(2), first, keep_first=True)
    except ReusedEnvironment:
        return Findings(one_object=True)
    except UsageError as error:
        cause = str(error.__cause__ or error).strip().rpartition("\n")[2]
        return Findings(interferes=f"A second copy cannot be built in one process ({cause})")
    with contextlib.closing(group), contextlib.suppress(_Failed):
        if play:
            _compare_plays(group, findings)
    return findings


def examine(plan: Plan, first: Env | None, in_worker: bool = False) -> Findings:
    """Builds a spare copy beside `first`, which is only ever reset. With `restore_steps` the spare
    is also stepped. `in_worker` builds both in a worker, for a game that may crash."""
    play = plan.restore_steps > 0
    plan = replace(plan, restore_steps=0, log_info=())
    if in_worker and not why_it_stays(plan):
        try:
            findings: Findings = call_in_worker(_examine, replace(plan, first_slot=1), None, play)
        except (WorkerLost, CannotTravel, RunError):
            return Findings()
        return findings
    return _examine(plan, first, play)


def can_examine(source: Source, spec: Spec) -> bool:
    """Whether a spare copy can be built beside the first, in one process."""
    return not (source.is_instance or source.isolated or spec.vector_size)
