"""Copies of an environment: the two ways to make one, their randomness, and a test of both."""

import contextlib
import copy
import random
from collections import deque
from collections.abc import Container, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any, Protocol

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle

from qcade.envs.seeding import seeded_globals
from qcade.envs.snapshot import restore_snapshot, take_snapshot
from qcade.envs.source import Env, Source
from qcade.envs.writer import RowWriter
from qcade.errors import UsageError
from qcade.spec import Spec
from qcade.state import Array

TEST_ROUNDS = 4
TEST_STEPS = 12

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_NOT_ENTERED = (*GENERATORS, type, ModuleType, FunctionType, EnvSpec)
_COMPARED = {"reward": "reward", "last": "ending", "terminal": "ending", "mask": "action mask"}


def _held_by(thing: Any) -> list[Any]:
    if isinstance(thing, np.ndarray):
        return list(thing.flat) if thing.dtype == object else []
    if isinstance(thing, MethodType):
        return [thing.__self__]
    held = list(getattr(thing, "__dict__", {}).values())
    if isinstance(thing, dict):
        return [*held, *thing.values()]
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return [*held, *thing]
    if hasattr(type(thing), "__slots__"):
        with contextlib.suppress(TypeError):
            state: Any = object.__getstate__(thing)
            held += state[1].values() if isinstance(state, tuple) else ()
    return held


def reachable(root: Any, skipped: Container[int] = ()) -> Iterator[Any]:
    """`root` and all that it holds, but for numbers, text and the objects with those ids."""
    seen, waiting = {id(root)}, [root]
    while waiting:
        yield (thing := waiting.pop())
        if isinstance(thing, _NOT_ENTERED):
            continue
        for part in _held_by(thing):
            if type(part) not in _PLAIN and id(part) not in seen and id(part) not in skipped:
                seen.add(id(part))
                waiting.append(part)


def reseed(root: Any, seeds: random.Random, skipped: Container[int] = ()) -> None:
    """In place, so that whatever shares a generator still does."""
    for thing in reachable(root, skipped):
        if isinstance(thing, np.random.Generator):
            bits = thing.bit_generator
            bits.state = type(bits)(seeds.getrandbits(64)).state
        elif isinstance(thing, np.random.RandomState | random.Random):
            thing.seed(seeds.getrandbits(32))


class BadCopy(Exception):
    """A copy cannot be made, or does not behave like the original."""


class Copier(Protocol):
    def anchor(self) -> None:
        """Later copies are of the environment as it is now."""

    def exact(self) -> Env:
        """A copy that has the original's future randomness. It is good until the next is made."""

    def fresh(self) -> Env:
        """A copy with randomness of its own."""

    def close(self) -> None: ...


class DeepCopier:
    def __init__(self, env: Env, source: Source, seed: int) -> None:
        self.env, self.seeds = env, random.Random(seed)
        self.own_generators = {
            np.random.Generator: np.random.default_rng([seed, 1]),
            np.random.RandomState: np.random.RandomState([seed, 2]),
            random.Random: random.Random(f"{seed} 3"),
        }

    def anchor(self) -> None:
        game: Any = self.env.unwrapped
        # Toy text's table of transitions never changes, and is a hundred times the rest.
        toy_text = type(game).__module__.startswith("gymnasium.envs.toy_text.")
        self.shared = {id(game.P): game.P} if toy_text and hasattr(game, "P") else {}
        parts = list(reachable(self.env, self.shared))
        self.shared |= {id(part): part for part in parts if isinstance(part, ModuleType | EnvSpec)}
        generators = [part for part in parts if isinstance(part, GENERATORS)]
        self.originals = set(map(id, generators))
        # Swapping a generator for one of ours costs far less than copying and reseeding it.
        self.swapped = self.shared | {
            id(part): self.own_generators[type(part)]
            for part in generators
            if type(part) in GENERATORS
        }
        self.not_reseeded = self.originals | set(map(id, self.swapped.values()))

    def exact(self) -> Env:
        twin = copy.deepcopy(self.env, dict(self.shared))
        if self.originals.intersection(map(id, reachable(twin, self.shared))):
            raise BadCopy("a copy shares a random generator with the original")
        return twin

    def fresh(self) -> Env:
        twin = copy.deepcopy(self.env, dict(self.swapped))
        # A game's own __deepcopy__ may have skipped the swap.
        reseed(twin, self.seeds, self.not_reseeded)
        return twin

    def close(self) -> None:
        """A deep copy is never closed, since it may share a handle with the original."""


