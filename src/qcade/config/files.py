"""Settings as TOML: the files that users write, and each run's config.toml."""

import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from qcade.config.settings import Settings
from qcade.config.values import read_settings
from qcade.errors import UsageError

# The version of everything in a run's folder.
FORMAT = 1
MOST_FILE_BYTES = 2**20


def check_format(version: Any, path: Path) -> None:
    if type(version) is not int or version < 1:
        raise UsageError(f"{path} is damaged: its format is {version!r}. Restore it from a copy.")
    if version > FORMAT:
        raise UsageError(
            f"{path} has format version {version}, newer than this qcade's {FORMAT}. Upgrade qcade."
        )


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_FILE_BYTES + 1)
        if len(content) > MOST_FILE_BYTES:
            raise UsageError(f"{path} is over 1 MB, too large for settings. Check the path.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Text needs quotes, as in steps = "500k".'
        ) from None


def read_file_settings(raw: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings in a file. One with a `format` is a run's, and leaves nothing to presets."""
    raw = dict(raw)
    whole = "format" in raw
    if whole:
        check_format(raw.pop("format"), path)
    try:
        given = read_settings(raw)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return stored_form(Settings(**given)) if whole else given


def stored_form(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in asdict(settings).items() if value is not None}


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps({"format": FORMAT, **stored_form(settings)})
