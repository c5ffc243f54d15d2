"""What the user asked for, gathered from a settings file and from flags or keywords."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qcade import user_code
from qcade.config.files import code_names, read_file_settings, read_toml
from qcade.config.keywords import with_wrapper_name, wrapper_name
from qcade.config.resolve import over_file
from qcade.config.settings import ENV_READING, EXTENSIONS, Settings
from qcade.config.values import PathLike, plain_key, read_settings, switch
from qcade.envs.source import Source
from qcade.errors import UsageError


@dataclass(frozen=True)
class Request:
    given: dict[str, Any] = field(default_factory=dict)
    source: Source | None = None
    eval_source: Source | None = None
    out: Path | None = None
    overwrite: bool = False
    resume: bool = False
    trust: bool = False
    ray: str | None = None  # never stored, since a file must not choose what to connect to


def _located(run: Any, folder: Path) -> str:
    path = Path(str(run)).expanduser()
    return str((folder / path if (folder / path).exists() else path).resolve())


def with_absolute_paths(given: dict[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """A file's relative paths are looked for beside it, in `folder`, and then here."""
    found: dict[str, Any] = {
        key: user_code.absolute(given[key], folder) for key in ("env", *EXTENSIONS) if key in given
    }
    if "wrappers" in given:
        found["wrappers"] = tuple(
            with_wrapper_name(entry, user_code.absolute(wrapper_name(entry), folder))
            for entry in given["wrappers"]
        )
    for key in ("init_from", "demos", "offline"):
        if given.get(key):
            found[key] = _located(given[key], folder)
    if not re.fullmatch("random|plan:.*", given.get("opponent", "random"), re.IGNORECASE):
        found["opponent"] = _located(given["opponent"], folder)
    if "init_towers" in given:
        found["init_towers"] = {
            game: _located(run, folder) for game, run in given["init_towers"].items()
        }
    return given | found


def _read_file(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its settings, and what it says of the run's folder."""
    raw = read_toml(path)
    keys = [key for key in raw if plain_key(key) in ("out", "overwrite", "resume")]
    options = {plain_key(key): raw.pop(key) for key in keys}
    given = with_absolute_paths(read_file_settings(raw, path), path.parent)
    return given, {} if "format" in raw else options


def gather(
    env: Any,
    settings: dict[str, Any],
    config: PathLike | None = None,
    eval_env: Any = None,
    out: PathLike | None = None,
    overwrite: bool | None = None,
    resume: bool | None = None,
    trust: bool = False,
    ray: str | None = None,
) -> Request:
    flags = with_absolute_paths(read_settings(settings))
    file, options = ({}, {}) if config is None else _read_file(Path(config).expanduser())
    given = over_file(file, flags)
    for name in code_names(flags).values():
        user_code.remember(name)
    for label, name in code_names(given).items():
        if label != "env" and name not in code_names(flags).values():
            user_code.require_trust(name, trust)
    source, reading = None, given.get("env_reading", ENV_READING)
    if env is not None:
        source = Source.chosen(env).read_as(reading)
        if source.name.text != file.get("env") and "env_origin" not in flags:
            given.pop("env_origin", None)  # it tells of the file's environment
    elif "env" in file and not (given.get("offline") and given.get("eval_episodes") == 0):
        origin = given.get("env_origin", {})
        named = Settings(env=file["env"], env_origin=origin, env_reading=reading)
        source = Source.stored(named, trust)
    if source:
        given["env"] = source.name.text
    out = options.get("out") if out is None else out
    if out is not None and not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise UsageError(f"out must be a folder's path, not {out!r}.")
    overwrite = switch(
        "overwrite", options.get("overwrite", False) if overwrite is None else overwrite
    )
    resume = switch("resume", options.get("resume", False) if resume is None else resume)
    if resume and (overwrite or out is None):
        raise UsageError("--resume needs --out, to find the run, and cannot go with --overwrite.")
    if ray is not None and not (isinstance(ray, str) and ray):
        raise UsageError(f"ray must be a cluster's address, as HOST:PORT, not {ray!r}.")
    if ray and given.get("workers") == 0:
        raise UsageError("--ray puts the environments in workers. Give --workers 1 or more.")
    eval_source = None if eval_env is None else Source.chosen(eval_env)
    folder = None if out is None else Path(out).expanduser()
    return Request(given, source, eval_source, folder, overwrite, resume, trust, ray)
