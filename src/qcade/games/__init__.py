"""The games that qcade builds itself."""

from typing import Any

import gymnasium

from qcade.errors import UsageError

# Each is a class in this module, with a vector form beside it.
BUILT_IN = {
    "Snake": "qcade.games.snake.game",
    "TicTacToe": "qcade.games.boards",
    "ConnectFour": "qcade.games.boards",
}


def game_id(name: str) -> str:
    return f"qcade/{name}-v0"


def register_games() -> None:
    for name, module in BUILT_IN.items():
        if game_id(name) not in gymnasium.registry:
            entry_point = f"{module}:{name}"
            gymnasium.register(
                game_id(name), entry_point, vector_entry_point=entry_point + "Vector"
            )


def game_title(rom: str) -> str:
    return rom.title().replace("_", "")


def per_game(name: str, table: Any, titles: tuple[str, ...]) -> list[Any]:
    """Each game's entry in a table whose keys may be in any case; None where it has none."""
    if not isinstance(table, dict):
        raise UsageError(f"{name} must be a table with an entry per game, such as {titles[0]}.")
    entries = {key.lower().replace("_", ""): value for key, value in table.items()}
    found = [entries.pop(title.lower().replace("_", ""), None) for title in titles]
    if entries:
        raise UsageError(f"{name} names {next(iter(entries))}. Use {' or '.join(titles)}.")
    return found
