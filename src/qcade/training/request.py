"""What the user asked for, gathered from a settings file and from flags or keywords."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qcade import user_code
from qcade.config.files import read_file_settings, read_toml
from qcade.config.resolve import over_file
from qcade.config.settings import EXTENSIONS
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


def _located(run: Any, folder: Path) -> str:
    path = Path(str(run)).expanduser()
    return str((folder / path if (folder / path).exists() else path).resolve())


def with_absolute_paths(given: dict[str, Any], folder: Path = Path()) -> dict[str, Any]:
    """A file's relative paths are looked for beside it, in `folder`, and then here."""
    found: dict[str, Any] = {
        key: user_code.absolute(given[key], folder) for key in ("env", *EXTENSIONS) if key in given
    }
    if given.get("init_from"):
        found["init_from"] = _located(given["init_from"], folder)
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
) -> Request:
    flags = with_absolute_paths(read_settings(settings))
    file, options = ({}, {}) if config is None else _read_file(Path(config).expanduser())
    given = over_file(file, flags)
    for name in given.keys() & set(EXTENSIONS):
        user_code.require_trust(given[name], trust or name in flags)
    source = None if env is None else Source.chosen(env)
    if source is None and "env" in file:
        user_code.require_trust(file["env"], trust)
        source = Source.of(file["env"])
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
    eval_source = None if eval_env is None else Source.chosen(eval_env)
    folder = None if out is None else Path(out).expanduser()
    return Request(given, source, eval_source, folder, overwrite, resume, trust)
