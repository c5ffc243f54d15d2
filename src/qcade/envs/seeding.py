"""Puts under an episode's seed the randomness that `reset(seed=...)` does not reach."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from qcade.envs.wrappers import Env, layers
from qcade.state import State

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


@contextlib.contextmanager
def callers_globals() -> Iterator[None]:
    """Leaves `random` and `np.random` as they were."""
    bits, python = get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        set_bit_generator(bits)
        random.setstate(python)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    with callers_globals():
        set_bit_generator(np.random.MT19937(seed))
        random.seed(seed)
        yield


def _private_generators(env: Env) -> list[Any]:
    """Those that the environment holds, or that one of its attributes does."""
    values = [value for layer in layers(env) for value in vars(layer).values()]
    holders = [x for x in values if not isinstance(x, type | spaces.Space) and not callable(x)]
    values += [value for holder in holders for value in getattr(holder, "__dict__", {}).values()]
    found = {id(value): value for value in values if isinstance(value, _GENERATORS)}
    found.pop(id(env.unwrapped._np_random), None)
    return list(found.values())


def _plain_spaces(nested: Any) -> list[Any]:
    if isinstance(nested, list | spaces.Tuple | spaces.Dict):
        parts = nested.values() if isinstance(nested, spaces.Dict) else nested
        return [space for part in parts for space in _plain_spaces(part)]
    return [nested] if isinstance(nested, spaces.Space) else []


class Randomness:
    """One environment's own `random` and `np.random`, which are in force inside a `with`."""

    def __init__(self) -> None:
        self.bits = np.random.MT19937(0)
        self.python = random.Random(0).getstate()
        self.seed: int | None = None
        self.generators: list[Any] = []
        # Copies often share their spaces, through the class, so each lends them a generator.
        self.spaces: list[Any] = []
        self.samplers: list[Any] = []
        # Copying Python's state is slow, so it waits until a draw shows that it has moved.
        self.first_draw, self.moved, self.resetting = 0.0, True, False

    def __enter__(self) -> None:
        set_bit_generator(self.bits)
        random.setstate(self.python)
        self._lend_samplers()

    def _lend_samplers(self) -> None:
        for space, sampler in zip(self.spaces, self.samplers, strict=True):
            space._np_random = sampler

    def __exit__(self, *_: object) -> None:
        self.samplers = [space._np_random for space in self.spaces]
        if self.resetting:
            self.python = random.getstate()
            self.moved, self.resetting = random.random() != self.first_draw, False
        elif self.moved or random.random() != self.first_draw:
            self.python, self.moved = random.getstate(), True

    def begin_episode(self, env: Env, seed: int) -> None:
        """Call this inside the `with`, just before the reset."""
        game, is_first = env.unwrapped, self.seed is None
        np.random.seed(seed)
        random.seed(seed)
        self.first_draw, self.resetting = random.random(), True
        random.seed(seed)
        if is_first or game._np_random_seed != self.seed:  # its reset forgets super().reset
            game.np_random = np.random.default_rng(seed)
        self.seed = seed
        if is_first:
            self.generators = _private_generators(env)
        # Each gets another seed, since equal streams would tie one draw to another.
        both = [getattr(game, name, None) for name in ("action_space", "observation_space")]
        self.spaces = _plain_spaces(both)
        self.samplers = [np.random.default_rng(seed + 1)] * len(self.spaces)
        self._lend_samplers()
        for number, generator in enumerate(self.generators, 2):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed + number).state
            else:
                generator.seed(seed + number)

    def drew_from_globals(self) -> bool:
        """Since the episode began."""
        untouched: Any = np.random.RandomState(self.seed).get_state(legacy=False)
        ours, theirs = self.bits.state["state"], untouched["state"]
        same = ours["pos"] == theirs["pos"] and np.array_equal(ours["key"], theirs["key"])
        return self.moved or not same

    def state_dict(self) -> State:
        version, words, spare_normal = self.python
        python = version, np.array(words, np.uint32), spare_normal
        return {"numpy": self.bits.state, "python": python, "moved": self.moved}

    def load_state_dict(self, state: State) -> None:
        version, words, spare_normal = state["python"]
        self.bits.state, self.python = (
            state["numpy"],
            (version, tuple(words.tolist()), spare_normal),
        )
        self.moved = state["moved"]