class SnapshotCopier:
    """Loads the environment's `state_dict` into a second one."""

    def __init__(self, env: Env, source: Source, seed: int) -> None:
        self.env, self.seeds = env, random.Random(seed)
        self.twin = source.make(slot=1)
        self.twin.reset(seed=0)

    def anchor(self) -> None:
        if (snapshot := take_snapshot(self.env)) is None:
            raise BadCopy("it offers no exact snapshot")
        self.snapshot = snapshot

    def exact(self) -> Env:
        restore_snapshot(self.twin, copy.deepcopy(self.snapshot))  # a state may hold live arrays
        return self.twin

    def fresh(self) -> Env:
        reseed(self.exact(), self.seeds)
        return self.twin

    def close(self) -> None:
        self.twin.close()


CopierClass = type[DeepCopier] | type[SnapshotCopier]


def _in_brief(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0][:120].rstrip(".")
    return type(error).__name__ + (f": {first_line}" if first_line else "")


def legal_actions(spec: Spec, row: Array) -> list[int]:
    if not spec.masked:
        return list(range(spec.actions.count))
    allowed: list[int] = row["mask"][0].nonzero()[0].tolist()
    return allowed


def random_rows(
    env: Env, spec: Spec, start: Array, seed: int, steps: int = TEST_STEPS
) -> list[Array]:
    """The rows of a few random steps, which are the same steps for the same seed."""
    row, picks, rows = start.copy(), random.Random(seed), list[Array]()
    writer = RowWriter(spec, row)
    with seeded_globals(seed):
        while len(rows) < steps and not row["last"][0]:
            action = picks.choice(legal_actions(spec, row))
            writer.step(0, action, env.step(spec.actions.value(action)))
            rows.append(row.copy())
    return rows


def _compare(original: list[Array], copied: list[Array]) -> None:
    for real, imagined in zip(original, copied, strict=False):
        for column in real.dtype.names or ():
            if not np.array_equal(real[column], imagined[column], equal_nan=True):
                what = _COMPARED.get(column, "observation")
                raise BadCopy(f"the same actions gave a copy another {what} than the original")


def _test(copier: Copier, env: Env, spec: Spec) -> None:
    """The copy moves first and the original follows, so state that they share shows too."""
    row = spec.blank_rows(1)
    for seed in range(TEST_ROUNDS):
        if row["last"][0]:
            RowWriter(spec, row).reset(0, env.reset(seed=seed))
        try:
            copier.anchor()
            twin = copier.exact()
        except BadCopy:
            raise
        except Exception as error:
            raise BadCopy(f"copying it raised {_in_brief(error)}") from None
        try:
            copied = random_rows(twin, spec, row, seed)
        except Exception as error:
            random_rows(env, spec, row, seed)  # if this fails too, copying is not at fault
            raise BadCopy(f"stepping a copy raised {_in_brief(error)}") from None
        original = random_rows(env, spec, row, seed)
        _compare(original, copied)
        row = original[-1]


def choose_copier(env: Env, source: Source, spec: Spec) -> CopierClass:
    """Plays `env`, so reset it afterwards."""
    refusal = f"Cannot plan in {source.name.text.removeprefix('python:')}, because"
    if getattr(env.unwrapped, "render_mode", None) == "human":
        raise UsageError(f"{refusal} every playout would be drawn. Leave render_mode unset.")
    offers_snapshots = take_snapshot(env) is not None
    if spec.family != "other" and not offers_snapshots:
        raise UsageError(f"{refusal} its emulator has no exact snapshots. Choose another game.")
    if spec.family != "other" and source.is_instance:
        raise UsageError(f"{refusal} playouts need a second emulator. Pass the game's name.")
    ways: list[CopierClass] = [DeepCopier] if spec.family == "other" else []
    if offers_snapshots and not source.is_instance:
        ways.append(SnapshotCopier)
    for way in ways:
        with contextlib.closing(way(env, source, 0)) as copier:
            try:
                _test(copier, env, spec)
            except BadCopy as error:
                reason = str(error)
            else:
                return way
    if isinstance(env.unwrapped, EzPickle) and not offers_snapshots:
        reason = f"a copy is rebuilt from its arguments and loses its state ({reason})"
    raise UsageError(
        f"{refusal} {reason}.\nPlanning needs copy.deepcopy to work, or state_dict and "
        "load_state_dict; qcade train needs neither."
    )
