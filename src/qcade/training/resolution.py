"""A new run's settings, or a resumed one's, fitted to this machine before anything is written."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from qcade import devices, user_code
from qcade.config.checks import check
from qcade.config.keywords import comparable, object_names, with_wrapper_name, wrapper_name
from qcade.config.presets import Choices
from qcade.config.resolve import defaults, environment_defaults, resolve, suits_tuning
from qcade.config.settings import (
    ADJUSTABLE,
    DATASETS,
    ENV_READING,
    EXTENSIONS,
    STOP_RULES,
    Settings,
)
from qcade.config.values import merged
from qcade.envs.source import Source
from qcade.errors import UsageError, notes
from qcade.runs.checkpoint import Manifest
from qcade.spec import Family, Spec
from qcade.training import transfer
from qcade.training.resources import Needs, fit_in_memory

EnvironmentChoices = Callable[[Choices, Family, str], Choices]

_RULE_THAT_STOPPED = {
    "steps": "steps",
    "episodes": "episodes",
    "minutes": "minutes",
    "score": "stop_at",
}


def _preset_for_this_machine(given: Choices, spec: Spec) -> Choices:
    # A small dense network is faster on a CPU than the round trip to a GPU.
    device = devices.choose_device(given.get("device", "auto"), worth_a_gpu=bool(spec.images))
    preset = defaults(given | {"device": device}, spec, suits_tuning(given))
    return preset | {"device": device}


def _with_environment_choices(
    given: Choices, source: Source, device: str, environment_for: EnvironmentChoices
) -> Choices:
    family = source.read_as(given.get("env_reading", ENV_READING)).name.family
    return {"env_reading": ENV_READING} | merged(environment_for(given, family, device), given)


def _configured(source: Source, given: Choices) -> Source:
    return replace(source.configured(Settings(**given)), num_envs=given.get("num_envs"))


def first_source(given: Choices, source: Source, device: str) -> Source:
    """The environment as `new_settings` will describe it."""
    given = _with_environment_choices(given, source, device, environment_defaults)
    return _configured(source, given)


def new_settings(
    given: Choices,
    source: Source,
    describe: Callable[[Source], Spec],
    device: str,
    cores: int,
    preset_for: Callable[[Choices, Spec], Choices] = _preset_for_this_machine,
    environment_for: EnvironmentChoices = environment_defaults,
    time_step: Callable[[], float] | None = None,
) -> tuple[Settings, Spec]:
    """Every setting of a new run or a sweep's trial. `device` is the best one that it may use.

    `preset_for` gives the preset's choices and the device, and `environment_for` the choices that
    build the environment. A sweep keeps both for its later trials.
    """
    given = _with_environment_choices(given, source, device, environment_for)
    spec = describe(_configured(source, given))
    if given["env_reading"] > 1 and not given.get("env_origin"):
        given["env_origin"] = source.origin()
    if spec.vector_size and given.setdefault("num_envs", spec.vector_size) != spec.vector_size:
        raise UsageError(
            f"This vector environment has {spec.vector_size} copies, and num_envs is "
            f"{given['num_envs']}. Leave num_envs out, or let its factory take that keyword."
        )
    return settings_for_spec(given, spec, cores, preset_for, time_step), spec


def settings_for_spec(
    given: Choices,
    spec: Spec,
    cores: int,
    preset_for: Callable[[Choices, Spec], Choices] = _preset_for_this_machine,
    time_step: Callable[[], float] | None = None,
) -> Settings:
    preset = preset_for(given, spec)
    given = transfer.shaping_settings(given, spec) | given
    settings = resolve(given | {"device": preset["device"]}, spec, cores, preset, time_step)
    settings = fit_in_memory(settings, Needs(spec, settings), asked_for="replay_size" in given)
    if "epsilon_start" not in given and transfer.keeps_head(settings, spec):
        # A loaded policy already knows the game, so it refills the replay itself.
        settings = replace(settings, epsilon_start=settings.epsilon_end)
    return settings


def _same(name: str, stored: Any, given: Any) -> bool:
    if name in DATASETS:  # it may have moved, and its content is compared by itself
        return bool(stored) == bool(given)
    if name == "wrappers":  # their files may have moved
        stored, given = (
            [with_wrapper_name(x, comparable(wrapper_name(x)).rpartition(":")[2]) for x in entries]
            for entries in (stored, given)
        )
    if name in ("env", *EXTENSIONS) and ":" in stored + given:
        # The user's code may have moved, or be handed over as an object.
        unnamed = any(each.startswith(user_code.UNSAVED) for each in (stored, given))
        if name != "env" and not (":" in stored and ":" in given):
            return False  # a built-in one, and the user's
        return unnamed or bool(stored.rpartition(":")[2] == given.rpartition(":")[2])
    given = merged(stored, given) if isinstance(stored, dict) else given
    return bool(comparable(stored) == comparable(given))


def resumed_settings(
    stored: Settings, given: dict[str, Any], manifest: Manifest, source: Source | None = None
) -> Settings:
    """`source` is the environment, if this command names it."""
    given = {name: value for name, value in given.items() if name != "env_origin"}
    if source and source.is_class_behind(stored):
        del given["env"]
    elif source:
        given["env"] = source.read_as(stored.env_reading).name.text
    if not stored.eval_episodes and source and source.maker:
        given.pop("eval_episodes", None)  # one object cannot evaluate, whatever was asked
    trained = Settings(**manifest.about["settings"]) if manifest.about else stored
    for asked, where in ((vars(stored), "config.toml"), (given, "this command")):
        for name, value in asked.items():
            if name not in ADJUSTABLE and not _same(name, getattr(trained, name), value):
                raise UsageError(
                    f"The run has {name} = {getattr(trained, name)}, and {where} has {value}. Set "
                    "it back to resume, or start a new run from these weights with --init-from."
                )
    movable = ("env", "wrappers", *DATASETS, *EXTENSIONS)
    changes = {name: given[name] for name in (*ADJUSTABLE, *movable) if name in given}
    for name in given.keys() & {"env_args", "eval_env_args"}:
        if any(object_names(given[name])):  # those were given again, and have new names
            changes[name] = merged(getattr(stored, name), given[name])
    extended = any(given.get(name, rule) != rule for name, rule in _rules(stored).items())
    if extended and manifest.finished:
        # The rule that ended the run would end it again at once.
        changes.setdefault(_RULE_THAT_STOPPED[manifest.finished["stopped_by"]], None)
    if changes.get("device", "auto").lower() != "auto":
        changes["device"] = devices.choose_device(changes["device"])
    elif devices.is_available(stored.device):
        changes["device"] = stored.device
    else:
        changes["device"] = devices.choose_device("auto")
        notes.warning(f"There is no {stored.device} here, so the run moves to {changes['device']}.")
    return replace(stored, **changes)


def _rules(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in STOP_RULES}


def is_done(settings: Settings, manifest: Manifest) -> bool:
    """Whether the run has finished under these same stop rules."""
    return bool(manifest.finished) and _rules(settings) == _rules(
        Settings(**manifest.about["settings"])
    )


def check_resumable(settings: Settings, spec: Spec, manifest: Manifest) -> None:
    check(settings, spec)
    if manifest.about:
        trained = Spec.from_json(manifest.about["spec"])
        masks = None if trained.masked == spec.masked else "its action masks came or went"
        if difference := trained.difference(spec) or masks:
            raise UsageError(
                f"The environment has changed since this run: {difference}. Change it back, or "
                "start a new run."
            )
    fit_in_memory(settings, Needs(spec, settings), asked_for=True)
