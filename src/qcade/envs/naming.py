"""What an environment's name means."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from qcade import user_code
from qcade.config.settings import ENV_READING
from qcade.envs import registry
from qcade.errors import UsageError, notes, suggestion
from qcade.games import BUILT_IN, game_id, game_title
from qcade.spec import Family

_ATARI = re.compile(
    r"(?P<ale>ale/)?(?P<game>[\w ]+?)(?P<ram>-ram)?(?P<style>noframeskip|deterministic)?"
    r"(-v(?P<version>[045]))?",
    re.IGNORECASE,
)
_MARIO = re.compile(r"(mario|supermario(bros)?)(-(?P<level>[1-8]-[1-4]))?(-v0)?", re.IGNORECASE)
_BUILT_IN = {text.lower(): name for name in BUILT_IN for text in (name, game_id(name))}
PETTINGZOO = "pettingzoo:"
# Machado et al. 2018: sticky actions are the only randomness, and nothing is pressed for the agent.
_V5 = {"sticky": 0.25, "noop_max": 0, "fire": False}


class Name(NamedTuple):
    text: str  # spelled one way
    family: Family = "other"
    games: tuple[str, ...] = ()  # ROMs
    keywords: dict[str, Any] = {}  # what the name itself implies
    env_id: str = ""  # its key in Gymnasium's registry


def _roms() -> dict[str, str]:
    from ale_py.roms import get_all_rom_ids

    return {rom.replace("_", ""): rom for rom in get_all_rom_ids()}


def _atari(text: str, reading: int) -> Name | None:
    text = text.strip() if reading == 1 else text.strip().removeprefix("ale_py:")
    match = _ATARI.fullmatch(text)
    rom = match and _roms().get(re.sub("[_ ]", "", match["game"].lower()))
    if not match or not rom:
        return None
    title, keywords = game_title(rom), dict[str, Any]()
    if match["ram"]:
        title, keywords = f"{title}-ram", {"obs_type": "ram"}
    if match["version"] == "5" or (reading > 1 and match["ale"] and not match["version"]):
        protocol = _V5 if reading > 1 else {"sticky": 0.25}
        return Name(f"ALE/{title}-v5", "atari", (rom,), keywords | protocol)
    if match["version"] and (match["version"] != "4" or not match["style"]):
        notes.warning(f"{text} is an old id. Running {title}: a skip of 4, no sticky actions.")
    return Name(title, "atari", (rom,), keywords)


def _pair(text: str, reading: int) -> Name:
    games = []
    for part in text.split("+"):
        if (game := _atari(part, reading)) is None:
            hint = suggestion(part, map(game_title, _roms().values()))
            raise UsageError(f"A pair is two Atari games, and {part!r} is not one.{hint}")
        games.append(game)
    if len(games) != 2 or games[0].keywords != games[1].keywords:
        raise UsageError("A pair is two games named alike, such as Breakout+SpaceInvaders.")
    first, second = games
    return Name(f"{first.text}+{second.text}", "atari", first.games + second.games, first.keywords)


def _registered_id(env_id: str) -> str | None:
    ids = {name.lower(): name for name in gymnasium.registry}
    if env_id in gymnasium.registry or env_id.lower() in ids:
        return env_id if env_id in gymnasium.registry else ids[env_id.lower()]
    stem, version = re.fullmatch(r"(.*?)(?:-v(\d{1,9}))?", env_id.lower(), re.DOTALL).groups()  # type: ignore[union-attr]
    versions = [
        spec for spec in gymnasium.registry.values() if spec.id.lower() == f"{stem}-v{spec.version}"
    ]
    newest = max(versions, key=lambda spec: spec.version or 0, default=None)
    if newest is None or (version and int(version) > (newest.version or 0)):
        return None
    if version:
        notes.warning(f"{env_id} is retired. Running its successor, {newest.id}.")
    return newest.id


def _from_module(text: str) -> Name:
    """`module:Id` or `file.py:Id` for an id that it registers, or else a class or factory in it."""
    module, _, word = text.rpartition(":")
    if user_code.source_file(text) is None and Path(f"{module}.py").is_file():
        text = f"{module}.py:{word}"
    text = user_code.absolute(text)
    if user_code.names_file(text) and word.isidentifier():
        return Name(text)
    imported = user_code.import_module(text)
    if env_id := _registered_id(word):
        return Name(text.removesuffix(word) + env_id, env_id=env_id)
    if callable(getattr(imported, word, None)):
        return Name(text)
    hint = suggestion(word, gymnasium.registry) or " Check its spelling."
    raise UsageError(f"{module} neither registers nor defines {word}.{hint}")


def parse(text: str, reading: int = ENV_READING) -> Name:
    text = text.strip()
    if not text:
        raise UsageError("No environment was given. Name one, as in: qcade train CartPole-v1")
    if text.startswith(user_code.UNSAVED):
        raise UsageError(
            f"This run's environment, {text.removeprefix(user_code.UNSAVED)}, was a Python object. "
            "Give it again, with env= or --env file.py:Name."
        )
    if text.lower().endswith(".py"):
        raise UsageError(f"Name the class or function in the file too: {text}:Name")
    if text.lower() in _BUILT_IN:
        name = _BUILT_IN[text.lower()]
        return Name(name, env_id=game_id(name))
    if text.lower().startswith(PETTINGZOO):
        return Name(PETTINGZOO + text[len(PETTINGZOO) :])
    if mario := _MARIO.fullmatch(text):
        level = mario["level"]
        if level:
            return Name(f"SuperMarioBros-{level}-v0", "mario", keywords={"level": level})
        return Name("Mario", "mario")
    if "+" in text and not user_code.names_file(text):
        return _pair(text, reading)
    # A user's own Pong-v0 is theirs; ale-py's ids go to qcade's emulator.
    known = gymnasium.registry.get(text)
    if (known is None or "ale_py" in str(known.entry_point)) and (game := _atari(text, reading)):
        return game
    if ":" in text:
        return _from_module(text)
    registry.import_provider(text)
    if not (env_id := _registered_id(text)):
        registry.import_installed_provider(text)
        env_id = _registered_id(text)
    if env_id:
        return Name(env_id, env_id=env_id)
    names = [*map(game_title, _roms().values()), "Mario", *BUILT_IN]
    names += [
        name for name, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)
    ]
    raise UsageError(
        f"There is no environment {text}.{suggestion(text, names)} If a package registers it, "
        f"install that and write package:{text}. A class in your own file is file.py:Name."
    )
