"""One reader of values for flags, files and keywords, so that all three accept the same."""

import ast
import math
import numbers
import os
import re
from collections.abc import Mapping
from dataclasses import fields
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

from qcade import user_code
from qcade.config.keywords import (
    MOST_DEPTH,
    stored,
    stored_wrapper,
    with_wrapper_name,
    wrapper_name,
)
from qcade.config.settings import EXTENSIONS, Settings
from qcade.errors import UsageError, suggestion

FIELDS = {field.name: field for field in fields(Settings)}
PathLike = str | os.PathLike[str]
MOST_ITEMS = 64

_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def plain_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def value_type(name: str) -> Any:
    """A setting's type, without its None."""
    declared = FIELDS[name].type
    return get_args(declared)[0] if isinstance(declared, UnionType) else declared


def number(name: str, value: Any, kind: type = int, low: float = 0, high: float = math.inf) -> Any:
    """An int or a float from 1e6, 1_000_000, 1,000,000, 1M or 500k."""
    text = str(value).strip().lower()
    if kind is int and re.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}", text):
        raise UsageError(
            f"{name} is {value}, whose dot may mark thousands or decimals. Write it without "
            f"one, as {text.replace('.', '')}."
        )
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+", text):
        text = text.replace(",", "")
    factor = _SUFFIXES.get(text[-1:], 1)
    try:
        exact = Decimal(text[:-1] if factor > 1 else text) * factor
        finite = math.isfinite(exact)
    except (ArithmeticError, ValueError):
        finite = False
    if not finite or (kind is int and exact != int(exact)):
        wanted = "a whole number, such as 5000 or 5k" if kind is int else "a number, such as 0.5"
        raise UsageError(f"{name} must be {wanted}, not {value!r}.")
    result = kind(exact)
    if result < low:
        raise UsageError(f"{name} must be at least {low:,}, not {value}.")
    if result > high:
        raise UsageError(f"{name} must be at most {high:,}, not {value}.")
    return result


def switch(name: str, value: Any) -> bool:
    word = {"1": "true", "0": "false"}.get(str(value), str(value).strip().lower())
    if word not in _SWITCHES:
        raise UsageError(f"{name} must be true or false, not {value!r}.")
    return _SWITCHES[word]


def choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    word = plain_key(str(value))
    for option in choices:
        if word.replace("_", "") == option.replace("_", ""):
            return option
    raise UsageError(
        f"{name} must be one of {', '.join(choices)}, not {value!r}.{suggestion(word, choices)}"
    )


def _data(name: str, value: Any, depth: int = 0) -> Any:
    """`value` as data that a settings file can hold."""
    if depth > MOST_DEPTH:
        raise UsageError(f"{name} is nested more than {MOST_DEPTH} deep. Flatten it.")
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _data(f"{name}.{key}", item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_data(name, item, depth + 1) for item in value]
    if isinstance(value, bool | int | float | str):
        return value
    raise UsageError(
        f"{name} is {value!r}, which a settings file cannot hold. Use numbers, text, lists and "
        "tables."
    )


def keywords(name: str, pairs: list[str]) -> dict[str, Any]:
    """A table from flags such as size=5 or crop.Pong=[34,194,0,160]."""
    table: dict[str, Any] = {}
    for pair in pairs:
        path, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not path:
            raise UsageError(f"{name} takes KEY=VALUE, such as size=5, not {pair!r}.")
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            value = text
        table = merged(table, nested(path, value))
    return table


def nested(path: str, value: Any) -> dict[str, Any]:
    """Tables that hold `value` at a dotted path."""
    key, dot, rest = path.partition(".")
    return {key: nested(rest, value) if dot else value}


def merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`above` laid over `below`, with tables joined key by key."""
    result = dict(below)
    for key, value in above.items():
        both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def _items(text: str, kind: type) -> list[str]:
    """A list as one text. Only commas part names, which may hold spaces and brackets."""
    if kind is not str:
        return re.findall(r"[^\s,()\[\]]+", text)
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1]
    items = re.findall(r"(?:[^,\[(]|[\[(][^\])]*[\])]?)+", text)
    return [item.strip().strip("'\"") for item in items if item.strip()]


def _extension(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        is_instance = hasattr(value, "state_dict") and not isinstance(value, type)
        if not callable(value) or (is_instance and name in ("torso", "auxiliary")):
            raise UsageError(
                f"{name} takes a name, a class or a function, and not a "
                f"{type(value).__name__}. Pass the class itself, since qcade builds its own copies."
            )
        return user_code.register(value)
    text = os.fspath(value).strip()
    if ":" in text:
        return text
    if text.lower().endswith(".py"):
        raise UsageError(f"Name the class or function in the file too: {text}:Name")
    built_in = FIELDS[name].metadata.get("built_in")
    return choice(name, text, (*built_in, "file.py:name")) if built_in else text.lower()


def _check_origin(origin: Mapping[str, Any]) -> None:
    kinds = {"entry_point": str, "kwargs": dict, "max_episode_steps": int}
    if not all(isinstance(origin.get(key, kind()), kind) for key, kind in kinds.items()):
        raise UsageError("env_origin is damaged. qcade writes it, so leave it out.")


def _read(name: str, kind: Any, value: Any) -> Any:
    limits = FIELDS[name].metadata
    if name in EXTENSIONS:
        return _extension(name, value)
    if name == "wrappers":
        entries = _items(value, str) if isinstance(value, str) else value
        entries = entries if isinstance(entries, list | tuple) else [entries]
        if len(entries) > MOST_ITEMS:
            raise UsageError(f"wrappers must be a list of at most {MOST_ITEMS} items.")
        return tuple(map(stored_wrapper, entries))
    if get_origin(kind) is Literal:
        return choice(name, value, get_args(kind))
    if get_origin(kind) is tuple:
        if isinstance(value, str):
            value = _items(value, get_args(kind)[0])
        items = [value] if isinstance(value, numbers.Number) else _data(name, value)
        if not isinstance(items, list) or len(items) > MOST_ITEMS:
            raise UsageError(f"{name} must be a list of at most {MOST_ITEMS} items.")
        return tuple(_read(name, get_args(kind)[0], item) for item in items)
    if get_origin(kind) is dict:
        if not isinstance(value, Mapping):
            raise UsageError(f"{name} must be a table of names and values, not {value!r}.")
        if name in ("env_args", "eval_env_args") and all(isinstance(key, str) for key in value):
            return stored(name, value)
        if name == "env_origin":
            _check_origin(value)
        return _data(name, value)
    if kind is bool:
        return switch(name, value)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise UsageError(f"{name} must be text, not {value!r}.")
        return os.fspath(value).strip()
    result = number(name, value, kind, limits["low"], limits["high"])
    if limits.get("positive") and result == 0:
        raise UsageError(f"{name} must be above 0.")
    return result


def read_settings(raw: Mapping[str, Any]) -> dict[str, Any]:
    """Checked, typed values for the settings that `raw` gives. None leaves a setting unset."""
    given: dict[str, Any] = {}
    for key, value in raw.items():
        name = plain_key(key)
        if name not in FIELDS:
            hint = suggestion(name, FIELDS) or " See qcade train --help."
            raise UsageError(f"There is no setting {key}.{hint}")
        if name in given:
            raise UsageError(f"{name} is given twice, in two spellings. Keep one.")
        if not isinstance(value, NoneType):
            given[name] = _read(name, value_type(name), value)
    return given


def torso_name(torso: Any) -> str:
    """The name of a torso that the user gave, which from then on they trust."""
    name = user_code.absolute(_extension("torso", torso))
    user_code.remember(name)
    return name


def chosen_wrappers(wrappers: Any) -> tuple[Any, ...]:
    """The wrappers that the user gave, whose code from then on they trust."""
    entries = []
    for entry in _read("wrappers", tuple, wrappers):
        user_code.remember(name := user_code.absolute(wrapper_name(entry)))
        entries.append(with_wrapper_name(entry, name))
    return tuple(entries)
