"""A recipe for building an environment, which can travel to a worker process."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit

from qcade import user_code
from qcade.config.settings import Settings
from qcade.config.values import merged
from qcade.envs import naming
from qcade.envs.obscured import Obscured
from qcade.errors import RunError, UsageError
from qcade.games import BUILT_IN, game_id
from qcade.games.turns import TurnBased, is_pettingzoo, make_pettingzoo
from qcade.spec import Spec

Env = gymnasium.Env[Any, Any]

ATARI_EPISODE_STEPS = 27_000  # 30 minutes of play
STEP_CAP = 10_000


def default_step_cap(spec: Spec) -> int | None:
    """Where a scored episode is cut, so that an endless one ends."""
    if spec.family != "other":
        return ATARI_EPISODE_STEPS
    return None if spec.episode_limit else STEP_CAP


def layers(env: Env) -> list[Env]:
    """The wrappers from the outside in, then the environment."""
    found = [env]
    while isinstance(found[-1], gymnasium.Wrapper):
        found.append(found[-1].env)
    return found


def _parameters(factory: Any) -> set[str]:
    try:
        return set(inspect.signature(factory).parameters)
    except (TypeError, ValueError):
        return set()


class _DuckTyped(gymnasium.Env[Any, Any]):
    """Lets Gymnasium's wrappers hold an environment that does not derive from its class."""

    def __init__(self, game: Any) -> None:
        needed = ("observation_space", "action_space", "reset", "step")
        if missing := [name for name in needed if not hasattr(game, name)]:
            raise UsageError(
                f"{type(game).__name__} is no environment: it lacks {', '.join(missing)}. "
                "Derive it from gymnasium.Env."
            )
        for name in (*needed, "close", "render", "render_mode", "state_dict", "load_state_dict"):
            if hasattr(game, name):
                setattr(self, name, getattr(game, name))


class _FreshMinAtar(gymnasium.Wrapper[Any, Any, Any, Any]):
    """MinAtar keeps its sticky action over a reset, which would tie an episode to the last."""

    def reset(self, **keywords: Any) -> Any:
        self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(**keywords)


