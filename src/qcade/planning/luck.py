"""Finds an environment's random generators, so that its copies can be given other luck."""

import contextlib
import random
from collections import deque
from collections.abc import Container, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

_PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
_NOT_ENTERED = (*GENERATORS, type, ModuleType, FunctionType, EnvSpec)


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


def reseed(root: Any, source: random.Random, skipped: Container[int] = ()) -> None:
    """In place, so that whatever shares a generator still does."""
    for thing in reachable(root, skipped):
        if isinstance(thing, np.random.Generator):
            bits = thing.bit_generator
            bits.state = type(bits)(source.getrandbits(64)).state
        elif isinstance(thing, np.random.RandomState | random.Random):
            thing.seed(source.getrandbits(32))


@contextlib.contextmanager
def global_luck(seed: int) -> Iterator[None]:
    """Seeds `random` and `np.random`, which some games draw from, and puts them back after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
