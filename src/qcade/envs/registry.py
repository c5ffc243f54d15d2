"""Gymnasium's registry: who fills it, and how an id reaches a worker or a later process."""

import ast
import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import pickle
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from qcade import user_code
from qcade.config import keywords
from qcade.errors import UsageError, import_extra
from qcade.processes import CannotTravel, pack


def import_provider(text: str) -> None:
    """Import whatever the name itself says registers it. Each worker process does so again."""
    module, _, env_id = text.rpartition(":")
    if module:
        user_code.import_module(text)
    elif env_id.lower().startswith("popgym-"):
        import_extra("popgym", "popgym")
    elif env_id.lower().startswith("minatar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        import_extra("minatar.gym", "minatar").register_envs()


def _packages_built_on_gymnasium() -> Iterator[str]:
    for package in importlib.metadata.distributions():
        needs = [line for line in package.requires or () if "extra ==" not in line]
        if any(re.match(r"gymnasium\b", line, re.IGNORECASE) for line in needs):
            listed = (package.read_text("top_level.txt") or "").split()
            yield from sorted(listed or {file.parts[0] for file in package.files or ()})


def import_installed_provider(env_id: str) -> None:
    """Import the installed packages whose code registers ids that start as this one does."""
    stem = re.split("[-/]", env_id)[0]
    mention = re.compile(rf"""["']{re.escape(stem)}[-/]""".encode(), re.IGNORECASE)
    for name in _packages_built_on_gymnasium() if stem else ():
        if not name.isidentifier() or name in ("qcade", "ale_py") or name in sys.modules:
            continue
        found = importlib.util.find_spec(name)
        folders = found.submodule_search_locations if found else None
        texts = (file.read_bytes() for path in folders or () for file in Path(path).rglob("*.py"))
        if any(b"register" in text and mention.search(text) for text in texts):
            user_code.import_module(f"{name}:{env_id}")


@functools.cache
def _gymnasiums_registrations() -> str:
    return inspect.getsource(gymnasium.envs)


def is_stock(spec: EnvSpec) -> bool:
    """Whether any process that runs qcade finds this id by its name alone."""
    package = str(spec.entry_point).partition(".")[0]
    if package == "gymnasium":
        return f'"{spec.id}"' in _gymnasiums_registrations()
    return package in ("qcade", "popgym", "minatar") and spec.id.lower().startswith(package)


def portable(spec: EnvSpec) -> EnvSpec:
    """With the class itself in place of a name that only this process could import."""
    entry_point = spec.entry_point
    if isinstance(entry_point, str) and entry_point.startswith(("__main__:", user_code.PREFIX)):
        maker: Any = load_env_creator(entry_point)
        return replace(spec, entry_point=maker)
    return spec


def pack_registry() -> dict[str, bytes]:
    """Each id apart, so that one which cannot travel holds up no other."""
    packed = {}
    for env_id, spec in gymnasium.registry.items():
        with contextlib.suppress(CannotTravel, AttributeError):
            if not is_stock(spec):
                packed[env_id] = pack(portable(spec))
    return packed


def unpack_registry(packed: dict[str, bytes]) -> None:
    if packed:  # a package that is imported later registers the same ids again
        warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id, content in packed.items():
        with contextlib.suppress(Exception):
            gymnasium.registry[env_id] = pickle.loads(content)


def _guarded_script() -> str | None:
    """The running script's path, if it is now under `if __name__ == "__main__":`, so that
    importing it would not train again."""
    main = sys.modules["__main__"]
    path = getattr(main, "__file__", None) or ""
    frames = [frame for frame in inspect.stack(0) if frame.frame.f_locals is vars(main)]
    if not (frames and path.endswith(".py") and Path(path).is_file()):
        return None
    for node in ast.parse(Path(path).read_bytes()).body:
        is_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
        if is_guard and node.lineno <= frames[0].lineno <= (node.end_lineno or 0):
            return str(Path(path).resolve())
    return None


def origin_of(spec: EnvSpec) -> dict[str, Any]:
    """What a run records of a registration. Without `kwargs`, only its package can repeat it."""
    maker = spec.entry_point or spec.vector_entry_point
    maker = load_env_creator(maker) if isinstance(maker, str) else maker
    name = user_code.name_of(maker, by_module=True)
    label = name.removeprefix(user_code.UNSAVED)
    if getattr(sys.modules["__main__"], label, None) is maker and (script := _guarded_script()):
        name = f"{script}:{label}"
    origin: dict[str, Any] = {"entry_point": name}
    kwargs = keywords.stored("kwargs", spec.kwargs)
    if not spec.additional_wrappers and not any(keywords.object_names(kwargs)):
        origin |= {"kwargs": kwargs, "max_episode_steps": spec.max_episode_steps or 0}
    return origin


def recorded_registration(env_id: str, origin: dict[str, Any], trust: bool) -> EnvSpec:
    """The registration that a run was trained with, or else today's of the same id."""
    live, entry_point = gymnasium.registry.get(env_id), origin["entry_point"]
    if live and origin_of(live) == origin:
        return portable(live)
    problem = UsageError(
        f"{env_id} was registered by the script that trained this run. Register it again in "
        f"Python, or name its class with --env file.py:{entry_point.rpartition(':')[2]}."
    )
    if user_code.names_code(entry_point):
        try:
            user_code.require_trust(entry_point, trust)
            maker = user_code.load(entry_point)
            if "kwargs" in origin:
                kwargs = keywords.restored("env_origin", origin["kwargs"])
                limit = origin.get("max_episode_steps") or None
                return EnvSpec(env_id, maker, max_episode_steps=limit, kwargs=kwargs)
        except UsageError as error:
            problem = error
    if env_id not in gymnasium.registry:
        import_installed_provider(env_id)
    if env_id not in gymnasium.registry:
        raise problem
    return portable(gymnasium.registry[env_id])