@dataclass(frozen=True)
class Source:
    name: naming.Name
    maker: Any = None  # a class, factory or instance, where the user passed one
    registration: EnvSpec | None = None  # carried along, since a worker's registry is its own
    args: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    flicker: float = 0.0
    hide: tuple[int, ...] = ()

    @classmethod
    def of(cls, env: Any) -> "Source":
        """From a name, a class, a factory or an instance."""
        if isinstance(env, str):
            name = naming.parse(env)
            env_id = game_id(name.text) if name.text in BUILT_IN else name.text.rpartition(":")[2]
            plain = name.family == "other" and not user_code.names_file(name.text)
            plain = plain and not name.text.startswith(naming.PETTINGZOO)
            return cls(name, registration=gymnasium.registry[env_id] if plain else None)
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise UsageError("qcade builds its own vector. Pass one environment's class instead.")
        if not callable(env) and not hasattr(env, "step"):
            raise UsageError(f"{env!r} is no environment. Pass a name, class, factory or instance.")
        return cls(naming.Name(user_code.name_of(env)), maker=env)

    @classmethod
    def chosen(cls, env: Any) -> "Source":
        """As `of`, for what the user named themselves, which from then on they trust."""
        source = cls.of(env)
        user_code.remember(source.name.text)
        return source

    def configured(self, settings: Settings, evaluation: bool = False) -> "Source":
        return replace(
            self,
            args={**settings.env_args, **(settings.eval_env_args if evaluation else {})},
            max_episode_steps=settings.max_episode_steps,
            flicker=settings.flicker,
            hide=settings.hide,
        )

    def with_args(self, more: dict[str, Any]) -> "Source":
        return replace(self, args=merged(self.args, more))

    @property
    def is_instance(self) -> bool:
        return hasattr(self.maker, "step") and not isinstance(self.maker, type)

    @property
    def is_gymnasiums_own(self) -> bool:
        """Or qcade's own: cheap, and safe to build many of."""
        entry_point = self.registration and self.registration.entry_point
        return isinstance(entry_point, str) and entry_point.startswith(("gymnasium.", "qcade."))

    def in_place_of(self, settings: Settings, spec: Spec, evaluation: bool = False) -> "Source":
        """Configured as a run's environment was. Its keywords carry over only to that same one,
        perhaps moved, or to another game on its emulator."""
        same = self.name.text.rpartition(":")[2] == settings.env.rpartition(":")[2]
        kin = not self.is_instance and (same or self.name.family == spec.family != "other")
        source = self.configured(settings, evaluation)
        return source if kin else replace(source, args={})

    def make(self, slot: int = 0, render: bool = False) -> Env:
        """With `render`, it gets the best render mode that it offers: pictures, else text."""
        try:
            env = self._build(slot, render)
        except (UsageError, RunError):
            raise
        except gymnasium.error.DependencyNotInstalled as error:
            raise UsageError(f"{self.name.text} needs another package: {error}") from None
        except Exception as error:
            misnamed = isinstance(error, TypeError) and "argument" in str(error)
            refused = self.args and isinstance(error, ValueError | KeyError | AssertionError)
            if misnamed or refused:
                reason = str(error).partition(" was raised from")[0]
                raise UsageError(
                    f"{self.name.text} refused its arguments {self.args}: {reason}. "
                    "Correct them with --env-arg KEY=VALUE."
                ) from None
            raise RunError(
                f"Building {self.name.text} failed.\n{user_code.user_traceback(error)}"
            ) from None
        if self.max_episode_steps:
            limits = [layer for layer in layers(env) if isinstance(layer, TimeLimit)]
            for limit in limits:
                limit._max_episode_steps = self.max_episode_steps
            env = env if limits else TimeLimit(env, self.max_episode_steps)
        return Obscured(env, self.flicker, self.hide) if self.flicker or self.hide else env

    def _build(self, slot: int, render: bool) -> Env:
        args = {**self.name.keywords, **self.args}
        if self.name.family != "other":
            return self._emulator(args)
        if self.is_instance:
            if args:
                raise UsageError("env_args cannot reach an instance. Pass its class instead.")
            env = self.maker
        elif self.name.text.startswith(naming.PETTINGZOO):
            drawn: dict[str, Any] = {"render_mode": "rgb_array"} if render else {}
            env = make_pettingzoo(self.name.text.removeprefix(naming.PETTINGZOO), **drawn | args)
        elif self.registration:
            naming.register_provider(self.name.text)
            factory: Any = self.registration.entry_point
            if isinstance(factory, str):
                factory = gymnasium.envs.registration.load_env_creator(factory)
            args = _offered(factory, slot, render) | args
            env = gymnasium.make(self.registration, disable_env_checker=True, **args)
            if self.name.text.startswith("MinAtar/"):
                env = _FreshMinAtar(env)
        else:
            factory = self.maker or user_code.load(self.name.text)
            env = factory(**(_offered(factory, slot, render) | args))
        if is_pettingzoo(env):
            return TurnBased(env)
        return env if isinstance(env, gymnasium.Env) else _DuckTyped(env)

    def _emulator(self, args: dict[str, Any]) -> Env:
        if self.name.family == "mario":
            from qcade.games.mario import Mario

            return Mario(**args)
        from qcade.games.atari import Atari
        from qcade.games.paired import Paired

        games = self.name.games
        env = Atari(games[0], **args) if len(games) == 1 else Paired(games, **args)
        return TimeLimit(env, ATARI_EPISODE_STEPS)


def _offered(factory: Any, slot: int, render: bool) -> dict[str, Any]:
    """The keywords that qcade supplies to a factory that names them."""
    parameters = _parameters(factory)
    offered: dict[str, Any] = {"slot": slot} if "slot" in parameters else {}
    if render and "render_mode" in parameters:
        declared = getattr(factory, "metadata", {}).get("render_modes", ["rgb_array"])
        if modes := [mode for mode in ("rgb_array", "ansi") if mode in declared]:
            offered["render_mode"] = modes[0]
    return offered
