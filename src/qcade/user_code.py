"""Names that import the user's code, and the record of which ones this user trusts."""

import hashlib
import importlib
import importlib.util
import itertools
import os
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import platformdirs

from qcade.errors import RunError, UsageError, suggestion

# Stands for an object that no file can give again, such as a class from a notebook's cell.
UNSAVED = "python:"

# What was given as a Python object in this process, by the name that stands for it.
OBJECTS: dict[str, Any] = {}
# Starts the name of a module that was loaded from a file by its path.
PREFIX = "_qcade_user_"
# On a cluster's node: where the copy of each of the user's files lies, by the original's path.
COPIES: dict[str, Path] = {}

# These only look a name up in a package that qcade imports anyway.
_HARMLESS = re.compile(r"torch\.optim(\.\w+)?:\w+|pettingzoo:[\w/-]+")
_trusted_here: set[Path] = set()


def names_code(name: str) -> bool:
    return ":" in name and not name.startswith(UNSAVED)


def names_file(name: str) -> bool:
    return name.rpartition(":")[0].lower().endswith(".py")


def absolute(name: str, folder: Path = Path()) -> str:
    """`name` with its file made absolute, looked for in `folder` and then here."""
    if not names_file(name):
        return name
    file, _, attribute = name.rpartition(":")
    path = Path(file).expanduser()
    return f"{(folder / path if (folder / path).exists() else path).resolve()}:{attribute}"


def is_installed(file: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to qcade."""
    path = Path(file)
    roots = (Path(os.__file__).parent, Path(__file__).parent)
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or any(map(path.is_relative_to, roots))


def own_modules() -> dict[str, ModuleType]:
    """The user's Python files that have been imported, but for the script that is running."""
    files = {
        name: vars(module).get("__file__")
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and name not in ("__main__", "__mp_main__")
    }
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if str(file).endswith(".py") and not is_installed(str(file))
    }


def name_of(thing: Any, by_module: bool = False) -> str:
    """The name under which a class or function can be found again. That is its file's path,
    but `by_module` prefers the module's name for an installed one."""
    label = getattr(thing, "__name__", type(thing).__name__)
    module = sys.modules.get(getattr(thing, "__module__", ""))
    file = getattr(module, "__file__", None) or ""
    # Importing a script again would run it again.
    script = getattr(module, "__name__", "") in ("__main__", "__mp_main__")
    if file.endswith(".py") and not script and getattr(module, label, None) is thing:
        where = thing.__module__ if by_module and is_installed(file) else Path(file).resolve()
        return f"{where}:{label}"
    return UNSAVED + label


def register(thing: Any) -> str:
    """The name for a network's part or a learning rule that was given as an object."""
    name = name_of(thing, by_module=True)
    if name.startswith(UNSAVED):  # every lambda has the same label
        numbered = (f"{name} #{number}" for number in itertools.count(2))
        name = next(x for x in itertools.chain([name], numbered) if OBJECTS.get(x, thing) == thing)
    OBJECTS[name] = thing
    return name


def find(setting: str, name: str) -> Any:
    """The object that `register` named, or that `file.py:name` or `module:name` names."""
    if name in OBJECTS:
        return OBJECTS[name]
    if name.startswith(UNSAVED):
        raise UsageError(
            f"This run's {setting}, {name.removeprefix(UNSAVED)}, was a Python object. Give it "
            f"again, with {setting}= or --{setting.replace('_', '-')} file.py:Name."
        )
    return load(name)


def source_file(name: str) -> Path | None:
    """The file that `name` would import first, found without importing anything."""
    where = name.rpartition(":")[0]
    if names_file(name):
        return Path(where).resolve()
    package = where.partition(".")[0]
    if not names_code(name) or not package.isidentifier() or package == "__main__":
        return None
    found = importlib.util.find_spec(package)
    if found is None:
        return None
    places = [found.origin or "", *(found.submodule_search_locations or [])]
    return Path(next(filter(None, places))).resolve()


def fingerprint(name: str) -> str | None:
    file = source_file(name)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file and file.is_file() else None


def _marker(name: str) -> Path:
    module = "" if names_file(name) else name.rpartition(":")[0]
    identity = f"{source_file(name)}\n{module}"
    folder = platformdirs.user_config_path("qcade") / "trusted"
    return folder / hashlib.sha256(os.fsencode(identity)).hexdigest()


def remember(name: str) -> None:
    """Record that the user named this code themselves."""
    file = source_file(name)
    if file is None or not file.exists():
        return
    marker = _marker(name)
    try:
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.write_bytes(os.fsencode(file) + b"\n")
    except OSError:
        _trusted_here.add(marker)  # A read-only home costs only a --trust next time.


def require_trust(name: str, trust: bool) -> None:
    """Refuse code that a file names, unless this user has named it or vouches for it now."""
    if trust:
        remember(name)
    elif _HARMLESS.fullmatch(name):
        return
    elif names_code(name) and not (_marker(name) in _trusted_here or _marker(name).exists()):
        raise UsageError(
            f"This would run the code in {source_file(name) or name}, which you have not named "
            "before. Read it, then pass --trust (in Python, trust=True)."
        )


def _import_file(path: Path) -> ModuleType:
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    if str(root) not in sys.path:
        sys.path.append(str(root))  # for the file's own imports
    if len(parts) > 1:
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # Named by its content, so that an edited file is read again and a namesake is not mistaken.
    source = path.read_bytes()
    name = PREFIX + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def import_module(name: str) -> ModuleType:
    """The module that `file.py:Name` or `module:Name` is in."""
    file = name.rpartition(":")[0]
    path = COPIES.get(file, Path(file))
    if names_file(name) and not path.is_file():
        raise UsageError(
            f"There is no file {file}. Check the path; if a run's file has moved, give its new "
            "place with the setting's flag, such as --env or --torso."
        )
    try:
        return _import_file(path) if names_file(name) else importlib.import_module(file)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{file}.".startswith(f"{error.name}.")
        if not names_file(name) and (absent or source_file(name) is None):
            raise UsageError(
                f"There is no module {file}. Install it, or name a file: file.py:Name."
            ) from None
        raise RunError(f"Importing {file} failed.\n{user_traceback(error)}") from None


def load(name: str) -> Any:
    """The class or function that `file.py:Name` or `module:Name` names."""
    file, _, attribute = name.rpartition(":")
    module = import_module(name)
    if not callable(getattr(module, attribute, None)):
        hint = suggestion(attribute, vars(module)) or " Name a class or function in it."
        raise UsageError(f"{file} defines no {attribute}.{hint}")
    return getattr(module, attribute)


def user_traceback(error: BaseException) -> str:
    """The traceback without qcade's own frames."""
    report = traceback.TracebackException.from_exception(error)
    own = str(Path(__file__).parent) + os.sep
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(own)]
    return "".join(report.format()).rstrip()
