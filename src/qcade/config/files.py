"""Settings as TOML: the files that users write, and each run's config.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomli_w

from qcade.config.keywords import wrapper_name
from qcade.config.settings import EXTENSIONS, Settings
from qcade.config.values import read_settings
from qcade.errors import UsageError, printable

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


# Each is tried on the line that failed. A hint is given only where its pattern shows the cause.
_TOML_HINTS = (
    (r"\r", "Its lines end in a bare carriage return. Save it with Unix or Windows line endings."),
    (r"[\xa0\u200b\u202f]", "The line holds an invisible or non-breaking space. Type it again."),
    (r"[\u2018\u2019\u201c\u201d]", 'Replace the curly quotes with straight ones: ".'),
    (r"^\s*(---|-\s|[\w.-]+\s*:)", "This looks like YAML. TOML writes name = value."),
    (r'"[^"]*\\[^"]*"', "Put a path with backslashes in single quotes: 'C:\\runs'."),
    (r"[=\[,]\s*(True|False|TRUE|FALSE)\b", "Write true and false in lower case."),
    (r"[=\[,]\s*(None|null)\b", "TOML has no empty value. Leave the line out."),
    (r"[=\[,]\s*[+-]?(\.\d|\d+\.(?!\d))", "A dot needs a digit on each side, as in 0.001."),
    (r"=\s*[+-]?\d+(,\d+)+\s*(#|$)", "Write a number without commas, or a list in brackets."),
    (r"=\s*\(", "Write a list in square brackets: [64, 64]."),
    (
        r"=\s*\[?\s*(?!true\b|false\b)([a-zA-Z][\w./:+-]*|[\d.]+[kKmMbB])\s*([,\]#]|$)",
        'Text needs quotes, as in steps = "500k".',
    ),
)


def _syntax_error(path: Path, text: str, error: Exception) -> UsageError:
    lines = text.rstrip().split("\n")
    place = re.search(r"at line (\d+)", str(error))
    line = lines[min(int(place[1]), len(lines)) - 1 if place else -1].strip()[:200]
    hints = (hint for pattern, hint in _TOML_HINTS if re.search(pattern, line))
    hint = "Correct that line." if "overwrite" in str(error) else next(hints, "Correct that line.")
    return UsageError(f"{path} is not valid TOML: {error}. {hint}\n  {printable(line)}")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_FILE_BYTES + 1)
        if len(content) > MOST_FILE_BYTES:
            raise UsageError(f"{path} is over 1 MB, too large for settings. Check the path.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise _syntax_error(path, text, error) from None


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


def code_names(given: Mapping[str, Any]) -> dict[str, str]:
    """Each name among these settings that could import code, under a label for messages."""
    names = {key: given[key] for key in ("env", *EXTENSIONS) if key in given}
    wrappers = enumerate(given.get("wrappers", ()), 1)
    return names | {f"wrapper {number}": wrapper_name(entry) for number, entry in wrappers}


def stored_form(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in asdict(settings).items() if value is not None}


def to_toml(settings: Settings) -> str:
    return tomli_w.dumps({"format": FORMAT, **stored_form(settings)})
