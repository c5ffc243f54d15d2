"""From a Source to a live environment, with errors that name the right cause."""

import contextlib
import inspect
import math
import re
import reprlib
import traceback
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from qcade import user_code
from qcade.config import keywords
from qcade.envs import naming, registry, seeding, wrappers
from qcade.envs.first_of_vector import FirstOfVector
from qcade.envs.wrappers import Env
from qcade.errors import RunError, UsageError, suggestion
from qcade.games.turns import TurnBased, is_pettingzoo, make_pettingzoo
from qcade.state import derived_seed

if TYPE_CHECKING:
    from qcade.envs.source import Source

ATARI_EPISODE_FRAMES = 108_000  # 30 minutes of play
DEFAULT_VECTOR_SIZE = 16
_RENDER_MODES = ("rgb_array", "ansi")


def build(source: "Source", slot: int, render: bool) -> Env:
    args = keywords.restored("env_args", source.args) | source.raw_args
    with contextlib.ExitStack() as stack:
        if source.reading > 1 and not source.follows_its_seed:
            stack.enter_context(seeding.seeded_globals(derived_seed(source.seed, "building", slot)))
        try:
            made = _make(source, slot, render, args)
        except (UsageError, RunError):
            raise
        except (Exception, SystemExit) as error:
            raise _building_error(source.label, args, error) from None
        return _wrapped(source, made)


def _building_error(label: str, args: dict[str, Any], error: BaseException) -> Exception:
    if isinstance(error, gymnasium.error.DependencyNotInstalled):
        if "Box2D" in str(error):
            return UsageError(
                f"{label} needs Box2D, which has no ready-made build for ARM Linux, ARM Windows or "
                "Python 3.14. With a C++ compiler installed, run: pip install swig, and then: "
                "pip install box2d-py"
            )
        return UsageError(f"{label} needs another package: {error}")
    reason = str(error).partition(" was raised from")[0].rstrip(".")
    # An error is the arguments' fault only if it, or the line that raised it, speaks of one.
    evidence = f"{reason} {traceback.extract_tb(error.__traceback__)[-1].line}"
    words = [*args, *(repr(value) for value in args.values() if isinstance(value, str))]
    refusal = isinstance(error, TypeError | ValueError | KeyError | AssertionError)
    if refusal and any(re.search(rf"(?<!\w){re.escape(x)}(?!\w)", evidence) for x in words):
        return UsageError(
            f"{label} refused its arguments {reprlib.repr(args)}: {reason or evidence.strip()}. "
            "Correct them with --env-arg KEY=VALUE."
        )
    trace = user_code.user_traceback(error)
    return RunError(f"Building {label} failed.\n{trace}")


def _signature(factory: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(factory).parameters)
    except (TypeError, ValueError):
        return {}


def takes_slot(source: "Source") -> bool:
    return not source.is_instance and "slot" in _signature(_factory(source))


def _factory(source: "Source") -> Any:
    if source.registration:
        registry.import_provider(source.name.text)
        entry_point = source.registration.entry_point or source.registration.vector_entry_point
        return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if source.name.family != "other" or source.name.text.startswith(naming.PETTINGZOO):
        return None
    return source.maker or user_code.load(source.name.text)


def _make(source: "Source", slot: int, render: bool, args: dict[str, Any]) -> Any:
    if source.name.family != "other":
        return _emulator(source, source.name.keywords | args)
    if source.name.text.startswith(naming.PETTINGZOO):
        args = {"render_mode": "rgb_array"} | args if render else args
        return make_pettingzoo(source.name.text.removeprefix(naming.PETTINGZOO), **args)
    if source.is_instance:
        if args:
            raise UsageError("env_args cannot reach an instance. Pass its class instead.")
        return source.maker
    factory, registration = _factory(source), source.registration
    parameters, preset = _signature(factory), registration.kwargs if registration else {}
    if "slot" in parameters:
        args = {"slot": slot} | args
    is_class = isinstance(factory, type)
    is_vector = is_class and issubclass(factory, VectorEnv)
    is_single = bool(registration and registration.entry_point) and not is_vector
    if (size := parameters.get("num_envs")) and (is_vector or not (is_class or is_single)):
        default = DEFAULT_VECTOR_SIZE if size.default is size.empty else size.default
        args = {"num_envs": source.num_envs or preset.get("num_envs", default)} | args
    needed = [
        name
        for name, each in parameters.items()
        if each.default is each.empty and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
    ]
    if missing := [name for name in needed if name not in preset | args]:
        raise UsageError(
            f"{source.label} needs the argument {missing[0]}. Give it with "
            f"--env-arg {missing[0]}=VALUE."
        )

    def call(more: dict[str, Any]) -> Any:
        if registration and is_single:
            return gymnasium.make(registration, disable_env_checker=True, **more | args)
        return factory(**preset | more | args)

    if not render or "render_mode" in args:
        return call({})
    declared = getattr(factory, "metadata", {}).get("render_modes", ["rgb_array"])
    modes = [mode for mode in _RENDER_MODES if mode in declared]
    forwards = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if modes and (forwards or "render_mode" in parameters):
        with contextlib.suppress(TypeError, ValueError, AssertionError):
            return _drawing(call({"render_mode": modes[0]}))
    return _drawing(call({}))


