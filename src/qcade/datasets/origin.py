"""Which environment a dataset came from, and whether another one is the same game."""

import inspect
import json
import re
from typing import Any

import gymnasium
import numpy as np

from qcade import user_code
from qcade.config.keywords import comparable
from qcade.config.presets import Choices
from qcade.config.values import read_settings
from qcade.envs.source import Source
from qcade.spec import Field, Spec

# These change how an episode starts or ends, or a shape, which is compared by itself.
_FREE_KEYWORDS = {
    "render_mode", "screen", "noop_max", "sticky", "fire", "max_frames", "patience", "least_speed",
}  # fmt: skip
_PASSIVE_WRAPPERS = {
    "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo",
    "RenderCollection", "HumanRendering", "AtariPreprocessing",
}  # fmt: skip


def settings_of(source: Source) -> Choices:
    """Those that shape what an agent sees."""
    shaping = {name: getattr(source, name) for name in ("flicker", "hide", "wrappers", "observe")}
    named = {"env": source.name.text, "env_args": source.args, "env_reading": source.reading}
    return read_settings(named | {name: value for name, value in shaping.items() if value})


def settings_of_env_spec(text: str) -> tuple[Choices, list[str]]:
    """From Gymnasium's description of an environment: its settings, and its wrappers' names."""
    described = json.loads(text)
    keywords = {} if "ale_py" in str(described["entry_point"]) else described["kwargs"]
    keywords = {key: x for key, x in keywords.items() if x is not None and key != "render_mode"}
    wrappers = [wrapper["name"] for wrapper in described.get("additional_wrappers") or ()]
    settings = read_settings({"env": described["id"], "env_args": keywords})
    return settings, [name for name in wrappers if name not in _PASSIVE_WRAPPERS]


def _game(name: str) -> str:
    """Without a file, which may have moved, and without what only picks a version."""
    return re.sub(r"(?i)\b(ale|qcade)/|noframeskip|deterministic|-v\d+", "", name.split(":")[-1])


def is_same_game(first: str, second: str) -> bool:
    return _game(first).lower() == _game(second).lower()


def _default_keywords(source: Source) -> Choices:
    factory: Any = source.maker
    if source.name.family == "atari":
        from qcade.games.atari import Atari as factory
    elif source.name.family == "mario":
        from qcade.games.mario import Mario as factory
    elif source.registration:
        factory = source.registration.entry_point
        if isinstance(factory, str):
            factory = gymnasium.envs.registration.load_env_creator(factory)
    elif factory is None and user_code.names_file(source.name.text):
        factory = user_code.load(source.name.text)
    parameters = inspect.signature(factory).parameters.values() if callable(factory) else ()
    declared = {x.name: x.default for x in parameters if x.default is not x.empty}
    registered = source.registration.kwargs if source.registration else {}
    return declared | registered | source.name.keywords


def _keywords(settings: Choices, source: Source) -> Choices:
    keywords: Choices = settings.get("env_args", {})
    if source.name.family == "atari":
        from qcade.games.atari import ALE_KEYWORDS

        keywords = {ALE_KEYWORDS.get(key, key): value for key, value in keywords.items()}
    return _default_keywords(source) | keywords


def _wrapper_names(settings: Choices) -> list[Any]:
    entries = [x if isinstance(x, dict) else {"name": x} for x in settings.get("wrappers", ())]
    return [entry | {"name": entry["name"].rpartition(":")[2]} for entry in entries]


def source_difference(stored: Choices, foreign: list[str] | None, source: Source) -> str | None:
    """Why episodes collected with the `stored` settings are not of `source`, if they are not.

    `foreign` names the wrappers of a dataset that another program wrote.
    """
    name, given = stored.get("env"), settings_of(source)
    # An object has no lasting name, and another program knows a user's file by some other one.
    unnamed = any(x.startswith(user_code.UNSAVED) for x in (name or "", given["env"]))
    if name is None or unnamed or (foreign is not None and user_code.names_file(given["env"])):
        return None
    if not is_same_game(name, given["env"]):
        return f"it is of {name}, not {given['env']}"
    then, now = _keywords(stored, source), _keywords(given, source)
    found = [(key, then.get(key), now.get(key)) for key in sorted({*then, *now} - _FREE_KEYWORDS)]
    found += [(key, stored.get(key), given.get(key)) for key in ("flicker", "hide")]
    wrappers = _wrapper_names(given)
    if foreign is None:
        found.append(("wrappers", _wrapper_names(stored), wrappers))
    else:
        active = [x["name"] for x in wrappers if x["name"] not in _PASSIVE_WRAPPERS]
        found.append(("wrappers", foreign, active))
    for key, before, after in found:
        if comparable(before) != comparable(after):
            before, after = ("unset" if x is None else comparable(x) for x in (before, after))
            return f"it was collected with {key} {before}, and here that is {after}"
    return None


def _space(field: Field) -> str:
    if field.sizes:
        return f"{field.shape} with {field.sizes} values from {field.starts}"
    return f"{field.dtype} {field.shape}"


def spec_difference(stored: Spec, wanted: Spec) -> str | None:
    """Why episodes of `stored` cannot be rows of `wanted`. They may hold more than it reads."""
    fields = {field.path: field for field in stored.fields}
    for field in wanted.fields:
        if (own := fields.get(field.path)) is None:
            return f"its observations have no part {field.name}"
        if _space(own) != _space(field):
            return f"its observation {field.name} is {_space(own)}, not {_space(field)}"
        if own.spans and field.spans and not np.allclose(own.spans, field.spans):
            return f"its observation {field.name} has other bounds"
    own_actions, actions = stored.actions, wanted.actions
    if (own_actions.sizes, own_actions.starts) != (actions.sizes, actions.starts):
        return (
            f"it has {own_actions.count} actions from {own_actions.value(0)}, not "
            f"{actions.count} from {actions.value(0)}"
        )
    if own_actions.names and actions.names and own_actions.names != actions.names:
        return f"its actions are {', '.join(own_actions.names)}, not {', '.join(actions.names)}"
    if (stored.players, len(stored.parts)) != (wanted.players, len(wanted.parts)):
        return "it has another number of players or of games"
    return None
