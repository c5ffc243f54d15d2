"""The two ways to copy an environment."""

import copy
import random
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qcade.envs.snapshot import restore_snapshot, take_snapshot
from qcade.envs.source import Env, Source
from qcade.planning.luck import GENERATORS, reachable, reseed


class Unfaithful(Exception):
    """A copy cannot be made, or does not behave like the original."""


class Copier(Protocol):
    def anchor(self) -> None:
        """Later copies are of the environment as it is now."""

    def exact(self) -> Env:
        """A copy that has the original's luck. It is good until the next is made."""

    def fresh(self) -> Env:
        """A copy with luck of its own."""

    def close(self) -> None: ...


class DeepCopier:
    def __init__(self, env: Env, source: Source, seed: int) -> None:
        self.env, self.luck = env, random.Random(seed)
        self.stand_ins = {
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
            id(part): self.stand_ins[type(part)] for part in generators if type(part) in GENERATORS
        }
        self.settled = self.originals | set(map(id, self.swapped.values()))

    def exact(self) -> Env:
        twin = copy.deepcopy(self.env, dict(self.shared))
        if self.originals.intersection(map(id, reachable(twin, self.shared))):
            raise Unfaithful("a copy shares a random generator with the original")
        return twin

    def fresh(self) -> Env:
        twin = copy.deepcopy(self.env, dict(self.swapped))
        reseed(twin, self.luck, self.settled)  # a game's own __deepcopy__ may have skipped the swap
        return twin

    def close(self) -> None:
        """A deep copy is never closed, since it may share a handle with the original."""


class SnapshotCopier:
    """Loads the environment's `state_dict` into a second one."""

    def __init__(self, env: Env, source: Source, seed: int) -> None:
        self.env, self.luck = env, random.Random(seed)
        self.twin = source.make(slot=1)
        self.twin.reset(seed=0)

    def anchor(self) -> None:
        if (snapshot := take_snapshot(self.env)) is None:
            raise Unfaithful("it offers no exact snapshot")
        self.snapshot = snapshot

    def exact(self) -> Env:
        restore_snapshot(self.twin, copy.deepcopy(self.snapshot))  # a state may hold live arrays
        return self.twin

    def fresh(self) -> Env:
        reseed(self.exact(), self.luck)
        return self.twin

    def close(self) -> None:
        self.twin.close()


CopierClass = type[DeepCopier] | type[SnapshotCopier]
