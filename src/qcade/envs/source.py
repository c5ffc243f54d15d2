"""A description of an environment, from which any process can build it."""

import functools
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from qcade import user_code
from qcade.config import keywords
from qcade.config.settings import ENV_READING, Settings
from qcade.config.values import merged
from qcade.envs import building, naming, registry
from qcade.envs.wrappers import Env as Env
from qcade.envs.wrappers import layers as layers
from qcade.errors import UsageError, notes
from qcade.spec import Spec

MARIO_EPISODE_STEPS = 27_000
STEP_CAP = 10_000
# 15 s of play. Evaluation's few random moves alone carry an idle Mario about 2 pixels a second.
MARIO_IN_EVALUATION = {"patience": 900, "least_speed": 5}


def default_step_cap(spec: Spec) -> int | None:
    """Where a scored episode is cut, so that an endless one ends."""
    if spec.family != "other":
        return spec.episode_limit or MARIO_EPISODE_STEPS
    return None if spec.episode_limit else STEP_CAP


def _checksum(maker: Any) -> int:
    """Tells one nameless function from another, and is the same in the next process."""
    if isinstance(maker, functools.partial):
        traits: Any = (_checksum(maker.func), sorted(maker.keywords))
    elif code := getattr(maker, "__code__", None):
        constants = [value for value in code.co_consts if isinstance(value, str | int | float)]
        traits = (code.co_names, code.co_varnames, code.co_freevars, constants)
    else:
        traits = getattr(maker, "__name__", "")
    return zlib.crc32(repr(traits).encode())


def _attribute(name: str) -> str:
    return name.rpartition(":")[2]


