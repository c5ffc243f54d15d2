"""An environment's keywords and wrappers, in a form that settings files can hold.

TOML and JSON have no tuple, None, array or path. Such a value is stored as text, like
"python:(2, 2)", and is rebuilt for each environment by reading that text, never by running it.
Any other object stays in this process, under a name like "python:<DataFrame 5f3a9c01>".
"""

import ast
import functools
import math
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from qcade import user_code
from qcade.errors import UsageError
from qcade.user_code import OBJECTS, UNSAVED

MOST_DEPTH = 8
LONGEST_TEXT = 100_000

_OBJECT_NAME = re.compile(UNSAVED + r"<(.*) [0-9a-f]{8}>")


def _text(value: Any) -> str:
    """Raises TypeError where no text would give the value back."""
    if isinstance(value, PurePath):
        return f"Path({str(value)!r})"
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        if value.dtype.kind in "biufU" and 0 < value.size <= LONGEST_TEXT:
            content = _text(value.tolist())
            is_array = type(value).__name__ == "ndarray"
            return f"array({content}, {str(value.dtype)!r})" if is_array else content
    elif value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    elif type(value) is dict:
        return "{" + ", ".join(f"{_text(key)}: {_text(item)}" for key, item in value.items()) + "}"
    elif type(value) is list:
        return f"[{', '.join(map(_text, value))}]"
    elif type(value) is tuple:
        return f"({_text(value[0])},)" if len(value) == 1 else f"({', '.join(map(_text, value))})"
    elif type(value) in (set, frozenset):
        return f"{type(value).__name__}([{', '.join(sorted(map(_text, value)))}])"
    raise TypeError(type(value))


def _value(node: Any) -> Any:
    import numpy as np

    match node:
        case ast.Name(id="inf" | "nan"):
            return float(node.id)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -math.inf
        case ast.List():
            return list(map(_value, node.elts))
        case ast.Tuple():
            return tuple(map(_value, node.elts))
        case ast.Dict():
            return dict(zip(map(_value, node.keys), map(_value, node.values), strict=True))
        case ast.Call(func=ast.Name(id="array" | "Path" | "set" | "frozenset" as kind)):
            makers: Any = {"array": np.array, "Path": Path, "set": set, "frozenset": frozenset}
            return makers[kind](*map(_value, node.args))
    return ast.literal_eval(node)


def _keep(thing: Any) -> str:
    """A name that no other process uses, so that a stored run never gets a wrong object."""
    for name, known in OBJECTS.items():
        if known is thing and _OBJECT_NAME.fullmatch(name):
            return name
    label = str(getattr(thing, "__name__", type(thing).__name__)).strip("<>")
    name = f"{UNSAVED}<{label} {secrets.token_hex(4)}>"
    OBJECTS[name] = thing
    return name


def stored(name: str, value: Any, depth: int = 0) -> Any:
    """`value` in its stored form. That form itself is left as it is."""
    if depth > MOST_DEPTH:
        raise UsageError(f"{name} is nested more than {MOST_DEPTH} deep. Flatten it.")
    if type(value).__module__ == "numpy" and type(value).__name__ != "ndarray":
        value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [stored(name, item, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: stored(f"{name}.{key}", item, depth + 1) for key, item in value.items()}
    try:
        text = _text(value)
    except (TypeError, RecursionError):
        return _keep(value)
    return UNSAVED + text if len(text) <= LONGEST_TEXT else _keep(value)


def restored(name: str, value: Any) -> Any:
    """A new copy of what `stored` was given, so that no two environments share a list."""
    if isinstance(value, list):
        return [restored(name, item) for item in value]
    if isinstance(value, dict):
        return {key: restored(name, item) for key, item in value.items()}
    if not (isinstance(value, str) and value.startswith(UNSAVED)):
        return value
    if found := _OBJECT_NAME.fullmatch(value):
        if value not in OBJECTS:
            raise UsageError(
                f"This run's {name} held a Python object ({found[1]}), which no file can store. "
                f"Give it again in Python, with {name}=."
            )
        return OBJECTS[value]
    try:
        return _value(ast.parse(value.removeprefix(UNSAVED), mode="eval").body)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return value  # ordinary text that happens to start so


def object_names(value: Any) -> Iterator[str]:
    """The names in a stored value that stand for Python objects."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from object_names(item)
    elif isinstance(value, str) and _OBJECT_NAME.fullmatch(value):
        yield value


def comparable(value: Any) -> Any:
    """What a stored value holds, leaving aside its containers' types and its objects' identity."""
    if isinstance(value, str):
        if found := _OBJECT_NAME.fullmatch(value):
            return found[1]
        value = restored("", value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [comparable(item) for item in value]
    return str(value) if isinstance(value, PurePath) or value != value else value


def stored_wrapper(entry: Any) -> str | dict[str, Any]:
    """A wrapper's name, or a table of `name` and its keywords."""
    if isinstance(entry, functools.partial) and not entry.args and "name" not in entry.keywords:
        entry = {"name": entry.func, **entry.keywords}
    if isinstance(entry, Mapping) and "name" in entry and not isinstance(entry["name"], Mapping):
        inner = stored_wrapper(entry["name"])
        keywords = stored("wrappers", {key: entry[key] for key in entry if key != "name"})
        return {**(inner if isinstance(inner, dict) else {"name": inner}), **keywords}
    if callable(entry):
        unsaved = user_code.name_of(entry).startswith(UNSAVED)
        return _keep(entry) if unsaved else user_code.register(entry)
    if not isinstance(entry, str) or ":" not in entry:
        raise UsageError(
            f"A wrapper is module:Name or file.py:Name, such as gymnasium.wrappers:"
            f"FlattenObservation, or a table of name and keywords, and not {entry!r}."
        )
    return entry.strip()


def wrapper_name(entry: str | dict[str, Any]) -> str:
    return entry if isinstance(entry, str) else str(entry["name"])


def with_wrapper_name(entry: str | dict[str, Any], name: str) -> str | dict[str, Any]:
    return name if isinstance(entry, str) else {**entry, "name": name}
