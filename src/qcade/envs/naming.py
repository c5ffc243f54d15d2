"""What an environment's name means."""

import importlib
import re
from typing import Any, NamedTuple

import gymnasium

from qcade import user_code
from qcade.errors import RunError, UsageError, import_extra, notes, suggestion
from qcade.games import BUILT_IN, game_id, game_title
from qcade.spec import Family

_ATARI = re.compile(
    r"(?P<ale>ale/)?(?P<game>[\w ]+?)(?P<style>noframeskip|deterministic)?(-v(?P<version>[045]))?",
    re.IGNORECASE,
)
_MARIO = re.compile(r"(mario|supermario(bros)?)(-(?P<level>[1-8]-[1-4]))?(-v0)?", re.IGNORECASE)
_BUILT_IN = {text.lower(): name for name in BUILT_IN for text in (name, game_id(name))}
PETTINGZOO = "pettingzoo:"


class Name(NamedTuple):
    text: str  # spelled one way
    family: Family = "other"
    games: tuple[str, ...] = ()  # ROMs
    keywords: dict[str, Any] = {}  # what the name itself implies


def _roms() -> dict[str, str]:
    from ale_py.roms import get_all_rom_ids

    return {rom.replace("_", ""): rom for rom in get_all_rom_ids()}


def _atari(text: str) -> Name | None:
    match = _ATARI.fullmatch(text.strip())
    rom = match and _roms().get(re.sub("[_ ]", "", match["game"].lower()))
    if not match or not rom:
        return None
    title = game_title(rom)
    if match["version"] == "5":
        return Name(f"ALE/{title}-v5", "atari", (rom,), {"sticky": 0.25})
    if match["version"] and (match["version"] != "4" or not match["style"]):
        notes.warning(f"{text} is an old id. Running {title}: a skip of 4, no sticky actions.")
    return Name(title, "atari", (rom,))


def _pair(text: str) -> Name:
    games = []
    for part in text.split("+"):
        if (game := _atari(part)) is None:
            hint = suggestion(part, map(game_title, _roms().values()))
            raise UsageError(f"A pair is two Atari games, and {part!r} is not one.{hint}")
        games.append(game)
    if len(games) != 2 or games[0].keywords != games[1].keywords:
        raise UsageError("A pair is two games named alike, such as Breakout+SpaceInvaders.")
    first, second = games
    return Name(f"{first.text}+{second.text}", "atari", first.games + second.games, first.keywords)


def register_provider(text: str) -> None:
    """Import whatever registers this id. Each worker process does so again."""
    module, _, env_id = text.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and module.startswith(error.name or "?"):
                raise UsageError(f"There is no module {module}. Install it.") from None
            raise RunError(
                f"Importing {module} failed.\n{user_code.user_traceback(error)}"
            ) from None
    elif env_id.lower().startswith("popgym-"):
        import_extra("popgym", "popgym")
    elif env_id.lower().startswith("minatar/") and "MinAtar/Breakout-v1" not in gymnasium.registry:
        import_extra("minatar.gym", "minatar").register_envs()


def _registered(text: str) -> str | None:
    register_provider(text)
    module, colon, env_id = text.rpartition(":")
    ids = {name.lower(): name for name in gymnasium.registry}
    if env_id in gymnasium.registry or env_id.lower() in ids:
        return module + colon + (env_id if env_id in gymnasium.registry else ids[env_id.lower()])
    stem, _, version = env_id.lower().partition("-v")
    versions = [
        spec for spec in gymnasium.registry.values() if spec.id.lower().startswith(stem + "-v")
    ]
    if not versions:
        return None
    newest = max(versions, key=lambda spec: spec.version or 0)
    if version and not (version.isdigit() and int(version[:9]) < (newest.version or 0)):
        return None
    if version:
        notes.warning(f"{env_id} is retired. Running its successor, {newest.id}.")
    return module + colon + newest.id


def parse(text: str) -> Name:
    text = text.strip()
    if not text:
        raise UsageError("No environment was given. Name one, as in: qcade train CartPole-v1")
    if text.startswith(user_code.UNSAVED):
        raise UsageError(
            f"This run's environment, {text.removeprefix(user_code.UNSAVED)}, was a Python object. "
            "Give it again, with env= or --env file.py:Name."
        )
    if user_code.names_file(text):
        return Name(user_code.absolute(text))
    if text.lower().endswith(".py"):
        raise UsageError(f"Name the class or function in the file too: {text}:Name")
    if text.lower() in _BUILT_IN:
        return Name(_BUILT_IN[text.lower()])
    if text.lower().startswith(PETTINGZOO):
        return Name(PETTINGZOO + text[len(PETTINGZOO) :])
    if mario := _MARIO.fullmatch(text):
        level = mario["level"]
        if level:
            return Name(f"SuperMarioBros-{level}-v0", "mario", keywords={"level": level})
        return Name("Mario", "mario")
    if "+" in text:
        return _pair(text)
    # A user's own Pong-v0 is theirs; ale-py's ids go to qcade's emulator.
    known = gymnasium.registry.get(text)
    if (known is None or "ale_py" in str(known.entry_point)) and (game := _atari(text)):
        return game
    if registered := _registered(text):
        return Name(registered)
    names = [*map(game_title, _roms().values()), "Mario", *_BUILT_IN.values()]
    names += [
        name for name, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)
    ]
    hint = suggestion(text, names) or " Use a Gymnasium id, an Atari game or file.py:Name."
    raise UsageError(f"There is no environment {text}.{hint}")