@dataclass(frozen=True)
class Source:
    name: naming.Name
    maker: Any = None  # a class, factory or instance, where the user passed one
    registration: EnvSpec | None = None
    typed: str = ""  # the name before it was spelled one way
    args: dict[str, Any] = field(default_factory=dict)  # in their stored form
    raw_args: dict[str, Any] = field(default_factory=dict)  # passed on untouched
    max_episode_steps: int | None = None
    flicker: float = 0.0
    hide: tuple[int, ...] = ()
    wrappers: tuple[Any, ...] = ()
    observe: tuple[str, ...] = ()
    reading: int = ENV_READING
    wants_image: bool = False  # the user chose a torso, so a lone table is still a picture
    seed: int = field(default=0, repr=False)
    num_envs: int | None = None  # for a vector environment that takes it
    isolated: bool = False  # each copy needs a process of its own
    ray: str | None = None  # the cluster on which its workers run

    @classmethod
    def of(cls, env: Any, reading: int = ENV_READING) -> "Source":
        """From a name, a class, a factory or an instance."""
        if isinstance(env, str):
            name = naming.parse(env, reading)
            found = registry.portable(gymnasium.registry[name.env_id]) if name.env_id else None
            return cls(name, registration=found, typed=env, reading=reading)
        if isinstance(env, EnvSpec):
            return cls(naming.Name(env.id), registration=registry.portable(env), reading=reading)
        if not callable(env) and not hasattr(env, "step"):
            raise UsageError(f"{env!r} is no environment. Pass a name, class, factory or instance.")
        return cls(naming.Name(user_code.name_of(env)), maker=env, reading=reading)

    @classmethod
    def chosen(cls, env: Any) -> "Source":
        """As `of`, for what the user named themselves, which from then on they trust."""
        source = cls.of(env)
        user_code.remember(source.name.text)
        return source

    @classmethod
    def stored(cls, settings: Settings, trust: bool = False) -> "Source":
        """The environment that a run or a settings file names, not yet configured."""
        user_code.require_trust(settings.env, trust)
        if "entry_point" in settings.env_origin and ":" not in settings.env:
            found = registry.recorded_registration(settings.env, settings.env_origin, trust)
            return cls.of(found, settings.env_reading)
        return cls.of(settings.env, settings.env_reading)

    @classmethod
    def for_run(
        cls, settings: Settings, spec: Spec, other: "Source | None", trust: bool, evaluation: bool
    ) -> "Source":
        """A run's environment, or `other` in its place, configured as the run had it."""
        for entry in settings.wrappers:
            user_code.require_trust(keywords.wrapper_name(entry), trust)
        if other:
            return other.in_place_of(settings, spec, evaluation)
        return cls.stored(settings, trust).configured(settings, evaluation)

    def read_as(self, reading: int) -> "Source":
        """Only the names of Atari games differ from one reading to the next."""
        if reading != self.reading and "ale" in self.typed.lower():
            again = Source.of(self.typed, reading)
            return replace(self, name=again.name, registration=again.registration, reading=reading)
        return replace(self, reading=reading)

    def origin(self) -> dict[str, Any]:
        """What a run records besides the name, to find or to recognise this environment again."""
        if self.registration and ":" not in self.name.text:
            if registry.is_stock(self.registration):
                return {}
            found = registry.origin_of(self.registration)
            user_code.remember(found["entry_point"])
            return found
        return {"checksum": _checksum(self.maker)} if self.is_nameless else {}

    def is_class_behind(self, settings: Settings) -> bool:
        """Whether this names the class that the run's id was registered with."""
        entry_point = settings.env_origin.get("entry_point")
        return bool(entry_point and not self.registration) and (
            _attribute(str(entry_point)) == _attribute(self.name.text)
        )

    def takes_keywords_of(self, settings: Settings, spec: Spec) -> bool:
        """The run's own environment, perhaps moved, does, and so does a game on its emulator."""
        if self.is_instance:
            return False
        if self.name.family == spec.family != "other" or self.is_class_behind(settings):
            return True
        checksum = settings.env_origin.get("checksum")
        same_name = _attribute(self.name.text) == _attribute(settings.env)
        return same_name and checksum in (None, _checksum(self.maker))

    def configured(self, settings: Settings, evaluation: bool = False) -> "Source":
        for entry in settings.wrappers:
            user_code.require_trust(keywords.wrapper_name(entry), trust=False)
        args, limit, origin = settings.env_args, settings.max_episode_steps, settings.env_origin
        if self.is_class_behind(settings):
            args, limit = origin.get("kwargs", {}) | args, limit or origin.get("max_episode_steps")
        if evaluation and settings.env_reading == 1:
            args = args | settings.eval_env_args
        elif evaluation:
            if self.name.family == "mario":
                args = MARIO_IN_EVALUATION | args
            if "eval_env" not in origin:  # or else eval_env_args were meant for that one
                args = merged(args, settings.eval_env_args)
        return replace(
            self.read_as(settings.env_reading),
            args=args,
            max_episode_steps=limit or None,
            flicker=settings.flicker,
            hide=settings.hide,
            wrappers=settings.wrappers,
            observe=settings.observe,
            wants_image=settings.torso != "mlp",
            seed=settings.seed,
            num_envs=settings.num_envs,
            isolated=settings.isolate_envs and not self.is_instance,
        )

    def in_place_of(self, settings: Settings, spec: Spec, evaluation: bool = False) -> "Source":
        """Configured as a run's environment was, without keywords that were meant for another."""
        source = self.configured(settings, evaluation)
        if source.takes_keywords_of(settings, spec):
            return source
        if settings.env_args and not self.is_instance:
            notes.info(f"{self.label} is not the run's environment, so it gets no env_args of it.")
        is_eval_env = settings.env_origin.get("eval_env") == self.name.text and not self.is_nameless
        return replace(source, args=settings.eval_env_args if evaluation and is_eval_env else {})

    def with_args(self, more: dict[str, Any]) -> "Source":
        return replace(self, args=merged(self.args, more))

    @property
    def label(self) -> str:
        return self.name.text.removeprefix(user_code.UNSAVED)

    @property
    def is_nameless(self) -> bool:
        return self.label in ("<lambda>", "partial")

    @property
    def is_instance(self) -> bool:
        return hasattr(self.maker, "step") and not isinstance(self.maker, type)

    @property
    def is_gymnasiums_own(self) -> bool:
        """Or qcade's own: cheap, and safe to build many of."""
        entry_point = self.registration and self.registration.entry_point
        return isinstance(entry_point, str) and entry_point.startswith(("gymnasium.", "qcade."))

    @property
    def is_packaged(self) -> bool:
        """Whether all its code is installed, so that it shares nothing with the user's script."""
        entry_point = self.registration and self.registration.entry_point
        file = user_code.source_file(entry_point) if isinstance(entry_point, str) else None
        return bool(file and user_code.is_installed(str(file))) and not self.wrappers

    @property
    def follows_its_seed(self) -> bool:
        """Known to, and to share nothing with its copies, so that it needs no checks."""
        stock = self.registration is not None and registry.is_stock(self.registration)
        return (stock or self.name.family != "other") and not self.wrappers

    def make(self, slot: int = 0, render: bool = False) -> Env:
        """With `render`, it gets the best render mode that it offers: pictures, else text."""
        return building.build(self, slot, render)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process also needs the ids that were registered here, and the objects given."""
        names = [*keywords.object_names([self.args, self.wrappers])]
        names += map(keywords.wrapper_name, self.wrappers)
        objects = {name: user_code.OBJECTS[name] for name in names if name in user_code.OBJECTS}
        ids = {} if self.follows_its_seed else registry.pack_registry()
        return _unpickled, (vars(self), objects, ids)


def _unpickled(fields: dict[str, Any], objects: dict[str, Any], ids: dict[str, bytes]) -> Source:
    user_code.OBJECTS.update(objects)
    registry.unpack_registry(ids)
    return Source(**fields)