def _drawing(env: Any) -> Any:
    """Gives a render mode to an environment whose factory passed it none, or one that it lacks."""
    game = getattr(env, "unwrapped", env)
    declared = getattr(game, "metadata", {}).get("render_modes", ())
    modes = [mode for mode in _RENDER_MODES if mode in declared]
    if modes and getattr(game, "render_mode", None) not in modes:
        with contextlib.suppress(AttributeError):
            game.render_mode = modes[0]
    return env


def _emulator(source: "Source", args: dict[str, Any]) -> Env:
    from qcade.games.atari import ALE_KEYWORDS, Atari
    from qcade.games.mario import Mario
    from qcade.games.paired import Paired

    games = source.name.games
    kinds = (Mario,) if not games else (Atari,) if len(games) == 1 else (Atari, Paired)
    known = {name for kind in kinds for name in _signature(kind)} - {"rom", "roms", "shared"}
    aliases = {alias: name for alias, name in ALE_KEYWORDS.items() if name in known}
    for name in args.keys() - known - aliases.keys():
        hint = suggestion(name, [*known, *aliases]) or f" It takes {', '.join(sorted(known))}."
        raise UsageError(f"{source.label} has no keyword {name}.{hint}")
    renamed = {aliases[name]: value for name, value in args.items() if name in aliases}
    args = {name: value for name, value in args.items() if name in known} | renamed
    if not games:
        return Mario(**args)
    if source.reading > 1 and not source.max_episode_steps:
        args = {"max_frames": ATARI_EPISODE_FRAMES} | args
    env: Any = Atari(games[0], **args) if len(games) == 1 else Paired(games, **args)
    game = env if len(games) == 1 else env.games[0]
    if source.reading == 1:
        return TimeLimit(env, ATARI_EPISODE_FRAMES // 4)
    # The game counts frames itself. This tells everyone else how long an episode can be.
    return TimeLimit(env, math.ceil(game.max_frames / game.skips[0])) if game.max_frames else env


def _as_gymnasium(made: Any) -> Any:
    if isinstance(made, gymnasium.Env | VectorEnv):
        return made
    return TurnBased(made) if is_pettingzoo(made) else wrappers.DuckTyped(made)


def _apply(entry: Any, env: Any) -> Any:
    name = keywords.wrapper_name(entry)
    args = {} if isinstance(entry, str) else keywords.restored("wrappers", entry)
    args.pop("name", None)
    is_object = name.startswith(user_code.UNSAVED)
    wrapper = keywords.restored("wrappers", name) if is_object else user_code.find("wrappers", name)
    try:
        wrapped = wrapper(env, **args)
    except Exception as error:
        raise UsageError(
            f"The wrapper {name} cannot wrap this environment ({type(error).__name__}: {error}). "
            "Correct its keywords, or take it off the list."
        ) from None
    if not isinstance(wrapped, gymnasium.Env | VectorEnv):
        raise UsageError(
            f"The wrapper {name} returned {reprlib.repr(wrapped)}. Return the wrapped environment."
        )
    return wrapped


def _wrapped(source: "Source", made: Any) -> Env:
    env, changes = _as_gymnasium(made), (source.wrappers, source.flicker, source.hide)
    if isinstance(env, FirstOfVector):
        return env
    is_vector, is_current = isinstance(env, VectorEnv), source.reading > 1
    if source.name.text.startswith("MinAtar/"):
        env = wrappers.FreshMinAtar(env)
    # What agent.make_env() gave may be handed back, and must not be wrapped twice.
    due = any(changes) and vars(env).get("qcade_changes") != changes
    if due and is_current and not source.follows_its_seed:
        with contextlib.suppress(Exception):  # describing it reports a reset that fails
            env.reset(seed=0)  # which may change the spaces that wrappers copy
    if due and source.wrappers:
        env = env if is_vector else wrappers.with_mask_in_info(env)
        for entry in source.wrappers:
            env = _apply(entry, env)
    env, removed = wrappers.without_normalizers(env) if is_current else (env, [])
    if is_vector:
        if source.max_episode_steps or source.flicker or source.hide:
            raise UsageError(
                "max_episode_steps, flicker and hide cannot reach inside a vector environment. "
                "Leave them out, or pass the class of one environment."
            )
        env = FirstOfVector(env)
    elif is_current:
        env = wrappers.with_mask_in_info(env)
    if source.max_episode_steps:
        limits = [layer for layer in wrappers.layers(env) if isinstance(layer, TimeLimit)]
        for limit in limits:
            limit._max_episode_steps = source.max_episode_steps
        env = env if limits else TimeLimit(env, source.max_episode_steps)
    if due and (source.flicker or source.hide):
        env = wrappers.Obscured(env, source.flicker, source.hide)
    if any(changes) or removed:
        vars(env).update(qcade_changes=changes, qcade_removed=removed)
    return env  # type: ignore[no-any-return]
