"""The games that qcade builds itself."""

import gymnasium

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
