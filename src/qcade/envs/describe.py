"""From a live environment to its Spec."""

import inspect
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit

from qcade.envs.first_of_vector import FirstOfVector
from qcade.envs.naming import Name
from qcade.envs.source import Source
from qcade.envs.spaces import read_actions, read_fields
from qcade.envs.wrappers import DuckTyped, Env, layers
from qcade.envs.writer import OLD_API, Misbehaved, blame_environment, unpack_reset
from qcade.errors import UsageError
from qcade.processes import call_in_worker
from qcade.spec import Actions, Spec


def _spaces(env: Env) -> tuple[Actions, Any]:
    for name in ("action_space", "observation_space"):
        if getattr(env, name, None) is None:
            raise UsageError(f"The environment has no {name}. Set it in __init__.")
    return read_actions(env), env.observation_space


def _check_mask(mask: Any) -> None:
    try:
        lowest = np.min(np.asarray(mask, float))
    except (TypeError, ValueError):
        return  # one for each entry, or a misfit that writing the first row reports
    if lowest < 0:
        raise UsageError(
            f"The action mask holds {lowest:g}, as one that is added to logits does. Give 1 for "
            "each legal action, and 0 for the others."
        )


def describe(env: Env, source: Source | None = None) -> Spec:
    """Resets `env` once, which shows whether it masks actions and may settle its spaces.

    `source` is what built it, and says how it is read.
    """
    source, game = source or Source(Name("")), env.unwrapped
    unobserved, players = getattr(game, "qcade_unobserved", ()), getattr(game, "qcade_players", 1)
    before = _spaces(env) if source.reading == 1 else None
    parameters = inspect.signature(game.reset).parameters.values()
    if not any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise UsageError(f"The environment's reset takes no seed. {OLD_API}")
    with blame_environment("in its first reset"):
        try:
            observation, info = unpack_reset(env.reset(seed=0))
        except Misbehaved as error:
            raise UsageError(f"At step 0 the environment broke its contract: {error}") from None
        except AttributeError:
            _spaces(env)  # a missing space is the likeliest cause
            raise
    if isinstance(game, DuckTyped):
        game.observation_space, game.action_space = (
            game.game.observation_space,
            game.game.action_space,
        )
    actions, space = before or _spaces(env)
    fields, ignored = read_fields(space, observation, source, unobserved, players)
    if (mask := info.get("action_mask")) is not None and source.reading > 1:
        _check_mask(mask)
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)]
    return Spec(
        fields,
        actions,
        masked=mask is not None,
        parts=getattr(game, "qcade_games", ("reward",)),
        family=getattr(game, "qcade_family", "other"),
        episode_limit=min(limits, default=None),
        players=players,
        ignored=ignored,
        vector_size=env.count if isinstance(env, FirstOfVector) else 0,
    )


def build_and_describe(source: Source, slot: int = 0) -> tuple[Env, Spec]:
    env = source.make(slot)
    try:
        return env, describe(env, source)
    except BaseException:
        env.close()
        raise


def _describe_and_close(source: Source, slot: int) -> Spec:
    env, spec = build_and_describe(source, slot)
    env.close()
    return spec


def first_copy(source: Source, slot: int = 0) -> tuple[Env | None, Spec]:
    """As `build_and_describe`, but an isolated environment is never built in this process."""
    if source.isolated:
        return None, call_in_worker(_describe_and_close, source, slot)
    return build_and_describe(source, slot)
